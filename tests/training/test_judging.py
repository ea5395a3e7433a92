"""Scripted runs, each of a kind that fails or of one that only looks as if it did."""

import math
import types

import numpy as np
import pytest

import kerasrl
from kerasrl import multiagent, options
from kerasrl.exploration import HeldEpsilonGreedy
from kerasrl.replay.relabelling import ACHIEVED, DESIRED
from kerasrl.saving.kept import Record
from kerasrl.training.judging.advice import advice
from kerasrl.training.judging.causes import Evidence, cause_of_failure
from kerasrl.training.judging.curve import Curve
from kerasrl.training.judging.rewards import NewRows, Rewards, products

RNG = np.random.default_rng()


def cause(episode, seed=0, episodes=300, untrained=15, success=None, **setting):
    """`episode(skill)` gives its rewards. Skill is 0 untrained, and then the share of the run."""
    RNG.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    played = [np.float64(episode(t)) for t in [0] * untrained + [*np.linspace(0.01, 1, episodes)]]
    rows = np.array([[r.sum(), len(r), success(r) if success else math.nan] for r in played])
    every, rewards, curve = np.concatenate(played), Rewards(), Curve()
    summed = products(every, RNG.uniform(-1, 1, (len(every), 1)))
    rewards.add(NewRows(every.min(), every.max(), np.ptp(rows[:, 1]) > 0, summed, np.zeros(1)))
    curve.add(np.cumsum(rows[:, 1]).astype(int), rows[:, 0])
    episodes = rows[:untrained, :2], rows[untrained:][-500:]
    found = cause_of_failure(Evidence(*episodes, curve, rewards, int(rows[:, 1].max()), **setting))
    return found and found.kind


def rise(skill, low, high):
    return low + (high - low) * min(3 * skill, 1)


def standing(length, limit=1000):
    return lambda t: np.ones(min(int(rise(t, 20, length) * RNG.uniform(0.5, 1.5)), limit))


def seeking(chance, cost=0):
    def episode(t):
        is_hit = RNG.random() < rise(t, 0.02, chance)
        return [-cost] * RNG.integers(10, 30) + [1 - 2 * cost] if is_hit else [-cost] * 50

    return episode


def walking_to_a_goal(t):
    """Untrained, it soon meets a hazard. Progress is paid, and the whole way is worth 1."""
    length = RNG.integers(3, 8) if t < 0.1 else RNG.integers(25, 35)
    return np.full(length, 0.03 if t < 0.1 else 1 / length - 1e-4)


def noisy(low, high, noise=0.1, shape=rise):
    return lambda t: RNG.normal(shape(t, low, high), noise, 20)


def late(t, low, high):
    return low + (high - low) * t**4


def collapsing(t):
    return RNG.normal(1 + (0.2 < t < 0.7), 0.1, 20)


def kept(score, episodes=20):
    return Record(1, False, score, 0.01, 0, episodes, 0, [], score, "")


