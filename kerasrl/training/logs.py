"""The running means that become Keras's logs."""

import math
import warnings
from collections.abc import Iterable, Mapping

from kerasrl.base.types import State


class Means:
    """Means over the current epoch.

    A figure with no sample in this epoch keeps its last value. Before its first it is NaN, so
    that loggers that fix their columns at the first epoch know of it.
    """

    def __init__(self) -> None:
        self.values: dict[str, float] = {}
        self._totals: dict[str, list[float]] = {}

    def expect(self, names: Iterable[str]) -> None:
        for name in names:
            self.values.setdefault(name, math.nan)

    def add(self, sums: Mapping[str, tuple[float, float]]) -> None:
        """Takes a (sum, count) for each name."""
        for name, (total, count) in sums.items():
            if count:
                totals = self._totals.setdefault(name, [0.0, 0.0])
                totals[0] += total
                totals[1] += count
                self.values[name] = totals[0] / totals[1]

    def begin_epoch(self) -> None:
        self._totals = {}

    def get_state(self) -> State:
        return {"values": self.values, "totals": self._totals}

    def set_state(self, state: State) -> None:
        self.values, self._totals = state["values"], state["totals"]


def warn_of_unseen(info_keys: list[str]) -> None:
    if info_keys:
        warnings.warn(
            f"No episode's last `info` held {', '.join(map(repr, info_keys))}, so that is logged "
            "as NaN. Check the spelling in `info_keys`.",
            stacklevel=2,
        )
