"""Convergent cross mapping, as a function, a logged figure and a reward."""

from unittest import mock

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

from benchmarks.claim_envs import Signals
from kerasrl.multiagent import Coordination, cross_map
from tests.tiny import collect, stored, tiny
from tests.toys.spaces import vector
from tests.toys.teams import Shifts, Toy, like


def coupled(length):
    """x drives y, and y does not drive x."""
    x, y, found = 0.4, 0.2, []
    for _ in range(100 + length):
        found.append((x, y))
        x, y = x * (3.8 - 3.8 * x), y * (3.5 - 3.5 * y - 0.1 * x)
    return np.array(found[100:]).T


def test_the_driver_is_recovered_from_the_driven_and_better_from_a_longer_series():
    x, y = coupled(1000)
    assert cross_map(x, y) == approx(0.97, abs=0.015)
    assert cross_map(y, x) == approx(0.07, abs=0.06)
    assert cross_map(x[:50], y[:50]) < 0.8


def test_no_point_spans_two_episodes():
    y = np.random.default_rng(0).random(600)
    x = np.roll(y, 1)  # only the step before tells x
    assert cross_map(x, y) > 0.99
    x[::3] = 100 * y[::3][::-1]  # first steps, which have no step before them
    assert cross_map(x, y, lengths=[3] * 200) > 0.99
    assert cross_map(x, y) < 0.3


def test_the_embedding_reaches_as_far_back_as_it_is_set_to():
    y = np.random.default_rng(0).random(600)
    x = np.roll(y, 2)
    assert cross_map(x, y) < 0.2
    assert cross_map(x, y, lag=2) > 0.9 and cross_map(x, y, dimensions=3) > 0.9


def test_short_constant_and_tied_series_show_no_drive():
    slow, coins = np.arange(400.0), np.random.default_rng(0).integers(2, size=400)
    assert cross_map(slow[:3], slow[:3]) == cross_map(slow, np.ones(400)) == 0
    assert cross_map(np.ones(400), slow) == 0
    assert cross_map(slow, coins) < 0.15


def play(env):
    env.reset(seed=0)
    for x, y in coupled(env.unwrapped.length).T:
        _, rewards, _, _, infos = env.step({"x": np.float32([x]), "y": np.float32([y])})
        yield rewards["y"], infos["y"]


class Silent(Toy):
    length = 300

    def __init__(self):
        super().__init__(x=(vector(1), vector(1)), y=(vector(1), vector(1)))

    def reward(self, agent, actions):
        return 1.0


@pytest.mark.parametrize("leader", [None, "x", "y"])
def test_the_skill_is_added_to_the_last_reward_only(leader):
    x, y = np.float32(coupled(300))
    skills = {"x": cross_map(x, y), "y": cross_map(y, x)}
    env = Coordination(Silent(), leader, reward=2.0)
    for _ in range(2):  # an episode is scored without the one before
        *earlier, last = (reward for reward, _ in play(env))
        assert set(earlier) == {1}
        assert last == approx(1 + 2 * skills.get(leader, np.mean(list(skills.values()))))


def test_short_episodes_are_scored_with_the_ones_before():
    def last_skill(**options):
        env = Coordination(Silent(), "x", **options)
        env.unwrapped.length = 25
        for episode in coupled(500).T.reshape(20, 25, 2):
            env.reset(seed=0)
            for x, y in np.float32(episode)[..., None]:
                infos = env.step({"x": x, "y": y})[-1]
        return infos["y"]

    assert last_skill() == last_skill(episodes=10) != last_skill(episodes=1)


def test_a_signal_replaces_the_actions():
    env = Coordination(Silent(), "x", reward=1.0, signal=lambda seen, action: seen)
    assert abs(list(play(env))[-1][0] - 1) < 0.2  # the observations are noise


@pytest.mark.parametrize("make", [lambda: like(2, spaces.Discrete(3)), Shifts])
def test_a_team_logs_it_and_by_default_is_not_paid_for_it(make):
    assert -1 <= tiny("MADDPG").evaluate(Coordination(make()), 2)["coordination"] <= 1
    rewards = [stored(collect("MADDPG", e, 6), "reward") for e in (make(), Coordination(make()))]
    np.testing.assert_equal(*rewards)


def test_it_wraps_a_gymnasium_env_with_a_tuple_of_agents():
    env = Coordination(Signals())
    assert -1 <= tiny("MADDPG").evaluate(env, 2)["coordination"] <= 1
    with mock.patch.object(Signals, "reset", return_value=((0, 0), {})) as reset:
        env.reset(seed=3, options={"level": 2})
    reset.assert_called_once_with(seed=3, options={"level": 2})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cross_map([1, 2], [1, 2, 3]), "must be equal"),
        (lambda: cross_map([1, 2], [1, 2], lengths=[1]), "must be equal"),
        (lambda: cross_map([1, np.nan], [1, 2]), "`x` must be finite"),
        (lambda: cross_map([1, 2], [1, 2], 0), "`dimensions`"),
        (lambda: Coordination(Toy(), "a_7"), "no agent 'a_7'"),
        (lambda: Coordination(Toy(), reward="much"), "`reward`"),
        (lambda: Coordination(like(1, vector(1))), "two agents or more"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
