"""Which relabelled steps end an episode, however the env tells of that."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.callbacks import Checkpoint
from kerasrl.options import Hindsight
from kerasrl.saving import migrations
from tests.tiny import collect, stored

FALL = 50  # where every third episode ends


class Line(gym.Env):
    """It walks from 0, one unit a step, and has no `compute_terminated`.

    In turn it reaches its goal at 4, falls in its third step, and runs out of time after five.
    """

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        {key: spaces.Box(-99, 99, (2,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )

    def __init__(self, stops=True, plays=("arrive", "fall", "wander")):
        self.stops, self.plays, self.episode = stops, plays, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.episode + 1, 0
        self.play = self.plays[self.episode % len(self.plays)]
        self.goal = np.float32([4 if self.play == "arrive" else 9, self.np_random.uniform(0, 0.3)])
        return self.seen(0), {}

    def seen(self, place):
        at = np.float32([place, 0])
        return {"observation": at, "achieved_goal": at, "desired_goal": self.goal}

    def step(self, action):
        self.time += 1
        fell = self.play == "fall" and self.time == 3
        seen = self.seen(FALL if fell else self.time)
        arrived = math.dist(seen["achieved_goal"], self.goal) < 0.5
        reward = float(self.compute_reward(seen["achieved_goal"], self.goal, {"cost": 0}))
        return seen, reward, fell or (arrived and self.stops), self.time == 5, {}

    def compute_reward(self, achieved, goal, info):
        return (np.linalg.norm(achieved - goal, axis=-1) < 0.5) - 1.0


class Dense(Line):
    def compute_reward(self, achieved, goal, info):
        return -np.linalg.norm(achieved - goal, axis=-1)


class OneAnswer(Line):
    def compute_terminated(self, achieved, goal, info):
        return bool(np.linalg.norm(achieved - goal) < 0.5) and self.stops


class OneGoalOnly(Line):
    """A batch would make the first raise, and the second give one answer for each coordinate."""

    def compute_reward(self, achieved, goal, info):
        return 0.0 if math.dist(achieved, goal) < 0.5 else -1.0

    def compute_terminated(self, achieved, goal, info):
        return (abs(achieved[0] - goal[0]) < 0.5) & self.stops


class Stub(Line):
    def compute_terminated(self, achieved, goal, info):
        return False


def relabelled(env, steps=36, *callbacks, **settings):
    """For each relabelled row: whether it reaches its goal, whether it falls, whether it ends."""
    settings = {"hindsight": Hindsight("episode"), "n_step": 1} | settings
    batch = collect("DQN", env, steps, *callbacks, **settings).replay.sample(600)
    rows = {name: array[batch["relabelled"] > 0] for name, array in batch.items()}
    place, goal = (rows[f"next_observation/{key}_goal"][:, 0] for key in ("achieved", "desired"))
    if not isinstance(env, Dense):
        np.testing.assert_array_equal(rows["reward"], (place == goal) - 1.0)
    return place == goal, place == FALL, rows["discount"] == 0


@pytest.mark.parametrize("stops", [True, False], ids=["ends at the goal", "control"])
@pytest.mark.parametrize("kind", [Line, Dense, OneAnswer, OneGoalOnly, Stub])
def test_a_step_ends_at_its_new_goal_or_in_a_fall_and_not_at_its_old_goal(kind, stops):
    reached, fell, ended = relabelled(kind(stops))
    assert (reached & ~fell).any() and (fell & ~reached).any()
    np.testing.assert_array_equal(ended, fell | (reached & stops))


@pytest.mark.parametrize(("kind", "known"), [(OneAnswer, True), (Line, False), (Dense, False)])
def test_before_any_real_success_only_the_env_can_tell(kind, known):
    reached, fell, ended = relabelled(kind(plays=("fall", "wander")))
    np.testing.assert_array_equal(ended, fell | (reached & known))


def test_falls_on_the_way_to_a_far_goal_are_no_successes():
    class Cliff(Dense):
        def reset(self, **options):
            super().reset(**options)
            self.goal[0] = 90 + self.np_random.uniform(0, 1)
            self.goal[1] = 90
            return self.seen(0), {}

    _, fell, ended = relabelled(Cliff(plays=("fall",)))
    np.testing.assert_array_equal(ended, fell)


def test_a_hook_of_ones_own_has_the_last_word():
    class Never(Hindsight):
        def terminated(self, env, achieved, goal):
            return np.zeros(len(goal), bool)

    reached, _, ended = relabelled(Line(plays=("arrive",)), hindsight=Never("episode"))
    assert (reached & ~ended).any()


def test_what_was_seen_of_the_ends_outlives_its_rows_and_a_resume(tmp_path):
    env = Line(plays=("arrive",))
    settings = {"hindsight": True, "n_step": 1, "buffer_size": 10}
    first = collect("DQN", env, 6, **settings)
    first.replay.sample(8)
    env.plays = ("wander",)
    with pytest.warns(UserWarning, match="Nothing has been learned"):
        first.fit(env, 20, epochs=1, verbose=0, callbacks=[Checkpoint(tmp_path)])
    assert not stored(first, "terminated").any()
    resumed = collect("DQN", env, 20, Checkpoint(tmp_path), **settings)
    batch = resumed.replay.sample(100)
    assert set(batch["discount"][batch["reward"] == 0]) == {0}

    older = {"format_version": 1, "identity": {}, "progress": {}, "monitors": {}}
    older["replay"] = resumed.replay.get_state()
    del older["replay"]["goal_ends"]
    resumed.replay.set_state(migrations.checkpoint(resumed.Config, older, "0.1")["replay"])
    assert resumed.replay.sample(100)["discount"].all()


def test_a_continuing_task_is_never_told_that_a_goal_was_reached():
    class Moving(Line):
        continuing_task = True

        def compute_terminated(self, achieved, goal, info):
            raise AssertionError("This would move the real goal.")

    _, fell, ended = relabelled(Moving(stops=False))
    np.testing.assert_array_equal(ended, fell)


def test_envs_in_other_processes_are_asked_one_goal_at_a_time_too():
    envs = gym.vector.AsyncVectorEnv([OneAnswer], context="fork")
    try:
        reached, fell, ended = relabelled(envs, 14)
    finally:
        envs.close()
    np.testing.assert_array_equal(ended, fell | reached)


def test_a_reward_that_needs_the_info_is_refused_with_the_key():
    class Costly(Line):
        def compute_reward(self, achieved, goal, info):
            return super().compute_reward(achieved, goal, info) - info["cost"]

    with pytest.raises(ValueError, match=r"looked for 'cost'.*empty `info`"):
        relabelled(Costly())


@pytest.mark.parametrize("continuing", [False, True])
def test_the_stock_point_maze(continuing):
    gym.register_envs(pytest.importorskip("gymnasium_robotics"))
    env = gym.make("PointMaze_UMaze-v3", continuing_task=continuing, max_episode_steps=60)
    batch = collect("DDPG", env, 120, hindsight=True).replay.sample(400)
    assert set(batch["reward"]) == {0, 1}
    np.testing.assert_array_equal(batch["discount"] == 0, (batch["reward"] == 1) & (not continuing))
