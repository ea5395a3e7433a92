"""The envs that the stored agents trained on. Their spaces and steps must never change."""

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import ParallelEnv

from kerasrl.envs import TensorEnv

EPISODE = 5


def box(size):
    return spaces.Box(-1.0, 3.0, (size,))


def pushed(position, action):
    push = np.resize(np.concatenate([np.ravel(a) for a in keras.tree.flatten(action)]), 3)
    return np.clip(0.5 * position + 0.3 * push, -1, 3).astype(np.float32)


class Point(gym.Env):
    """Actions push a point. It is seen as a "vector", with an "image", or with a "goal"."""

    def __init__(self, discrete=False, seen="vector", masks=False):
        self.action_space = spaces.Discrete(3) if discrete else box(2)
        self.seen, self.masks = seen, masks
        self.observation_space = {
            "vector": box(3),
            "image": spaces.Dict(at=box(3), camera=spaces.Box(0, 255, (3, 3, 3), np.uint8)),
            "goal": spaces.Dict(observation=box(3), achieved_goal=box(3), desired_goal=box(3)),
        }[seen]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 2, (2, 3)).astype(np.float32)
        self.time = 0
        return self.observe()

    def step(self, action):
        self.at, self.time = pushed(self.at, action), self.time + 1
        observation, info = self.observe()
        reward = float(self.compute_reward(self.at, self.goal, info))
        ends = self.time == EPISODE
        return observation, reward, bool(ends and self.goal[0] > 0.5), ends, info

    def compute_reward(self, achieved, goal, info):
        return -np.linalg.norm(achieved - goal, axis=-1)

    def observe(self):
        info = {"action_mask": np.int8(np.arange(3) != self.time % 3)} if self.masks else {}
        if self.seen == "image":
            camera = self.np_random.integers(256, size=(3, 3, 3), dtype=np.uint8)
            return {"at": self.at, "camera": camera}, info
        goals = {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}
        return (goals if self.seen == "goal" else self.at), info


class Trail(Point):
    """The point's places so far, as a set and as a path."""

    def __init__(self):
        super().__init__(discrete=True)
        self.observation_space = spaces.Dict(
            places=spaces.Sequence(box(3), stack=True), path=spaces.Graph(box(3), box(1))
        )

    def observe(self):
        self.places = [*(self.places if self.time else [self.goal]), self.at]
        places, ends = np.stack(self.places), np.arange(1, len(self.places))
        path = spaces.GraphInstance(places, places[1:, :1], np.stack([ends - 1, ends], 1))
        return {"places": places, "path": path}, {}


class Jobs(Point):
    """Picks one of three rows, at a cost. Its clock is too large for float32."""

    def __init__(self):
        super().__init__(discrete=True)
        rows, clock = spaces.Box(-1.0, 3.0, (3, 2)), spaces.Box(0.0, 2e9, (1,), np.float64)
        self.observation_space = spaces.Dict(jobs=rows, clock=clock)

    def observe(self):
        rows, clock = np.stack([self.at, self.goal], 1), np.array([1.7e9 + self.time / 4])
        return {"jobs": rows, "clock": clock}, {"cost": float(self.at[0] > 0.3)}


class Compound(Point):
    """Takes several choices, or a choice with values."""

    def __init__(self, has_values=False):
        super().__init__()
        mixed = spaces.Tuple([spaces.Discrete(2), box(2)])
        self.action_space = mixed if has_values else spaces.MultiDiscrete([2, 3])

    def observe(self):
        return self.at, {"cost": float(self.at[0] > 0.3)}


class TensorPoint(TensorEnv):
    observation_space, action_space, max_episode_steps = box(3), box(3), EPISODE

    def reset(self, n, seed):
        return tf.random.stateless_uniform([n, 3], seed, -1, 2)

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        state = 0.5 * state + 0.3 * action
        return state, -tf.norm(state, axis=1), state[:, 0] > 1


class Points(ParallelEnv):
    """A point for each agent, and a reward that depends on them all."""

    metadata, render_mode = {}, None

    def __init__(self, discrete=False, agents=("red_0", "red_1")):
        self.possible_agents = list(agents)
        self.seen, self.done = box(3), spaces.Discrete(3) if discrete else box(2)
        self.state_space = box(3 * len(agents))
        self.np_random = np.random.default_rng(0)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.done

    def state(self):
        return np.concatenate(list(self.at.values()))

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.at = {a: self.np_random.uniform(-1, 2, 3).astype(np.float32) for a in self.agents}
        return self.at, {a: {} for a in self.at}

    def step(self, actions):
        self.at, self.time = {a: pushed(at, actions[a]) for a, at in self.at.items()}, self.time + 1
        rewards = {a: float(at[0] - self.state().mean()) for a, at in self.at.items()}
        self.agents = self.agents if self.time < EPISODE else []
        ended, cut = dict.fromkeys(self.at, False), dict.fromkeys(self.at, not self.agents)
        return self.at, rewards, ended, cut, {a: {} for a in self.at}
