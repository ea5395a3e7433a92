"""What a checkpoint holds of a run, and how the run goes on from it."""

import dataclasses
import warnings

import keras

from kerasrl.base.types import State
from kerasrl.callbacks import SelfPlay
from kerasrl.saving import formats, identity, weights
from kerasrl.saving.restoring import all_variables
from kerasrl.training.cycle import EnvSession
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.training.learning import Learning

_SHAPES = "the optimizers", "the weights' shapes"  # which follow from the settings


class ItsOwnSettings(Exception):
    """The run can go on once the agent has these settings, which its user had left open."""

    def __init__(self, settings: State) -> None:
        self.settings = settings


class Run:
    def __init__(
        self, learning: Learning, session: EnvSession, history: keras.callbacks.History
    ) -> None:
        self._learning, self._session, self._history = learning, session, history
        self._self_play = next((c for c in session.callbacks if isinstance(c, SelfPlay)), None)
        session.collector.keep_journals()

    def is_sound(self) -> bool:
        return not self._session.diverged and weights.is_finite(self._learning.model)

    def get_state(self) -> State:
        learning, session = self._learning, self._session
        return {
            "format_version": formats.VERSION,
            "identity": identity.essential(self._identity()),
            "progress": dataclasses.asdict(learning.progress),
            "variables": [variable.numpy() for variable in all_variables(learning.model)],
            "rates_at_start": learning.model.optimizer.rates.at_start,
            "replay": learning.whole_store().get_state(),
            "collector": session.collector_state(),
            "means": session.means.get_state(),
            "health": learning.health.get_state(),
            **session.plan.get_state(),
            **({"pool": self._self_play.get_state()} if self._self_play else {}),
            "history": self._history.history,
            "epochs": self._history.epoch,
        }

    def restore(self, state: State, source: str) -> None:
        learning, session = self._learning, self._session
        formats.require_readable(state["format_version"], source)
        if differences := identity.differences(state["identity"], self._identity()):
            self._ask_for_own_settings(identity.essential(state["identity"]))
            raise ValueError(
                f"{source} is from another run: {'; '.join(differences)}. Use the same settings "
                "and env to resume it, or a new directory to start afresh."
            )
        if "pool" in state and not self._self_play:
            raise ValueError(
                f"{source} holds a pool of past policies, which later checkpoints would lose. Give "
                "`fit` a `SelfPlay` callback again."
            )
        ours, saved = learning.progress, state["progress"]
        with DeferredInterrupt():
            # This very agent may have trained on since, and must not lose that.
            if ours.seed != saved["seed"] or ours.steps <= saved["steps"]:
                self._restore_agent(state)
            session.plan.set_state(state)
            self._history.history, self._history.epoch = state["history"], state["epochs"]

    def _ask_for_own_settings(self, saved: State) -> None:
        learning, ours = self._learning, identity.essential(self._identity())
        other = {k: v for k, v in saved.items() if v != ours.get(k) and k not in _SHAPES}
        is_new = not (learning.progress.steps or learning.progress.updates)
        asked_for = {k: v for k, v in other.items() if not learning.left_open(k, v)}
        if other and is_new and not identity.differences(asked_for, identity.as_released(ours)):
            for name in asked_for:
                warnings.warn(
                    f"This run began under other defaults within `{name}`, and goes on with "
                    "those. For today's, start afresh in a new directory.",
                    stacklevel=1,
                )
            read = keras.saving.deserialize_keras_object
            raise ItsOwnSettings({name: read(value) for name, value in other.items()})

    def _restore_agent(self, state: State) -> None:
        model, progress, session = self._learning.model, self._learning.progress, self._session
        self._learning.store.set_state(state.pop("replay"))  # first: memory may refuse it
        vars(progress).update(state["progress"])
        self._learning.updaters.clear()
        rates = model.optimizer.rates
        rates.resuming, rates.saved_at_start = True, state.get("rates_at_start", {})
        with model.optimizer.keeping_rates():
            for variable, value in zip(all_variables(model), state["variables"], strict=True):
                variable.assign(value)
        session.means.set_state(state["means"])
        self._learning.health.set_state(state.get("health", {}))
        if "pool" in state and self._self_play:
            self._self_play.set_state(state["pool"])
        if cut := session.resume(state["collector"]):
            print(f"Resumed at step {progress.steps:,}; {cut} open episodes count as truncated.")

    def _identity(self) -> State:
        model, task = self._learning.model, self._learning.task
        return {
            "the algorithm": type(model).__name__,
            **self._learning.config.get_config(),
            **{f"the env's {key}": value for key, value in task.to_json().items()},
            _SHAPES[0]: [type(optimizer).__name__ for optimizer in model.optimizer.inner],
            _SHAPES[1]: [list(variable.shape) for variable in model.variables],
        }
