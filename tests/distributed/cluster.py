"""Ray on loopback only, and toy envs for workers."""

import contextlib
import functools
import os
import tempfile
import time
import uuid
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np


@functools.cache
def _home():
    """One for the process, since Ray keeps the access token that it first finds there."""
    home = tempfile.TemporaryDirectory()
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    return home


@contextlib.contextmanager
def private_ray():
    """Without these, Ray asks cloud metadata addresses where it is, and listens on the network."""
    values = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with mock.patch.dict(os.environ, values, HOME=_home().name):
        os.environ.pop("RAY_ADDRESS", None)
        yield


class Numbered(gym.Env):
    """The observation is (this copy's name, its steps so far), and episodes last five steps.

    Each step is noted in a file under `log`. `fault(env)` runs before every step.
    """

    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, log, fault=None):
        self.name, self.steps = uuid.uuid4().int % 2**24, 0
        self.log, self.fault = Path(log), fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([self.name, self.steps], np.float64), {}

    def step(self, action):
        if self.fault:
            self.fault(self)
        with open(self.log / f"{self.name}.steps", "a") as file:
            file.write(f"{self.steps}\n")
        self.steps += 1
        observation = np.array([self.name, self.steps], np.float64)
        return observation, 1.0, self.steps % 5 == 0, False, {"is_success": True}

    def is_first_to(self, event):
        try:
            (self.log / event).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def stepped(log):
    """Every (name, step) that an env took."""
    files = Path(log).glob("*.steps")
    return sorted((int(f.stem), int(line)) for f in files for line in f.read_text().split())


def stored(agent):
    rows = agent.replay.read("observation", agent.replay.latest(len(agent.replay)))
    return sorted((int(name), int(step)) for name, step in rows)


def one_dies(env):
    if env.steps == 22 and env.is_first_to("die"):
        os._exit(1)


def one_is_slow(env):
    if env.steps == 0:
        env.is_slow = env.is_first_to("slow")
    time.sleep(0.1 * env.is_slow)
