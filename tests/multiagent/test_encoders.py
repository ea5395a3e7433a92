"""Images, and `encoder=`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.multiagent import MADDPG
from tests.files import reloaded
from tests.marks import slow_except
from tests.tiny import close, collect, fit, flat, tiny, transitions
from tests.toys.spaces import vector
from tests.toys.teams import Toy, two_kinds

IMAGE = spaces.Box(0, 255, (6, 6, 3), np.uint8)


def dense(inputs):
    layer = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
    return keras.Sequential([keras.Input((inputs,)), layer])


@pytest.mark.parametrize("kind", slow_except(["MADDPG", "MAPPO"], ["MADDPG"]))
def test_images_train_a_cnn_that_is_saved_and_exported(kind, tmp_path):
    env = Toy(a_0=(IMAGE, vector(2)), a_1=(IMAGE, vector(2)), b=(vector(2), vector(1)))
    team = tiny(kind, env)
    before = flat(team.encoder)
    fit(team, env, 16)
    assert (flat(team.encoder) != before).any()
    team.save(tmp_path / "team.keras")
    team.export(tmp_path / "a_1", agent="a_1")
    seen = env.reset()[0]
    expected = team.act(seen)["a_1"]
    assert close(keras.saving.load_model(tmp_path / "team.keras").act(seen)["a_1"], expected)
    assert close(tf.saved_model.load(tmp_path / "a_1").serve(seen["a_1"][None])[0], expected)


@pytest.mark.parametrize(("kind", "trains_it"), [("IDDPG", False), ("MADDPG", True)])
def test_a_fixed_agents_images_are_encoded_for_central_critics_only(kind, trains_it):
    env = Toy(a=(IMAGE, vector(1)), b=(vector(2), vector(1)))
    team = collect(kind, env, 4, groups={"a": lambda seen: [0.0]})
    before = flat(team.encoder)
    team.train_on_batch(transitions(team))
    assert (flat(team.encoder) != before).any() == trains_it


@pytest.mark.parametrize("shared", [True, False])
def test_each_group_can_have_its_own_encoder(shared, tmp_path):
    encoders = dense(3), dense(4)
    settings = {"encoder": encoders[0], "groups": {"b": {"encoder": encoders[1]}}}
    team = collect("MADDPG", two_kinds, 8, share_encoder=shared, **settings)
    layers = [*encoders, team.learners[0].actor.encoder]
    before, rows = [flat(layer) for layer in layers], transitions(team)
    team.train_on_batch(rows)
    assert (layers[2] is layers[0]) == shared
    assert all((flat(layer) != old).any() for layer, old in zip(layers, before, strict=True))
    loaded = reloaded(team, tmp_path)
    assert loaded.train_on_batch(rows) == pytest.approx(team.train_on_batch(rows))
    assert close(flat(loaded), flat(team))


def test_one_encoder_for_several_groups_is_still_one_after_a_load(tmp_path):
    encoder = dense(3)
    groups = {"a_0": {"encoder": encoder}, "a_1": {"encoder": encoder}}
    team = collect("MADDPG", Toy, 8, groups=groups)
    loaded, rows = reloaded(team, tmp_path), transitions(team)
    assert loaded.train_on_batch(rows) == pytest.approx(team.train_on_batch(rows))
    assert close(flat(loaded), flat(team))


def test_a_groups_encoder_keeps_xla_off_on_a_cpu_as_the_teams_does():
    assert MADDPG(two_kinds(), hidden_units=(2,)).jit_compile
    assert not MADDPG(
        two_kinds(), hidden_units=(2,), groups={"b": {"encoder": dense(4)}}
    ).jit_compile


def test_an_encoder_that_does_not_fit_a_group_is_explained():
    with pytest.raises(ValueError, match=r"`encoder` must map .*\('batch', 4\)"):
        tiny("MADDPG", two_kinds, encoder=dense(3))
