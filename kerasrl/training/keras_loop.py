"""Runs a session as one call of `keras.Model.fit`."""

import contextlib
import math
from collections.abc import Iterator

import keras
import tensorflow as tf

from kerasrl.base import devices, internals
from kerasrl.callbacks import BestCheckpoints, Checkpoint
from kerasrl.callbacks.base import overriding
from kerasrl.callbacks.csv_columns import CsvColumns
from kerasrl.callbacks.monitors import MonitorSupport
from kerasrl.saving import files
from kerasrl.training.cycle import EnvSession
from kerasrl.training.learning import Learning
from kerasrl.training.session import Callbacks, Session
from kerasrl.training.validation import Validation


def placeholders(model: keras.Model) -> tf.data.Dataset:
    """Batches for Keras to count, where the session makes the real ones."""
    rows = [0] * model.distribute_strategy.num_replicas_in_sync
    return tf.data.Dataset.from_tensors(rows).repeat()


@contextlib.contextmanager
def running(
    learning: Learning, session: Session, validation: Validation | None, updates_per_call: int = 1
) -> Iterator[None]:
    """Makes the session the model's `train_function`, and holds what its callbacks need."""
    model = learning.model
    if model.train_function is not None:
        raise RuntimeError("This agent is already in `fit`. Call it again once that has returned.")
    model.train_function, model.steps_per_execution = session.train_function, updates_per_call
    model.optimizer.rates.at_start = model.optimizer.plain_rates()
    try:
        with contextlib.ExitStack() as stack:
            if len(tf.config.list_logical_devices()) > 1:  # a tensor env's rows go there too
                stack.enter_context(devices.beside_weights(model))
            if validation:
                stack.enter_context(validation.opened(learning.open, learning.policy, session))
            for directory in {
                c.directory for c in session.callbacks if isinstance(c, BestCheckpoints)
            }:
                stack.enter_context(files.locked(directory, "best"))
            yield
    finally:
        model.train_function, model.steps_per_execution = None, 1
        model.optimizer.rates.resuming = False
        internals.forget_initial_epoch(model)


def enter_keras(
    session: Session,
    data: tf.data.Dataset,
    epochs: range,
    batches: int | None,
    validation: Validation | None,
    last: Callbacks = (),
    verbose: int | str = 0,
) -> keras.callbacks.History:
    model, support = session.model, MonitorSupport(session.callbacks)
    logged = [*session.means.values, "steps", "steps_per_second", "updates", "success_rate"]
    if isinstance(session, EnvSession) and not model.run_eagerly:
        support.require_logged(logged, validation is not None)
    # A checkpoint comes last, so that it saves what the others did at the same moment.
    given = sorted(session.callbacks, key=lambda callback: isinstance(callback, Checkpoint))
    closing = keras.callbacks.LambdaCallback(on_epoch_end=lambda i, _: session.close_epoch(i))
    callbacks = [session, *([validation] if validation else []), closing, support, *given]
    hooks = _Callbacks(
        [*callbacks, CsvColumns(given), *last],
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
    with session.interrupt:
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
