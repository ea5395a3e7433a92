"""No agent takes an illegal action, whether the mask is in the info or in the observation."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.cases import AGENTS, NAMES
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit, flat, linear, near, prepared, rows, set_outputs, td_target
from tests.toys.spaces import box


class Restricted(gym.Env):
    """Each choice has a random illegal option, which it refuses. The last mask is empty."""

    def __init__(self, source, sizes=(3,)):
        self.source, self.sizes, self.taken = source, sizes, set()
        self.action_space = spaces.MultiDiscrete(sizes) if sizes[1:] else spaces.Discrete(*sizes)
        inside = spaces.Dict(x=box(), action_mask=spaces.MultiBinary(sum(sizes)))
        self.observation_space = inside if source == "observation" else box()

    def show(self):
        self.illegal = self.np_random.integers(self.sizes)
        legal = [np.arange(n) != i for n, i in zip(self.sizes, self.illegal, strict=True)]
        x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        mask = {"action_mask": np.int8(np.concatenate(legal) & (self.t < 5))}
        return (mask | {"x": x}, {}) if self.source == "observation" else (x, mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def step(self, action):
        assert (action != self.illegal).all(), f"{action} is illegal"
        self.taken.add(int(np.ravel(action)[0]))
        self.t += 1
        observation, info = self.show()
        return observation, float(np.sum(action)), self.t == 5, False, info


def play(agent, env):
    history = fit(agent, env, STEPS)
    assert np.isfinite(history["loss"]).all() and np.isfinite(flat(agent)).all()
    assert abs(history["loss"][0]) < 100  # the score of an illegal option has not leaked in
    assert env.taken == {0, 1, 2}
    for deterministic in (True, False):
        assert agent.evaluate(env, 8, deterministic=deterministic)["episode_length"] == 5


CASES = [(source, name) for source in ("observation", "info") for name in AGENTS]
FAST = [("observation", name) for name in ("DQN", "Rainbow", "PPO", "SAC")]
FAST += [("info", name) for name in NAMES]


@pytest.mark.parametrize(("source", "name"), slow_except(CASES, FAST, spread=True))
def test_every_action_is_legal(name, source):
    play(busy(name), Restricted(source))


@pytest.mark.parametrize("name", ["SAC", "PPG"])
def test_each_choice_has_its_own_mask_in_training_and_in_the_export(name, tmp_path):
    agent = busy(name)
    play(agent, Restricted("info", (3, 2)))
    agent.export(tmp_path / "policy")
    masks = np.int8([[1, 0, 0, 0, 1], [0, 0, 1, 1, 0]])
    served = tf.saved_model.load(tmp_path / "policy").serve(np.zeros((2, 1), np.float32), masks)
    assert served.numpy().tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize("name", ["MaxSQN", "SAC"])
def test_a_soft_target_neither_values_nor_counts_an_illegal_option(name):
    exact = {"exact_expectation": True} if name == "SAC" else {}
    agent = linear(name, Restricted("info"), ent_coef=1.0, **exact)
    if name == "SAC":
        set_outputs(agent.actor, [0, 9, 0])
    critics = [agent.critic] if name == "SAC" else [agent.q_network.first, agent.q_network.second]
    for critic in critics:
        set_outputs(critic, [2, 100, 2], target=agent.targets[0])
    batch = prepared(agent, rows(agent, discount=1, next_mask=[1, 0, 1]))
    assert td_target(agent, batch) == near([2 + np.log(2)])


def test_the_target_entropy_counts_legal_options_only():
    agent = linear("SAC", Restricted("info", (3, 2)), target_entropy_fraction=0.5)
    masks = np.bool_([[1, 1, 1, 1, 1], [1, 0, 1, 0, 1]])
    assert agent.soft.target_entropy(masks).numpy() == near(0.5 * np.log([6, 2]))
