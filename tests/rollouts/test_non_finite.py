"""NaN and infinity are stopped where they arise, and never stored or saved."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.saving import archive
from tests.tiny import collect, fit, flat, stored, tiny, transitions
from tests.toys.envs import Counter, Drift


class Faulty(Counter):
    def __init__(self, field=None, step=None, value=np.nan):
        super().__init__()
        self.position, self.bad_step, self.value = int(field == "reward"), step, value

    def step(self, action):
        result = list(super().step(action))
        if len(self.actions) == self.bad_step:
            result[self.position] = result[self.position] + self.value
        return tuple(result)


@pytest.mark.parametrize("field", ["reward", "observation"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_number_is_refused_with_its_field_env_and_step(field, value):
    agent = tiny("DQN", learning_starts=100, run_eagerly=True)
    with pytest.raises(ValueError, match=f"env 0 .*`{field}` at step 37"):
        fit(agent, Faulty(field, 37, value), 50)
    assert agent.progress.steps == len(agent.replay) == 36
    for column in ("reward", "observation", "next_observation"):
        assert np.isfinite(stored(agent, column)).all()


def test_the_faulty_copy_is_named():
    envs = iter([Faulty(), Faulty("reward", 13), Faulty()])
    with pytest.raises(ValueError, match="env 1 .*`reward` at step 38"):
        collect("PPO", envs.__next__, 50, num_envs=3)


def test_a_reward_too_large_for_float32_is_refused():
    with pytest.raises(ValueError, match="`reward` at step 2"):
        collect("DQN", Faulty("reward", 2, 1e39), 5)


def test_act_and_train_on_batch_refuse_nan():
    agent = collect("DQN", Counter(), 2)
    with pytest.raises(ValueError, match="`observation` holds NaN"):
        agent.act(np.float32([0, np.nan]))
    with pytest.raises(ValueError, match="NaN.*`reward`"):
        agent.train_on_batch(transitions(agent) | {"reward": np.float32([0, np.nan])})
    assert agent.progress.updates == 0


def test_a_rollout_of_65_with_minibatches_of_64_keeps_finite_weights():
    agent = tiny("PPO", Drift(), rollout_steps=65, batch_size=64)
    before = flat(agent.actor)
    history = fit(agent, Drift(), 130)
    assert agent.progress.updates == 2 * 2 * 2
    assert np.isfinite(flat(agent)).all() and (flat(agent.actor) != before).any()
    assert np.isfinite(list(history.values())).all()


class Poison(kerasrl.callbacks.Callback):
    """Turns a network's weights to NaN after one update."""

    def __init__(self, network, update):
        super().__init__()
        self.network, self.update = network, update

    def on_update_end(self, update):
        weight = getattr(self.model, self.network).trainable_weights[-1]
        weight.assign_add(tf.where(update == self.update, np.nan, tf.zeros(weight.shape)))


def test_a_diverging_loss_stops_training_and_says_what_to_do():
    agent = tiny("DQN", learning_rate=1e30)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        fit(agent, Drift(), 400)
    assert agent.progress.steps < 40


@pytest.mark.filterwarnings("ignore:Training has diverged")
def test_terminate_on_nan_stops_the_fit_and_no_checkpoint_takes_nan(tmp_path):
    agent = tiny("DQN")
    callbacks = keras.callbacks.TerminateOnNaN(), Checkpoint(tmp_path, every=4, keep=100)
    # Update 5 is at step 28. The first epochs have no loss, which must not count as NaN.
    history = fit(agent, Drift(), 400, Poison("q_network", 5), *callbacks, epochs=100)
    assert agent.progress.steps == 32 and np.isnan(history["loss"][-1])
    states = [archive.read(path) for path in sorted(tmp_path.glob("*.zip"))]
    assert [state["progress"]["steps"] for state in states] == [4, 8, 12, 16, 20, 24]
    assert all(np.isfinite(values).all() for state in states for values in state["variables"])


def test_terminate_on_nan_also_stops_a_diverged_actor():
    agent = tiny("DDPG")
    fit(agent, Drift(continuous=True), 400, Poison("actor", 5), keras.callbacks.TerminateOnNaN())
    assert agent.progress.steps == 13
    assert np.isfinite(stored(agent, "action")).all()


@pytest.mark.parametrize("name", ["agent.keras", "agent.weights.h5"])
def test_nan_weights_are_not_saved_over_good_ones(name, tmp_path):
    agent = tiny("DQN", Counter())
    save = agent.save if name.endswith(".keras") else agent.save_weights
    save(tmp_path / name)
    good = (tmp_path / name).read_bytes()
    agent.q_network.head.biases[0].assign(np.full(8, np.nan))
    with pytest.raises(FloatingPointError, match="NaN"):
        save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == good
