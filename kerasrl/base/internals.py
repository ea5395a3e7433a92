"""Every use of a private or undocumented part of Keras and TensorFlow. Each has a test."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

_WRITERS = [name for name in dir(tf.Variable) if name.startswith(("assign", "scatter_"))]
_WRITERS += ["_restore_from_tensors"]  # which `tf.train.Checkpoint` calls


def forget_initial_epoch(model: keras.Model) -> None:
    """`BackupAndRestore` leaves its epoch on the model, and a later fit would skip that many."""
    model._initial_epoch = None


def unchecked(
    function: tf.types.experimental.ConcreteFunction, captured: list[tf.Tensor]
) -> Callable[..., list[tf.Tensor]]:
    """`function` on flat tensors. Matching them to its signature is a quarter of a small call."""
    call = function.inference_fn.call_flat
    return lambda *tensors, alive=function: call(*tensors, *captured)


@contextlib.contextmanager
def replacing_constants(replace: Callable[[tf.Tensor], tf.Tensor]) -> Iterator[None]:
    """Within this block, code that this thread traces gets `replace(constant)` for each one."""
    from tensorflow.python.framework import op_callbacks

    def on_op(
        kind: str,
        inputs: object,
        attributes: object,
        outputs: list[tf.Tensor] | None,  # None after a debugger's callback
        op_name: object = None,
        graph: tf.Graph | None = None,
    ) -> list[tf.Tensor] | None:
        if kind != "Const" or not outputs or graph is None or hasattr(graph, "_forward_graph"):
            return None  # the last is the gradient of a branch or a loop, which can take no input
        return [replace(*outputs)]

    op_callbacks.add_op_callback(on_op)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(on_op)


def tapped(values: tf.Tensor, see: Callable[[tf.Tensor], None]) -> tf.Tensor:
    """`values`, whose gradient a tape shows to `see`. `tf.custom_gradient` never frees a graph."""
    from tensorflow.python.eager import record

    def backward(gradient: tf.Tensor) -> list[tf.Tensor]:
        see(gradient)
        return [gradient]

    with record.stop_recording():
        result = tf.identity(values)
    record.record_operation("Tap", [result], [values], backward)
    return result


def after_each_write(variable: tf.Variable, notify: Callable[[], None]) -> None:
    """Calls `notify` whenever Python has written to `variable`, or traced a write."""

    def notified(write: Callable[..., object], *args: object, **kwargs: object) -> object:
        try:
            return write(*args, **kwargs)
        finally:
            notify()

    for name in _WRITERS:
        if write := getattr(variable, name, None):
            setattr(variable, name, functools.partial(notified, write))


@contextlib.contextmanager
def without_mixed_precision(model: keras.Model) -> Iterator[None]:
    """Within this block, every layer computes in the type of its weights."""
    layers = model._flatten_layers(include_self=False)
    mixed = [(x, x.dtype_policy) for x in layers if x.dtype_policy.name.startswith("mixed_")]
    try:
        for layer, policy in mixed:
            layer.dtype_policy = policy.variable_dtype
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


def is_deterministic() -> bool:
    """Whether `tf.config.experimental.enable_op_determinism` was called."""
    from tensorflow.python.framework import config

    return config.is_op_determinism_enabled()


@contextlib.contextmanager
def attributes_kept_on_failure(model: keras.Model) -> Iterator[None]:
    """Keras and TensorFlow also list a model's layers in containers, which they change in place."""
    attributes = vars(model).copy()
    held = [*attributes.values(), *model._tracker.stored_ids.values()]
    kinds: tuple[Any, ...] = (list, dict, set)
    contents = [(k, x, k(x)) for x in held for k in kinds if issubclass(type(x), k)]
    try:
        yield
    except BaseException:
        for kind, container, kept in contents:
            kind.clear(container)
            kind.__init__(container, kept)
        vars(model).clear()
        vars(model).update(attributes)
        raise


def remove(model: keras.Model, parts: Iterable[object], attributes: Iterable[str]) -> None:
    """Keras would keep a layer among the model's even once its attribute is gone."""
    for part in parts:
        model._tracker.untrack(part)
    for name in attributes:
        if not name.startswith("_self_"):  # TensorFlow's own lists, which it makes on first use
            delattr(model, name)


def restart_average(optimizer: keras.optimizers.Optimizer) -> None:
    """Sets the moving average of `use_ema=True`, which starts at zero, to the weights."""
    averages = optimizer._model_variables_moving_average
    for weight, average in zip(optimizer._trainable_variables, averages, strict=True):
        average.assign(weight)


def as_one_average(
    optimizers: list[keras.optimizers.Optimizer], weights: list[keras.Variable]
) -> dict[str, object]:
    """What Keras 3.13's `SwapEMAWeights` reads: an average for each weight, or else a copy."""
    averages = {
        id(weight): average
        for each in optimizers
        if each.use_ema and each.built
        for weight, average in zip(
            each._trainable_variables, each._model_variables_moving_average, strict=True
        )
    }
    in_order = [averages[id(w)] if id(w) in averages else tf.Variable(w.value) for w in weights]
    strategy = optimizers[0]._distribution_strategy
    return {"_model_variables_moving_average": in_order, "_distribution_strategy": strategy}


class WeightsFile(io.BytesIO):
    """Keras's `save_weights` takes it for a path. HDF5 crashes the process on a full disk."""

    def __str__(self) -> str:
        return "memory.weights.h5"
