"""One call of `fit` as its callbacks see it, and the state from which it can go on."""

import contextlib
import weakref
from collections.abc import Callable, Iterator

import keras

from kerasrl.base.types import State
from kerasrl.callbacks.base import Callbacks, overriding
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import Opponents
from kerasrl.saving import identity, migrations, weights
from kerasrl.training.env_loop import EnvLoop
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.training.keras_loop import WholeHistory
from kerasrl.training.learner import Trainee

_ALGORITHM = "the algorithm"
_seasoned = weakref.WeakValueDictionary[int, keras.callbacks.Callback]()  # were in a run, by id


class Run:
    """Callbacks attach to it before any env is opened. `begin` then gives it its loop."""

    def __init__(
        self, trainee: Trainee, callbacks: Callbacks, takes_steps: bool, verbose: bool
    ) -> None:
        self.callbacks, self.takes_steps, self._verbose = callbacks, takes_steps, verbose
        self.opponents: list[Callable[[], Opponents]] = []
        self.history, self.is_saved = WholeHistory(), False
        self._trainee, self._model = trainee, trainee.model
        self._saved: list[tuple[State, str]] = []  # the furthest last
        self.resumes = False
        self.play_off_share: float | None = None

    @property
    def copies(self) -> Copies:
        return self._loop.copies

    def resume(self, state: State, source: str) -> None:
        migrations.require_readable(state["format_version"], source)
        kind = self._trainee.kind_named(algorithm := state["identity"][_ALGORITHM])
        _require_same({_ALGORITHM: algorithm}, {_ALGORITHM: kind.__name__}, source)
        state = migrations.checkpoint(kind.Config, state, source)
        self._saved.append((state, source))
        self.resumes = True
        self._saved.sort(key=lambda saved: saved[0]["progress"]["steps"])

    @contextlib.contextmanager
    def resuming(self) -> Iterator[None]:
        """For the block that opens the envs and calls `begin`. A new agent takes the settings that
        it left out from the saved run, and loses them again if the block fails."""
        progress = self._model.progress
        with contextlib.ExitStack() as stack:
            if self._saved and not (progress.steps or progress.updates):
                state, source = self._saved[-1]
                own = self._budgets()  # a larger one extends the run
                settings = state["settings"] | (own if any(own.values()) else {})
                algorithm = state["identity"][_ALGORITHM]
                stack.enter_context(self._trainee.resuming(algorithm, settings, source))
            yield

    def begin(self, loop: EnvLoop) -> None:
        self._loop = loop
        if self.is_saved:
            loop.collector.keep_journals()
        for state, source in self._saved:
            ours = self._model.config.get_config() | self._identity()
            saved = state["settings"] | state["identity"] | self._budgets()
            _require_same(saved, ours, source)
        if self._saved:
            self._restore(*self._saved[-1])
        self._saved.clear()
        _seasoned.update({id(callback): callback for callback in self._stateful().values()})

    def get_state(self) -> State | None:
        loop = self._loop
        if loop.diverged or not weights.is_finite(self._model):
            return None
        return {
            "format_version": migrations.VERSION,
            "identity": identity.essential(self._identity()),
            "settings": self._model.config.get_config(),
            **loop.learner.get_state(),
            "collector": loop.collector_state(),
            "means": loop.means.get_state(),
            **loop.budget.get_state(),
            "callbacks": {name: each.get_state() for name, each in self._stateful().items()},
            "history": self.history.history,
            "epochs": self.history.epoch,
        }

    def _restore(self, state: State, source: str) -> None:
        loop, stateful = self._loop, self._stateful()
        if lacking := [name for name in state["callbacks"] if name not in stateful]:
            raise ValueError(
                f"{source} holds the state of a callback, which later checkpoints would lose. Give "
                f"`fit` a `{lacking[0]}` callback again."
            )
        ours, saved = loop.progress, state["progress"]
        with DeferredInterrupt():
            # This very agent may have trained on since, and must not lose that.
            is_behind = ours.seed != saved["seed"] or ours.steps <= saved["steps"]
            if is_behind:
                loop.learner.set_state(state)
                loop.means.set_state(state["means"])
            for name, own in state["callbacks"].items():
                if is_behind or id(stateful[name]) not in _seasoned:
                    stateful[name].set_state(own)
            if is_behind and ((cut := loop.resume(state["collector"])) or self._verbose):
                lost = f"; {cut} unfinished episodes count as truncated" if cut else ""
                print(f"Resumed at step {ours.steps:,}{lost}.")
            loop.budget.set_state(state)
            self.history.history, self.history.epoch = state["history"], state["epochs"]

    def _stateful(self) -> dict[str, keras.callbacks.Callback]:
        """By the class that defines `get_state`, and from the second of a class on, its number."""
        keeper = self._loop.keeper
        found: dict[str, keras.callbacks.Callback] = {"KeepBest": keeper} if keeper else {}
        for callback in overriding([self._loop.stock, *self._loop.callbacks], "get_state"):
            kind = next(c for c in type(callback).__mro__ if "get_state" in vars(c)).__name__
            earlier = sum(name.split()[0] == kind for name in found)
            found[f"{kind} {earlier + 1}" if earlier else kind] = callback
        return found

    def _budgets(self) -> State:
        return {name: getattr(self._model.config, name) for name in ("budget", "budget_minutes")}

    def _identity(self) -> State:
        model = self._model
        return {
            _ALGORITHM: type(model).__name__,
            **{f"the env's {key}": value for key, value in model.task.to_json().items()},
            "the optimizers": [type(optimizer).__name__ for optimizer in model.optimizer.inner],
            "the weights' shapes": [list(variable.shape) for variable in model.variables],
        }


def _require_same(saved: State, ours: State, source: str) -> None:
    if differences := identity.differences(saved, ours):
        raise ValueError(
            f"{source} is from another run: {'; '.join(differences.values())}. Use the same "
            "settings and env to resume it, or a new directory to start afresh."
        )
