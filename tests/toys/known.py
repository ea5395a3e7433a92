"""Envs whose right answers are known. Subprocesses import this, so it leaves TensorFlow alone."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low=-1.0, high=1.0, shape=(1,)):
    return spaces.Box(np.full(shape, low, np.float32), np.full(shape, high, np.float32))


class Counter(gym.Env):
    """The observation is (episode, t), and each step pays 1.

    `ending` names the flags that are set after `length` steps. `actions` records what it is sent.
    """

    def __init__(self, length=5, ending="truncated", action_space=None):
        self.length, self.ending = length, ending
        self.observation_space = box(-np.inf, np.inf, np.shape(self.observe(0, 0)))
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.episode, self.t, self.actions, self.seeds = -1, 0, [], []

    def observe(self, episode, t):
        return np.array([episode, t], np.float32)

    def reward(self, action):
        return 1.0

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(self.episode, self.t), self.info()

    def step(self, action):
        self.actions.append(np.copy(action))
        self.t += 1
        flags = [
            self.t >= self.length and self.ending in (name, "both")
            for name in ("terminated", "truncated")
        ]
        return self.observe(self.episode, self.t), self.reward(action), *flags, self.info()


class Clockless(Counter):
    """Nothing in the observation tells when the episode ends."""

    def observe(self, episode, t):
        return np.zeros(1, np.float32)


class Scoring(Counter):
    """Reports a success in every second episode, and three wins, on the last step only."""

    def info(self):
        finished = len(self.actions) // self.length
        return {"is_success": finished % 2 == 0, "wins": 3} if self.t == self.length else {}


class Drift(gym.Env):
    """A noisy walk whose future follows from its random state. Episodes end in both ways."""

    def __init__(self, continuous=False, length=7):
        self.observation_space = box(-np.inf, np.inf, (3,))
        self.action_space = box() if continuous else spaces.Discrete(2)
        self.length, self.steps = length, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.normal(size=3), 0
        return self.position.astype(np.float32), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        self.position = self.position + 0.3 * (np.sum(action) + self.np_random.normal(size=3))
        reward, terminated = -abs(float(self.position[0])), bool(self.position[1] > 2)
        return self.position.astype(np.float32), reward, terminated, self.t >= self.length, {}


class Masked(Counter):
    """One of three options is illegal at each step, in turn, and none is legal at the end."""

    def __init__(self):
        super().__init__(4, "terminated", spaces.Discrete(3))

    def info(self):
        legal = (np.arange(3) != self.t % 3) & (self.t < self.length)
        return {"action_mask": legal.astype(np.int8)}

    def step(self, action):
        assert self.info()["action_mask"][action], f"{action} is illegal at t = {self.t}"
        return super().step(action)


class Pictures(Counter):
    """Random 8 by 8 colour images. `shown` records them."""

    def __init__(self):
        self.shown = []
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        self.shown.clear()

    def observe(self, episode, t):
        self.shown.append(self.np_random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        return self.shown[-1]


class Crash(Exception):
    """Stands for whatever ends a process without warning."""


class At(gym.Wrapper):
    """Calls `event` before step number `step`, counted from 1 over all episodes."""

    def __init__(self, env, step, event):
        super().__init__(env)
        self.remaining, self.event = step, event

    def step(self, action):
        self.remaining -= 1
        if self.remaining == 0:
            self.event()
        return super().step(action)


def crash():
    raise Crash
