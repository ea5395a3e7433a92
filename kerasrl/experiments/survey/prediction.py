"""What the current observation and action foretell, and whether earlier ones add to that."""

from typing import NamedTuple

import numpy as np

from kerasrl.experiments.survey.regression import nonlinear, products, standardized, unexplained
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task

_MOST_VALUES = 256  # in an observation that is looked into
_MOST_TARGETS, _MOST_ROWS, _FEWEST_ROWS = 32, 3000, 60
_DEPTHS = 2, 4, 8  # steps back
_HIDDEN = 0.15  # of a variance: so much must be left for the past to explain
# The most that the past may leave of that: for the reward, for one value, or for half of them.
# A body's contacts are hard to foretell, and there the past helps a little with a few values.
_OF_REWARD, _OF_ONE, _OF_HALF = 0.4, 0.12, 0.65


class Memory(NamedTuple):
    """The past that tells what the present does not."""

    frames: int  # observations, with the current one
    first: bool  # whether the episode's first is among them


def as_numbers(task: Task, rows: Arrays, prefix: str = "") -> np.ndarray | None:
    """Observations as [N, K], with choices one-hot. None if they are too large."""
    leaves = [leaf for leaf in task.leaves if leaf.column.size]
    codes = {leaf.name: tree.choices(leaf.space) for leaf in leaves if leaf.is_coded}
    sizes = (codes[x.name][0].sum() if x.is_coded else x.column.size for x in leaves)
    if task.is_padded or sum(sizes) > _MOST_VALUES:
        return None
    parts = []
    for leaf in leaves:
        values = rows[prefix + leaf.name].reshape(len(rows["reward"]), -1)
        if leaf.is_coded:
            each = zip(values.T, *codes[leaf.name], strict=True)
            parts += [entry[:, None] == np.arange(low, low + size) for entry, size, low in each]
        else:
            parts.append(values)
    return np.hstack(parts, dtype=np.float64)


def _held_out(rows: int) -> np.ndarray:
    """Neighbouring rows are alike, so they are held out together."""
    return np.arange(rows) // 20 % 3 == 2


class Predictions:
    """`rows` are in order, episode by episode."""

    def __init__(self, task: Task, rows: Arrays, rng: np.random.Generator) -> None:
        self._rows, self._rng = rows, rng
        self._seen, self._next = as_numbers(task, rows), as_numbers(task, rows, "next_")
        if self._seen is not None:
            self._now = np.hstack([standardized(self._seen), standardized(rows["action"])])
            self._present = nonlinear(self._now, rng)

    def reward_noise(self, is_bandit: bool) -> float:
        """The share of the reward's variance that the present does not explain, nor the change that
        the step makes. In a bandit that change is no doing of the agent's.

        It is 0 for a reward that is mostly the same, since rare events are hard to fit. So are
        last steps, which are left out unless episodes are short.
        """
        is_last = self._rows["terminated"] | self._rows["truncated"]
        chosen = np.flatnonzero(~is_last | (is_last.mean() > 0.1))
        reward = self._rows["reward"][chosen]
        if (
            self._seen is None
            or len(chosen) < _FEWEST_ROWS
            or np.mean(reward == np.median(reward)) > 0.9
        ):
            return 0.0
        reward, is_held_out = standardized(reward[:, None]), _held_out(len(chosen))
        terms = self._present
        if self._next is not None and not is_bandit:
            terms = np.hstack([terms, standardized(self._next - self._seen)])
        left = unexplained(terms[chosen], reward, is_held_out)
        return float(left.sum() / max((reward[is_held_out] ** 2).sum(), 1e-9))

    def memory(self) -> Memory | None:
        """Memory is needed if the past explains most of what the present leaves of a continuous
        value's change, or of the reward. Flags are left out: a partial view of a grid always
        hides something, which seldom matters."""
        if self._seen is None or self._next is None:
            return None
        rows, change = self._rows, self._next - self._seen
        is_continuous = np.array([len(np.unique(column)) > 20 for column in change.T])
        targets = np.hstack([rows["reward"][:, None], change[:, is_continuous][:, :_MOST_TARGETS]])
        is_last = rows["terminated"] | rows["truncated"]
        found = [
            self._needed(np.flatnonzero(~is_last & (rows["time"] > 0))[:_MOST_ROWS], targets),
            self._needed(np.flatnonzero(is_last & (rows["time"] > 0)), targets[:, :1]),
        ]
        if not (needed := [each for each in found if each]):
            return None
        return Memory(max(m.frames for m in needed), any(m.first for m in needed))

    def _needed(self, chosen: np.ndarray, targets: np.ndarray) -> Memory | None:
        """The first of the `targets` is the reward."""
        if len(chosen) < _FEWEST_ROWS:
            return None
        has_reward, time = np.ptp(targets[chosen, 0]) > 1e-6, self._rows["time"][chosen]
        targets, present = standardized(targets[chosen]), self._present[chosen]
        left = unexplained(present, targets, _held_out(len(chosen)))
        # A few rare events, such as collisions, prove nothing.
        is_open = (left.mean(0) > _HIDDEN) & (left.sum(0) ** 2 > 15 * (left**2).sum(0))
        if not is_open.any():
            return None
        is_reward = (np.arange(len(is_open)) < has_reward)[is_open]

        def explains(*steps_back: int | np.ndarray) -> bool:
            terms = np.hstack([present, *(self._earlier(chosen, n, time) for n in steps_back)])
            still = unexplained(terms, targets[:, is_open], _held_out(len(chosen)), 36)
            share = still.mean(0) / left[:, is_open].mean(0)
            is_wide = 2 * (share[~is_reward] < _OF_HALF).sum() >= max(len(is_open) - has_reward, 1)
            return bool(is_wide or (share < np.where(is_reward, _OF_REWARD, _OF_ONE)).any())

        if not explains(*range(1, _DEPTHS[-1] + 1), time):
            return None
        depth = next((d for d in _DEPTHS if explains(*range(1, d + 1))), 0)
        return Memory(max(depth + 1, 4), first=not depth or explains(time))

    def _earlier(self, chosen: np.ndarray, back: int | np.ndarray, time: np.ndarray) -> np.ndarray:
        """An earlier observation and action: the change since, and products with today's action."""
        then = self._now[chosen - np.minimum(back, time)]
        change = self._now[chosen - np.minimum(back - 1, time)] - then
        action = standardized(self._rows["action"][chosen])
        paired = products(action, then, self._rng, 200)
        return np.hstack([then, change, paired]) * (back <= time)[:, None]
