"""Runs an ONNX or LiteRT export in its own runtime, with the nested arguments of a SavedModel."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.base.extras import require
from kerasrl.base.types import Nest
from kerasrl.policies import export
from kerasrl.spaces import keys
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task


class _Session(NamedTuple):
    inputs: dict[str, tf.TensorSpec]
    outputs: dict[str, tf.DType]
    run: Callable[[Arrays], Arrays]


class Nested(NamedTuple):
    """An export of any format, as it is played."""

    serve: Callable[..., Nest]
    signature: Sequence[Nest]  # the `TensorSpec`s of the observation, any state and any mask
    state_size: int
    action_types: list[tf.DType]  # in the order of `tf.nest`


class FlatFile:
    """Its inputs and outputs have only names. An env's spaces tell how they are nested."""

    def __init__(self, path: Path) -> None:
        self.path, self._format = path, export.BY_SUFFIX[path.suffix.lower()]
        module, start = _RUNTIMES[self._format]
        runtime, content = require(module, self._format), path.read_bytes()
        with opening(path):
            self._session = start(runtime, content)

    def nested(self, task: Task) -> Nested:
        """With the file's own shapes and types, which the caller checks against the env's."""
        session, actions = self._session, export.actions_of(task)
        has_state = export.NEXT_STATE in session.outputs
        # Its size, like every shape, is then taken from the file.
        arguments = export.with_state(export.inputs_of(task), int(has_state))
        if len(tf.nest.flatten(arguments[: 1 + has_state])) == len(session.inputs):
            del arguments[1 + has_state :]  # it trained without the env's masks
        results = {"action": actions, "state": arguments[1]} if has_state else actions
        outputs = export.flat_outputs(results, has_state, self._format)
        wanted = [spec.name for spec in tf.nest.flatten(arguments)]
        inputs = export.input_names(wanted, list(outputs), self._format)
        if (set(inputs), set(outputs)) != (set(session.inputs), set(session.outputs)):
            raise ValueError(
                f"{self.path} maps {_listed(session.inputs)} to {_listed(session.outputs)}, but "
                f"this env needs {_listed(inputs)} to {_listed(outputs)}. {export.how_to_fit(task)}"
            )
        specs = tf.nest.pack_sequence_as(arguments, [session.inputs[name] for name in inputs])
        signature = [keys.with_text_keys(each) for each in specs]
        taken = tf.nest.pack_sequence_as(arguments, inputs)
        order = tf.nest.flatten([keys.with_text_keys(each) for each in taken])
        names = {id(spec): name for name, spec in outputs.items()}

        def serve(*given: Nest) -> Nest:
            found = self._run(dict(zip(order, tf.nest.flatten(given), strict=True)))

            def value(spec: tf.TensorSpec) -> np.ndarray:
                is_empty = id(spec) not in names  # a part that LiteRT has no output for
                return np.zeros((1, *spec.shape[1:])) if is_empty else found[names[id(spec)]]

            return tf.nest.map_structure(value, results)

        types = [
            session.outputs.get(names.get(id(s), ""), s.dtype) for s in tf.nest.flatten(actions)
        ]
        return Nested(serve, signature, specs[1].shape[1] if has_state else 0, types)

    def _run(self, inputs: Arrays) -> Arrays:
        try:
            return self._session.run(inputs)
        except Exception as error:  # the runtimes' errors have no base class of their own
            raise ValueError(
                f"{self.path} is damaged, or needs an op that its runtime lacks ({error!s:.300}). "
                "Export it again, or use another format."
            ) from error


@contextlib.contextmanager
def opening(path: Path) -> Iterator[None]:
    """Around a runtime's reading of an export."""
    try:
        yield
    except Exception as error:  # as in `_run`
        raise ValueError(
            f"{path} is damaged, or is not an export of an agent ({str(error).strip():.300}). Copy "
            "or export it again."
        ) from error


def _listed(names: Iterable[str]) -> str:
    return f"({', '.join(sorted(names))})"


def _onnx(runtime: ModuleType, content: bytes) -> _Session:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # it is given one row at a time
    # Optimising folds constants, and so would run part of a file that is only being opened.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def dtype(described: str) -> tf.DType:
        return tf.as_dtype(described.removeprefix("tensor(").removesuffix(")"))

    inputs = {
        x.name: tf.TensorSpec([n if isinstance(n, int) else None for n in x.shape], dtype(x.type))
        for x in session.get_inputs()
    }
    outputs = {x.name: dtype(x.type) for x in session.get_outputs()}
    return _Session(
        inputs, outputs, lambda x: dict(zip(outputs, session.run(None, x), strict=True))
    )


def _litert(runtime: ModuleType, content: bytes) -> _Session:
    run = runtime.Interpreter(model_content=content).get_signature_runner()
    inputs = {k: tf.TensorSpec(x["shape"], x["dtype"]) for k, x in run.get_input_details().items()}
    outputs = {k: tf.as_dtype(x["dtype"]) for k, x in run.get_output_details().items()}
    return _Session(inputs, outputs, lambda x: run(**x))


_RUNTIMES = {"onnx": ("onnxruntime", _onnx), "litert": ("ai_edge_litert.interpreter", _litert)}
