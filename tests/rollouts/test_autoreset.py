"""However envs reset or reuse their arrays, each stored pair is one step of one episode."""

import functools
import multiprocessing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import kerasrl
from tests.tiny import Episodes, collect, fit, stored, tiny
from tests.toys.envs import Counter, Scoring
from tests.toys.spaces import box


def unequal_copies(mode, kind=Counter):
    return gym.vector.SyncVectorEnv([lambda: kind(3), lambda: kind(5)], autoreset_mode=mode)


def assert_pairs_are_consecutive(agent):
    before, after = stored(agent, "observation"), stored(agent, "next_observation")
    np.testing.assert_array_equal(after, before + np.array([0, 1]))
    np.testing.assert_array_equal(stored(agent, "reward"), 1)  # a reset step pays 0
    numbers = stored(agent, "episode")
    for number in set(numbers):
        times = before[numbers == number, 1]
        assert times.tolist() == list(range(len(times)))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_reset_steps_reach_no_buffer_and_no_count(name, mode):
    env, episodes = unequal_copies(mode), Episodes()
    agent = collect(name, env, 40, episodes)
    assert_pairs_are_consecutive(agent)
    taken = [len(copy.actions) for copy in env.envs]
    assert agent.progress.steps == len(agent.replay) == sum(taken)
    for copy, length in enumerate([3, 5]):
        seen = [(e["return"], e["episode_length"]) for e in episodes.seen if e["copy"] == copy]
        assert seen == [(length, length)] * (taken[copy] // length)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_reset_steps_reach_no_statistic(mode):
    env = unequal_copies(mode, Scoring)
    agent = tiny("DQN", learning_starts=0, train_freq=30, run_eagerly=True)
    history = fit(agent, env, 30, info_keys=["wins"])
    count, mean, variance = agent.preprocessor.normalizers["observation"].moments.numpy()
    times = [t % copy.length for copy in env.envs for t in range(len(copy.actions))]
    assert (count[1], mean[1], variance[1]) == pytest.approx(
        (len(times), np.mean(times), np.var(times))
    )
    assert history["wins"] == [3]  # from the last info, not that of the reset


def test_copies_made_from_a_function_reset_apart():
    lengths = iter([3, 5])
    agent = collect("DQN", lambda: Counter(next(lengths)), 30, num_envs=2)
    assert_pairs_are_consecutive(agent)
    assert stored(agent, "truncated").sum() == 15 // 3 + 15 // 5


def test_copies_in_subprocesses():
    env, episodes = kerasrl.envs.in_subprocesses(functools.partial(Scoring, 3), 2), Episodes()
    try:
        assert len(multiprocessing.active_children()) == 2
        agent = collect("DQN", env, 24, episodes)
        assert agent.evaluate(env, 3)["return"] == 3
    finally:
        env.close()
    assert_pairs_are_consecutive(agent)
    assert [episode["info"]["wins"] for episode in episodes.seen] == [3] * 8
    assert not multiprocessing.active_children()


class InPlace(Counter):
    """Returns one array again and again, and scribbles on the action that it is given."""

    def __init__(self):
        self.array = np.zeros(1, np.float32)
        super().__init__(3, action_space=box())

    def observe(self, episode, t):
        self.array[0] = t
        return self.array

    def step(self, action):
        result = super().step(action)
        action[...] = 99
        return result


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_an_env_that_reuses_its_arrays_cannot_change_stored_rows(mode):
    inner = InPlace()
    env = gym.vector.SyncVectorEnv([lambda: inner], False, autoreset_mode=mode) if mode else inner
    agent = collect("DDPG", env, 6)
    pairs = np.hstack([stored(agent, "observation"), stored(agent, "next_observation")])
    assert pairs.tolist() == [[0, 1], [1, 2], [2, 3]] * 2
    np.testing.assert_allclose(stored(agent, "action"), inner.actions, atol=1e-6)


class Native(gym.vector.VectorEnv):
    """Steps all copies at once, as ALE's does. Copy i shows its time, and ends at i + 2."""

    num_envs, metadata = 3, {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space, single_action_space = box(), gym.spaces.Discrete(3)

    def __init__(self, masks):
        self.masks = masks

    def reset(self, *, seed=None, options=None):
        self.time = np.zeros((3, 1), np.float32)
        return self.time, self.info()

    def info(self):
        return {"action_mask": np.arange(3) == self.time % 3} if self.masks else {}

    def step(self, action):
        reward = action == self.time[:, 0] % 3
        self.time += 1
        ended = self.time[:, 0] == np.arange(3) + 2
        last = {"final_obs": self.time.copy(), "final_info": self.info() | {"is_success": reward}}
        self.time[ended] = 0
        return self.time, reward, ended, np.zeros(3, bool), self.info() | last


@pytest.mark.parametrize("masks", [False, True])
def test_a_native_vector_env_gives_last_observations_masks_and_successes_in_bulk(masks):
    episodes = Episodes()
    agent = collect("DQN", Native(masks), 36, episodes)
    np.testing.assert_array_equal(
        stored(agent, "next_observation"), stored(agent, "observation") + 1
    )
    assert {(e["copy"], e["episode_length"]) for e in episodes.seen} == {(0, 2), (1, 3), (2, 4)}
    assert stored(agent, "reward").all() == masks
    assert (agent.history.history["success_rate"][-1] == 1) == masks
