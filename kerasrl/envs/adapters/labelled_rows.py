"""A table with a label of two classes, as an env."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeGuard

import gymnasium as gym
import numpy as np
from numpy.typing import DTypeLike

from kerasrl.base.extras import require
from kerasrl.base.settings import whole_number
from kerasrl.data.hit_rate import HitRate, checked_ratio
from kerasrl.data.rows import Shuffled
from kerasrl.envs.adapters.copies import Act, Copies, Step, is_saved_as
from kerasrl.envs.adapters.vector_info import InfoByCopy
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task

ROWS_PER_STEP = 64
_BATCH_SIZE = 4096
_LARGEST_LOG_ODDS = 5.0
_REWARDS = {  # of the margin: the log-odds of the score, signed by the label
    "log_score": lambda margin: -np.logaddexp(0, -margin),
    "log_odds": lambda margin: margin,
    "asymmetric": lambda margin: np.where(margin < 0, 2 * margin, margin),
}


class LabelledRows(gym.Env, gym.utils.EzPickle):
    """Each row is a one-step episode. It shows the raw features, and takes a score in [0, 1].

    The table is read and checked once, here. `fit` steps `num_envs` rows at a time, by default 64.
    `evaluate` and `validation_data` score every row, and add `hit_rate`.

    Args:
        source: A CSV or Parquet file, a glob or list of them, a DataFrame, an Arrow table or
            an array.
        label: The name of the label column, or for a table in memory the labels themselves.
        columns: The features, in this order. None: all but the label, in the table's order.
        drop: Columns to leave out, such as an id.
        positive: The label that is to score high, if it is not 1, true or yes.
        reward: "log_score", "log_odds", "asymmetric", or a function from arrays of scores and of
            labels (0 or 1) to an array of rewards.
        top_ratio: The share of the rows, highest scores first, that `hit_rate` looks at.
        shuffle_buffer: How many rows are shuffled together. None: as many as have 8 million cells.
        separator: What stands between the cells of a CSV file. None: found from its header.
        decimal: "." or ",". None: found from the cells.
        encoding: That of a CSV file, if it is not UTF-8, UTF-16 or Windows-1252.
    """

    metadata = {"render_modes": [], "labelled_rows": True}  # noqa: RUF012

    def __init__(
        self,
        source: Any,
        label: Any = None,
        *,
        columns: Sequence[Any] | None = None,
        drop: Sequence[Any] = (),
        positive: Any = None,
        reward: str | Callable[[np.ndarray, np.ndarray], Any] = "log_score",
        top_ratio: float = 0.02,
        shuffle_buffer: int | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
    ) -> None:
        reading: dict[str, Any] = {"columns": columns, "drop": drop, "positive": positive}
        reading |= {"separator": separator, "decimal": decimal, "encoding": encoding}
        playing = {"reward": reward, "top_ratio": top_ratio, "shuffle_buffer": shuffle_buffer}
        gym.utils.EzPickle.__init__(self, source, label, **reading, **playing)
        if not callable(reward) and reward not in _REWARDS:
            raise ValueError(
                f"`reward` must be one of {', '.join(map(repr, _REWARDS))} or a function of "
                f"(scores, labels), but got {reward!r}."
            )
        if shuffle_buffer is not None:
            shuffle_buffer = whole_number(shuffle_buffer, "shuffle_buffer")
        self.top_ratio = checked_ratio(top_ratio, "top_ratio")
        self._reward, self._shuffle_buffer = reward, shuffle_buffer
        read_table = require("kerasrl.data.reading", "data").read_table
        self._rows, self.columns = read_table(source, label, **reading)
        self.num_rows: int = self._rows.count
        self.base_rate: float = self._rows.positives / self._rows.count
        self._dtype = self._rows.floats.dtype
        self.observation_space = gym.spaces.Box(
            -np.inf, np.inf, (self._rows.features,), self._dtype
        )
        self.action_space = gym.spaces.Box(0.0, 1.0, (1,), np.float32)
        self._order: Shuffled | None = None
        self._row: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        """The next row. A seed begins a new pass."""
        super().reset(seed=seed)
        if seed is not None or self._order is None:
            self._order = self._shuffled(int(self.np_random.integers(2**30)), self._dtype)
            self._position = 0
        self._row = self._order.read(self._position, 1)
        self._position += 1
        return self._row[0, :-1].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._row is None:
            raise gym.error.ResetNeeded("Each row is scored once. Call `reset` for the next.")
        labels = self._row[:, -1].astype(np.int64)
        reward = self.rewards(action, labels)
        row, self._row = self._row, None
        return row[0, :-1], float(reward[0]), True, False, {"label": int(labels[0])}

    def rewards(self, scores: Any, labels: Any) -> np.ndarray:
        """The reward of each score, given its row's label."""
        scores, labels = np.ravel(scores).astype(np.float64), np.ravel(labels).astype(np.int64)
        if scores.shape != labels.shape or not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError(f"Each row takes one score in [0, 1], but got {scores!s:.100}.")
        if callable(self._reward):
            rewards = np.asarray(self._reward(scores, labels), np.float64)
            if rewards.shape != labels.shape:
                raise ValueError(
                    f"`reward` is given arrays of {len(labels)} scores and labels, and must return "
                    f"as many rewards, but returned shape {rewards.shape}."
                )
            return rewards
        with np.errstate(divide="ignore"):
            log_odds = np.log(scores) - np.log1p(-scores)
        clipped = np.clip(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
        return _REWARDS[self._reward]((2 * labels - 1) * clipped)

    def batches(self, batch_size: int = _BATCH_SIZE) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One pass in the table's order: features [B, columns], and labels [B] of 0 or 1."""
        return self._batches(whole_number(batch_size, "batch_size"), self._dtype)

    def _batches(self, size: int, dtype: DTypeLike) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, self.num_rows, size):
            rows = self._rows.read(start, size, dtype)
            yield rows[:, :-1], rows[:, -1].astype(np.int64)

    def _scores(self, act: Act, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """The score and the label of every row, in the table's order."""
        batches = self._batches(_BATCH_SIZE, _dtype_of(task))
        pairs = [(act({"observation": x})[0], y.astype(np.int8)) for x, y in batches]
        scores, labels = map(np.concatenate, zip(*pairs, strict=True))
        return scores, labels

    def _shuffled(self, seed: int, dtype: DTypeLike) -> Shuffled:
        return Shuffled(self._rows, self._shuffle_buffer, seed, dtype)


def _dtype_of(task: Task) -> np.dtype:
    """An agent reads every table as precisely as the one that it was built for."""
    return task.leaves[0].column.dtype


def table_scores(table: LabelledRows, act: Act, task: Task) -> np.ndarray:
    return table._scores(act, task)[0]


def is_table(env: object) -> TypeGuard[LabelledRows]:
    """Whether `RowCopies` can stand in for it: a wrapper's or subclass's methods would not run."""
    kind = type(env)
    methods = ("reset", "step")
    return all(getattr(kind, name, None) is getattr(LabelledRows, name) for name in methods)


class RowCopies(Copies):
    """Steps `count` rows of a table at once. It leaves the table's own position alone."""

    def __init__(self, table: LabelledRows, count: int) -> None:
        self.table, self.sources, self.count = table, [table], count
        self.task = Task(table.observation_space, table.action_space, None, columns=table.columns)

    def reset(self, seed: int) -> Arrays:
        self._order = self.table._shuffled(seed, _dtype_of(self.task))
        return self._show(0)

    def step(self, actions: list[np.ndarray]) -> Step:
        labels, scored = self._labels, {name: rows.copy() for name, rows in self._view.items()}
        ended = InfoByCopy({"label": labels.tolist()}, range(self.count))
        flags = np.ones(self.count, bool), np.zeros(self.count, bool)
        reward = self.table.rewards(actions[0], labels)
        return Step(scored, reward, *flags, ended, self._show(self._position + self.count))

    def score(self, act: Act) -> dict[str, float]:
        scores, labels = self.table._scores(act, self.task)
        rewards, metric = self.table.rewards(scores, labels), HitRate(self.table.top_ratio)
        metric.update_state(labels, scores)
        figures = {"return": rewards.mean(), "return_std": rewards.std(), "episode_length": 1}
        return {name: float(v) for name, v in (figures | {"hit_rate": metric.result()}).items()}

    def journals(self) -> list[Any]:
        return [{"order": self._order.seed, "position": self._position}] * self.count

    def retrace(self, journals: list[Any], view: Arrays, seed: int) -> tuple[Arrays, list[int]]:
        if "order" in (journals[0] or {}):
            self._order = self.table._shuffled(journals[0]["order"], _dtype_of(self.task))
            shown = self._show(journals[0]["position"])
            if is_saved_as(shown["observation"], view["observation"]):
                return shown, []
        return super().retrace(journals, view, seed)

    def _show(self, position: int) -> Arrays:
        rows, self._position = self._order.read(position, self.count), position
        self._view, self._labels = {"observation": rows[:, :-1]}, rows[:, -1].astype(np.int64)
        return self._view
