"""How far training has come, on the host and inside a compiled call."""

import contextlib
import dataclasses
import threading
import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Scalar

_COUNTERS: tuple[str, ...] = (
    "steps",
    "total_steps",
    "updates",
    "episodes",
    "learned_at",
    "observed_at",
)
_COUNTERS += ("restarted_at", "uncounted", "warm_up_at", "milliseconds")


@dataclasses.dataclass
class Progress:
    """An agent's counters. They are not weights, so restoring weights never turns them back."""

    seed: int  # the `seed` setting, or the one drawn in its place
    steps: int = 0
    total_steps: int = 0  # what `steps` will be when the `budget` or else the current `fit` ends
    updates: int = 0
    episodes: int = 0  # begun; each has its number
    learned_at: int = 0  # `steps` at the last round of updates
    observed_at: int = 0  # `steps` when the normalisers last took in new rows
    restarted_at: int = 0  # `steps` when the schedules began
    uncounted: int = 0  # steps that no fit was asked for, which the next one takes as its first
    warm_up_at: int = 0  # `steps` when the random actions began
    milliseconds: int = 0  # of training. Only a fit that follows the clock counts them
    noise_scale: float = 0.0
    fit_began_at: int = 0  # or the first of the fits that share a `budget`
    stops_at: int = 0  # no training step beyond it may be asked for yet
    on_data: float | None = None  # in a fit that takes no steps: the share of its updates done

    @property
    def fraction(self) -> float:
        """What schedules read: the share of `total_steps` that the updates have caught up with."""
        return self._since(self.restarted_at)

    @property
    def fraction_of_fit(self) -> float:
        """The same for the latest call of `fit` alone, or for all the parts of a `budget`."""
        return self._since(self.fit_began_at)

    def _since(self, start: int) -> float:
        if self.on_data is not None:
            return self.on_data
        return min(max(self.learned_at - start, 0) / max(self.total_steps - start, 1), 1.0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """What is saved beside the weights."""
        counters = np.array([getattr(self, name) for name in _COUNTERS], np.int64)
        return {"counters": counters, "noise_scale": np.array([self.noise_scale])}

    def catch_up(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Takes those of `to_arrays`, if they are further on."""
        saved = dict(zip(_COUNTERS, np.asarray(arrays["counters"]).tolist(), strict=False))
        if (saved["steps"], saved["updates"]) > (self.steps, self.updates):
            vars(self).update(saved, noise_scale=float(arrays["noise_scale"][0]))

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that none disturbs another."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), self.steps])


class Clock:
    """The tensors that tell traced code which update it is in, and give it random seeds."""

    def __init__(self) -> None:
        self.update: tf.Tensor | int = 0  # counts from 1
        self.progress: Scalar = 0.0
        self._seed: tf.Tensor = np.zeros(2, np.int32)
        self._draws = 0
        self.is_set = False  # true within the agent's own traces
        self.lock = threading.RLock()  # one trace at a time, whichever thread asks

    @contextlib.contextmanager
    def at(
        self, seed: tf.Tensor, update: tf.Tensor | int = 0, progress: Scalar = 0.0
    ) -> Iterator[None]:
        with self.lock:
            before = vars(self).copy()
            self._seed, self._draws, self.update, self.progress = seed, 0, update, progress
            self.is_set = True
            try:
                yield
            finally:
                vars(self).update(before)

    def next_seed(self) -> tf.Tensor:
        """Differs for each place that asks, and for each call. There is no state to save."""
        self._draws += 1
        return tf.bitwise.bitwise_xor(self._seed, np.array([self._draws << 16, 0], np.int32))
