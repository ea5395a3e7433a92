"""All that a fit must know of Keras's own callbacks, so that they work on an agent."""

import difflib
import math
from collections.abc import Sequence
from typing import Any

import keras

from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import State
from kerasrl.callbacks.base import Callback

# What EarlyStopping, ModelCheckpoint and ReduceLROnPlateau remember between epochs.
_REMEMBERED = ("best", "wait", "cooldown_counter", "best_epoch", "best_weights")
_HIGHER_IS_BETTER = ("return", "success_rate", "hit_rate", "win_rate", "explained_variance")
_ADDED_BY_CALLBACKS = ("learning_rate", "noise_scale", "priority_beta")
_EPISODE_FIGURES = ("return", "return_std", "episode_length", "success_rate", "hit_rate")


def direction(monitor: str) -> str | None:
    """ "max" or "min", if the name tells."""
    if monitor.endswith(_HIGHER_IS_BETTER):
        return "max"
    return "min" if monitor.endswith(("loss", "loss_rate")) else None


def monitoring(callbacks: Sequence[Any]) -> list[Any]:
    """The callbacks that act on the best value of a figure."""
    return [
        callback
        for callback in callbacks
        if isinstance(getattr(callback, "monitor", None), str)
        and getattr(callback, "save_best_only", True)
    ]


class StockSupport(Callback):
    """Tells monitors which way is better, and keeps an early NaN from staying their best.

    It also saves their state, since they cannot.
    """

    def __init__(self, callbacks: Sequence[Any]) -> None:
        super().__init__()

        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in callbacks)

        self.fixes_columns = has(keras.callbacks.CSVLogger)  # at the first epoch
        self.stops_on_nan = has(keras.callbacks.TerminateOnNaN)
        self.sets_rates = has(keras.callbacks.LearningRateScheduler) or has(
            keras.callbacks.ReduceLROnPlateau
        )
        self.restores_weights = has(keras.callbacks.BackupAndRestore)  # as the fit begins
        self._callbacks, self._monitoring = callbacks, monitoring(callbacks)
        self._resumed: State = {}
        for callback in callbacks:
            if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
                callback.mode = direction(callback.monitor) or "auto"

    def require_logged(self, logged: Sequence[str], validating: bool) -> None:
        """Refuses a misspelt figure, on which `ModelCheckpoint` would save every epoch as best."""
        if not all(_adds_nothing_unknown(callback) for callback in self._callbacks):
            return
        for callback in self._monitoring:
            name = callback.monitor
            owner = f"{type(callback).__name__} cannot monitor {name!r}: this fit"
            if name == "hit_rate" and name not in logged:
                raise ValueError(f"{owner} measures it on `validation_data`, as 'val_hit_rate'.")
            if not name.startswith("val_"):
                _refuse_misspelt(name, [*logged, *_ADDED_BY_CALLBACKS], owner)
            elif name == "val_loss":
                raise ValueError(f"{owner} has no validation loss. Monitor 'val_return'.")
            elif not validating:
                raise ValueError(f"{owner} has no `validation_data`. Pass it, or monitor 'return'.")
            elif not name.endswith((*logged, *_EPISODE_FIGURES)):
                _refuse_misspelt(name, [f"val_{key}" for key in _EPISODE_FIGURES], owner)

    def get_state(self) -> State:
        return {
            _key(callback): {k: v for k, v in vars(callback).items() if k in _REMEMBERED}
            for callback in self._monitoring
        }

    def set_state(self, state: State) -> None:
        self._resumed = state

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        for callback in self._monitoring:  # no sooner: they reset themselves as the fit begins
            vars(callback).update(self._resumed.get(_key(callback), {}))
        self._resumed = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        for callback in self._monitoring:
            best = getattr(callback, "best", None)
            if isinstance(best, float) and math.isnan(best):
                callback.best = None


def _key(callback: Any) -> str:
    return f"{type(callback).__name__} {callback.monitor}"


def _refuse_misspelt(name: str, known: Sequence[str], owner: str) -> None:
    """A name unlike any known one may be a figure that the env reports."""
    if "reward" in name or difflib.get_close_matches(name, known):
        refuse_unknown([name], known, owner, "figure")


def _adds_nothing_unknown(callback: Any) -> bool:
    is_library = type(callback).__module__.startswith(("keras.", "kerasrl."))
    return is_library and not isinstance(callback, keras.callbacks.LambdaCallback)
