"""The hooks that kerasrl adds to Keras's."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import keras
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.networks import Target
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.plan import Store


class Trained(Protocol):
    """What kerasrl's own callbacks use of their `model`."""

    progress: Progress

    @property
    def policy(self) -> TracedPolicy: ...
    @property
    def replay(self) -> Store: ...
    @property
    def targets(self) -> list[Target]: ...


class Callback(keras.callbacks.Callback):
    """A Keras callback with further hooks. Override the ones that you need."""

    interval: int | None = None  # the env steps between calls of `on_interval`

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
        """`logs` has `return`, `episode_length`, `steps`, the env's `copy` and its last `info`."""

    def on_interval(self, steps: int) -> None:
        """Called once each time that the step count reaches a multiple of `interval`."""

    def on_interrupt(self) -> None:
        """Called after Ctrl-C, with the agent whole, before `fit` raises KeyboardInterrupt."""


def overriding(callbacks: Sequence[Any], *hooks: str) -> list[Any]:
    """The callbacks that define any of `hooks`. They need not subclass `Callback`."""

    def defines(callback: Any, hook: str) -> bool:
        default = getattr(Callback, hook)
        method = getattr(callback, hook, default)
        return getattr(method, "__func__", method) is not default

    return [callback for callback in callbacks if any(defines(callback, hook) for hook in hooks)]
