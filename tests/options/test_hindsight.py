"""Hindsight relabelling, on an env whose achieved goals number the steps."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.callbacks import Checkpoint
from kerasrl.options import Hindsight
from tests.tiny import busy, collect, fit, output_only, prepared, stored
from tests.toys.envs import Climb


def sampled(agent):
    """(achieved after the action, goal, the batch), for the relabelled rows."""
    batch = agent.replay.sample(2000)
    rows = {name: array[batch["relabelled"] > 0] for name, array in batch.items()}
    goal = rows["observation/desired_goal"][:, 0]
    np.testing.assert_array_equal(goal, rows["next_observation/desired_goal"][:, 0])
    return rows["observation/achieved_goal"][:, 0] + 1, goal, rows


@pytest.mark.parametrize(
    ("strategy", "allowed"),
    [
        ("future", lambda t: range(t, 6)),
        ("final", lambda t: [5]),
        ("episode", lambda t: range(1, 6)),
        ("next", lambda t: [t]),
    ],
)
def test_each_strategy_draws_its_goals_and_recomputes_the_reward(strategy, allowed):
    agent = collect("DDPG", Climb, 30, num_envs=3, hindsight=Hindsight(strategy))
    achieved, goal, rows = sampled(agent)
    np.testing.assert_array_equal(achieved // 10, goal // 10)
    pairs = set(zip(achieved % 10, goal % 10, strict=True))
    assert pairs == {(t, g) for t in range(1, 6) for g in allowed(t)}
    np.testing.assert_array_equal(rows["reward"], np.where(achieved >= goal, 0, -1))


def test_real_rows_are_unchanged_and_one_in_five():
    agent = collect("DDPG", Climb, 30, hindsight=True)
    batch = agent.replay.sample(2000)
    real = batch["relabelled"] == 0
    assert real.mean() == pytest.approx(0.2, abs=0.03)
    assert (batch["reward"][real] == -1).all()
    assert (batch["observation/desired_goal"][real] == 1e5).all()
    assert (stored(agent, "observation/desired_goal") == 1e5).all()


def test_goals_stay_in_their_episode_after_wrap_around_and_a_resume(tmp_path):
    settings = {"hindsight": Hindsight("episode"), "buffer_size": 13, "prioritized": True}
    for steps in (33, 39):
        agent = collect("DDPG", Climb, steps, Checkpoint(tmp_path), num_envs=3, **settings)
        achieved, goal, _ = sampled(agent)
        np.testing.assert_array_equal(achieved // 10, goal // 10)
        assert set(goal) == set(stored(agent, "next_observation/achieved_goal")[:, 0])


def test_an_n_step_return_stops_at_the_new_goal():
    agent = collect("DDPG", lambda: Climb(stops=True), 30, hindsight=True, n_step=3, gamma=0.5)
    achieved, goal, rows = sampled(agent)
    outcomes = set(zip(goal - achieved, rows["reward"], rows["discount"], strict=True))
    assert outcomes == {(0, 0, 0), (1, -1, 0), (2, -1.5, 0), (3, -1.75, 0.125), (4, -1.75, 0.125)}


class Relative(Hindsight):
    def relabel_observation(self, observation, goal):
        return {"desired_goal": goal, "observation": goal - observation["achieved_goal"]}


@pytest.mark.parametrize(("keep", "rewards"), [(True, {-0.25, -1.25}), (False, {0, -1})])
def test_the_hooks_for_other_rewards_and_relative_observations(keep, rewards):
    env = gym.vector.SyncVectorEnv([lambda: Climb(effort=0.25)] * 2)
    achieved, goal, rows = sampled(
        collect("DDPG", env, 20, hindsight=Relative(keep_other_reward=keep))
    )
    assert set(rows["reward"]) == rewards
    np.testing.assert_array_equal(rows["next_observation/observation"][:, 0], goal - achieved)


@pytest.mark.parametrize(("bounds", "target"), [((-2, 0), 0.0), (None, 49.0)])
def test_targets_are_clipped(bounds, target):
    agent = collect("DDPG", Climb, 10, hindsight=Hindsight(target_range=bounds), gamma=0.5)
    output_only(agent.critic, 100.0)
    agent.target_critic.move(1)
    assert tf.reduce_min(agent.td_target(prepared(agent, agent.replay.sample(64)))) == target


@pytest.mark.parametrize("pooled", [True, False])
def test_goals_share_their_statistics(pooled):
    agent = busy("DDPG", hindsight=Hindsight(normalize_goals=pooled), run_eagerly=True)
    fit(agent, Climb, 9)
    normalizers = agent.preprocessor.normalizers
    achieved, desired = (
        normalizers[f"observation/{k}_goal"].shift[0] for k in ("achieved", "desired")
    )
    assert bool(achieved == desired) is pooled


def actor_output_after_training(prefer=0.0, **options):
    """The actor starts at 0.5 and any teacher at −0.5, under a frozen critic Q = prefer × a."""
    agent = collect(
        "DDPG",
        Climb,
        10,
        hindsight=Hindsight(**options),
        hidden_units=(),
        learning_rate=0.02,
        critic_learning_rate=0,
    )
    agent.compile(jit_compile=False)
    agent.preprocessor.normalizers["observation/observation"].scale.assign([0.0])
    for key in ("achieved_goal", "desired_goal"):
        agent.preprocessor.normalizers[f"observation/{key}"].scale.assign([0.0])
    output_only(agent.critic, 0.0)
    agent.critic.head.kernels[0].assign(np.reshape([0, 0, 0, prefer], (1, 4, 1)))
    output_only(agent.actor, np.arctanh(0.5))
    if options.get("teacher_weight"):
        output_only(agent.extensions[0].teacher, np.arctanh(-0.5))
    for _ in range(20):
        agent.train_on_batch(agent.replay.sample(8))
    return float(agent.act(Climb().reset()[0])[0])


def test_the_action_penalty_shrinks_actions():
    assert actor_output_after_training(action_penalty=1.0) < 0.25
    assert actor_output_after_training() == pytest.approx(0.5)


def test_the_actor_follows_the_teacher_only_where_the_critic_prefers_it():
    faint = 1e-12  # ranks the actions, and is too small to move Adam
    assert actor_output_after_training(-faint, teacher_weight=0.01) < 0.25
    assert actor_output_after_training(faint, teacher_weight=0.01) == pytest.approx(0.5, abs=1e-3)
    assert actor_output_after_training(-faint) == pytest.approx(0.5, abs=1e-3)


def test_an_env_without_goals_is_refused():
    with pytest.raises(ValueError, match="needs a goal env"):
        busy("DQN", "CartPole-v1", hindsight=True)
