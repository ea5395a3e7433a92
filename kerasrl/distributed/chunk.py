"""The messages between learner and workers."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from kerasrl.base.types import Mode
from kerasrl.rollouts.collector import joined
from kerasrl.rollouts.endings import Episode
from kerasrl.spaces.columns import Arrays


@dataclasses.dataclass
class Request:
    ticks: int  # steps of each copy
    mode: Mode
    progress: dict[str, float]
    version: int  # of the weights


@dataclasses.dataclass
class Chunk:
    """A worker's answer to a `Request`, or the news that worker number `lost` has died."""

    rows: Arrays
    ticks: np.ndarray  # of each row, in order
    episodes: list[Episode]  # those that ended, each with its "tick"
    updates: int = 0  # that the acting policy had had
    reports_success: bool = False
    reported_figures: Sequence[str] = ()
    gradient: Arrays | None = None
    worker: int = 0
    lost: int | None = None

    def split(self, rows: int) -> tuple[Self, Self | None]:
        """The first `rows` rows with the remainder of their tick, and the rest if there is any."""
        if rows >= len(self.ticks) or self.ticks[rows - 1] == self.ticks[-1]:
            return self, None
        last = self.ticks[rows - 1]
        at = int(self.ticks.searchsorted(last, "right"))

        def part(span: slice, is_later: bool) -> Any:
            return dataclasses.replace(
                self,
                rows={name: array[span] for name, array in self.rows.items()},
                ticks=self.ticks[span],
                episodes=[e for e in self.episodes if (e["tick"] > last) == is_later],
            )

        return part(slice(at), False), part(slice(at, None), True)

    @classmethod
    def merged(cls, chunks: Sequence[Self]) -> Self:
        """Tick by tick, as the copies in one process would have made them."""
        ticks = np.concatenate([np.zeros(0), *(chunk.ticks for chunk in chunks)])
        order = np.argsort(ticks, kind="stable")
        rows = joined([chunk.rows for chunk in chunks])
        episodes = sorted((e for c in chunks for e in c.episodes), key=lambda e: e["tick"])
        return cls({name: array[order] for name, array in rows.items()}, ticks[order], episodes)
