"""`kerasrl.load` with other settings, and `warm_start`."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.options import Inheritance
from kerasrl.schedules import Linear
from tests.cases import observations, toy
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit, fit_in_vain, fixed_batch


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    agent, path = busy("SAC", optimizer="rmsprop"), tmp_path_factory.mktemp("load") / "agent.keras"
    fit(agent, toy("SAC"), STEPS)
    agent.save(path)
    return path, fixed_batch(agent)


def test_loading_with_other_settings_changes_those_alone(saved):
    path, batch = saved
    plain, same = kerasrl.load(path), kerasrl.load(path, buffer_size=99)
    slower = kerasrl.load(path, learning_rate=1e-4, gamma=0.99)
    assert same.replay.capacity == 99 and vars(same.progress) == vars(plain.progress)
    before = plain.critic.get_weights()[0]
    moves = []
    for agent in (plain, same, slower):
        agent.train_on_batch(batch)
        moves.append(agent.critic.get_weights()[0] - before)
    np.testing.assert_array_equal(moves[0], moves[1])
    np.testing.assert_allclose(moves[2], moves[0] / 10, atol=1e-7)  # so the moments came along
    assert kerasrl.load(path, learning_rate=Linear(1, 0)).optimizer.scheduled


@pytest.mark.parametrize(
    "setting", [{"hidden_units": (9,)}, {"normalize_rewards": False}, {"activation": "tanh"}]
)
def test_a_setting_that_changes_a_shape_or_a_meaning_is_refused(saved, setting):
    with pytest.raises(ValueError, match=f"With `{next(iter(setting))}` as given"):
        kerasrl.load(saved[0], **setting)


def test_a_misspelt_or_idle_setting_is_named(saved):
    with pytest.raises(TypeError, match="Did you mean 'gamma'"):
        kerasrl.load(saved[0], gama=0.9)
    with pytest.warns(UserWarning, match="`gumbel_temperature` has no effect"):
        kerasrl.load(saved[0], gumbel_temperature=2.0)


MIXED = spaces.Tuple([spaces.Box(-1, 3, (2,)), spaces.Discrete(3)])
PAIRS = [
    ("BC", "PPO"),
    ("BC", "SAC"),
    ("PPO", "SAC"),
    ("SAC", "TD3"),
    ("IQL", "A2C"),
    ("PPO", "TQC"),
]


def source_of(name, **settings):
    source = busy(name, hidden_units=(7, 5), body="normalized", activation="elu", **settings)
    fit(source, toy(name, action_space=MIXED), STEPS)
    bias = source.actor.head.output_bias
    bias.assign(bias + np.eye(bias.shape[0])[0] * 2)  # where tanh and clipping differ
    return source


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize(("old", "new"), slow_except(PAIRS, PAIRS[:3], spread=True))
def test_the_heir_acts_as_its_source_is_held_then_moves_and_saves(old, new, tmp_path):
    source, env = source_of(old), toy(new, action_space=MIXED)
    heir = busy(new, env, inheritance=Inheritance(hold=4, release=4)).warm_start(source)
    seen = observations(env, 20)

    def gap(agent):
        return max(abs(a - b).max() for a, b in zip(agent.act(seen), source.act(seen), strict=True))

    assert gap(heir) < 1e-6 and heir.config.critic_hidden_units == (8,)
    heir.save(tmp_path / "heir.keras")
    assert gap(kerasrl.load(tmp_path / "heir.keras")) < 1e-6
    critic = heir.critic.get_weights()
    fit(heir, env, 16 if "rollout_steps" in heir.config.values() else 12)
    assert heir.progress.updates and gap(heir) < 1e-6
    assert not np.array_equal(critic[0], heir.critic.get_weights()[0])
    fit(heir, env, 2 * STEPS)
    assert gap(heir) > 1e-4


@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_an_encoder_is_copied_and_not_shared():
    encoder = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4)])
    source, seen = source_of("BC", encoder=encoder), observations(toy("BC"), 5)
    heir = kerasrl.PPO(seed=0).warm_start(source)
    np.testing.assert_allclose(heir.act(seen)[0], source.act(seen)[0], atol=1e-6)
    assert not set(map(id, heir.weights)) & set(map(id, source.weights))


def test_a_refused_warm_start_changes_nothing():
    source, heir = busy("SAC", toy("SAC")), busy("PPO", toy("PPO", spaces.Box(0, 1, (4,))))
    before = heir.config, heir.get_weights()
    with pytest.raises(ValueError, match="observation space"):
        heir.warm_start(source)
    with pytest.raises(TypeError, match="DQN cannot be the source"):
        heir.warm_start(busy("DQN", toy("DQN")))
    np.testing.assert_equal((heir.config, heir.get_weights()), before)
    with pytest.raises(TypeError, match="cannot take over another agent's actor"):
        kerasrl.DQN().warm_start(source)
    with pytest.raises(TypeError, match="TD7 cannot be the target"):
        busy("TD7").warm_start(source)
    heir.progress.updates = 1
    with pytest.raises(ValueError, match="would overwrite its policy"):
        heir.warm_start(source)


def test_an_heir_keeps_its_replay():
    source, heir = busy("BC", toy("SAC")), busy("SAC")
    count = heir.fill_replay(kerasrl.collect("random", toy("SAC"), 2))
    assert len(heir.warm_start(source).replay) == count > 0


@pytest.mark.parametrize(
    ("name", "settings", "hold"),
    [("SAC", {}, 2000), ("A2C", {"rollout_steps": 1000, "batch_size": None}, 16)],
)
def test_the_hold_is_no_longer_than_some_thousands_of_steps(name, settings, hold):
    heir = busy(name, run_eagerly=True, **settings).warm_start(busy("BC", toy(name)))
    fit_in_vain(heir, toy(name), 1)
    assert heir.config.inheritance == Inheritance(hold, 10 * hold)


@pytest.mark.parametrize("name", ["agent", "agent.weights.h5"])
def test_load_points_another_kind_of_file_to_its_reader(name, tmp_path):
    with pytest.raises(ValueError, match="`.keras` file.*load_weights"):
        kerasrl.load(tmp_path / name)


def test_a_setting_that_implies_another_leaves_the_rest_as_they_were_given(tmp_path):
    path = tmp_path / "agent.keras"
    kerasrl.DQN(kerasrl.envs.BitFlipping(3), target_update_interval=5, tau=0.3).save(path)
    config = kerasrl.load(path, hindsight=True).config
    assert (config.tau, config.n_step) == (0.3, 1)
