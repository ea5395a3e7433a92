"""The running means that become Keras's logs."""

import math
import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from kerasrl.base.types import State
from kerasrl.envs.adapters.metric_names import MetricNames, Reported
from kerasrl.spaces.columns import Arrays


class Means:
    """Means over the current epoch.

    A figure with no sample in this epoch keeps its last value. Before its first it is NaN, so
    that loggers that fix their columns at the first epoch know of it. A `Reported` name gives way
    to any other, even to one that comes later, as an algorithm's figures do.
    """

    def __init__(self) -> None:
        self.values: dict[str, float] = {}
        self._totals: dict[str, list[float]] = {}
        self._names = MetricNames((), in_fit=True)

    def expect(self, names: Iterable[str]) -> None:
        for name in names:
            self.values.setdefault(self._place(name), math.nan)

    def add(self, sums: Mapping[str, tuple[float, float]]) -> None:
        """Takes a (sum, count) for each name."""
        for name, (total, count) in sums.items():
            if count:
                name = self._place(name)
                totals = self._totals.setdefault(name, [0.0, 0.0])
                totals[0] += total
                totals[1] += count
                self.values[name] = totals[0] / totals[1]

    def add_each(self, samples: Arrays) -> None:
        """Sums in order, so the result does not depend on how the samples were grouped.

        A NaN is no sample.
        """
        for name, values in samples.items():
            if len(values := values[~np.isnan(values)]):
                totals = self._totals.setdefault(name := self._place(name), [0.0, 0.0])
                totals[0] = float(np.append(totals[0], values).cumsum()[-1])
                totals[1] += len(values)
                self.values[name] = totals[0] / totals[1]

    def begin_epoch(self) -> None:
        self._totals = {}

    def get_state(self) -> State:
        return {"values": self.values, "totals": self._totals}

    def set_state(self, state: State) -> None:
        self.values, self._totals = self.values | state["values"], state["totals"]

    def _place(self, name: str) -> str:
        names = self._names
        if isinstance(name, Reported):
            return str(names.of(name.key))
        if name not in names.built_in:
            names.built_in.add(name)
            for key in [key for key, given in names.given.items() if given == name]:
                self._move(name, str(names.of(key)))
        return name

    def _move(self, old: str, new: str) -> None:
        if new not in self.values:  # or a checkpoint has brought both
            self.values[new] = self.values.pop(old, math.nan)
            self._totals[new] = self._totals.pop(old, [0.0, 0.0])


def warn_of_unseen(names: Iterable[str]) -> None:
    if info_keys := [getattr(name, "key", name) for name in names]:
        warnings.warn(
            f"No episode's last `info` held {', '.join(map(repr, info_keys))}, so that is logged "
            "as NaN. Check the spelling in `info_keys`.",
            stacklevel=2,
        )
