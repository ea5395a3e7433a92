"""Scales rewards by the size of the return. Replay keeps them raw."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Scalar, Tensors
from kerasrl.networks.normalizer import Normalizer
from kerasrl.replay.storage import Storage

RUNNING_RETURN = "running_return"  # the stored column that the scale is measured on
_LARGEST_SCALED_RETURN = 5.0  # half of Rainbow's support, which leaves room for better play


class RunningReturn:
    """G ← γG + r for each of several episodes, from zero at its start."""

    def __init__(self, gamma: float, shape: tuple[int, ...]) -> None:
        self.gamma, self.values = gamma, np.zeros(shape)

    def add(self, reward: np.ndarray) -> np.ndarray:
        self.values = self.gamma * self.values + reward
        return self.values.astype(np.float32)

    @staticmethod
    def along(gamma: float, rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """For whole episodes, end to end. Plain floats are far faster here than small arrays."""
        rows = zip(np.where(np.roll(ends, 1), 0, gamma).tolist(), rewards.tolist(), strict=True)
        totals = itertools.accumulate(rows, lambda total, row: row[0] * total + row[1], initial=0.0)
        return np.fromiter(totals, np.float32)[1:]


class RewardScale:
    """Without a `normalizer` it leaves rewards alone."""

    def __init__(self, normalizer: Normalizer | None) -> None:
        self._normalizer = normalizer

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        return reward if self._normalizer is None else reward * self._normalizer.scale

    def summed(self, rewards: tf.Tensor) -> tf.Tensor:
        """A team's [B, N] as [B], under one scale, so that no agent's counts for more."""
        return tf.reduce_sum(rewards, -1) * self.team_scale()

    def team_scale(self) -> Scalar:
        return 1.0

    def take_in(self, store: Storage, slots: np.ndarray) -> None:
        if self._normalizer is not None:
            self._normalizer.observe(store.read(RUNNING_RETURN, slots))

    def keep_up(self, store: Storage) -> None:
        """Called before every round of updates, also where no `take_in` is due."""

    # For a store on the device. The peak of a return matters only where the scale is bounded.

    def take_in_tensors(self, read: Callable[[str], tf.Tensor], is_real: tf.Tensor) -> None:
        if self._normalizer is not None:
            self._normalizer.observe_tensors(read(RUNNING_RETURN), is_real)

    def new_peak(self, store: Storage) -> np.ndarray:
        return np.zeros((), np.float32)

    def peak_of_tensors(self, row: Tensors) -> tf.Tensor:
        return tf.zeros(())

    @contextlib.contextmanager
    def keeping_up(self, peak: tf.Tensor) -> Iterator[None]:
        """`keep_up`, around any `take_in_tensors`."""
        yield


class BoundedRewardScale(RewardScale):
    """For replay: divides by max(std G, max |G| / 5), as SimbaV2 does (arXiv:2502.15280).

    The deviation alone is tiny where rewards are rare or constant. Rewards are never centred, so
    the normalizer's `shift` holds max |G|. A file may have the mean of G there, which is no larger.
    """

    def __init__(self, normalizer: Normalizer, gamma: float) -> None:
        super().__init__(normalizer)
        self._weights, self._gamma = normalizer, gamma
        self._rows_seen = weakref.WeakKeyDictionary[Storage, int]()  # counted as `added` is

    def team_scale(self) -> Scalar:
        peak = tf.reduce_sum(tf.abs(self._weights.shift))
        return tf.where(peak > 1e-30, _LARGEST_SCALED_RETURN / peak, 1.0)

    def take_in(self, store: Storage, slots: np.ndarray) -> None:
        peak = np.maximum(np.abs(self._weights.shift.numpy()), self.new_peak(store))
        super().take_in(store, slots)
        self._rescale(peak)

    def keep_up(self, store: Storage) -> None:
        """A row can be drawn as soon as it is stored, so a new peak cannot wait."""
        peak, new = np.abs(self._weights.shift.numpy()), self.new_peak(store)
        if (new > peak).any():
            self._rescale(np.maximum(peak, new))

    def peak_of_tensors(self, row: Tensors) -> tf.Tensor:
        size = tf.abs(tf.cast(row[RUNNING_RETURN], tf.float32))
        if self._gamma < 1:
            share = 1 - tf.constant(self._gamma, tf.float64) ** tf.cast(row["time"] + 1, tf.float64)
            whole = tf.cast(tf.cast(size, tf.float64) / share, tf.float32)
            size = tf.where(row["truncated"] & ~row["terminated"], whole, size)
        return tf.reduce_max(size)

    @contextlib.contextmanager
    def keeping_up(self, peak: tf.Tensor) -> Iterator[None]:
        peak = tf.maximum(tf.abs(self._weights.shift), peak)
        yield
        bound = tf.cast(peak / _LARGEST_SCALED_RETURN, tf.float64)
        size = tf.maximum(tf.sqrt(self._weights.moments[2]), bound)
        self._weights.shift.assign(peak)
        self._weights.scale.assign(tf.where(size > 1e-30, tf.cast(1 / size, tf.float32), 1.0))

    def _rescale(self, peak: np.ndarray) -> None:
        _, _, variance = self._weights.moments.numpy()
        size = np.maximum(np.sqrt(variance), peak / _LARGEST_SCALED_RETURN)
        self._weights.shift.assign(np.asarray(peak, np.float32))
        self._weights.scale.assign(np.asarray(1 / np.where(size > 1e-30, size, 1.0), np.float32))

    def new_peak(self, store: Storage) -> np.ndarray:
        """Of the rows since it was last asked."""
        slots = store.latest(store.added - self._rows_seen.get(store, 0))
        self._rows_seen[store] = store.added
        sizes = np.abs(store.read(RUNNING_RETURN, slots))
        cut = store.read("truncated", slots) & ~store.read("terminated", slots)
        if self._gamma < 1 and cut.any():
            rows = np.nonzero(cut)[0]
            sizes[cut] /= self._share_before_time_limit(store, slots[rows])
        return sizes.max(0, initial=0)

    def _share_before_time_limit(self, store: Storage, last: np.ndarray) -> np.ndarray:
        """Targets look past a time limit, and T steps hold 1 − γᵀ of a return that goes on so."""
        first, back = store.rewind(last, len(store))
        age = (store.added - 1 - first) % store.capacity
        is_whole = (store.added <= store.capacity) | (age < store.capacity // 2)  # surely
        return np.where(is_whole, 1 - self._gamma ** (back + 1), 1.0)
