"""`steps` counts transitions over all copies, and updates and intervals keep to it."""

import pytest

from tests.tiny import Intervals, collect, fit, tiny
from tests.toys.envs import Counter


def test_an_off_policy_agent_with_one_copy_lands_exactly():
    agent, env, intervals = tiny("DQN", train_freq=7, gradient_steps=2), Counter(), Intervals(100)
    history = fit(agent, env, 333, intervals, epochs=3)
    assert len(env.actions) == agent.progress.steps == 333
    assert history["steps"] == [111, 222, 333]
    assert intervals.seen == [100, 200, 300]
    assert agent.progress.updates == 2 * len(range(14, 334, 7))


def test_three_copies_overshoot_by_less_than_three_and_fire_once_per_interval():
    envs, intervals = [Counter() for _ in range(3)], Intervals(100)
    agent = tiny("DQN", train_freq=1)
    fit(agent, iter(envs).__next__, 400, intervals, num_envs=3)
    assert sum(len(env.actions) for env in envs) == agent.progress.steps == 402
    assert intervals.seen == [102, 201, 300, 402]
    assert agent.progress.updates == 402 - 8  # as many as with one copy


def test_steps_that_are_no_multiple_of_the_rollout():
    agent, intervals = tiny("PPO"), Intervals(100)
    fit(agent, Counter, 250, intervals, num_envs=3)
    assert intervals.seen == [102, 201]
    assert (agent.progress.steps, len(agent.replay)) == (252, 252 - 5 * 48)
    assert agent.progress.updates == 5 * 6 * 2
    fit(agent, Counter, 36, num_envs=3)  # completes the rollout
    assert (agent.progress.updates, len(agent.replay)) == (6 * 6 * 2, 0)


def test_steps_may_be_written_as_a_float():
    assert collect("DQN", Counter(), 1e2).progress.steps == 100


def test_a_fit_too_short_to_learn_says_so():
    with pytest.warns(UserWarning, match="first update is due at step 12, and 5 are done"):
        history = fit(tiny("DQN", run_eagerly=True), Counter(), 5, epochs=None)
    assert history["steps"] == [1, 2, 3, 4, 5]
