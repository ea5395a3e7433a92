"""One call of `fit`: the work that `keras.Model.fit` sees as its batches."""

import math
from collections.abc import Hashable, Iterator, Sequence

import keras
import tensorflow as tf

from kerasrl.base.types import Tensors
from kerasrl.callbacks.base import Callback, Callbacks, overriding
from kerasrl.callbacks.stock import StockSupport
from kerasrl.replay import Replay
from kerasrl.rollouts.means import Means
from kerasrl.spaces.columns import Arrays
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.training.learner import Learner
from kerasrl.updates.update import CompiledUpdate, Hook, Outcome, Step


class Loop(keras.callbacks.Callback):
    """What a fit on envs and a fit on a dataset share. It is the first of the callbacks."""

    updates_per_call = 1  # as Keras counts them

    def __init__(self, learner: Learner, callbacks: Callbacks) -> None:
        super().__init__()
        self.set_model(learner.model)
        self.learner, self.store, self.progress = learner, learner.store, learner.progress
        self.callbacks, self.stock = callbacks, StockSupport(callbacks)
        self.means = Means()
        self.means.expect(["loss"])
        self.diverged = False
        self.interrupt = DeferredInterrupt()
        self._hooks: dict[Hashable, Hook] = {
            (place, (isinstance(hook, Callback) and hook.trace_key()) or object()): hook
            for place, hook in enumerate(overriding(callbacks, "on_update_end"))
        }
        self._following = overriding(callbacks, "on_progress")

    def train_function(self, iterator: Iterator[Tensors]) -> dict[str, float]:
        raise NotImplementedError

    def on_train_begin(self, logs: object = None) -> None:
        self.model.optimizer.rates.resuming = self.stock.restores_weights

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

    def compiled(
        self,
        example: Arrays,
        length: int,
        policy_variables: Sequence[tf.Variable] = (),
        step: Step | None = None,
    ) -> CompiledUpdate:
        update = self.learner.updates.get(example, length, self._hooks, policy_variables, step)
        if self.model.run_eagerly and self.stock.fixes_columns:
            update.find_log_names()  # it fixes its columns before the first update
        self.means.expect(update.log_names)
        return update

    def learn(self, update: CompiledUpdate, block: Arrays) -> Outcome:
        return self.take(update(block), block)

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

    def close(self) -> None:
        """Called however the fit ends."""

    def _stop_diverged(self) -> None:
        self.diverged = True
        if not self.stock.stops_on_nan:
            raise FloatingPointError(
                f"The loss became NaN or infinite by update {self.progress.updates:,}, at step "
                f"{self.progress.steps:,}. Start again from a new agent or a checkpoint, with a "
                "lower `learning_rate`, a `max_grad_norm`, or `normalize_rewards=True`."
            )
