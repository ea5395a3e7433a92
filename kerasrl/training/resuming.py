"""What a checkpoint holds of a run, and how the run goes on from it."""

import dataclasses

import keras

from kerasrl.base.types import State
from kerasrl.saving import formats, identity, weights
from kerasrl.training.cycle import EnvSession
from kerasrl.training.learning import Learning


class Run:
    def __init__(
        self, learning: Learning, session: EnvSession, history: keras.callbacks.History
    ) -> None:
        self._learning, self._session, self._history = learning, session, history
        session.collector.keep_journals()

    def is_sound(self) -> bool:
        return not self._session.diverged and weights.is_finite(self._learning.model)

    def get_state(self) -> State:
        learning, session = self._learning, self._session
        return {
            "format_version": formats.VERSION,
            "identity": identity.essential(self._identity()),
            "progress": dataclasses.asdict(learning.progress),
            "variables": [variable.numpy() for variable in self._variables()],
            "replay": learning.store.get_state(),
            "collector": session.collector.get_state(),
            "means": session.means.get_state(),
            **session.plan.get_state(),
            "history": self._history.history,
            "epochs": self._history.epoch,
        }

    def restore(self, state: State, source: str) -> None:
        learning, session = self._learning, self._session
        formats.require_readable(state["format_version"], source)
        if differences := identity.differences(state["identity"], self._identity()):
            raise ValueError(
                f"{source} is from another run: {'; '.join(differences)}. Use the same settings "
                "and env to resume it, or a new directory to start afresh."
            )
        session.plan.set_state(state)
        self._history.history, self._history.epoch = state["history"], state["epochs"]
        ours, saved = learning.progress, state["progress"]
        if ours.seed == saved["seed"] and ours.steps > saved["steps"]:
            return  # this very agent has trained on since, and must not lose that
        vars(ours).update(saved)
        learning.updaters.clear()
        for variable, value in zip(self._variables(), state["variables"], strict=True):
            variable.assign(value)
        learning.store.set_state(state.pop("replay"))
        session.means.set_state(state["means"])
        if cut := session.resume(state["collector"]):
            print(f"Resumed at step {ours.steps:,}; {cut} open episodes count as truncated.")

    def _variables(self) -> list[keras.Variable]:
        model = self._learning.model
        return [*model.variables, *model.optimizer.all_variables()]

    def _identity(self) -> State:
        model, task = self._learning.model, self._learning.task
        return {
            "the algorithm": type(model).__name__,
            **self._learning.config.get_config(),
            **{f"the env's {key}": value for key, value in task.to_json().items()},
            "the optimizers": [type(optimizer).__name__ for optimizer in model.optimizer.inner],
            "the weights' shapes": [list(variable.shape) for variable in model.variables],
        }
