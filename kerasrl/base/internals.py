"""Every use of a private or undocumented part of Keras and TensorFlow. Each has a test."""

import functools
from collections.abc import Callable

import keras
import tensorflow as tf

_WRITERS = [name for name in dir(tf.Variable) if name.startswith(("assign", "scatter_"))]


def forget_initial_epoch(model: keras.Model) -> None:
    """`BackupAndRestore` leaves its epoch on the model, and a later fit would skip that many."""
    model._initial_epoch = None


def unchecked(function: tf.types.experimental.ConcreteFunction) -> Callable[..., list[tf.Tensor]]:
    """`function` on flat tensors. Matching them to its signature is a quarter of a small call."""
    call, captured = function.inference_fn.call_flat, function.captured_inputs
    return lambda *tensors, alive=function: call(*tensors, *captured)


def before_each_write(variable: tf.Variable, notify: Callable[[], None]) -> None:
    """Calls `notify` whenever Python writes to `variable`, or traces a write."""

    def notified(write: Callable[..., object], *args: object, **kwargs: object) -> object:
        notify()
        return write(*args, **kwargs)

    for name in _WRITERS:
        setattr(variable, name, functools.partial(notified, getattr(variable, name)))
