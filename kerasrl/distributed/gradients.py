"""Updates in two halves: a worker computes the gradient, and the learner applies it."""

import collections
import functools
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.base.types import Logs, Tensors
from kerasrl.replay import Rollout
from kerasrl.replay.feeds import Feed
from kerasrl.replay.storage import Storage
from kerasrl.spaces.columns import Arrays
from kerasrl.training.learner import Learner
from kerasrl.updates.optimizers import Gradients, RoleOptimizers


class Source:
    """A worker's half: from a rollout to `gradient/<role>/<weight>` and `log/<name>` arrays."""

    def __init__(self, learner: Learner) -> None:
        assert isinstance(learner.store, Rollout)
        self._store, self._inputs = learner.store, learner.inputs
        self._tools, self._update = learner.tools, learner.updates.step
        self._function = tf.function(self._record, autograph=False)

    def __call__(self, rows: Arrays, ended: list[int]) -> Arrays:
        store = self._store
        store.clear()
        store.add(rows)
        store.end_episode(*ended)
        self._inputs.take_in(store, store.latest(len(store)))
        return self._of(store.annotated())

    def blank(self, rows: int) -> Arrays:
        return self._of(self._store.example(rows))

    def _of(self, batch: Arrays) -> Arrays:
        progress = self._tools.progress
        seed = np.array([progress.seed % 2**31, progress.updates % 2**31], np.int32)
        clock = seed, np.int64(progress.updates + 1), np.float32(progress.fraction)
        found = self._function(*tf.nest.map_structure(tf.constant, (batch, clock)))
        return {name: np.asarray(value) for name, value in found.items()}

    def _record(self, batch: Tensors, clock: tuple[tf.Tensor, ...]) -> Tensors:
        with self._tools.clock.at(*clock), self._tools.model.optimizer.recording() as recorded:
            logs = self._update(batch)
        return {f"log/{name}": tf.reduce_mean(value) for name, value in logs.items()} | {
            f"gradient/{role}/{place}": gradient
            for role, gradients in recorded.items()
            for place, gradient in gradients.items()
        }


class Senders(Protocol):
    """Workers that each send a gradient with every `most_pending` rows."""

    most_pending: int
    blank_gradient: Arrays
    gradients: collections.deque[Arrays]

    @property
    def in_hand(self) -> int: ...


class GradientFeed(Feed):
    """The learner's half: one update for each gradient, as soon as its rollout is stored."""

    updates_per_round = 1

    def __init__(
        self, store: Storage, progress: Progress, optimizer: RoleOptimizers, senders: Senders
    ) -> None:
        self.progress, self.period = progress, senders.most_pending
        self.example = senders.blank_gradient | {"weight": np.ones(1, np.float32)}
        self.step = functools.partial(_apply, optimizer)
        self._store, self._senders = store, senders

    def next_round(self) -> int:
        wait = 0 if self._senders.gradients else self._senders.in_hand or self.period
        return self.progress.steps + wait

    def passes(self) -> Iterator[Iterator[Arrays]]:
        while self._senders.gradients:
            batch = self.example | self._senders.gradients.popleft()
            yield iter([{name: array[None] for name, array in batch.items()}])

    def end_round(self) -> None:
        super().end_round()
        self._store.clear()


def _apply(optimizer: RoleOptimizers, columns: Tensors) -> Logs:
    by_role: dict[str, Gradients] = collections.defaultdict(dict)
    for name in (name for name in columns if name.startswith("gradient/")):
        role, _, place = name.removeprefix("gradient/").rpartition("/")
        by_role[role][int(place)] = columns[name]
    for role, gradients in by_role.items():
        optimizer.apply_to_role(role, gradients)
    return {k.removeprefix("log/"): v for k, v in columns.items() if k.startswith("log/")}
