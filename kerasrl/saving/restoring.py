"""Puts saved state back into an agent: all of it, or if that fails, none."""

import contextlib
import json
import warnings
from collections.abc import Callable, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.base.types import State


def all_variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.all_variables()]


@contextlib.contextmanager
def all_or_nothing(model: keras.Model, progress: Progress) -> Iterator[None]:
    """If the block fails, the variables and counters are as they were before it."""
    variables, counters = all_variables(model), vars(progress).copy()
    values = [tf.convert_to_tensor(variable) for variable in variables]  # copied only on a write
    try:
        yield
    except BaseException:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        vars(progress).update(counters)
        raise


def load_weights(model: keras.Model, progress: Progress, load: Callable[[], None]) -> None:
    """Runs Keras's `load`. The optimizers take the file's moments where they fit, not its rates."""
    optimizer = model.optimizer
    try:
        with all_or_nothing(model, progress), optimizer.keeping_rates():
            load()
    except ValueError:
        try:
            with all_or_nothing(model, progress), _without_optimizer(model):
                load()
        except ValueError as error:
            raise ValueError(
                "These weights do not fit this agent, which is unchanged. Give it the settings "
                f"and spaces that they were saved with. {error}"
            ) from None
        optimizer.restart_averages()
        warnings.warn(
            "The weights are loaded, but not the optimizers' state: it was saved for another "
            "optimizer, or with other layers frozen.",
            stacklevel=3,
        )


@contextlib.contextmanager
def _without_optimizer(model: keras.Model) -> Iterator[None]:
    optimizer, model.optimizer = model.optimizer, None
    try:
        yield
    finally:
        model.optimizer = optimizer


def _groups(model: keras.Model) -> dict[str, dict[str, keras.Variable]]:
    """Keras's paths hold the order in which a process made its layers, so these use places."""
    groups = {
        "trainable_variables": model.trainable_variables,
        "non_trainable_variables": model.non_trainable_variables,
        "optimizer_variables": model.optimizer.variables,
        "metrics_variables": model.metrics_variables,
    }
    every = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
    places = {id(variable): f"{place:04d}" for place, variable in enumerate(every)}
    return {name: {places[id(v)]: v for v in group} for name, group in groups.items()}


def state_tree(model: keras.Model, progress: Progress, value_format: str) -> State:
    formats = {"backend_tensor": tf.convert_to_tensor, "numpy_array": keras.ops.convert_to_numpy}
    if value_format not in formats:
        raise ValueError(f"`value_format` must be one of {list(formats)}, not {value_format!r}.")
    found = _groups(model)
    found["optimizer_variables"] |= progress.to_arrays()
    return keras.tree.map_structure(formats[value_format], found)


def set_state_tree(model: keras.Model, progress: Progress, given: Mapping[str, State]) -> None:
    """Takes any part of a `state_tree`, or one by Keras's paths."""
    known = {place: v for group in _groups(model).values() for place, v in group.items()}
    known |= {variable.path: variable for variable in model.variables}
    known |= {variable.path: variable for variable in model.optimizer.variables[:2]}
    values = {"/".join(path[1:]): value for path, value in keras.tree.flatten_with_path(given)}
    counters = {name: values.pop(name) for name in progress.to_arrays() if name in values}
    if unknown := [name for name in values if name not in known]:
        raise ValueError(f"This agent has no variable {unknown[0]!r}: the tree is another model's.")
    with all_or_nothing(model, progress):
        for name, value in values.items():
            known[name].assign(value)
        if counters:
            progress.catch_up(counters)


def show_to_tf_checkpoints(
    agent: keras.Model, progress: Progress, on_restore: Callable[[], None]
) -> None:
    """TensorFlow cannot see into the lists and dicts that Keras tracks."""
    module = tf.Module()
    module.values = [*agent.variables, *agent.optimizer.variables]
    module.progress = _Counters(progress, on_restore)
    agent._for_tf = module


class _Counters(tf.train.experimental.PythonState):
    def __init__(self, progress: Progress, on_restore: Callable[[], None]) -> None:
        self._progress, self._on_restore = progress, on_restore

    def serialize(self) -> str:
        return json.dumps({name: a.tolist() for name, a in self._progress.to_arrays().items()})

    def deserialize(self, string_value: str) -> None:
        self._progress.catch_up({k: np.array(v) for k, v in json.loads(string_value).items()})
        self._on_restore()
