"""The episode that each env copy is in, and its score so far."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.envs import signals
from kerasrl.envs.copies import Copies, one_number
from kerasrl.learning.rewards import RUNNING_RETURN, RunningReturn
from kerasrl.spaces.columns import Arrays


class Episode(TypedDict):
    """One that was lost with its worker has only a number."""

    number: int
    figures: NotRequired[dict[str, float]]
    info: NotRequired[Mapping[str, object]]  # the last
    copy: NotRequired[int]
    steps: NotRequired[int]  # of the whole run, when it ended
    tick: NotRequired[int]  # within a worker's chunk


class Tally:
    """With a `gamma`, it also keeps the running return that rewards are scaled by."""

    def __init__(
        self, copies: Copies, progress: Progress, info_keys: Sequence[str], gamma: float | None
    ) -> None:
        self._copies, self._progress, self._info_keys = copies, progress, info_keys
        shape = (copies.count, *copies.task.reward_shape)
        self.numbers = np.zeros(copies.count, np.int64)
        self._returns, self._lengths = np.zeros(shape), np.zeros(copies.count, np.int64)
        self._running = None if gamma is None else RunningReturn(gamma, shape)

    def begin(self, copies: list[int]) -> None:
        self.numbers = self.numbers.copy()  # pending rows hold the old array
        self.numbers[copies] = self._progress.episodes + np.arange(len(copies))
        self._progress.episodes += len(copies)
        self._returns[copies] = self._lengths[copies] = 0
        if self._running is not None:
            self._running.values[copies] = 0

    def add(self, reward: np.ndarray, real: np.ndarray | None) -> Arrays:
        """Counts a step, and returns its columns. It did not happen where `real` is false."""
        columns = {"episode": self.numbers, "time": self._lengths.copy()}
        reward = reward if real is None else (reward.T * real).T
        self._returns += reward
        self._lengths += 1 if real is None else real
        if self._running is not None:
            columns[RUNNING_RETURN] = self._running.add(reward)
        return columns

    def figures(self, copy: int, info: Mapping[str, object]) -> dict[str, float]:
        returns, agents = self._returns[copy], self._copies.task.agents
        figures = {
            "return": float(returns.mean() if agents else returns),
            "episode_length": int(self._lengths[copy]),
        }
        figures |= {f"{name}_return": float(returns[i]) for i, name in enumerate(agents)}
        if self._copies.reports_success:
            figures["success_rate"] = one_number(info.get("is_success", False), "`is_success`")
        reported = info.get(signals.FIGURES)
        for key, value in reported.items() if isinstance(reported, Mapping) else ():
            figures[key] = one_number(value, f"The logged figure {key!r}")
        for key in self._info_keys:
            if key in info:
                figures[key] = one_number(info[key], f"For `info_keys`, info[{key!r}]")
        return figures

    def get_state(self) -> State:
        return {
            "numbers": self.numbers,
            "returns": self._returns,
            "lengths": self._lengths,
            RUNNING_RETURN: None if self._running is None else self._running.values,
        }

    def set_state(self, state: State) -> None:
        self.numbers = state["numbers"]
        self._returns, self._lengths = state["returns"], state["lengths"]
        if self._running is not None:
            self._running.values = state[RUNNING_RETURN]
