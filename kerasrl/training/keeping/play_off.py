"""Who plays next in a play-off, and who has won it.

Earlier policies play heats, each of which halves them. The last one meets the latest weights in a
final on new seeds, so that being picked from several flatters neither its chance nor its score.
"""

import dataclasses
import math

import numpy as np

from kerasrl.training.keeping import returns

LATEST = -1  # among the snapshots
_CHANCE = 0.1  # that a policy which is no better wins the final
_TURNS = 40  # at the most, by plan, since each writes all the weights twice


@dataclasses.dataclass
class PlayOff:
    """It fills the steps from `begins` to `ends`. All play the same seeds, `batch` in a turn."""

    begins: int
    ends: int
    seed: int
    batch: int
    step_cap: int
    entrants: int  # besides the latest
    alive: list[int] = dataclasses.field(default_factory=list)
    scores: list[list[list[float]]] = dataclasses.field(default_factory=list)  # of each episode
    limit: returns.Limit = None
    heat: int = 1
    cycle_began: int = 0  # when all had last played alike

    @classmethod
    def planned(
        cls, ends: int, steps: int, episodes: int, at_once: int, longest: int, seed: int
    ) -> "PlayOff":
        """Of that many steps, which should hold that many episodes."""
        batch = at_once * math.ceil(episodes / _TURNS / at_once)
        heats_take = {n: n * _heats(n) * max(batch, 2) for n in range(1, 9)}
        entrants = max(n for n, cost in heats_take.items() if cost <= episodes // 2)
        if episodes < 4 * returns.FEWEST:
            entrants = 1
        # One that never ends its episode must not use up the others' steps.
        cap = max(2 * longest, steps // (2 * returns.FEWEST * at_once))
        return cls(ends - steps, ends, seed, batch, cap, entrants)

    def open(self, rivals: list[int], steps: int) -> None:
        """`rivals` are the most promising first."""
        self.alive, self.begins, self.cycle_began = rivals[: self.entrants], steps, steps
        self.entrants, self.scores = len(self.alive), [[] for _ in self.alive]
        self._move_on(steps, 0)

    def next_turn(self) -> tuple[int, int]:
        """The snapshot, and its first seed."""
        place = self._next()
        return self.alive[place], self.seed + len(self.scores[place])

    def note(self, scores: list[list[float]], steps: int) -> None:
        """Each episode has the return, in a team of several groups each one's, and the cost."""
        self.scores[self._next()] += scores
        if not self._next():
            cycle, self.cycle_began = steps - self.cycle_began, steps
            self._move_on(steps, cycle)

    def final(self) -> tuple[int, np.ndarray, np.ndarray] | None:
        """The winner, its episodes and the latest's. None if too few were played to tell."""
        if LATEST not in self.alive or (count := min(map(len, self.scores))) < 2:
            return None
        latest, rival = (np.array(each[:count]) for each in self.scores)
        gains = np.nan_to_num(returns.worth(rival, self.limit) - returns.worth(latest, self.limit))
        by_group = np.nan_to_num(rival - latest).T[1:-1]
        # A team's return may be higher only because one side was weak.
        is_at_a_cost = any(returns.are_gains(-each, _CHANCE) for each in by_group)
        if self.limit:  # which the price has held the latest to, on far more episodes than these
            is_at_a_cost |= rival[:, -1].mean() > max(latest[:, -1].mean(), 0.9 * self.limit[0])
        if returns.are_gains(gains, _CHANCE) and not is_at_a_cost:
            return self.alive[1], rival, latest
        return LATEST, latest, latest

    def _next(self) -> int:
        return int(np.argmin([len(each) for each in self.scores]))

    def _move_on(self, steps: int, cycle: int) -> None:
        """The heats share the first half of the steps. One ends if another cycle would not fit."""
        each = (self.ends - self.begins) / 2 / max(_heats(self.entrants), 1)
        while self._is_in_heats() and steps + cycle > self.begins + self.heat * each:
            means = [-returns.worth(np.array(own), self.limit).mean() for own in self.scores]
            best = np.argsort(means, kind="stable")[: math.ceil(len(means) / 2)]
            self.alive, self.scores = [self.alive[i] for i in best], [self.scores[i] for i in best]
            self.heat, cycle = self.heat + 1, cycle // 2
        if len(self.alive) == 1:
            self.seed += len(self.scores[0])
            self.alive, self.scores = [LATEST, *self.alive], [[], []]

    def _is_in_heats(self) -> bool:
        return len(self.alive) > 1 and LATEST not in self.alive


def _heats(entrants: int) -> int:
    return math.ceil(math.log2(entrants))
