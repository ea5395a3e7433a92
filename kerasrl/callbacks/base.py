"""The hooks that kerasrl adds to Keras's."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Protocol

import keras
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.games import Opponents
from kerasrl.networks import Target
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.plan import Store

Callbacks = Sequence[keras.callbacks.Callback]


class Trained(Protocol):
    """What kerasrl's own callbacks use of their `model`."""

    progress: Progress

    @property
    def policy(self) -> TracedPolicy: ...
    @property
    def replay(self) -> Store: ...
    @property
    def targets(self) -> list[Target]: ...


class Run(Protocol):
    """What a callback may ask of the fit that it is `attached` to."""

    callbacks: Callbacks  # the user's
    takes_steps: bool  # false on a dataset or logs
    is_saved: bool  # set it in order to call `get_state`
    opponents: list[Callable[[], Opponents]]  # add one to fill a game's other seats
    play_off_share: float | None  # set it for the fit to end with its best policy

    @property
    def copies(self) -> Copies:
        """The envs that it trains on, from the first call of a callback's other hooks."""

    def resume(self, state: State, source: str) -> None:
        """Goes on from what `get_state` gave. `source` names it in messages."""

    def get_state(self) -> State | None:
        """All that the run needs to go on, or None if it has diverged."""


class Callback(keras.callbacks.Callback):
    """A Keras callback with further hooks. Override the ones that you need."""

    interval: int | None = None  # the env steps between calls of `on_interval`
    runs_last: ClassVar[bool] = False  # for one that saves what the others did at the same moment

    def attached(self, run: Run) -> contextlib.AbstractContextManager[object]:
        """Entered before any env is opened, and left however the fit ends."""
        return contextlib.nullcontext()

    def get_state(self) -> State:
        """What a `Checkpoint` keeps of it: plain values and arrays, in lists and dicts."""
        return {}

    def set_state(self, state: State) -> None:
        """Called with that as a run resumes, before `on_train_begin`."""

    def on_update_end(self, update: tf.Tensor) -> None:
        """Traced into the compiled update and run after each one, so use TensorFlow ops only.

        `update` is an int64 scalar that counts the agent's updates from 1.
        """

    def trace_key(self) -> Hashable | None:
        """Callbacks with equal keys trace the same `on_update_end`, so a later fit reuses it.

        With None, each fit traces it anew, and so sees the attributes as they are then.
        """
        return None

    def on_progress(self, progress: float) -> None:
        """Called at the start, after each round of updates and at the end, with 0 to 1."""

    def on_episode_end(self, episode: int, logs: dict[str, Any]) -> None:
        """`logs` has `return`, `episode_length`, `steps`, the last `info` and `copy`.

        `copy` is the index of the parallel env.
        """

    def on_interval(self, steps: int) -> None:
        """Called once each time that the step count reaches a multiple of `interval`."""

    def on_interrupt(self) -> None:
        """Called after Ctrl-C, with the agent usable, before `fit` raises KeyboardInterrupt."""


def in_order(callbacks: Callbacks) -> list[Any]:
    return sorted(callbacks, key=lambda callback: getattr(callback, "runs_last", False))


def overriding(callbacks: Sequence[Any], *hooks: str) -> list[Any]:
    """The callbacks that define any of `hooks`. They need not subclass `Callback`."""

    def defines(callback: Any, hook: str) -> bool:
        default = getattr(Callback, hook)
        method = getattr(callback, hook, default)
        return getattr(method, "__func__", method) is not default

    return [callback for callback in callbacks if any(defines(callback, hook) for hook in hooks)]
