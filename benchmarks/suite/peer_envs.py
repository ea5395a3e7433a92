"""The wrapper that a user of the peers would have to write."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.suite.playing import mask_of


class ForPeers(gym.Wrapper):
    """Flat observations without text, and actions of a space that the peer takes.

    A mixed action becomes a Box in which a choice is the largest of its options' numbers. Unless
    the peer takes `several_choices`, they become one choice among all their combinations. Every
    Box is scaled to [-1, 1], as Stable-Baselines3's env checker advises.
    """

    def __init__(self, env: gym.Env, several_choices: bool) -> None:
        self._own = own = env.action_space
        if "mission" in getattr(env.observation_space, "spaces", ()):
            env = gym.wrappers.FilterObservation(env, ["direction", "image"])
        super().__init__(env)
        size = spaces.flatdim(env.observation_space)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        if isinstance(own, spaces.MultiDiscrete) and not several_choices:
            self.action_space = spaces.Discrete(int(own.nvec.prod()))
        elif not isinstance(own, spaces.Discrete | spaces.MultiDiscrete):
            self.action_space = spaces.Box(-1, 1, (spaces.flatdim(own),))
        self.has_masks = mask_of(*env.reset(seed=0)) is not None

    def reset(self, **options: object) -> tuple:
        observation, info = self.env.reset(**options)
        return self._seen(observation, info), {}

    def step(self, action: np.ndarray) -> tuple:
        if isinstance(self.action_space, spaces.Box):
            action = _from_box(self._own, np.asarray(action))
        elif isinstance(self._own, spaces.Discrete):
            action = int(action)
        elif isinstance(self.action_space, spaces.Discrete):
            action = np.array(np.unravel_index(int(action), self._own.nvec))
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._seen(observation, info), reward, terminated, truncated, {}

    def action_masks(self) -> np.ndarray:
        return np.asarray(self._mask, bool)

    def _seen(self, observation: object, info: dict) -> np.ndarray:
        self._mask = mask_of(observation, info)
        return np.float32(spaces.flatten(self.env.observation_space, observation))


def _from_box(space: spaces.Space, numbers: np.ndarray) -> object:
    if isinstance(space, spaces.Discrete):
        return int(numbers.argmax())
    if isinstance(space, spaces.Box):
        return space.low + (numbers.reshape(space.shape) + 1) / 2 * (space.high - space.low)
    cuts = np.cumsum([spaces.flatdim(each) for each in space.values()])[:-1]
    pieces = zip(space.items(), np.split(numbers, cuts), strict=True)
    return {key: _from_box(each, piece) for (key, each), piece in pieces}
