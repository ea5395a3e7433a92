"""What a survey finds, on envs whose kind is known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.envs.adapters import opening
from kerasrl.experiments.survey.findings import survey
from tests.toys.spaces import box


def found(env, budget=20_000, seed=0):
    with opening.Opener(opening.as_copies).opened(env, None, opening.Expected(True)) as copies:
        return survey(copies, budget, np.random.default_rng(seed), may_narrow=True)


def seeing(name, part):
    def make():
        env = gym.make(name)
        space = box(-np.inf, np.inf, env.observation_space.low[part].shape)
        return gym.wrappers.TransformObservation(env, lambda seen: seen[part], space)

    return make


class Contexts(gym.Env):
    """A new number at each step. `pay(env, action)` is the reward, and may read `env.past`."""

    observation_space = box(-np.inf, np.inf)

    def __init__(self, pay, length=40, actions=None):
        self.pay, self.length, self.steps = pay, length, 0
        self.action_space = actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.past, self.played = [self.np_random.normal()], []
        return np.float32(self.past[-1:]), {}

    def step(self, action):
        self.played.append(action)
        reward, self.steps = float(self.pay(self, action)), self.steps + 1
        self.past.append(self.np_random.normal())
        return np.float32(self.past[-1:]), reward, len(self.played) == self.length, False, {}


def sign(action):
    return 2 * action - 1


def at_once(env, action):
    return sign(action) * env.past[-1]


@pytest.mark.parametrize(
    ("name", "part"), [("CartPole-v1", np.s_[::2]), ("Pendulum-v1", np.s_[:2])]
)
def test_hidden_velocities_need_a_memory_and_shown_ones_do_not(name, part):
    assert found(seeing(name, part)).memory == (4, False)
    assert found(name).memory is None


def test_memory_reaches_as_far_back_as_the_reward_does():
    def six_back(env, action):
        return sign(action) * env.past[-7] if len(env.past) > 6 else 0

    def first(env, action):
        return sign(action) * env.past[0]

    assert found(Contexts(six_back)).memory.frames >= 7
    assert found(Contexts(first)).memory.first
    assert found(Contexts(at_once)).memory is None


def test_noise_is_told_from_hidden_state():
    noisy = found(Contexts(lambda env, a: at_once(env, a) + env.np_random.normal(0, 3)))
    assert noisy.reward_noise == pytest.approx(0.9, abs=0.05) and noisy.memory is None
    assert found(Contexts(at_once)).reward_noise < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_an_action_with_a_later_effect_is_never_taken_for_a_bandits(seed):
    def late(env, action):
        return at_once(env, action) + (10 * sum(env.played[:9]) if len(env.played) == 300 else 0)

    assert found(Contexts(at_once, 400), seed=seed).is_bandit
    assert not found(Contexts(late, 400), seed=seed).is_bandit
    assert not found("CartPole-v1", 3000, seed).is_bandit


def test_a_reward_at_the_end_gives_the_wait():
    def at_end(env, action):
        return sum(env.played[:5]) if len(env.played) == 120 else -0.01 * action

    assert found(Contexts(at_end, 120)).wait == 120
    assert found(Contexts(at_once, 120)).wait == found("CartPole-v1").wait == 0


@pytest.mark.parametrize(
    ("env", "is_far", "lacks"),
    [
        ("CartPole-v1", False, False),
        ("Pendulum-v1", False, False),
        ("MountainCar-v0", True, False),  # where a cost at every step draws it to the untried
        (kerasrl.envs.Corridor, True, True),
    ],
)
def test_whether_reward_is_found(env, is_far, lacks):
    findings = found(env)
    assert (findings.reward_is_far, findings.lacks_reward) == (is_far, lacks)


@pytest.mark.parametrize(("low", "high", "best"), [(-1000, 1000, 0), (0, 5000, 3300)])
def test_the_typical_range_holds_the_best_actions_and_little_else(low, high, best):
    def pay(env, action):
        return -((action[0] - best - 10 * env.past[-1]) ** 2)

    ((lowest, highest),) = found(Contexts(pay, actions=box(low, high))).typical_actions
    assert lowest < best - 15 < best + 15 < highest < lowest + (high - low) / 8


def test_wide_bounds_that_are_all_of_use_are_kept():
    def pay(env, action):
        return -((action[0] - 500 * env.past[-1]) ** 2)

    assert found(Contexts(pay, actions=box(-1000, 1000))).typical_actions is None


def test_it_counts_every_step_that_it_takes():
    env = Contexts(lambda env, action: -(action[0] ** 2) + env.past[-1], actions=box(-99, 99))
    findings = found(env)
    assert findings.steps == env.steps > len(findings.rows["reward"]) and env.steps <= 2200
