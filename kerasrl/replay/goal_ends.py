"""Whether reaching a goal ends an episode, where only the stored steps can tell."""

import dataclasses
from typing import Self

import numpy as np

_ENOUGH_ENDS = 3


@dataclasses.dataclass(frozen=True)
class GoalEnds:
    """An episode ended at its goal if it ended nearer to it than any step that went on.

    A step's gap is how far its reward falls short of the reward at the goal itself.
    """

    rows_seen: int = 0  # counted as the replay's `added` is
    least_going_on: float = np.inf
    most_going_on: float = 0.0
    ending: tuple[float, ...] = ()  # the gaps below the least, in order, at which episodes ended

    def after(self, rows_seen: int, going_on: np.ndarray, ending: np.ndarray) -> Self:
        """With the gaps of further steps."""
        least = float(going_on.min(initial=self.least_going_on))
        gaps = self.ending
        if len(ending) or least < self.least_going_on:
            gaps = tuple(gap for gap in np.union1d(gaps, ending).tolist() if gap < least)
        return type(self)(rows_seen, least, float(going_on.max(initial=self.most_going_on)), gaps)

    @property
    def widest_gap(self) -> float | None:
        """The largest gap that ends an episode, or None if none is known to."""
        # Under a dense reward, falls may be the nearest steps so far: by chance, or on the way.
        near = len(self.ending) >= _ENOUGH_ENDS and self.ending[-1] < self.most_going_on / 2
        return self.ending[-1] if near or self.ending[:1] == (0,) else None

    def get_state(self) -> np.ndarray:
        return np.array([self.rows_seen, self.least_going_on, self.most_going_on, *self.ending])

    @classmethod
    def from_state(cls, state: np.ndarray) -> Self:
        rows_seen, least, most, *ending = state.tolist()
        return cls(int(rows_seen), least, most, tuple(ending))
