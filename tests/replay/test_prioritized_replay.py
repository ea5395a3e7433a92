"""Prioritized replay: frequencies, weights, and their way into the gradient."""

import keras
import numpy as np
import pytest

from kerasrl.replay import Prioritized
from tests.tiny import collect, drift_for, fit, flat, output_only, tiny, transitions
from tests.toys.envs import Counter

PROPORTIONAL = Prioritized(alpha=1.0, beta=1.0, epsilon=1e-9)


def with_errors(errors, prioritized=PROPORTIONAL, **settings):
    agent = collect("DQN", Counter(100), len(errors), prioritized=prioritized, **settings)
    agent.replay.update_priorities(np.arange(len(errors)), np.float32(errors))
    return agent


def frequencies(agent):
    return np.bincount(agent.replay.sample(30_000)["slot"]) / 30_000


def test_priorities_are_absolute_errors():
    agent = with_errors([1, -2, 3], buffer_size=3)
    np.testing.assert_allclose(frequencies(agent), [1 / 6, 1 / 3, 1 / 2], atol=0.01)
    batch = agent.replay.sample(100)
    np.testing.assert_allclose(batch["weight"], 1 / (batch["slot"] + 1), rtol=1e-6)


def test_alpha_and_beta_are_exponents():
    agent = with_errors([1, 4, 9], Prioritized(alpha=0.5, beta=0.5))
    np.testing.assert_allclose(frequencies(agent), [1 / 6, 1 / 3, 1 / 2], atol=0.01)
    batch = agent.replay.sample(100)
    np.testing.assert_allclose(batch["weight"], (batch["slot"] + 1) ** -0.5, rtol=1e-5)


def test_uniform_replay_ignores_errors():
    agent = with_errors([1, 2, 3], prioritized=False)
    np.testing.assert_allclose(frequencies(agent), 1 / 3, atol=0.01)
    np.testing.assert_array_equal(agent.replay.sample(100)["weight"], 1)


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
@pytest.mark.parametrize(("capacity", "expected"), [(3, [3, 2, 3]), (4, [1, 2, 3, 3])])
def test_a_new_row_gets_the_largest_priority(capacity, expected):
    agent = with_errors([1, 2, 3], buffer_size=capacity)
    fit(agent, Counter(100), 1)
    np.testing.assert_allclose(frequencies(agent), np.divide(expected, sum(expected)), atol=0.01)


def test_weights_reach_the_gradient_and_errors_come_back_as_priorities():
    plain = {"dueling": False, "hidden_units": ()}
    agent = with_errors([1, 1, 1], normalize_observations=False, **plain)
    agent.compile(keras.optimizers.SGD(1.0), jit_compile=False)
    output_only(agent.q_network, 0.0)
    batch = transitions(agent) | {
        "action": np.float32([[1, 0]] * 3),
        "reward": np.float32([0.1, -0.2, 0.3]),
        "discount": np.zeros(3, np.float32),
        "weight": np.float32([1, 1 / 2, 1 / 3]),
        "slot": np.arange(3),
        "replay": np.full(3, agent.replay.token),
    }
    agent.train_on_batch(batch)
    # The bias moves by mean(weight × error) = (0.1 − 0.1 + 0.1) / 3. Unweighted: 0.2 / 3.
    np.testing.assert_allclose(agent.q_network.head.biases[0], [0.1 / 3, 0], rtol=1e-5)
    np.testing.assert_allclose(frequencies(agent), [1 / 6, 1 / 3, 1 / 2], atol=0.01)


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC"])
def test_a_row_without_weight_moves_no_critic(name):
    agent = collect(name, drift_for(name), 4, prioritized=True)
    agent.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
    before = flat(agent.critic)
    agent.train_on_batch(transitions(agent) | {"weight": np.zeros(4)})
    np.testing.assert_array_equal(flat(agent.critic), before)
    agent.train_on_batch(transitions(agent))
    assert (flat(agent.critic) != before).any()


def test_training_replays_the_surprising_row_most():
    class OneSurprise(Counter):
        def reward(self, action):
            return 100.0 * (self.t == 3)

    settings = {"n_step": 1, "train_freq": 20, "gradient_steps": 20, "learning_starts": 0}
    agent = tiny("DQN", prioritized=PROPORTIONAL, normalize_rewards=False, **settings)
    fit(agent, OneSurprise(100), 20)
    assert frequencies(agent)[2] > 0.7  # uniform replay would give 0.05