RUNS = {
    "a body that falls": ("falls", standing(150), {"time_limit": 1000}),
    "the same with no limit in sight": ("falls", standing(45), {}),
    "a body that lasts long": (None, standing(600), {"time_limit": 1000}),
    "one that meets an undeclared limit": (None, standing(190, 200), {}),
    "a kept body that lasts": (None, standing(150), {"time_limit": 1000, "record": kept(900)}),
    "an early end by success": (None, walking_to_a_goal, {"time_limit": 1000}),
    "a rare reward": ("missed", seeking(0.15), {}),
    "a rare goal that ends the costs": ("missed", seeking(0.15, cost=1), {}),
    "a goal that is mostly reached": (None, seeking(0.7, cost=1), {}),
    "a kept policy that reaches it": (None, seeking(0.15), {"record": kept(0.95)}),
    "a rare success": ("missed", noisy(1, 2), {"success": lambda r: r.sum() > 40.5}),
    "costs that it avoids": ("only costs", lambda t: -1.0 * (RNG.random(16) > rise(t, 0.5, 1)), {}),
    "costs that it cuts": (None, lambda t: -RNG.exponential(rise(t, 1000, 0.1), 20), {}),
    "doing nothing": ("idle", lambda t: RNG.normal(-1, 2, 20) * rise(t, 1, 0), {}),
    "drawing games": (None, lambda t: RNG.normal(-1, 2, 20) * rise(t, 1, 0), {"is_game": True}),
    "smaller losses": ("loses", noisy(-1, -0.3, 1), {}),
    "a collapse": ("fell", collapsing, {}),
    "a collapse after the kept policy": (None, collapsing, {"record": kept(40)}),
    "best actions that are worse than training": ("fell", noisy(1, 2), {"record": kept(21)}),
    "rare good runs": ("uneven", lambda t: RNG.normal(1 + (RNG.random() < t / 5), 0.01, 20), {}),
    "a late start": ("steep", lambda t: noisy(1, 2, 0.01, late)(t * RNG.uniform(0.7, 1)), {}),
    "a steady climb": (None, noisy(1, 2, shape=lambda t, low, high: low + t * (high - low)), {}),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_cause(name):
    expected, episode, setting = RUNS[name]
    found = [cause(episode, seed, **setting) for seed in range(10)]
    assert found.count(expected) >= 9, found


@pytest.mark.parametrize(
    ("episode", "sizes", "least", "most"),
    [
        (noisy(1, 1, 1), {}, 90, 100),
        (noisy(1, 1, 1), {"episodes": 25, "untrained": 3}, 80, 100),
        (lambda t: [RNG.normal()], {"episodes": 2000, "untrained": 200}, 90, 100),
        (noisy(-0.05, 0.2, 1), {"untrained": 10}, 0, 5),  # a gain as large as an episode's luck
        (lambda t: [RNG.normal(rise(t, -0.4, -0.05))], {"episodes": 2000, "untrained": 200}, 0, 5),
        (lambda t: -RNG.lognormal(rise(t, 1, 0), 2, 20), {}, 0, 5),
    ],
)
def test_how_many_of_a_hundred_noisy_runs_are_warned_of(episode, sizes, least, most):
    assert least <= sum(bool(cause(episode, seed, **sizes)) for seed in range(100)) <= most


@pytest.mark.parametrize(
    ("shape", "noise", "episodes", "trend"),
    [
        (lambda t: t, 0.1, 400, "rising"),
        (lambda t: t, 1, 20_000, "rising"),
        (lambda t: np.minimum(2 * t, 1), 0.1, 400, "level"),
        (lambda t: 0 * t + 0.1, 0, 400, "level"),
        (lambda t: np.sin(3 * t), 0.1, 400, "falling"),
        (lambda t: t, 3, 60, None),
        (lambda t: t, 0, 5, None),
    ],
)
def test_the_trend(shape, noise, episodes, trend):
    steps, curve = 10**6 + 7 * np.arange(episodes), Curve()
    returns = np.random.default_rng(0).normal(shape(np.linspace(0, 1, episodes)), noise)
    for part in np.array_split(np.arange(episodes), 5):
        curve.add(steps[part], returns[part])
    assert curve.trend() == trend
    assert curve.sums.sum(0) == pytest.approx([episodes, returns.sum(), returns @ returns])


def test_advice_names_only_what_the_agent_has_and_does_not_use():
    def named(config, agents=(), refused=()):
        actions = types.SimpleNamespace(continuous_size=0)
        goals = dict.fromkeys([ACHIEVED, DESIRED])
        task = types.SimpleNamespace(agents=agents, actions=actions, view_columns=goals)
        texts = {n: advice(f"steps {n}", config, task, refused, 1000) for n in every}
        return {name for name, text in texts.items() if text != "Try more `steps`."}

    every = {"scale", "body", "keep", "anneal", "held", "curiosity", "hindsight", "memory", "gamma"}
    off = {"normalize_rewards": False, "body": "plain", "anneal": 0.0, "learning_rate": 1e-3}
    on = {"normalize_rewards": True, "body": "normalized", "anneal": 1.0, "keep_best": True}
    on |= {"exploration": HeldEpsilonGreedy(), "curiosity": options.RND(), "gamma": 0.999}
    plain = kerasrl.DQN.Config(**off, exploration=None)
    assert named(plain) == every
    assert named(plain, refused=["recurrent"]) == every - {"memory"}
    assert named(kerasrl.DQN.Config(**on, recurrent=True)) == set()
    assert named(kerasrl.DQN.Config(**on, hindsight=True)) == set()
    assert named(kerasrl.PPO.Config(**off)) == every - {"held", "hindsight"}
    assert named(multiagent.MADDPG.Config(**off), ["a"]) <= {
        "scale",
        "body",
        "keep",
        "anneal",
        "gamma",
    }
