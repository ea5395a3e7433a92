"""Going back to earlier weights brings their normalisers, and never turns the counters back."""

import keras
import numpy as np
import pytest

import kerasrl
from tests.tiny import Scores, fit, flat, output_only, tiny
from tests.toys.envs import Counter, Drift


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_early_stopping_restores_the_best_epoch_and_a_later_fit_trains(name):
    agent, scores = tiny(name), Scores(1, 5, 2, 3, 9, 9)
    stop = keras.callbacks.EarlyStopping("score_return", patience=2, restore_best_weights=True)
    history = fit(agent, Drift(), 96, scores, stop, epochs=6)
    assert history["steps"] == [16, 32, 48, 64] and agent.progress.steps == 64
    assert (scores.weights[1] != scores.weights[3]).any()
    np.testing.assert_array_equal(flat(agent), scores.weights[1])
    assert agent.preprocessor.normalizers["observation"].moments.numpy()[0, 0] == 32
    best = flat(agent.trainable_weights)
    assert fit(agent, Drift(), 32, epochs=2)["steps"] == [80, 96]
    assert (flat(agent.trainable_weights) != best).any()


def test_load_weights_then_fit(tmp_path):
    agent, path = tiny("DQN"), tmp_path / "early.weights.h5"
    fit(agent, Drift(), 16)
    agent.save_weights(path)
    early = flat(agent)
    fit(agent, Drift(), 16)
    agent.load_weights(path)
    np.testing.assert_array_equal(flat(agent), early)
    assert (agent.progress.steps, agent.progress.updates) == (32, 6)
    assert fit(agent, Drift(), 16)["steps"] == [48] and agent.progress.updates == 10

    fresh = tiny("DQN", Drift(), run_eagerly=True)
    fresh.load_weights(path)
    assert fit(fresh, Drift(), 12)["steps"] == [28]
    assert fresh.progress.updates == 2 + 1  # the empty replay first takes in `learning_starts` rows


def test_ppo_drops_a_partial_rollout_of_the_replaced_policy():
    agent = tiny("PPO", run_eagerly=True)
    fit(agent, Drift(), 20)
    assert len(agent.replay) == 4
    agent.set_weights(agent.get_weights())
    assert len(agent.replay) == 0


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
def test_weights_set_by_a_callback_act_at_once():
    env = Counter(5)
    agent = tiny("PPO", env, rollout_steps=100, run_eagerly=True)
    output_only(agent.actor, [0, 100])
    always_one = agent.get_weights()
    output_only(agent.actor, [100, 0])

    class Swap(kerasrl.callbacks.Callback):
        interval = 5

        def on_interval(self, steps):
            self.model.set_weights(always_one)

    fit(agent, env, 10, Swap())
    assert np.array(env.actions).tolist() == [0] * 5 + [1] * 5
