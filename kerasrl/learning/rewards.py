"""Scales rewards by the deviation of the return. Replay keeps them raw."""

import numpy as np
import tensorflow as tf

from kerasrl.networks.preprocessor import Normalizer
from kerasrl.replay.storage import Storage

RUNNING_RETURN = "running_return"  # the stored column that the scale is measured on


class RunningReturn:
    """G ← γG + r for each of several episodes, from zero at its start."""

    def __init__(self, gamma: float, shape: tuple[int, ...]) -> None:
        self.gamma, self.values = gamma, np.zeros(shape)

    def add(self, reward: np.ndarray) -> np.ndarray:
        self.values = self.gamma * self.values + reward
        return self.values.astype(np.float32)

    @classmethod
    def along(cls, gamma: float, rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For whole episodes, end to end."""
        running, found = cls(gamma, (1,)), np.zeros(len(rewards), np.float32)
        for row, (reward, is_last) in enumerate(zip(rewards, ends, strict=True)):
            (found[row],) = running.add(reward)
            running.values *= not is_last
        return found


class RewardScale:
    """Without a `normalizer` it leaves rewards alone."""

    def __init__(self, normalizer: Normalizer | None) -> None:
        self._normalizer = normalizer

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        return reward if self._normalizer is None else reward * self._normalizer.scale

    def take_in(self, store: Storage, slots: np.ndarray) -> None:
        if self._normalizer is not None:
            self._normalizer.observe(store.read(RUNNING_RETURN, slots))
