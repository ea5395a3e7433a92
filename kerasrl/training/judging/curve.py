"""Training returns over time, as running sums, and which way they went at the end."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from kerasrl.training.keeping.returns import FEWEST

_BINS = 256


class Sample(NamedTuple):
    """Some episodes' returns."""

    size: float
    mean: float
    deviation: float

    @classmethod
    def of(cls, returns: Sequence[float] | np.ndarray) -> Self:
        return cls(len(returns), float(np.mean(returns)), float(np.std(returns, ddof=1)))

    @classmethod
    def of_sums(cls, sums: np.ndarray) -> Self:
        size, total, squares = sums.tolist()
        return cls(size, total / size, math.sqrt(max(squares - total**2 / size, 0) / (size - 1)))

    @property
    def sums(self) -> np.ndarray:
        squares = (self.size - 1) * self.deviation**2 + self.size * self.mean**2
        return np.array([self.size, self.size * self.mean, squares])

    @property
    def error(self) -> float:
        return self.deviation / math.sqrt(self.size)

    def exceeds(self, other: "Sample", errors: float = 2.0) -> bool:
        """By that many standard errors, and by more than rounding."""
        is_above = self.mean - other.mean > errors * math.hypot(self.error, other.error)
        return is_above and not math.isclose(self.mean, other.mean, rel_tol=1e-6)


@dataclasses.dataclass
class Curve:
    """Bins of `width` steps, which merge in pairs as the run grows. No episode is dropped."""

    origin: int = 0
    width: int = 1
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((_BINS, 3)))

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[float]]) -> Self:
        """From those of a kept policy's `Record`."""
        curve = cls()
        for step, mean, error, size in rows:
            sample = Sample(size, mean, error * math.sqrt(size) if size > 1 else 0.0)
            curve._add(np.array([int(step)]), sample.sums[None])
        return curve

    def add(self, steps: np.ndarray, returns: np.ndarray) -> None:
        """`steps` are the run's, at which those episodes ended."""
        self._add(steps, returns.astype(float)[:, None] ** np.arange(3))

    def stretches(self, parts: int, since: int = 0) -> list[Sample]:
        """Oldest first. Each has that part of the steps, or more if it needs further episodes."""
        bins = np.trim_zeros(self.sums[:, 0], "b").size
        found, sums, taken = [], np.zeros(3), 0
        for each in self.sums[max(since - self.origin, 0) // self.width : bins][::-1]:
            sums, taken = sums + each, taken + 1
            if taken >= bins // parts and sums[0] >= FEWEST:
                found.append(Sample.of_sums(sums))
                sums, taken = np.zeros(3), 0
        return found[::-1]

    def trend(self) -> str | None:
        """One of "rising", "level" and "falling". None if returns are too few or too noisy."""
        for parts in (8, 4):
            if len(stretches := self.stretches(parts)) < 2:
                return None
            before, last = stretches[-2:]
            # A change counts beside all that the run has changed, or else beside an episode's luck.
            span = max(np.ptp([each.mean for each in self.stretches(32)]), last.deviation)
            change, error = abs(last.mean - before.mean), math.hypot(last.error, before.error)
            if change > 0.03 * span and (last.exceeds(before, 2.5) or before.exceeds(last, 2.5)):
                return "rising" if last.mean > before.mean else "falling"
            if change + error <= 0.15 * span + 1e-6 * abs(last.mean):
                return "level"
        return None

    def _add(self, steps: np.ndarray, sums: np.ndarray) -> None:
        if self.width == 1 and not self.sums[0, 0]:
            self.origin = int(steps[0])
        while steps.max() - self.origin >= _BINS * self.width:
            merged = self.sums[::2] + self.sums[1::2]
            self.sums, self.width = np.concatenate([merged, 0 * merged]), 2 * self.width
        np.add.at(self.sums, np.maximum(steps - self.origin, 0) // self.width, sums)
