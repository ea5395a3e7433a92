"""Lets agents whose updates are the same program share its compiled form.

TensorFlow never frees what XLA has compiled, about 20 MB for a small update. A sweep over seeds or
learning rates would pay that, and the seconds of compiling, for each agent.
"""

import functools
import hashlib
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import tensorflow as tf

from kerasrl.base import internals

Function: TypeAlias = tf.types.experimental.ConcreteFunction

_KEPT = 4  # each holds on to the weights of the agent that traced it
_recent: list["_Traced"] = []


class _Traced:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.inputs = [(tensor.dtype, tensor.shape) for tensor in function.inputs]
        self.devices = [tensor.device for tensor in function.captured_inputs]

    def is_same(self, other: "_Traced") -> bool:
        is_alike = (self.inputs, self.devices) == (other.inputs, other.devices)
        return is_alike and self.digest == other.digest

    @functools.cached_property
    def digest(self) -> bytes:
        """Of its ops and their wiring. Names are left out: they count what the process has made."""
        graph = self.function.graph.as_graph_def(add_shapes=True)
        library = {each.signature.name: each for each in graph.library.function}

        @functools.cache
        def of_function(name: str) -> bytes:
            each = library[name]
            inputs = [argument.name for argument in each.signature.input_arg]
            outputs = [each.ret[argument.name] for argument in each.signature.output_arg]
            outputs += [f"^{node}" for node in each.control_ret.values()]
            return _digest(each.node_def, inputs, outputs, of_function)

        inputs, outputs = (
            [t.name for t in ts] for ts in (self.function.inputs, self.function.outputs)
        )
        return _digest(graph.node, [n.split(":")[0] for n in inputs], outputs, of_function)


def _digest(
    nodes: Iterable[tf.compat.v1.NodeDef],
    inputs: list[str],
    outputs: list[str],
    of_function: Callable[[str], bytes],
) -> bytes:
    places = {name: place for place, name in enumerate([*inputs, *(node.name for node in nodes)])}

    def wiring(edges: Iterable[str]) -> object:
        parts = [edge.partition(":") for edge in edges]
        data = [(places[name], port) for name, _, port in parts if name[0] != "^"]
        return data, sorted(places[name[1:]] for name, _, _ in parts if name[0] == "^")

    def value(attribute: tf.compat.v1.AttrValue) -> object:
        called = [each.name for each in (attribute.func, *attribute.list.func) if each.name]
        return list(map(of_function, called)) or attribute.SerializeToString(deterministic=True)

    digest = hashlib.sha256(repr(([places[name] for name in inputs], wiring(outputs))).encode())
    for node in nodes:
        named = sorted(name for name in node.attr if name not in ("_user_specified_name", "_class"))
        attributes = [(name, value(node.attr[name])) for name in named]
        digest.update(repr((node.op, node.device, wiring(node.input), attributes)).encode())
    return digest.digest()


def _shared(function: Function) -> Callable[..., list[tf.Tensor]]:
    """`function` on flat tensors. It runs as an earlier one, on its own variables, if it can."""
    ours = _Traced(function)
    found = next((each for each in _recent if each.is_same(ours)), ours)
    _recent[:] = [found, *(each for each in _recent if each is not found)][:_KEPT]
    return internals.unchecked(found.function, function.captured_inputs)


def compiled(
    function: Callable[..., object], signature: Sequence[tf.TensorSpec], uses_xla: bool
) -> Callable[..., list[tf.Tensor]]:
    """`function`, traced now, on flat tensors."""
    trace = tf.function(function, jit_compile=uses_xla, autograph=False).get_concrete_function
    traced = trace(*signature)
    return _shared(traced) if uses_xla else internals.unchecked(traced, traced.captured_inputs)


class Program:
    """`compiled`, for a function with an env's code in it, which XLA may be unable to compile."""

    def __init__(
        self, function: Callable[..., object], signature: Sequence[tf.TensorSpec], uses_xla: bool
    ) -> None:
        self.uses_xla, self._has_run = uses_xla, False
        self._compile = functools.partial(compiled, function, signature)
        self._call = self._compile(uses_xla)

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        try:
            results = self._call(*tensors)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if self._has_run or not self.uses_xla:
                raise
            self.uses_xla, self._call = False, self._compile(False)  # nothing has run yet
            results = self._call(*tensors)
            warnings.warn(
                "XLA cannot compile this env with this agent, so they run as a plain graph, which "
                f"is slower. XLA says: {error.message.strip():.600}",
                stacklevel=2,
            )
        self._has_run = True
        return results
