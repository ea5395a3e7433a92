"""Envs with awkward habits. Subprocesses import this, so it leaves TensorFlow alone."""

import os
import sys
import time

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.toys.known import Counter

FORMS = [None, *AutoresetMode]


def in_form(mode, make, count=2):
    """A plain env, or a vector of `count` in an autoreset mode."""
    return make() if mode is None else SyncVectorEnv([make] * count, autoreset_mode=mode)


class Thrifty(Counter):
    """Has one observation array and one info, and rewrites every part of them at each call."""

    def __init__(self):
        self.array, self.kept = np.zeros(2, np.float32), {"deep": {"path": []}, "at": np.zeros(1)}
        super().__init__(3)

    def observe(self, episode, t):
        self.array[:] = episode, t
        return self.array

    def info(self):
        self.kept.update(is_success=self.t == 3, profit=2.0 * self.t)
        self.kept["deep"]["path"][:] = range(self.t)
        self.kept["at"][0] = self.t
        return self.kept


class Says(Counter):
    """Every step has the same info, and a reset has none."""

    def __init__(self, info):
        super().__init__()
        self.said = info

    def info(self):
        return dict(self.said) if self.t else {}


class Shows(Counter):
    """Shows `value` after the second step, in an integer space."""

    def __init__(self, value, space=None):
        self.value = value
        super().__init__()
        self.observation_space = space or spaces.Box(-128, 127, np.shape(value), np.int8)

    def observe(self, episode, t):
        return self.value if t == 2 else np.zeros(np.shape(self.value), np.int8)


class Scenarios(Counter):
    """The n-th reset starts an episode of one step that pays n."""

    def __init__(self, masks=False):
        super().__init__(1)
        self.masks = masks

    def reward(self, action):
        return self.episode + 1.0

    def info(self):
        return {"action_mask": np.int8([0, 1])} if self.masks else {}


class Remote(Thrifty):
    """For a subprocess. It shows a fraction in an integer space, and can hang or die."""

    fate = None

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 99, (2,), np.uint8)

    def step(self, action):
        if self.fate == "die":
            os._exit(7)
        if self.fate == "hang":
            time.sleep(600)
        observation, *rest = super().step(action)
        observation[0] += 0.5 * (self.t == 1)
        return observation, *rest

    def has_tensorflow(self):
        return "tensorflow" in sys.modules
