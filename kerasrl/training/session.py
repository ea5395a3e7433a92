"""One call of `fit`: the work that `keras.Model.fit` sees as its batches."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import keras
import tensorflow as tf

from kerasrl.base.types import Logs, Tensors
from kerasrl.callbacks.base import Callback, overriding
from kerasrl.replay import Replay
from kerasrl.replay.plan import Store
from kerasrl.rollouts.means import Means
from kerasrl.spaces.columns import Arrays
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.updates.update import Hook, Outcome
from kerasrl.updates.updater import Updater, Updaters

Callbacks = Sequence[keras.callbacks.Callback]


class Session(keras.callbacks.Callback):
    """What a fit on envs and a fit on a dataset share. It is the first of the callbacks."""

    def __init__(self, updaters: Updaters, store: Store, callbacks: Callbacks) -> None:
        super().__init__()
        self.set_model(updaters.tools.model)
        self.store, self.progress, self.callbacks = store, updaters.tools.progress, callbacks
        self.means = Means()
        self.means.expect(["loss"])
        self.diverged = False
        self.interrupt = DeferredInterrupt()
        self._updaters = updaters
        self._hooks: dict[Hashable, Hook] = {
            (place, (isinstance(hook, Callback) and hook.trace_key()) or object()): hook
            for place, hook in enumerate(overriding(callbacks, "on_update_end"))
        }
        self._following = overriding(callbacks, "on_progress")

    def train_function(self, iterator: Iterator[Tensors]) -> dict[str, float]:
        raise NotImplementedError

    def on_train_begin(self, logs: object = None) -> None:
        self.model.optimizer.rates.resuming = self.has(keras.callbacks.BackupAndRestore)

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        self.model.optimizer.rates.resuming = False
        self.model.optimizer.restart_averages(only_unused=True)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs.update(self.means.values)  # with NaN for what has not been measured yet

    def close_epoch(self, epoch: int) -> None:
        """Called once it is validated. A run that stops before then reports it on resuming."""
        self.means.begin_epoch()

    def stop_if_interrupted(self) -> None:
        """Call it only where the agent is whole."""
        if self.interrupt.requested:
            for callback in overriding(self.callbacks, "on_interrupt"):
                callback.on_interrupt()
            raise KeyboardInterrupt

    def updater(
        self,
        example: Arrays,
        length: int,
        policy_variables: Sequence[tf.Variable] = (),
        step: Callable[[Tensors], Logs] | None = None,
    ) -> Updater:
        updater = self._updaters.get(example, length, self._hooks, policy_variables, step)
        if self.model.run_eagerly and self.has(keras.callbacks.CSVLogger):
            updater.update.find_log_names()  # it fixes its columns before the first update
        self.means.expect(updater.update.log_names)
        return updater

    def learn(self, updater: Updater, block: Arrays) -> Outcome:
        return self.take(updater(block), block)

    def take(self, outcome: Outcome, block: Arrays) -> Outcome:
        self.means.add(outcome.logs)
        if not math.isfinite(outcome.logs["loss"][0]):
            self._stop_diverged()
        elif outcome.errors is not None and "slot" in block:
            assert isinstance(self.store, Replay)
            slots = block["slot"][: outcome.updates]
            self.store.update_priorities(slots, outcome.errors[:, : slots.shape[1]])
        return outcome

    def report_progress(self) -> None:
        for callback in self._following:
            callback.on_progress(self.progress.fraction)

    def batch_logs(self) -> dict[str, float]:
        """Leaves out what has not been measured, which `TerminateOnNaN` would take for a fault."""
        return {k: v for k, v in self.means.values.items() if v == v or self.diverged}

    def has(self, kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in self.callbacks)

    def _stop_diverged(self) -> None:
        self.diverged = True
        if not self.has(keras.callbacks.TerminateOnNaN):
            raise FloatingPointError(
                f"The loss became NaN or infinite by update {self.progress.updates:,}, at step "
                f"{self.progress.steps:,}. Start again from a new agent or a checkpoint, with a "
                "lower `learning_rate`, a `max_grad_norm`, or `normalize_rewards=True`."
            )
