"""Replay keeps each frame of a stack once, and gives the stacks back exactly."""

import functools

import gymnasium as gym
import numpy as np
import pytest

from tests.tiny import collect, stored
from tests.toys.envs import Sampler
from tests.toys.spaces import image


class Recorder(gym.Wrapper):
    """Adds each (observation, next observation) to `pairs`."""

    def __init__(self, env, pairs):
        super().__init__(env)
        self.pairs = pairs

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        return self.last, info

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.pairs.append((self.last, observation))
        self.last = observation
        return observation, *rest


def stacked(frame, last, pairs):
    env = gym.wrappers.FrameStackObservation(Sampler(image(*frame), gym.spaces.Discrete(2)), 4)
    if last:
        env = gym.wrappers.TransformObservation(
            env, lambda stack: np.moveaxis(stack, 0, -1), image(*frame, 4)
        )
    return Recorder(env, pairs)


@pytest.mark.parametrize(("buffer_size", "copies"), [(100, 1), (20, 1), (20, 2)])
@pytest.mark.parametrize(("frame", "last"), [((6, 7), False), ((6, 7), True), ((6, 7, 3), False)])
def test_stacks_come_back_exactly_from_one_copy_of_each_frame(frame, last, buffer_size, copies):
    pairs = []
    make = functools.partial(stacked, frame, last, pairs)
    agent = collect("DQN", make, 54, num_envs=copies, buffer_size=buffer_size, n_step=1)
    expected = np.array(pairs[-buffer_size:])
    assert len(pairs) == 54
    np.testing.assert_array_equal(stored(agent, "observation"), expected[:, 0], strict=True)
    np.testing.assert_array_equal(stored(agent, "next_observation"), expected[:, 1], strict=True)

    frames = (np.moveaxis(expected, -1, 2) if last else expected).reshape(-1, np.prod(frame))
    kept = agent.replay.get_state()["images"]["observation"]["frames"]
    assert sum(map(len, kept)) == np.unique(frames, axis=0).nbytes < expected.nbytes / 4
