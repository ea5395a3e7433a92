"""A fit's training returns by stretch, and whether some returns are higher than others."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from kerasrl.envs.signals import EPISODE_COST
from kerasrl.spaces.columns import Arrays

Limit = Sequence[float] | None  # on the mean cost, its price, and the fine for a unit beyond it
FEWEST = 3  # episodes that say anything of a policy
_MOST = 1000  # that are kept of a stretch


@dataclasses.dataclass
class Stretches:
    """Each holds the episodes that ended in it, as (return, length, cost). The last is open."""

    episodes: list[np.ndarray] = dataclasses.field(default_factory=lambda: [np.zeros((0, 3))])
    ends: list[int] = dataclasses.field(default_factory=list)
    limit: Limit = None

    def add(self, figures: Arrays) -> None:
        costs = figures.get(EPISODE_COST, np.zeros_like(figures["return"]))
        rows = np.stack([figures["return"], figures["episode_length"], costs], 1)
        self.episodes[-1] = np.concatenate([self.episodes[-1], rows[~np.isnan(rows[:, 0])]])[
            -_MOST:
        ]

    def close(self, step: int) -> None:
        self.episodes.append(np.zeros((0, 3)))
        self.ends.append(step)

    def recent(self, least: int = FEWEST) -> np.ndarray:
        return _pooled(reversed(self.episodes), least)

    def around(self, stretch: int) -> np.ndarray:
        """The episodes just before it began or just after, whichever are worse.

        A policy must be good on both sides, so there are none until an episode ends after it.
        """
        before = _pooled(reversed(self.episodes[:stretch]), FEWEST)
        after = _pooled(self.episodes[stretch:], FEWEST)
        is_worse = mean(worth(before, self.limit)) < mean(worth(after, self.limit))
        return before if is_worse else after

    def lengths_from(self, stretch: int) -> np.ndarray:
        return _pooled(self.episodes[stretch:], FEWEST)[:, 1]

    def longest(self) -> int:
        return int(max(rows[:, 1].max(initial=0) for rows in self.episodes))

    def curve(self, step: int) -> list[list[float]]:
        """(end, mean, standard error, episodes) of each that has any. `step` ends the last."""
        returns = zip([*self.ends, step], (rows[:, 0] for rows in self.episodes), strict=True)
        return [[end, mean(each), error(each), len(each)] for end, each in returns if len(each)]


def worth(episodes: np.ndarray, limit: Limit) -> np.ndarray:
    """The returns of episodes, which have their costs last.

    Under a limit, an excess is paid for, so that it cannot win, and a clear one is also fined.
    """
    if not (limit and len(episodes)):
        return episodes[:, 0]
    (most, price, fine), costs = limit, episodes[:, -1]
    excess = mean(costs) - most
    clear = max(excess - 2 * np.nan_to_num(error(costs)), 0.0)
    luck = costs - mean(costs)  # paying for that too takes noise out of a comparison
    return episodes[:, 0] - price * (luck + max(excess, 0.0)) - fine * clear


def mean(returns: np.ndarray) -> float:
    return float(returns.mean()) if len(returns) else math.nan


def error(returns: np.ndarray) -> float:
    return float(returns.std(ddof=1)) / len(returns) ** 0.5 if len(returns) > 1 else math.nan


def are_gains(differences: np.ndarray, chance: float) -> bool:
    """A one-sided t-test of pairs, which noise alone passes with that chance."""
    return _is_evident(mean(differences), error(differences), len(differences) - 1, chance)


def exceed(returns: np.ndarray, others: np.ndarray, chance: float) -> bool:
    """The same for two samples."""
    if min(len(returns), len(others)) < FEWEST or math.isclose(mean(returns), mean(others)):
        return False
    gap, spread = mean(returns) - mean(others), math.hypot(error(returns), error(others))
    return _is_evident(gap, spread, min(len(returns), len(others)), chance)


def _is_evident(gap: float, standard_error: float, freedom: int, chance: float) -> bool:
    from scipy import special

    return bool(gap > special.stdtrit(freedom, 1 - chance) * standard_error)


def _pooled(stretches: Iterable[np.ndarray], least: int) -> np.ndarray:
    rows = np.zeros((0, 3))
    for each in stretches:
        if len(rows := np.concatenate([rows, each])) >= least:
            break
    return rows
