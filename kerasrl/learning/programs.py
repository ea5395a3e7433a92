"""Lets agents whose updates are the same program share its compiled form.

TensorFlow never frees what XLA has compiled, about 20 MB for a small update. A sweep over seeds or
learning rates would pay that, and the seconds of compiling, for each agent.
"""

import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import TypeAlias

import tensorflow as tf

from kerasrl.base import internals

Function: TypeAlias = tf.types.experimental.ConcreteFunction

_KEPT = 4  # each holds on to the weights of the agent that traced it
_recent: list["_Program"] = []


class _Program:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.inputs = [(tensor.dtype, tensor.shape) for tensor in function.inputs]
        self.devices = [tensor.device for tensor in function.captured_inputs]

    def is_same(self, other: "_Program") -> bool:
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


def shared(function: Function) -> Callable[..., list[tf.Tensor]]:
    """`function` on flat tensors. It runs as an earlier one, on its own variables, if it can."""
    ours = _Program(function)
    found = next((each for each in _recent if each.is_same(ours)), ours)
    _recent[:] = [found, *(each for each in _recent if each is not found)][:_KEPT]
    return internals.unchecked(found.function, function.captured_inputs)
