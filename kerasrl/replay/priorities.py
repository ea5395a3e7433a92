"""Prioritized replay (Schaul et al., 2016, arXiv:1511.05952), in its proportional form."""

import math
from typing import Any

import numpy as np

from kerasrl.base.settings import Settings, setting
from kerasrl.schedules import Linear, Schedule, value_at

_BRANCHES = 32  # few levels mean few NumPy calls, which cost more than the sums do
_WIDEST_TOP = 2048


class Prioritized(Settings):
    """Prioritized replay: samples in proportion to (|TD error| + epsilon) ** alpha."""

    alpha: float = setting(0.6, "0 is uniform; 1 is proportional to the error.", low=0)
    beta: float | Schedule = setting(
        Linear(0.4, 1.0), "The importance sampling exponent.", low=0, high=1
    )
    epsilon: float = setting(1e-6, "Lets transitions with no error be sampled.", above=0)


class SumTree:
    """Non-negative values with batched updates and proportional search, both O(log n)."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # leaves first, each [nodes, _BRANCHES]
        while not self._levels or size > _WIDEST_TOP:
            size = max(-(-size // _BRANCHES), 1)
            self._levels.append(np.zeros((size, _BRANCHES)))
        self.__setstate__({"_levels": self._levels, "_top": np.zeros(size)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The sums are views of the levels, which pickling turns into copies."""
        self._levels, self._top = state["_levels"], state["_top"]
        self.values, *sums = (level.reshape(-1) for level in self._levels)
        self._sums = [*sums, self._top]

    def set(self, slots: np.ndarray, values: Any) -> None:
        self.values[slots] = values
        for level, sums in zip(self._levels, self._sums, strict=True):
            slots = slots // _BRANCHES
            # Summed afresh, so that rounding errors cannot build up.
            sums[slots] = np.add.reduce(level.take(slots, axis=0), axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Slots in proportion to their values. A draw below 1 never lands on an empty child."""
        first, *shares = rng.random((1 + len(self._levels), count))
        running = self._top.cumsum()
        nodes = running.searchsorted(first * running[-1], "right")
        for level, share in zip(reversed(self._levels), shares, strict=True):
            running = level.take(nodes, axis=0).cumsum(axis=1)
            nodes = nodes * _BRANCHES + (running > (share * running[:, -1])[:, None]).argmax(axis=1)
        return nodes


class Priorities:
    """The priority of each replay slot. `beta` is set by the `PriorityAnnealing` callback."""

    def __init__(self, settings: Prioritized) -> None:
        self.settings = settings
        self.beta = value_at(settings.beta, 0.0)
        self._largest = 1.0
        self._tree = SumTree(1)

    def reserve(self, size: int) -> None:
        old = self._tree.values
        if size > len(old):
            self._tree = SumTree(size)
            self._fill(old)

    def add(self, slots: np.ndarray) -> None:
        self._tree.set(slots, self._largest)

    def remove(self, slots: np.ndarray) -> None:
        self._tree.set(slots, 0.0)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        values = (np.abs(errors, dtype=np.float64) + self.settings.epsilon) ** self.settings.alpha
        self._largest = max(self._largest, float(values.max()))
        self._tree.set(slots, values)

    def sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Any, Any]:
        """Slots and importance weights. The largest weight of each batch is 1."""
        slots = self._tree.draw(math.prod(shape), rng).reshape(shape)
        values = self._tree.values[slots]
        weights = (values.min(axis=-1, keepdims=True) / values) ** self.beta
        return slots, weights.astype(np.float32)

    def get_state(self, size: int) -> dict[str, Any]:
        return {"largest": self._largest, "beta": self.beta, "values": self._tree.values[:size]}

    def set_state(self, state: dict[str, Any]) -> None:
        self._largest, self.beta = state["largest"], state["beta"]
        self._tree = SumTree(max(len(state["values"]), len(self._tree.values)))
        self._fill(state["values"])

    def _fill(self, values: np.ndarray) -> None:
        for start in range(0, len(values), 65536):
            part = values[start : start + 65536]
            self._tree.set(np.arange(start, start + len(part)), part)
