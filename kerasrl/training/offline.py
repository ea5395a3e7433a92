"""Loops with no env: updates on a dataset's batches, or on logs in the replay."""

import math
import weakref
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from kerasrl.base.stopwatch import Stopwatch
from kerasrl.base.types import Tensors
from kerasrl.callbacks.base import Callbacks
from kerasrl.config import OffPolicyConfig
from kerasrl.ops.batch import BETWEEN
from kerasrl.replay import Replay
from kerasrl.replay.feeds import block_length, example_of
from kerasrl.replay.plan import Store
from kerasrl.spaces.columns import Arrays
from kerasrl.training.learner import Learner
from kerasrl.training.loop import Loop
from kerasrl.training.timed import SLICE

_NOT_FOR_THE_UPDATE = ("slot", "replay")
_UPDATES_PER_CALL = 32

# Making an example costs as much as an update, and `train_on_batch` has a loop for each.
_forms: weakref.WeakKeyDictionary[Store, Arrays] = weakref.WeakKeyDictionary()


class Pace:
    """How long a fit on data is. With a time and no count, a batch of Keras's is a slice of it."""

    def __init__(
        self,
        updates: int | None = None,
        epochs: range = range(1),
        minutes: float | None = None,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        """`updates` are those of each epoch."""
        self._epochs, self._stopwatch = epochs, stopwatch or Stopwatch()
        self._seconds = 60 * minutes if minutes else math.inf
        self.is_sliced = bool(minutes) and updates is None
        self.batches = updates or 0  # in each epoch, or 0 or less if that is not known
        if self.is_sliced:
            self.batches = math.ceil(self._seconds / max(len(epochs), 1) / SLICE)

    def of_batches(self, epoch: int, done: int) -> float:
        """The share of the fit that is over after that many batches of an epoch."""
        within = min(done / self.batches, 1.0) if self.batches > 0 else 0.0
        return (epoch + within) / self._epochs.stop

    def of_time(self) -> float:
        first = self.of_batches(self._epochs.start, 0)
        return min(first + (1 - first) * self._stopwatch.seconds / self._seconds, 1.0)


class _DataLoop(Loop):
    """With no steps to count, schedules run their course over this fit's updates or its time."""

    def __init__(self, learner: Learner, callbacks: Callbacks, pace: Pace) -> None:
        super().__init__(learner, callbacks)
        self._pace = pace

    def learn_once(self, iterator: Iterator[Tensors]) -> None:
        raise NotImplementedError

    def on_train_begin(self, logs: object = None) -> None:
        super().on_train_begin()
        self.learner.kept.give_way()

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        super().on_epoch_begin(epoch)
        self._epoch, self._done = epoch, 0

    def close(self) -> None:
        self.progress.on_data = None

    def train_function(self, iterator: Iterator[Tensors]) -> dict[str, float]:
        pace, done = self._pace, self._done
        self._done += self.updates_per_call
        if pace.is_sliced:
            while pace.of_time() < pace.of_batches(self._epoch, self._done) and not self.diverged:
                self._advance(pace.of_time(), iterator)
        else:
            self._advance(max(pace.of_batches(self._epoch, done), pace.of_time()), iterator)
            self.model.stop_training |= pace.of_time() == 1
        return self.batch_logs() | {"updates": self.progress.updates}

    def _advance(self, share: float, iterator: Iterator[Tensors]) -> None:
        self.stop_if_interrupted()
        self.progress.on_data = share
        if isinstance(self.store, Replay):
            self.store.shorten_returns(share)
        self.report_progress()
        self.learn_once(iterator)


class DatasetLoop(_DataLoop):
    """One update for each batch of a dataset."""

    def learn_once(self, iterator: Iterator[Tensors]) -> None:
        self.update(tf.nest.map_structure(self._joined, next(iterator)))

    def _joined(self, rows: tf.Tensor) -> tf.Tensor:
        """Keras splits a dataset's batches over the replicas. The update does that itself."""
        parts = self.model.distribute_strategy.experimental_local_results(rows)
        return rows if len(parts) == 1 else np.concatenate(parts)

    def update(self, batch: Mapping[str, np.ndarray]) -> None:
        block = {name: array[None] for name, array in self._checked(batch).items()}
        if "replay" not in block or block["replay"].flat[0] != self.store.token:
            block.pop("slot", None)  # not from this agent's replay
        example = {k: array[0] for k, array in block.items() if k not in _NOT_FOR_THE_UPDATE}
        self.learner.kept.give_way()  # for a lone update
        self.learn(self.compiled(example, 1), block)

    def _checked(self, batch: Mapping[str, np.ndarray]) -> Arrays:
        expected = _forms.get(self.store) or _forms.setdefault(self.store, self.store.example(1))
        given = batch if isinstance(batch, dict) else {}
        expected = _with_steps_between_of(given, expected)
        missing = [name for name in expected if name not in given]
        if missing:
            raise ValueError(
                "A batch must be a dict like those of `agent.replay.as_dataset`, but this one "
                f"lacks {', '.join(missing)}."
            )
        arrays = {name: np.asarray(batch[name], like.dtype) for name, like in expected.items()}
        for name, like in expected.items():
            rows = arrays["segment/weight" if name.startswith("segment/") else "weight"]
            shape = (len(rows), *like.shape[1:])
            if arrays[name].shape != shape:
                raise ValueError(f"`{name}` must have shape {shape}, but has {arrays[name].shape}.")
            if like.dtype.kind == "f" and not np.isfinite(arrays[name]).all():
                raise ValueError(f"The batch holds NaN or infinity in `{name}`. Correct the data.")
        return arrays | {
            name: np.asarray(batch[name]) for name in _NOT_FOR_THE_UPDATE if name in batch
        }


def _with_steps_between_of(batch: Mapping[str, np.ndarray], form: Arrays) -> Arrays:
    """A batch may have any number of steps in between, or none: it may be another agent's."""
    plain = {name: like for name, like in form.items() if not name.startswith(BETWEEN)}
    discount = f"{BETWEEN}discount"
    if discount not in batch or discount not in form:
        return plain
    axis, steps = form[discount].ndim - 1, np.zeros(np.shape(batch[discount])[-1:], int)
    return plain | {
        name: like.take(steps, axis) for name, like in form.items() if name not in plain
    }


class LogsLoop(_DataLoop):
    """Makes several updates in each call, as Keras does with `steps_per_execution`."""

    store: Replay

    def __init__(self, learner: Learner, callbacks: Callbacks, pace: Pace) -> None:
        """An epoch with no length is one pass."""
        super().__init__(learner, callbacks, pace)
        assert isinstance(learner.config, OffPolicyConfig)
        self._batch_size = learner.config.batch_size
        pace.batches = pace.batches or -(-len(self.store) // self._batch_size)
        example = example_of(self.store, self._batch_size)
        self._length = block_length(example, _UPDATES_PER_CALL)
        self._update = self.compiled(example, self._length)
        if not pace.is_sliced:  # Keras would count a last, shorter call in full
            fitting = (n for n in range(1, self._length + 1) if pace.batches % n == 0)
            self._length = self.updates_per_call = max(fitting)

    def learn_once(self, iterator: Iterator[Tensors]) -> None:
        self.learn(self._update, self.store.training_block(self._length, self._batch_size))
