"""The episode that each env copy is in, and its score so far."""

from collections.abc import Mapping, Sequence

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.envs import signals
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.metric_names import MetricNames, returns_of, warn_of_renaming
from kerasrl.envs.adapters.reading import one_number
from kerasrl.rollouts.endings import RELAUNCHES, Endings, Figures, Info
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.rewards import RUNNING_RETURN, RunningReturn


def counted(copies: Copies) -> np.ndarray:
    """Which of a step's rewards are the learner's: in a team, not a fixed opponent's."""
    return getattr(copies, "counted", np.ones(copies.task.reward_shape, bool))


class EpisodeStatistics:
    """With a `gamma`, it also keeps the running return that rewards are scaled by."""

    def __init__(
        self,
        copies: Copies,
        progress: Progress,
        info_keys: Sequence[str],
        gamma: float | None,
        in_fit: bool,
    ) -> None:
        self._copies, self._progress = copies, progress
        self._info_keys = [getattr(name, "key", name) for name in info_keys]
        self._agents_figures = returns_of(copies.task.agents, in_fit)
        self._names = MetricNames(self._agents_figures, in_fit)
        shape = (copies.count, *copies.task.reward_shape)
        self.numbers = np.zeros(copies.count, np.int64)
        self._returns, self._lengths = np.zeros(shape), np.zeros(copies.count, np.int64)
        self._costs = np.zeros(copies.count)
        self._names.built_in |= {signals.EPISODE_COST} if copies.counts_costs else set()
        self._real: np.ndarray | None = None  # of the last step
        self._in_fit, self._counted = in_fit, counted(copies)
        self._running = None if gamma is None else RunningReturn(gamma, shape)

    def begin(self, copies: np.ndarray) -> None:
        self.numbers = self.numbers.copy()  # pending rows hold the old array
        self.numbers[copies] = self._progress.episodes + np.arange(len(copies))
        self._progress.episodes += len(copies)
        self._returns[copies] = self._lengths[copies] = self._costs[copies] = 0
        if self._running is not None:
            self._running.values[copies] = 0

    def add(self, reward: np.ndarray, real: np.ndarray | None) -> Arrays:
        """Counts a step, and returns its columns. It did not happen where `real` is false."""
        columns = {"episode": self.numbers, "time": self._lengths.copy()}
        self._real = real
        reward = reward if real is None else (reward.T * real).T
        self._returns += reward
        self._lengths += 1 if real is None else real
        if self._running is not None:
            columns[RUNNING_RETURN] = self._running.add(reward * self._counted)
        return columns

    def add_cost(self, cost: np.ndarray | None) -> Arrays:
        """Of the step that was just added."""
        cost = np.zeros_like(self._costs) if cost is None else cost
        if not np.isfinite(cost).all():
            raise ValueError(f'`info["cost"]` must be finite, but the env gave {cost}.')
        self._costs += cost if self._real is None else cost * self._real
        return {signals.COST: cost, signals.EPISODE_COST: self._costs.copy()}

    def with_steps(self, copies: np.ndarray) -> np.ndarray:
        """Those whose episode has a step that was not discarded. `play` must hear of all."""
        keeps_all = self._copies.keeps_score or not self._in_fit
        return copies if keeps_all else copies[self._lengths[copies] > 0]

    def endings(
        self, copies: np.ndarray, infos: Mapping[int, Info], means: Mapping[int, Info], steps: int
    ) -> Endings:
        """These copies' episodes so far. A team reports the `means` of its agents' infos.

        The figures of an episode that a crash cut short are NaN, as is an absent agent's return.
        """
        returns, source = self._returns[copies], self._copies
        if source.keeps_score:
            pairs = zip(copies.tolist(), returns, strict=True)
            returns = np.array([infos[copy].get(signals.RETURN, so_far) for copy, so_far in pairs])
        for place, copy in enumerate(copies.tolist() if source.task.agents else ()):
            named = set(map(str, infos[copy]))  # the last info has every agent that has left
            took_part = [agent in named for agent in source.task.agents] | (returns[place] != 0)
            if not named.isdisjoint(source.task.agents):
                returns[place, ~took_part] = np.nan
        figures = {
            "return": _mean_of_known(returns[:, self._counted]) if source.task.agents else returns,
            "episode_length": self._lengths[copies],
        }
        figures |= {name: returns[:, i] for i, name in enumerate(self._agents_figures)}
        figures |= {signals.EPISODE_COST: self._costs[copies]} if source.counts_costs else {}
        reported = []
        if source.reports_success or source.reports_figures or self._info_keys:
            reported = [self._reported((means or infos)[copy]) for copy in copies.tolist()]
        if self._real is not None and not source.keeps_score and not self._real[copies].all():
            whole = self._real[copies]
            figures = {name: np.where(whole, each, np.nan) for name, each in figures.items()}
            reported = [
                {name: value for name, value in each.items() if is_whole or name == RELAUNCHES}
                for each, is_whole in zip(reported, whole, strict=False)
            ]
        where = self.numbers[copies], copies, np.full(len(copies), steps)
        return Endings(*where, figures, reported, lambda place: infos[int(copies[place])])

    def _reported(self, info: Info) -> Figures:
        figures = {}
        if self._copies.reports_success:
            self._names.built_in.add("success_rate")
            figures["success_rate"] = one_number(info.get("is_success", False), "`is_success`")
        reported = info.get(signals.FIGURES)
        for key, value in reported.items() if isinstance(reported, Mapping) else ():
            figures[self._names.of(key)] = one_number(value, f"The logged metric {key!r}")
        for key in self._info_keys:
            if key in info:
                number = one_number(info[key], f"For `info_keys`, info[{key!r}]")
                name = self._names.of(key)
                if figures.get(name, number) != number:  # a wrapper reports one of this name
                    taken, name = name, self._names.of(f"info_{name}")
                    warn_of_renaming(f"The env's metric {key!r}", taken, name)
                figures[name] = number
        return figures

    def get_state(self) -> State:
        return {
            "numbers": self.numbers,
            "returns": self._returns,
            "lengths": self._lengths,
            "costs": self._costs,
            RUNNING_RETURN: None if self._running is None else self._running.values,
        }

    def set_state(self, state: State) -> None:
        self.numbers = state["numbers"]
        self._returns, self._lengths = state["returns"], state["lengths"]
        self._costs = state.get("costs", self._costs)
        if self._running is not None:
            self._running.values = state[RUNNING_RETURN]


def _mean_of_known(returns: np.ndarray) -> np.ndarray:
    """[E] from [E, N]. It is NaN for an episode in which none of these agents took part."""
    with np.errstate(invalid="ignore"):
        return np.nansum(returns, 1) / (~np.isnan(returns)).sum(1)
