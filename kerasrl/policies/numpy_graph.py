"""Runs a small traced TensorFlow function in NumPy.

For one action from a small network, calling TensorFlow costs ten times what the arithmetic does.
The policy is still written once, in TensorFlow: this module replays the ops of its graph, and
raises `Unsupported` at one that it does not know.
"""

import functools
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import threadpoolctl

from kerasrl.base.fast_paths import as_array

_MOST_PRODUCTS = 10_000_000  # multiplications per call, beyond which TensorFlow is faster
_MOST_WEIGHTS = 500_000  # which are copied from the device after each round of updates
_UNTHREADED_PRODUCTS = 250_000  # up to here, OpenBLAS keeps to one thread by itself
_CONSTANT, _WEIGHT, _INPUT = range(3)  # how often a value changes


class Unsupported(Exception):
    """The graph is better left to TensorFlow."""


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _softmax(x: Any) -> Any:
    exp = np.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def _is_plain_convolution(op: Any) -> bool:
    form = [op.get_attr(name) for name in ("padding", "data_format", "dilations")]
    is_small = op.inputs[0].shape.num_elements() <= 30_000  # the table of patches is larger still
    is_ungrouped = op.inputs[0].shape[-1] == op.inputs[1].shape[2]
    return form == [b"VALID", b"NHWC", [1, 1, 1, 1]] and is_ungrouped and is_small


def _patch_indices(images: Any, kernel: Any, strides: list[int]) -> np.ndarray:
    """[patches, height × width × channels]: where each patch's values are in the flat images."""
    places = np.arange(images.num_elements()).reshape(images)
    windows = np.lib.stride_tricks.sliding_window_view(places, tuple(kernel[:3]), (1, 2, 3))
    return windows[:, :: strides[1], :: strides[2]].reshape(-1, kernel[:3].num_elements())


_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "AddV2": np.add,
    "BiasAdd": np.add,
    "BroadcastTo": np.broadcast_to,
    "Elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "Exp": np.exp,
    "Greater": np.greater,
    "Less": np.less,
    "Log": np.log,
    "LogicalAnd": np.logical_and,
    "LogicalNot": np.logical_not,
    "LogicalOr": np.logical_or,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "RealDiv": np.divide,
    "Round": np.rint,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "SelectV2": np.where,
    "Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "Sign": np.sign,
    "Softmax": _softmax,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Transpose": np.transpose,
}
_REDUCTIONS: dict[str, Any] = {  # `np.mean` and its like cost several times as much
    "Sum": np.add.reduce,
    "Mean": np.add.reduce,
    "Max": np.maximum.reduce,
    "Min": np.minimum.reduce,
    "Any": np.logical_or.reduce,
}
_NEUTRAL = {"Mul": 1, "AddV2": 0}
_RESHAPES = ("Reshape", "ExpandDims", "Squeeze")
_PASS_THROUGH = ("Identity", "StopGradient", "EnsureShape", "ReadVariableOp")
_RANDOM = {"StatelessRandomUniformV2": "random", "StatelessRandomNormalV2": "standard_normal"}


