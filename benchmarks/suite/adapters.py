"""Others' envs as single Gymnasium envs that follow from their seed."""

import importlib

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return BaseEnv(game, use_minimal_action_set=True)


class ControlSuite(gym.Env):
    """A DeepMind Control task from EnvPool, with each action held for `repeat` frames."""

    def __init__(self, name: str, repeat: int = 2) -> None:
        import envpool

        self._name, self._repeat, self._pool = name, repeat, None
        spec = envpool.make_spec(name)
        self.action_space = spaces.Box(-1, 1, spec.gymnasium_action_space.shape)
        # EnvPool's own lower bounds are the least positive float, which its observations break.
        size = spaces.flatdim(spec.gymnasium_observation_space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        import envpool

        super().reset(seed=seed)
        if seed is not None or self._pool is None:  # a pool takes its seed only as it is made
            seed = int(self.np_random.integers(2**31 - 1))
            self._pool = envpool.make_gymnasium(self._name, num_envs=1, num_threads=1, seed=seed)
        return self._flat(self._pool.reset()[0]), {}

    def step(self, action: np.ndarray) -> tuple:
        total = 0.0
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, _ = self._pool.step(
                np.float64(action)[None]
            )
            total += float(reward[0])
            if terminated[0] or truncated[0]:
                break
        return self._flat(observation), total, bool(terminated[0]), bool(truncated[0]), {}

    @staticmethod
    def _flat(observation: dict[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([each.ravel() for each in observation.values()], dtype=np.float32)


class Bsuite(gym.Env):
    """One of bsuite's envs, named as `module.maker` within that package."""

    def __init__(self, name: str, **settings: object) -> None:
        module, kind = f"bsuite.{name}".rsplit(".", 1)
        self._kind, self._settings = getattr(importlib.import_module(module), kind), settings
        self._env = self._kind(seed=0, **settings)
        self.action_space = spaces.Discrete(self._env.action_spec().num_values)
        shape = [size for size in self._env.observation_spec().shape if size > 1]
        self.observation_space = spaces.Box(-np.inf, np.inf, shape)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        if seed is not None:  # it takes its seed only as it is made
            self._env = self._kind(seed=int(self.np_random.integers(2**32)), **self._settings)
        return np.float32(self._env.reset().observation).squeeze(), {}

    def step(self, action: int) -> tuple:
        step = self._env.step(int(action))
        return np.float32(step.observation).squeeze(), float(step.reward), step.last(), False, {}
