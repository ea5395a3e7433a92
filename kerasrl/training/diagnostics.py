"""Notices a run that goes wrong, and says so once, with what to try."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.config import Config
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import GameCopies
from kerasrl.envs.adapters.metric_names import returns_of
from kerasrl.envs.signals import EPISODE_COST
from kerasrl.options.cost_limit import OVER_THE_LIMIT, is_over
from kerasrl.replay.storage import Storage
from kerasrl.rollouts.endings import Endings, numbers_and_figures
from kerasrl.rollouts.playing import time_limit
from kerasrl.rollouts.statistics import counted
from kerasrl.saving.kept import Kept
from kerasrl.spaces.task import Task
from kerasrl.training.judging.advice import advice
from kerasrl.training.judging.causes import Cause, Evidence, cause_of_failure, no_reward
from kerasrl.training.judging.curve import Curve
from kerasrl.training.judging.rewards import NewRows, Rewards, products
from kerasrl.training.keeping.returns import FEWEST
from kerasrl.updates.rewards import RewardScale

_SHORTEST_RUN = 1000  # steps, below which nothing is said
_FAR_BEYOND = 5.0  # times the largest value that the rewards allow
_PINNED_BEYOND = 0.75  # a mean action, where the bounds are ±1. Noise keeps it off the bound
_ROWS_PER_MEAN = 200
_MOST_UNTRAINED, _MOST_LATEST = 5000, 500  # episodes that are held one by one
_TRENDS = {
    "rising": "The return was still rising at the end, so more steps should help.",
    "level": "The return had stopped improving by the end.",
    "falling": "The return was falling at the end.",
    None: "The returns are too few or too noisy to tell whether they were still rising at the end.",
}


class TrainingWarning(UserWarning):
    """The run seems to be going wrong."""


@dataclasses.dataclass
class _Seen:
    """What a checkpoint holds of it."""

    pinned_since: np.ndarray  # [A]: the step at which each action was last away from a bound
    rewards: Rewards = dataclasses.field(default_factory=Rewards)
    curve: Curve = dataclasses.field(default_factory=Curve)
    untrained: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 2)))
    latest: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3)))
    longest_episode: int = 1
    early_episodes: int = 0  # those with lower numbers began before any update
    is_surveyed: bool = False  # whether there were enough untrained episodes before the first fit
    contests: int = 0  # episodes in which some of a team's learners gained and others lost
    is_self_play: bool = False
    said: list[str] = dataclasses.field(default_factory=list)


class Diagnostics:
    """It lasts as long as its agent, so a further `fit` neither forgets nor repeats anything."""

    def __init__(self, model: keras.Model, kept: Kept, scaled: RewardScale, gamma: float) -> None:
        self._gamma = gamma  # the greatest, in a team
        self._config: Config = model.config
        self._task: Task = model.task
        self._progress: Progress = model.progress
        self._kept, self._scaled, self._refused = kept, scaled, model.refused_options
        self._counted = np.ones(self._task.reward_shape, bool)  # whose rewards are learned from
        self._members: list[str] = []  # their figures, in a team
        self._time_limit: int | None = None
        self._is_game = False
        self._has_bounds = self._task.actions.bounded_columns()
        self._seen = _Seen(np.full(self._task.action_size, math.inf))
        self._action_sums, self._action_rows = np.zeros(self._task.action_size), 0

    def on_env(self, copies: Copies) -> None:
        self._counted, self._time_limit = counted(copies), time_limit(copies)
        self._is_game = isinstance(copies, GameCopies)
        names = returns_of(copies.task.agents, in_fit=True)
        self._members = [name for place, name in enumerate(names) if self._counted[place]]

    def take_in(self, store: Storage, slots: np.ndarray) -> None:
        """Called with the new rows, before the updates that first use their statistics."""
        known = self._seen.rewards
        unread = store.latest(len(store)) if known.lowest > known.highest else slots  # logs too
        rewards, ends = (store.read(k, unread)[:, self._counted] for k in ("reward", "terminated"))
        extremes = float(rewards.min(initial=math.inf)), float(rewards.max(initial=-math.inf))
        actions = store.read("action", slots).clip(-1, 1)
        summed = products(rewards[len(unread) - len(slots) :].mean(1), actions)
        self.note(NewRows(*extremes, bool(ends.any()), summed, actions.sum(0)))

    def note(self, rows: NewRows) -> None:
        seen = self._seen
        if not (self._progress.updates or seen.is_surveyed):
            seen.early_episodes = max(self._progress.episodes, FEWEST)
        seen.rewards.add(rows)
        self._action_sums += rows.action_sums
        self._action_rows += int(rows.products[0, 0])
        if self._action_rows >= _ROWS_PER_MEAN:
            means = self._action_sums / self._action_rows
            self._action_sums[:], self._action_rows = 0, 0
            since = np.minimum(seen.pinned_since, self._progress.steps)
            is_pinned = self._has_bounds & (np.abs(means) > _PINNED_BEYOND)
            seen.pinned_since = np.where(is_pinned, since, math.inf)

    def add(self, endings: Sequence[Endings], is_self_play: bool) -> None:
        seen, (numbers, figures) = self._seen, numbers_and_figures(endings)
        seen.is_self_play, whole = is_self_play, ~np.isnan(figures["return"])
        if is_self_play or not whole.any():
            return
        rows = np.full((len(numbers), 3), math.nan)
        rows[:, 0], rows[:, 1] = figures["return"], figures["episode_length"]
        if any(some.reported for some in endings):
            reports = (each for some in endings for each in some.reported or [{}] * len(some.steps))
            rows[:, 2] = [each.get("success_rate", math.nan) for each in reports]
        if self._members:
            sent = [each for some in endings for each in some.reported]  # as workers give them
            own = np.array(
                [figures.get(n, [each.get(n, math.nan) for each in sent]) for n in self._members]
            )
            seen.contests += int(((own > 0).any(0) & (own < 0).any(0)).sum())
        rows, steps = rows[whole], np.concatenate([some.steps for some in endings])[whole]
        seen.longest_episode = int(rows[:, 1].max(initial=seen.longest_episode))
        seen.curve.add(steps, rows[:, 0])
        is_early = numbers[whole] < (seen.early_episodes if self._progress.updates else math.inf)
        if is_early.any():
            seen.untrained = np.concatenate([seen.untrained, rows[is_early, :2]])[-_MOST_UNTRAINED:]
        seen.latest = np.concatenate([seen.latest, rows[~is_early]])[-_MOST_LATEST:]

    def add_untrained(self, returns: Sequence[float], steps: int) -> None:
        """Of random play before the first fit, which took that many steps."""
        rows = [[each, steps / len(returns)] for each in returns]
        self._seen.untrained = np.concatenate([self._seen.untrained, np.reshape(rows, (-1, 2))])
        self._seen.is_surveyed = len(returns) >= FEWEST

    def check(self, logs: Mapping[str, float]) -> None:
        """Called after each epoch. Only what cannot wait is said before the run's end."""
        seen, steps, total = self._seen, self._progress.steps, self._progress.total_steps
        if steps < _SHORTEST_RUN or seen.rewards.lowest > seen.rewards.highest:
            return
        self._say(self._values_too_large(logs))
        if seen.rewards.are_barren:
            if steps >= min(total, max(total / 2, 100_000)):
                self._say(no_reward(seen.rewards.highest, steps))
        elif steps >= max(total, 2 * _SHORTEST_RUN) and not self._is_contest():
            is_limited = "cost_limit" in self._config.options()  # which may well lower the return
            self._say(self._over_limit(logs) if is_limited else self._verdict())

    def trend(self) -> str:
        """In a sentence, or "" if it has not trained on an env."""
        if self._is_contest():
            return (
                "Returns in self-play or against other learners do not show whether the agent was "
                "improving."
            )
        curve = self._seen.curve
        if not curve.sums.any() and (record := self._kept.record):  # the agent is from a file
            curve = Curve.of_rows(record.curve)
        return _TRENDS[curve.trend()] if self._progress.updates and curve.sums.any() else ""

    def get_state(self) -> State:
        return dataclasses.asdict(self._seen)

    def set_state(self, state: State) -> None:
        self._seen = seen = dataclasses.replace(self._seen, **state)
        seen.rewards = Rewards(**state.get("rewards", {}))
        seen.curve = Curve(**state.get("curve", {}))

    def _say(self, cause: Cause | None) -> None:
        if cause and cause.kind not in self._seen.said:
            self._seen.said.append(cause.kind)
            agent = self._config, self._task, self._refused
            remedy = advice(cause.remedies, *agent, self._seen.longest_episode)
            warnings.warn(f"{cause.finding} {remedy}", TrainingWarning, stacklevel=3)

    def _is_contest(self) -> bool:
        """Whether one learner's gain is another's loss, so that returns say nothing."""
        return (
            self._seen.is_self_play or self._seen.contests > self._seen.curve.sums[:, 0].sum() / 4
        )

    def _verdict(self) -> Cause | None:
        seen, progress = self._seen, self._progress
        episodes = seen.untrained, seen.latest, seen.curve, seen.rewards, seen.longest_episode
        setting = self._time_limit, self._kept.record, progress.fit_began_at, self._is_game
        cause = cause_of_failure(Evidence(*episodes, *setting))
        pinned = progress.steps - seen.pinned_since
        if cause is None or pinned.max() < progress.total_steps / 4:
            return cause
        finding = (
            f"{cause.finding} Continuous action {pinned.argmax()} has been pinned at its bound for "
            f"the last {pinned.max():,.0f} steps, so the actor may have saturated."
        )
        return Cause(cause.kind, finding, "scale body rate")

    def _over_limit(self, logs: Mapping[str, float]) -> Cause | None:
        limit, record = self._config.values()["cost_limit"], self._kept.record
        cost, error = record.cost if record and record.cost else (logs[EPISODE_COST], 0.0)
        if not is_over(limit, cost, error):
            return None
        finding = f"The mean cost of an episode is {cost:.4g}, {OVER_THE_LIMIT} {limit:g}."
        return Cause("cost", f"{finding} It may be that no policy can meet that limit.", "steps")

    def _values_too_large(self, logs: Mapping[str, float]) -> Cause | None:
        seen, gamma = self._seen, self._gamma

        def sizes(ending: str) -> list[float]:
            return [abs(v) for k, v in logs.items() if k.endswith(ending) and not math.isnan(v)]

        has_hindsight = "hindsight" in self._config.options()
        reward = max(-seen.rewards.lowest, seen.rewards.highest, has_hindsight)
        scaled = np.broadcast_to(self._scaled(np.float32(reward)), self._counted.shape)
        reward = float(scaled[self._counted].max())
        reward += sum(sizes("ent_coef")) * (1 + sum(sizes("entropy"))) + sum(sizes("bonus"))
        most = reward * (1 / (1 - gamma) if gamma < 1 else seen.longest_episode)
        # A new network's outputs are of order 1, however small the rewards.
        if (value := max(sizes("q_mean"), default=0)) <= _FAR_BEYOND * max(most, 1):
            return None
        return Cause(
            "values",
            f"The Q-values average {value:.3g} in size, but the rewards seen allow at most "
            f"{most:.3g}: the critic is diverging.",
            "body rate tau",
        )
