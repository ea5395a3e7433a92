"""Values that change as training goes on.

A schedule maps progress to a value. Progress is the steps done so far over the steps asked for
so far, both summed over every `fit` call, so it runs from 0 to 1. An agent's `budget` counts as
asked for.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from kerasrl.base.settings import Settings, setting

__all__ = ["Exponential", "Hyperbolic", "Linear", "Piecewise", "Schedule"]


class Schedule(Settings):
    """Subclass this and define `__call__` with arithmetic that suits floats and tensors."""

    def __call__(self, progress: Any) -> Any:
        raise NotImplementedError

    def numbers(self) -> Iterable[float]:
        return (self(tenth / 10) for tenth in range(11))


def value_at(value: "float | Schedule", progress: Any) -> Any:
    """The value of a setting that may be a number or a schedule."""
    return value(progress) if isinstance(value, Schedule) else value


def _ramp(progress: Any, begin: float, end: float) -> Any:
    """Rises from 0 at `begin` to 1 at `end`, and is flat outside."""
    share = (progress - begin) / (end - begin)
    return min(max(share, 0.0), 1.0) if isinstance(share, float) else tf.clip_by_value(share, 0, 1)


class _Decay(Schedule):
    start: float
    end: float
    fraction: float = setting(1.0, "The progress at which `end` is reached.", above=0, high=1)


class Linear(_Decay):
    """A straight line from `start` to `end`, which it reaches at progress `fraction`."""

    def __call__(self, progress: Any) -> Any:
        share = _ramp(progress, 0.0, self.fraction)
        return (1 - share) * self.start + share * self.end


class _PositiveDecay(_Decay):
    def check(self) -> None:
        if min(self.start, self.end) <= 0:
            raise ValueError(f"{self} needs positive ends. To reach zero, use Linear.")


class Exponential(_PositiveDecay):
    """Changes by a constant factor, from `start` to `end` at progress `fraction`."""

    def __call__(self, progress: Any) -> Any:
        return self.start * (self.end / self.start) ** _ramp(progress, 0.0, self.fraction)


class Hyperbolic(_PositiveDecay):
    """Falls as 1 / (1 + kt), from `start` to `end` at progress `fraction`."""

    def __call__(self, progress: Any) -> Any:
        return self.start / (1 + (self.start / self.end - 1) * _ramp(progress, 0.0, self.fraction))


class Piecewise(Schedule):
    """Straight lines through `(progress, value)` points, flat before and after."""

    points: tuple[tuple[float, float], ...]

    def check(self) -> None:
        times = [time for time, _ in self.points]
        if len(times) < 2 or times != sorted(set(times)) or times[0] < 0 or times[-1] > 1:
            raise ValueError(
                "Piecewise needs two or more (progress, value) points, with progress rising "
                f"within [0, 1], but got {self.points}."
            )

    def __call__(self, progress: Any) -> Any:
        value = self.points[0][1]
        for (begin, _), (end, goal) in itertools.pairwise(self.points):
            share = _ramp(progress, begin, end)
            value = (1 - share) * value + share * goal
        return value

    def numbers(self) -> Iterable[float]:
        return (value for _, value in self.points)


class Rest(Schedule):
    """What is left of a schedule from `progress` on, stretched over the whole of a new run."""

    schedule: Schedule
    progress: float

    def __call__(self, progress: Any) -> Any:
        return self.schedule(self.progress + progress * (1 - self.progress))
