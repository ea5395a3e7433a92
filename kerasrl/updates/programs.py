"""Lets agents whose updates are the same program share its compiled form.

TensorFlow never frees what XLA has compiled, about 20 MB for a small update. A sweep would pay
that, and the seconds of compiling, for each agent. So settings such as `tau` are among its inputs.
"""

import contextlib
import functools
import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from kerasrl.base import devices, fast_paths, internals
from kerasrl.base.settings import Settings
from kerasrl.updates.tools import UpdateTools

Function: TypeAlias = tf.types.experimental.ConcreteFunction

_KEPT = 4  # each holds on to the weights of the agent that traced it
_recent: list["_Traced"] = []
_NAMING = ("_user_specified_name", "_class", "_gradient_op_type")  # attributes that only hold names
_PLAIN = (0, 0.5, 1, -1, 2)  # formulas are full of these, and XLA simplifies them
_NOT_INLINED = 256  # a trace takes a small tensor for a constant, and a larger one for an input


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
    nodes: Sequence[tf.compat.v1.NodeDef],
    inputs: list[str],
    outputs: list[str],
    of_function: Callable[[str], bytes],
) -> bytes:
    used = {edge.partition(":")[0] for edge in [*outputs, *(e for n in nodes for e in n.input)]}
    nodes = [node for node in nodes if node.op != "Const" or {node.name, f"^{node.name}"} & used]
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
        named = sorted(name for name in node.attr if name not in _NAMING)
        attributes = [(name, value(node.attr[name])) for name in named]
        digest.update(repr((node.op, node.device, wiring(node.input), attributes)).encode())
    return digest.digest()


def _shared(function: Function) -> Callable[..., list[tf.Tensor]]:
    """`function` on flat tensors. It runs as an earlier one, on its own variables, if it can."""
    ours = _Traced(function)
    found = next((each for each in _recent if each.is_same(ours)), ours)
    _recent[:] = [found, *(each for each in _recent if each is not found)][:_KEPT]
    return internals.unchecked(found.function, function.captured_inputs)


def _numbers(value: object) -> Iterator[float]:
    """The floats within a setting. A plain learning rate is in a variable already."""
    if isinstance(value, float):
        yield value
    value = value.values() if isinstance(value, Settings) else value
    value = dict(enumerate(value)) if isinstance(value, tuple) else value
    for name, each in value.items() if isinstance(value, Mapping) else ():
        if not (isinstance(each, float) and str(name).endswith("learning_rate")):
            yield from _numbers(each)


class SettingsTable:
    """Holds the settings that a compiled program takes as inputs."""

    def __init__(self, config: Settings) -> None:
        given = np.array(list(_numbers(config)))
        numbers = np.concatenate([given, -given, 1 - given, 1 + given], dtype=np.float32)
        self._wanted = set(numbers.tolist()) - set(_PLAIN) if fast_paths.shares_memory() else set()
        # Filled in place, in the order of use, which does not depend on the values.
        self._values = fast_paths.aligned_zeros(len(numbers) + _NOT_INLINED)
        self._table, self._places = fast_paths.as_tensor(self._values), dict[float, int]()
        self.is_in_use = False

    @contextlib.contextmanager
    def as_inputs(self) -> Iterator[None]:
        """In this block, a traced constant that is a setting x, −x or 1 ± x comes from here."""
        self.is_in_use = True
        try:
            with internals.replacing_constants(self._replace):
                yield
        finally:
            self.is_in_use = False

    def _replace(self, constant: tf.Tensor) -> tf.Tensor:
        is_scalar = constant.dtype == tf.float32 and not constant.shape.rank
        if not is_scalar or (value := float(tf.get_static_value(constant))) not in self._wanted:
            return constant
        place = self._places.setdefault(value, len(self._places))
        self._values[place] = value
        return self._table[place]


def _compiled(
    function: Callable[..., object],
    signature: Sequence[tf.TensorSpec],
    table: SettingsTable,
    uses_xla: bool,
) -> Callable[..., list[tf.Tensor]]:
    trace = tf.function(function, jit_compile=uses_xla, autograph=False).get_concrete_function
    with table.as_inputs() if uses_xla else contextlib.nullcontext():
        traced = trace(*signature)
    if not fast_paths.calls_flat():
        return lambda *tensors: tf.nest.flatten(traced(*tensors))
    return _shared(traced) if uses_xla else internals.unchecked(traced, traced.captured_inputs)


class Program:
    """`function`, traced now, on flat tensors. It runs where the model's weights are.

    If XLA was our choice and cannot compile it, the model goes without XLA from then on.
    """

    def __init__(
        self,
        function: Callable[..., object],
        signature: Sequence[tf.TensorSpec],
        tools: UpdateTools,
        table: SettingsTable,
    ) -> None:
        self.uses_xla, self._has_run, self._tools = bool(tools.model.jit_compile), False, tools
        self._compile = functools.partial(_compiled, function, signature, table)
        self._call = self._compile(self.uses_xla)
        has_choice = len(tf.config.list_logical_devices()) > 1
        self._place = (
            devices.beside_weights(tools.model) if has_choice else contextlib.nullcontext()
        )

    def __call__(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        with self._place:
            try:
                results = self._call(*tensors)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
                if self._has_run or not self.uses_xla or self._tools.insists_on_xla:
                    raise
                self._call = self._compile(False)
                results = self._call(*tensors)  # XLA had run nothing
                self._do_without_xla(error)
        self._has_run = True
        return results

    def _do_without_xla(self, error: tf.errors.OpError) -> None:
        if self._tools.model.jit_compile:
            warnings.warn(
                "XLA cannot compile a layer, a `train_step` or a tensor env here, so the agent "
                "trains as a plain graph, which is slower. To choose that, call "
                f"`compile(jit_compile=False)`. XLA says: {error.message.strip():.600}",
                stacklevel=2,
            )
        self.uses_xla = self._tools.model.jit_compile = False
