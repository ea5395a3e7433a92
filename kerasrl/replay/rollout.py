"""The latest experience of an on-policy agent."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import whole_number
from kerasrl.replay.buffer import dataset_of
from kerasrl.replay.storage import Storage
from kerasrl.spaces.columns import Arrays, Column

ONLY_FOR_ANNOTATION = ("terminated", "truncated", "episode", "running_return")


class Rollout(Storage):
    """Rows that are annotated together, learned from in shuffled minibatches, and dropped.

    `annotate` maps the rows, in order, to further columns such as advantages. With `whole`,
    only episodes that have ended are learned from.
    """

    priorities = None
    token = 0  # as a replay has, though no batch names its slots
    window = 1  # the steps in each item that is shuffled

    def __init__(
        self,
        columns: dict[str, Column],
        annotate: Callable[[Arrays], Arrays] | None,
        *,
        gamma: float,
        whole: bool = False,
        seed: Any = None,
    ) -> None:
        super().__init__(columns, capacity=2**62)
        self.gamma = gamma
        self.whole = whole
        self.kept: list[Arrays] = []  # earlier rollouts that the algorithm holds on to
        self._annotate = annotate
        self._rng, self._users_rng = np.random.default_rng(seed).spawn(2)

    def ready(self) -> np.ndarray:
        """The slots that can be learned from."""
        slots = np.arange(len(self))
        if not self.whole:
            return slots
        episode = self.read("episode", slots)
        ended = self.read("terminated", slots) | self.read("truncated", slots)
        return slots[np.isin(episode, episode[ended])]

    def drop_learned(self) -> None:
        slots = np.arange(len(self) * self.whole)
        slots = slots[np.isin(self.read("episode", slots), list(self._last_row))]
        unfinished = {name: self.read(name, slots) for name in self.columns} if len(slots) else None
        self.clear()
        if unfinished:
            self.add(unfinished)

    def keep_only_ticks(self, copies: int, period: int) -> None:
        """Drops an unfinished rollout, unless its rows are whole steps of so many copies."""
        slots = np.arange(len(self))
        links = self.successor[slots]
        if (
            len(self) % copies
            or len(self) >= period
            or ((links >= 0) & (links != slots + copies)).any()
        ):
            self.clear()

    def in_order(self) -> Arrays:
        """Every row, episode by episode. `continues` is 1 where the next row follows from it."""
        slots = self.ready()
        return self.rows_at(slots[np.argsort(self.read("episode", slots), kind="stable")])

    def rows_at(self, slots: np.ndarray) -> Arrays:
        rows = {name: self.read(name, slots) for name in self.columns}
        goes_on = (~(rows["terminated"] | rows["truncated"]).T & (self.successor[slots] >= 0).T).T
        return {name: rows[name] for name in rows if name not in ONLY_FOR_ANNOTATION} | {
            "discount": np.float32(self.gamma) * ~rows["terminated"],
            "continues": goes_on.astype(np.float32),
            "weight": np.ones(slots.shape, np.float32),
        }

    def annotated(self) -> Arrays:
        if not len(self.ready()):
            raise ValueError("The rollout is empty: each is dropped once it has been learned from.")
        return self._for_learning(self.in_order())

    def example(self, batch_size: int) -> Arrays:
        """Zeros in the form of a minibatch."""
        rows = self._for_learning(self.blank().rows_at(np.zeros(1, np.int64)))
        count = -(-batch_size // self.window)
        return {name: np.zeros((count, *a.shape[1:]), a.dtype) for name, a in rows.items()}

    def minibatches(self, rows: Arrays, numbers: np.ndarray, weights: np.ndarray) -> Arrays:
        """The rows that `shuffled` chose."""
        block = {name: np.take(array, numbers, axis=0) for name, array in rows.items()}
        return block | {"weight": (block["weight"].T * weights.T).T}

    def shuffled(
        self, size: int, batch_size: int, epochs: int, rng: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers and weights, both [minibatches, batch_size], with each row once an epoch.

        Rows are spread evenly, so no minibatch is tiny, and padding has no weight.
        """
        count = -(-size // batch_size)
        position = np.arange(count * batch_size).reshape(batch_size, count).T
        real = position < size
        weight = (real * batch_size / real.sum(axis=1, keepdims=True)).astype(np.float32)
        rows = [(rng or self._rng).permutation(size)[position % size] for _ in range(epochs)]
        return np.concatenate(rows), np.tile(weight, (epochs, 1))

    def as_dataset(self, batch_size: int) -> tf.data.Dataset:
        """One shuffled pass over the rows collected since the last update."""
        rows = self.annotated()
        numbers, weights = self.shuffled(
            len(rows["weight"]),
            -(-whole_number(batch_size, "batch_size") // self.window),
            1,
            self._users_rng,
        )

        def batches() -> Iterator[Arrays]:
            for chosen, weight in zip(numbers, weights, strict=True):
                yield self.minibatches(rows, chosen, weight)

        dataset = dataset_of(batches, next(batches()))
        return dataset.apply(tf.data.experimental.assert_cardinality(len(numbers)))

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"rng": self._rng.bit_generator.state, "kept": self.kept}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._rng.bit_generator.state = state["rng"]
        self.kept = state["kept"]

    def _for_learning(self, rows: Arrays) -> Arrays:
        if self._annotate is None:
            return rows
        current = {name: array for name, array in rows.items() if not name.startswith("next_")}
        items = rows["weight"].shape  # notes come as rows, also for windows
        return current | {
            k: v.reshape(*items, *v.shape[1:]) for k, v in self._annotate(rows).items()
        }
