"""`encoder=`: trainable or frozen, shared or not, which losses train it, saved and exported."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

from tests.cases import ALGORITHMS, observations, toy
from tests.files import assert_files_act_alike
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit, fixed_batch, flat, linear, rows
from tests.toys.spaces import box, image

NESTED = spaces.Dict(camera=image(6, 6, 3), place=spaces.Discrete(3))


def dense(units=4):
    return keras.layers.Dense(units, "tanh", kernel_initializer=keras.initializers.HeNormal(0))


def simple(trainable=True):
    encoder = keras.Sequential([keras.Input((3,)), dense()])
    encoder.trainable = trainable
    return encoder


def two_inputs(trainable=True):
    inputs = {
        "camera": keras.Input((6, 6, 3), name="camera"),
        "place": keras.Input((3,), name="place"),
    }
    seen = keras.layers.Concatenate()([keras.layers.Flatten()(inputs["camera"]), inputs["place"]])
    encoder = keras.Model(inputs, keras.layers.BatchNormalization()(dense()(seen)))
    encoder.trainable = trainable
    return encoder


def encoders_in(layer):
    """The distinct copies of the user's model, by the first kernel of each."""
    return [w for w in layer.weights if w.name == "kernel"]


FAST = {("PPO", False, False), ("TD3", True, True)}
CASES = [
    *FAST,
    *((name, True, True) for name in ("DQN", "MaxSQN", "A2C", "SACV", "MADDPG")),
    *((name, True, False) for name in ("SAC", "PPG", "REINFORCE", "MAPPO")),
    *((name, False, True) for name in ("TQC", "ActorCritic", "COMA")),
]


@pytest.mark.parametrize(
    ("name", "trainable", "shared"), slow_except(sorted(CASES), FAST, spread=True)
)
def test_an_encoder_trains_unless_frozen_and_is_saved_and_exported(
    name, trainable, shared, tmp_path
):
    encoder, env = two_inputs(trainable), toy(name, NESTED)
    sharing = (
        {"share_encoder": shared} if "share_encoder" in ALGORITHMS[name].Config.defaults() else {}
    )
    first, agent = flat(encoder), busy(name, encoder=encoder, **sharing)
    kernel = encoders_in(encoder)[0].numpy()
    fit(agent, env, STEPS)
    assert (flat(encoder) != first).any() == trainable
    copies = encoders_in(agent)
    assert len(copies) == (1 if shared else 2)
    assert [(copy.numpy() != kernel).any() for copy in copies] == [trainable] * len(copies)

    batch = fixed_batch(agent)
    loaded = assert_files_act_alike(agent, tmp_path, observations(env, 7))
    agent.train_on_batch(batch)
    loaded.train_on_batch(batch)
    np.testing.assert_array_equal(flat(loaded), flat(agent))


def moves(name, rates, columns=None, **settings):
    """Whether one update moves the shared encoder, when only the roles in `rates` learn."""
    encoder, env = simple(), toy(name, action_space=box())
    agent = linear(name, env, rates=rates, encoder=encoder, share_encoder=True, **settings)
    before = flat(encoder)
    agent.train_on_batch(rows(agent, observation=0.5, action=0.3, reward=1, **columns or {}))
    return (flat(encoder) != before).any()


@pytest.mark.parametrize("name", ["DDPG", "SAC", "SACV", "TQC"])
def test_off_policy_only_the_q_loss_trains_a_shared_encoder(name):
    settings = {"policy_delay": 1} if name == "DDPG" else {}
    others = {"actor": 0.1} | ({"value_critic": 0.1} if name == "SACV" else {})
    assert moves(name, {"critic": 0.1}, **settings)
    assert not moves(name, others, **settings)


@pytest.mark.parametrize(
    ("name", "columns", "settings"),
    [
        ("PPO", {"advantage": -1}, {"normalize_advantage": False, "clip_range": 1.0}),
        ("A2C", {"advantage": 1}, {"normalize_advantage": False, "critic": "separate"}),
        ("REINFORCE", {"return": 1}, {"baseline": True}),
        ("ActorCritic", {}, {}),
    ],
)
def test_on_policy_the_actor_loss_trains_it_too_through_the_critics_optimizer(
    name, columns, settings
):
    assert moves(name, {"critic": 0.1}, columns, vf_coef=0.0, **settings)
    assert not moves(name, {"actor": 0.1}, columns, **settings)


def test_in_ppg_only_the_value_loss_trains_a_shared_encoder():
    everything = {"actor": 0.1, "critic": 0.1}
    assert moves("PPG", everything, {"phase": 1})
    assert not moves("PPG", everything, {"phase": 0, "advantage": -1}, normalize_advantage=False)
    assert not moves("PPG", everything, {"phase": 2}, vf_coef=0.0)


def test_an_encoder_of_the_wrong_shape_is_told_what_it_gets():
    with pytest.raises(ValueError, match=r"`encoder` must map float32 inputs shaped .*5"):
        busy("SAC", toy("SAC", box(shape=(5,))), encoder=simple())


def test_chosen_convolutions_are_built_and_saved(tmp_path):
    env = toy("DQN", observation_space=image(9, 9, 3))
    busy("DQN", env, convolutions=[(5, 3, 2), (2, 4, 1)]).save(tmp_path / "a.keras")
    (cnn,) = keras.saving.load_model(tmp_path / "a.keras").q_network.encoder.cnns
    assert [layer.output.shape[1:] for layer in cnn.layers[:2]] == [(4, 4, 5), (1, 1, 2)]
    with pytest.raises(ValueError, match=r"kernel of 5 where the 9×9 image .* side of 4 left"):
        busy("DQN", env, convolutions=[(5, 3, 2), (2, 5, 1)])
    with pytest.warns(UserWarning, match="`convolutions` has no effect here: there is no image"):
        busy("DQN", toy("DQN"), convolutions=[(5, 3, 2)])
