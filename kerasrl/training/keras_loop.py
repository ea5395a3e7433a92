"""Runs a loop as one call of `keras.Model.fit`."""

import contextlib
import math

import keras
import tensorflow as tf

from kerasrl.base import devices
from kerasrl.callbacks.base import Callbacks, in_order, overriding
from kerasrl.callbacks.best_scores import BestScores
from kerasrl.callbacks.csv_columns import CsvColumns
from kerasrl.envs.adapters.games import RESULTS, GameCopies
from kerasrl.training.env_loop import EnvLoop
from kerasrl.training.loop import Loop
from kerasrl.training.validation import Validation


def placeholders(model: keras.Model) -> tf.data.Dataset:
    """Batches for Keras to count, where the loop makes the real ones."""
    rows = [0] * model.distribute_strategy.num_replicas_in_sync
    return tf.data.Dataset.from_tensors(rows).repeat()


def enter_keras(
    loop: Loop,
    data: tf.data.Dataset,
    epochs: range,
    batches: int | None,
    validation: Validation | None,
    last: Callbacks = (),
    verbose: int = 0,
) -> keras.callbacks.History:
    model, support = loop.model, loop.stock
    logged = [*loop.means.values, "steps", "steps_per_second", "updates", "success_rate"]
    if isinstance(loop, EnvLoop) and not model.run_eagerly:
        logged += RESULTS if isinstance(loop.copies, GameCopies) else ()
        support.require_logged(logged, validation is not None)
    given = in_order(loop.callbacks)
    closing = keras.callbacks.LambdaCallback(on_epoch_end=lambda i, _: loop.close_epoch(i))
    callbacks = [loop, *([validation] if validation else []), closing, support, *given]
    logs = [CsvColumns(each) for each in given if isinstance(each, keras.callbacks.CSVLogger)]
    hooks = _Callbacks(
        [*callbacks, *logs, BestScores(given), *last],
        add_history=True,
        add_progbar=verbose != 0,
        model=model,
        verbose=verbose,
        epochs=epochs.stop,
        steps=batches,
    )
    if verbose != 0:
        print(f"Training on {', '.join(devices.of(model))}")
    length = {"initial_epoch": epochs.start, "epochs": epochs.stop, "steps_per_epoch": batches}
    with loop.interrupt, contextlib.ExitStack() as stack:
        for log in logs:
            stack.enter_context(log.guarding(bool(loop.progress.steps or loop.progress.updates)))
        return keras.Model.fit(model, data, callbacks=hooks, shuffle=False, **length)


class _Callbacks(keras.callbacks.CallbackList):
    """Calls only the batch hooks that do something. Keras's checks cost more than an env step."""

    def on_train_begin(self, logs: object = None) -> None:
        super().on_train_begin(logs)
        self._beginning = overriding(self.callbacks, "on_train_batch_begin", "on_batch_begin")
        self._ending = overriding(self.callbacks, "on_train_batch_end", "on_batch_end")

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        for callback in self._beginning:
            callback.on_train_batch_begin(batch, logs={})

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        for callback in self._ending:
            callback.on_train_batch_end(batch, logs=logs)


class WholeHistory(keras.callbacks.History):
    """Keeps the epochs from before a resume, and gives every figure a value for every epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.epoch: list[int] = []

    def on_train_begin(self, logs: object = None) -> None:
        pass

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        if "success_rate" not in self.history and math.isnan(logs.get("success_rate", 0)):
            logs = {k: v for k, v in logs.items() if k != "success_rate"}  # a CSV column in waiting
        for name in logs:
            self.history.setdefault(name, [math.nan] * len(self.epoch))
        super().on_epoch_end(epoch, dict.fromkeys(self.history, math.nan) | logs)
