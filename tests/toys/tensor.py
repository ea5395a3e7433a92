"""Tensor envs whose right answers are known."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from kerasrl.envs import TensorEnv


class Counter(TensorEnv):
    """Shows its step and a flag. An action of 6 ends the episode at the third step.

    It draws nothing, so the device and the host must agree on every row.
    """

    observation_space = spaces.Box(-100, 100, (3,))
    action_space = spaces.Discrete(3, start=5)
    max_episode_steps = 5

    def reset(self, n, seed):
        return {"time": tf.zeros(n, tf.int32), "total": (tf.zeros(n),)}

    def observe(self, state):
        time = tf.cast(state["time"], tf.float32)
        return tf.stack([time, state["total"][0], time % 2], 1)

    def step(self, state, action, seed):
        time, gain = state["time"] + 1, tf.cast(action, tf.float32)
        following = {"time": time, "total": (state["total"][0] + gain,)}
        return following, gain - 6.5, (time == 3) & (action == 6)


class Drift(TensorEnv):
    """A noisy point, pushed within [2, 4]. It ends where it strays."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(2, 4, (2,))
    max_episode_steps = 7

    def reset(self, n, seed):
        return 5 + tf.random.stateless_normal([n, 2], seed)

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        state += action - 3 + 0.3 * tf.random.stateless_normal(state.shape, seed)
        distance = tf.norm(state - 5, axis=1)
        return state, -10 * distance, distance > 2.5


class NoisyCounter(Counter):
    def step(self, state, action, seed):
        state, reward, terminated = super().step(state, action, seed)
        return state, reward + tf.random.stateless_normal(reward.shape, seed), terminated


class Doors(TensorEnv):
    """One of four doors is shut, and the next one pays. The shut one would pay ten."""

    observation_space = spaces.Dict(shut=spaces.Discrete(4), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, n, seed):
        return tf.random.stateless_uniform([n], seed, 0, 4, tf.int64)

    def observe(self, state):
        return {"shut": state, "action_mask": tf.range(4, dtype=tf.int64) != state[:, None]}

    def step(self, state, action, seed):
        pay = tf.cast(action == (state + 1) % 4, tf.float32) + tf.where(action == state, 10.0, 0.0)
        return state, pay, tf.ones_like(pay, tf.bool)


class Stay(TensorEnv):
    """Pays 1 at each step, for ever or for `length` steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, terminates):
        self.terminates, self.max_episode_steps = terminates, None if terminates else 1

    def reset(self, n, seed):
        return tf.ones([n, 1])

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        return state, state[:, 0], tf.fill(action.shape, self.terminates)
