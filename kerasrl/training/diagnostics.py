"""Notices a run that goes wrong, and says so once, with what to try."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.config import Config
from kerasrl.replay.storage import Storage
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task
from kerasrl.updates.rewards import RewardScale

_SHORTEST_RUN = 1000  # steps, below which nothing is said
_FAR_BEYOND = 5.0  # times the largest value that the rewards allow
_PINNED_BEYOND = 0.75  # a mean action, where the bounds are ±1. Noise keeps it off the bound
_ROWS_PER_MEAN = 200
_FEWEST_EPISODES, _MOST_EPISODES = 3, 100


class TrainingWarning(UserWarning):
    """The run seems to be going wrong."""


@dataclasses.dataclass
class _Seen:
    """What a checkpoint holds of it."""

    pinned_since: np.ndarray  # [A]: the step at which each action was last away from a bound
    lowest: float = math.inf  # of the rewards
    highest: float = -math.inf
    any_termination: bool = False
    longest_episode: int = 1
    early_episodes: int = 0  # those with lower numbers began before any update
    first_returns: list[float] = dataclasses.field(default_factory=list)
    last_returns: list[float] = dataclasses.field(default_factory=list)
    said: list[str] = dataclasses.field(default_factory=list)


class NewRows(NamedTuple):
    rows: int
    lowest: float  # of their rewards
    highest: float
    any_termination: bool
    action_sums: np.ndarray  # [A], each action within ±1


class Diagnostics:
    """It lasts as long as its agent, so a further `fit` neither forgets nor repeats anything."""

    def __init__(
        self, config: Config, task: Task, progress: Progress, scaled: RewardScale, gamma: float
    ) -> None:
        self._gamma = gamma  # the greatest, in a team
        self._config, self._progress, self._scaled = config, progress, scaled
        self.counted = np.ones(task.reward_shape, bool)  # whose rewards are learned from
        self._has_bounds = task.actions.bounded_columns()
        self._seen = _Seen(np.full(task.action_size, math.inf))
        self._action_sums, self._action_rows = np.zeros(task.action_size), 0

    def take_in(self, store: Storage, slots: np.ndarray) -> None:
        """Called with the new rows, before the updates that first use their statistics."""
        seen = self._seen
        unread = store.latest(len(store)) if seen.lowest > seen.highest else slots  # logs too
        rewards, ends = (store.read(k, unread)[:, self.counted] for k in ("reward", "terminated"))
        extremes = float(rewards.min(initial=math.inf)), float(rewards.max(initial=-math.inf))
        actions = store.read("action", slots).clip(-1, 1).sum(0)
        self.note(NewRows(len(slots), *extremes, bool(ends.any()), actions))

    def note(self, rows: NewRows) -> None:
        seen = self._seen
        if not self._progress.updates:
            seen.early_episodes = max(self._progress.episodes, _FEWEST_EPISODES)
        seen.lowest, seen.highest = min(seen.lowest, rows.lowest), max(seen.highest, rows.highest)
        seen.any_termination |= rows.any_termination
        self._action_sums += rows.action_sums
        self._action_rows += rows.rows
        if self._action_rows >= _ROWS_PER_MEAN:
            means = self._action_sums / self._action_rows
            self._action_sums[:], self._action_rows = 0, 0
            since = np.minimum(seen.pinned_since, self._progress.steps)
            is_pinned = self._has_bounds & (np.abs(means) > _PINNED_BEYOND)
            seen.pinned_since = np.where(is_pinned, since, math.inf)

    def add(self, numbers: np.ndarray, figures: Arrays) -> None:
        """Of episodes that have ended."""
        seen, kept = self._seen, 5 * _MOST_EPISODES
        whole = ~np.isnan(figures["return"])
        numbers, figures = numbers[whole], {name: each[whole] for name, each in figures.items()}
        seen.longest_episode = int(figures["episode_length"].max(initial=seen.longest_episode))
        is_early = numbers < (seen.early_episodes if self._progress.updates else math.inf)
        for returns, chosen in (seen.first_returns, is_early), (seen.last_returns, ~is_early):
            returns += figures["return"][chosen][-kept:].tolist()
            del returns[:-kept]

    def add_untrained(self, returns: Sequence[float]) -> None:
        """Of random play before the first fit."""
        self._seen.first_returns += map(float, returns)

    def check(self, logs: Mapping[str, float]) -> None:
        """Called after each epoch."""
        if self._progress.steps < _SHORTEST_RUN or self._seen.lowest > self._seen.highest:
            return
        checks = {
            "values": lambda: self._values_too_large(logs),
            "pinned": self._pinned_action,
            "no reward": self._no_reward,
            "no gain": self._no_gain,
        }
        for kind, check in checks.items():
            if kind not in self._seen.said and (message := check()):
                self._seen.said.append(kind)
                warnings.warn(message, TrainingWarning, stacklevel=2)

    def get_state(self) -> State:
        return dataclasses.asdict(self._seen)

    def set_state(self, state: State) -> None:
        self._seen = dataclasses.replace(self._seen, **state)

    def _values_too_large(self, logs: Mapping[str, float]) -> str | None:
        seen, gamma = self._seen, self._gamma

        def sizes(ending: str) -> list[float]:
            return [abs(v) for k, v in logs.items() if k.endswith(ending) and not math.isnan(v)]

        reward = max(-seen.lowest, seen.highest, "hindsight" in self._config.options())
        scaled = np.broadcast_to(self._scaled(np.float32(reward)), self.counted.shape)
        reward = float(scaled[self.counted].max())
        reward += sum(sizes("ent_coef")) * (1 + sum(sizes("entropy"))) + sum(sizes("bonus"))
        most = reward * (1 / (1 - gamma) if gamma < 1 else seen.longest_episode)
        # A new network's outputs are of order 1, however small the rewards.
        if (value := max(sizes("q_mean"), default=0)) <= _FAR_BEYOND * max(most, 1):
            return None
        return (
            f"The learned values average {value:.3g} in size, but the rewards seen allow at most "
            f'{most:.3g}: the critic is diverging. Try `body="normalized"`, or a lower '
            "`learning_rate`, `tau` or `gamma`."
        )

    def _pinned_action(self) -> str | None:
        steps = self._progress.steps - self._seen.pinned_since
        if steps.max() < max(self._progress.total_steps / 4, _SHORTEST_RUN / 2):
            return None
        return (
            f"Continuous action {steps.argmax()} has been pinned at its bound for the last "
            f"{steps.max():,.0f} steps. If the best action lies there, widen the action space. "
            "Otherwise the actor has saturated: try `normalize_rewards=True`, "
            '`body="normalized"` or a lower `learning_rate`.'
        )

    def _no_reward(self) -> str | None:
        """A constant reward still teaches something, if episodes can end sooner or later."""
        seen, steps, total = self._seen, self._progress.steps, self._progress.total_steps
        is_due = steps >= min(total, max(total / 2, 100_000))
        if not is_due or seen.lowest != seen.highest or (seen.highest and seen.any_termination):
            return None
        return (
            f"No reward other than {seen.highest:g} has been seen in {steps:,} steps, so there is "
            "nothing to learn from. Check the env's reward, or explore further: a held "
            "`exploration` such as `HeldEpsilonGreedy`, `curiosity=kerasrl.options.RND()`, or on "
            "a goal env `hindsight=True`."
        )

    def _no_gain(self) -> str | None:
        seen, progress = self._seen, self._progress
        count = min(max(len(seen.last_returns) // 5, _FEWEST_EPISODES), _MOST_EPISODES)
        first, last = np.array(seen.first_returns), np.array(seen.last_returns[-count:])
        is_over = progress.steps >= max(progress.total_steps, 2 * _SHORTEST_RUN)
        if not is_over or "no reward" in seen.said or min(len(first), len(last)) < _FEWEST_EPISODES:
            return None
        error = math.sqrt(first.var(ddof=1) / len(first) + last.var(ddof=1) / len(last))
        wins = 0.5 + 0.5 * np.sign(last[:, None] - first).mean()
        # Either test alone would miss a real gain, among few episodes or among skewed returns.
        if last.mean() - first.mean() > 2 * error or wins >= 0.8:
            return None
        return (
            f"There is no gain over the first, untrained episodes: they returned "
            f"{first.mean():.4g}, and the last {len(last)} returned {last.mean():.4g}. Try more "
            "`steps`, `normalize_rewards=True` or another `learning_rate`, and check that the "
            "observation shows what the reward depends on."
        )
