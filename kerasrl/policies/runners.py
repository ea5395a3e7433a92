"""The two ways to run a traced policy."""

import contextlib
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from kerasrl.base.fast_paths import probe
from kerasrl.policies.numpy_graph import NumpyGraph
from kerasrl.spaces.columns import Arrays

Function: TypeAlias = tf.types.experimental.ConcreteFunction


class CompiledGraph:
    """Runs a policy in TensorFlow, with the interface of `NumpyGraph`. Its weights are live."""

    variables: tuple[tf.Variable, ...] = ()

    def __init__(self, function: Function) -> None:
        self._function = function
        self._names = [name for name in function.structured_input_signature[0][0] if name != "seed"]

    def load(self, weights: np.ndarray) -> None:
        pass

    def refresh(self) -> None:
        pass

    def __call__(self, inputs: Mapping[str, object], rng: np.random.Generator) -> Arrays:
        tensors = {name: tf.constant(inputs[name]) for name in self._names}
        tensors["seed"] = tf.constant(rng.integers(2**31, size=2, dtype=np.int32))
        return {name: value.numpy() for name, value in self._function(tensors).items()}


Runner = NumpyGraph | CompiledGraph


def fastest(function: Function) -> Runner:
    """For a function of fixed shapes."""
    if replays_graphs():
        with contextlib.suppress(Exception):  # an op that it lacks, or whose form has changed
            return NumpyGraph(function)
    return CompiledGraph(function)


@probe
def replays_graphs() -> bool:
    """Whether `NumpyGraph` finds a traced function's inputs, weights and outputs."""
    weight = tf.Variable([[3.0]])
    function = tf.function(lambda x: {"d": x["b"] @ weight - x["a"], "c": x["a"]}, autograph=False)
    graph = NumpyGraph(function.get_concrete_function(dict.fromkeys("ba", tf.TensorSpec([1, 1]))))
    graph.refresh()
    found = graph({"a": np.ones((1, 1)), "b": np.full((1, 1), 2.0)}, np.random.default_rng(0))
    return (found["c"].item(), found["d"].item()) == (1, 5)