class NumpyGraph:
    """A concrete function of fixed shapes, from a dict of tensors to a dict of tensors.

    It reads a copy of the weights, which `load` or `refresh` renews. Random ops ignore their
    seeds and draw from the generator given to each call.
    """

    def __init__(self, function: Any) -> None:
        self.variables: list[tf.Variable] = []
        self._values: list[Any] = [None]  # slot 0 holds the generator
        self._changes = [_INPUT]
        self._slots: dict[str, int] = {}  # by tensor name
        self._steps: dict[int, list[Any]] = {_WEIGHT: [], _INPUT: []}
        self._weight_slots: list[int] = []
        self._inputs: dict[str, int] = {}
        self._products = 0
        self._lock = threading.Lock()  # every call works in `_values`
        names = sorted(function.structured_input_signature[0][0])
        self._input_names = {t.name: name for t, name in zip(function.inputs, names, strict=False)}
        by_handle = {id(variable.handle): variable for variable in function.variables}
        self._captures = {
            inner.name: by_handle.get(id(outer), outer) for outer, inner in function.graph.captures
        }
        try:
            outputs = zip(sorted(function.structured_outputs), function.outputs, strict=True)
            self._outputs = {name: self._slot(tensor) for name, tensor in outputs}
        except RecursionError as error:
            raise Unsupported("the graph is too deep") from error
        sizes = [variable.shape.num_elements() for variable in self.variables]
        if self._products > _MOST_PRODUCTS or sum(sizes) > _MOST_WEIGHTS:
            raise Unsupported("the network is large")
        self._weights = np.zeros(sum(sizes), np.float32)
        parts = np.split(self._weights, np.cumsum(sizes, dtype=int))
        for slot, variable, part in zip(self._weight_slots, self.variables, parts, strict=False):
            self._values[slot] = part.reshape(variable.shape)

    def load(self, weights: np.ndarray) -> None:
        """Takes the values of `variables`, flattened and joined."""
        with self._lock:
            self._weights[:] = weights
            self._run(self._steps[_WEIGHT])

    def refresh(self) -> None:
        read = tf.raw_ops.ReadVariableOp  # a third of the cost of `variable.numpy()`
        with self._lock:
            for slot, variable in zip(self._weight_slots, self.variables, strict=True):
                self._values[slot][...] = as_array(read(resource=variable.handle, dtype=tf.float32))
            self._run(self._steps[_WEIGHT])

    def __call__(
        self, inputs: Mapping[str, object], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        with self._lock:
            values = self._values
            values[0] = rng
            for name, slot in self._inputs.items():
                values[slot] = inputs[name]
            if self._products <= _UNTHREADED_PRODUCTS:
                self._run(self._steps[_INPUT])
            else:
                with _blas().limit(limits=1):  # its threads would spin on, and slow the next update
                    self._run(self._steps[_INPUT])
            return {name: values[slot] for name, slot in self._outputs.items()}

    def _run(self, steps: list[Any]) -> None:
        values = self._values
        for function, first, second, rest, slot in steps:
            if second is None:
                values[slot] = function(values[first])
            elif not rest:
                values[slot] = function(values[first], values[second])
            else:
                values[slot] = function(values[first], values[second], *[values[i] for i in rest])

    def _new(self, changes: int, value: Any = None) -> int:
        self._values.append(value)
        self._changes.append(changes)
        return len(self._values) - 1

    def _slot(self, tensor: Any) -> int:
        if tensor.name not in self._slots:
            self._slots[tensor.name] = self._translate(tensor)
        return self._slots[tensor.name]

    def _translate(self, tensor: Any) -> int:
        op = tensor.op
        if tensor.name in self._input_names:
            return self._inputs.setdefault(self._input_names[tensor.name], self._new(_INPUT))
        if tensor.name in self._captures:
            return self._captured(self._captures[tensor.name])
        if op.type in _PASS_THROUGH:
            return self._slot(op.inputs[0])
        if op.type == "Const":
            return self._new(_CONSTANT, tf.make_ndarray(op.get_attr("value")))
        if not tensor.shape.is_fully_defined():
            raise Unsupported(f"{op.type} has no fixed shape")
        shape = tuple(tensor.shape)
        if op.type in _RANDOM and tensor.dtype == tf.float32:
            draw = getattr(np.random.Generator, _RANDOM[op.type])
            return self._step(lambda rng: draw(rng, shape, np.float32), [0])
        if op.type in _RESHAPES:
            return self._reshaped(op.inputs[0], shape)
        slots = [self._slot(argument) for argument in op.inputs]
        if op.type in _NEUTRAL and self._changes[slots[1]] == _CONSTANT:
            other = self._values[slots[1]]
            if np.ndim(other) == 0 and other == _NEUTRAL[op.type]:
                return slots[0]
        return self._step(*self._function(tensor, slots))

    def _captured(self, source: Any) -> int:
        if not isinstance(source, tf.Variable) and source.dtype != tf.resource:
            return self._new(_CONSTANT, source.numpy())
        if source.dtype != tf.float32:
            raise Unsupported("a weight is not float32")
        self.variables.append(source)
        self._weight_slots.append(self._new(_WEIGHT))
        return self._weight_slots[-1]

    def _reshaped(self, source: Any, shape: tuple[int, ...]) -> int:
        while source.op.type in _RESHAPES:
            source = source.op.inputs[0]
        slot = self._slot(source)
        return slot if source.shape == shape else self._step(lambda x: x.reshape(shape), [slot])

    def _step(self, function: Callable[..., Any], slots: list[int]) -> int:
        changes = max(self._changes[slot] for slot in slots)
        if changes == _CONSTANT:
            return self._new(_CONSTANT, function(*(self._values[slot] for slot in slots)))
        second = slots[1] if len(slots) > 1 else None
        self._steps[changes].append((function, slots[0], second, slots[2:], self._new(changes)))
        return len(self._values) - 1

    def _constant(self, slot: int) -> Any:
        if self._changes[slot] != _CONSTANT:
            raise Unsupported("an axis or index is computed")
        return self._values[slot].tolist()

    def _function(self, tensor: Any, slots: list[int]) -> tuple[Callable[..., Any], list[int]]:
        """The NumPy form of the op that makes `tensor`, and the slots that it reads."""
        op, dtype, shape = tensor.op, tensor.dtype.as_numpy_dtype, tuple(tensor.shape)
        if op.type in _PLAIN:
            return _PLAIN[op.type], slots
        if op.type == "Relu":
            return np.maximum, [slots[0], self._new(_CONSTANT, np.zeros((), dtype))]
        if op.type in _REDUCTIONS:
            reduce, axes = _REDUCTIONS[op.type], tuple(np.ravel(self._constant(slots[1])).tolist())
            keep = op.get_attr("keep_dims")
            if op.type == "Mean":
                count = math.prod(op.inputs[0].shape[axis] for axis in axes)
                return (lambda x: reduce(x, axes, keepdims=keep) / count), slots[:1]
            return (lambda x: reduce(x, axes, keepdims=keep)), slots[:1]
        if op.type in ("MatMul", "BatchMatMulV2"):
            flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
            turned = [op.get_attr(flag) for flag in flags]
            self._products += tensor.shape.num_elements() * op.inputs[0].shape[-1 - turned[0]]
            pairs = zip(slots, turned, strict=True)
            slots = [self._step(np.matrix_transpose, [s]) if turn else s for s, turn in pairs]
            return (np.dot if op.type == "MatMul" else np.matmul), slots
        if op.type == "Conv2D" and _is_plain_convolution(op):
            kernel = op.inputs[1].shape
            self._products += tensor.shape.num_elements() * kernel[:3].num_elements()
            patches = _patch_indices(op.inputs[0].shape, kernel, op.get_attr("strides"))
            return (lambda x, k: (x.take(patches) @ k.reshape(-1, shape[-1])).reshape(shape)), slots
        if op.type == "Cast":
            return (lambda x: x.astype(dtype)), slots
        if op.type == "Fill":
            return (lambda x: np.full(shape, x, dtype)), slots[1:]
        if op.type == "ArgMax" and tensor.dtype == tf.int64:
            axis = self._constant(slots[1])
            return (lambda x: x.argmax(axis)), slots[:1]
        if op.type == "OneHot" and op.get_attr("axis") == -1:
            options, on, off = np.arange(shape[-1]), *map(self._constant, slots[2:])
            if (on, off) == (1, 0) and op.inputs[0].op.type == "ArgMax" and shape[-1] <= 256:
                codes = np.eye(shape[-1], dtype=dtype)  # an arg max is never out of range
                return (lambda x: codes.take(x, 0)), slots[:1]
            if (on, off) == (1, 0):
                return (lambda x: (x[..., None] == options).astype(dtype)), slots[:1]
        if op.type == "ConcatV2":
            axis = self._constant(slots[-1])
            return (lambda *parts: np.concatenate(parts, axis)), slots[:-1]
        if op.type == "Pack":
            axis = op.get_attr("axis")
            return (lambda *parts: np.stack(parts, axis)), slots
        index, source = self._index(tensor, slots)
        return (lambda x: x[index]), [source]

    def _index(self, tensor: Any, slots: list[int]) -> tuple[tuple[Any, ...], int]:
        """For ops that take part of a tensor: the NumPy index, and the tensor's slot."""
        op, number = tensor.op, tensor.value_index
        if op.type == "Unpack":
            axis = op.get_attr("axis") % len(op.inputs[0].shape)
            return (*[slice(None)] * axis, number), slots[0]
        if op.type in ("Split", "SplitV"):
            source, axis_slot = slots[::-1] if op.type == "Split" else slots[::2]
            axis = self._constant(axis_slot) % len(tensor.shape)
            start = sum(part.shape[axis] for part in op.outputs[:number])
            return (*[slice(None)] * axis, slice(start, start + tensor.shape[axis])), source
        if op.type != "StridedSlice":
            raise Unsupported(op.type)
        index: list[Any] = []
        for i, (begin, end, stride) in enumerate(zip(*map(self._constant, slots[1:]), strict=True)):
            kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
            has = {kind: op.get_attr(f"{kind}_mask") >> i & 1 for kind in kinds}
            span = slice(None if has["begin"] else begin, None if has["end"] else end, stride)
            special = {"ellipsis": ..., "new_axis": None, "shrink_axis": begin}
            index.append(next((special[kind] for kind in special if has[kind]), span))
        return tuple(index), slots[0]
