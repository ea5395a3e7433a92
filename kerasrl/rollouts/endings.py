"""The episodes that some steps ended, as arrays, since a thousand copies end many at once."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NotRequired, Self, TypedDict

import numpy as np

from kerasrl.envs.signals import EPISODE_COST
from kerasrl.spaces.columns import Arrays

Info = Mapping[Any, object]
Figures = dict[str, float]
RELAUNCHES = "relaunches"  # the one figure that an episode keeps when a crash cuts it short


class Episode(TypedDict):
    """One that was lost with its worker has only a number."""

    number: int
    figures: NotRequired[Figures]
    info: NotRequired[Info]  # the last
    copy: NotRequired[int]
    steps: NotRequired[int]  # of the whole run, when it ended
    tick: NotRequired[int]  # within a worker's chunk


@dataclasses.dataclass(slots=True)
class Endings:
    """Every array has an entry for each episode, in the order in which they ended."""

    numbers: np.ndarray
    copies: np.ndarray
    steps: np.ndarray
    figures: Arrays  # those that every episode has, such as "return" and "episode_length"
    reported: Sequence[Figures] = ()  # those from each one's info, if any is read
    info: Callable[[int], Info] = lambda place: {}  # made only for a callback that asks
    lost: Sequence[int] = ()  # the numbers of further episodes, which have no figures

    def each(self) -> list[Episode]:
        columns = {name: array.tolist() for name, array in self.figures.items()}
        reported = self.reported or [{}] * len(self.numbers)
        return [
            Episode(
                number=number,
                figures={name: values[place] for name, values in columns.items()} | reported[place],
                info=self.info(place),
                copy=int(self.copies[place]),
                steps=int(self.steps[place]),
            )
            for place, number in enumerate(self.numbers.tolist())
        ]

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> Self:
        ended = [episode for episode in episodes if "figures" in episode]
        reported = [dict(episode["figures"]) for episode in ended]
        has_costs = bool(ended) and all(EPISODE_COST in each for each in reported)
        of_all = "return", "episode_length", *[EPISODE_COST] * has_costs
        return cls(
            np.array([episode["number"] for episode in ended], np.int64),
            np.array([episode["copy"] for episode in ended], np.int64),
            np.array([episode["steps"] for episode in ended], np.int64),
            {n: np.array([each.pop(n) for each in reported]) for n in of_all},
            reported,
            lambda place: ended[place]["info"],
            [episode["number"] for episode in episodes if "figures" not in episode],
        )


def numbers_and_figures(endings: Sequence[Endings]) -> tuple[np.ndarray, Arrays]:
    """Of them all, joined."""
    first, *others = endings
    if not others:
        return first.numbers, first.figures
    ended = [each.figures for each in endings if len(each.numbers)] or [first.figures]
    figures = {name: np.concatenate([each[name] for each in ended]) for name in ended[0]}
    return np.concatenate([each.numbers for each in endings]), figures
