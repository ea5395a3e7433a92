"""The `Player` of an export: a SavedModel, an ONNX file or a LiteRT file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Nest
from kerasrl.policies import export
from kerasrl.policies.flat_files import FlatFile, Nested
from kerasrl.policies.policy import Player
from kerasrl.spaces import keys, padding, tree
from kerasrl.spaces.task import Task


@runtime_checkable
class Export(Protocol):
    """What `tf.saved_model.load` makes of `agent.export`'s directory."""

    serve: tf.types.experimental.PolymorphicFunction


def is_export(path: Path) -> bool:
    is_flat = path.is_file() and path.suffix.lower() in export.BY_SUFFIX
    return is_flat or (path / "saved_model.pb").is_file()


class ExportPlayer(Player):
    def __init__(self, source: Export | FlatFile, task: Task | None) -> None:
        super().__init__(task)
        self._serve, specs, self._size, action_types = _nested(source, task)
        self._seen, self._masks = specs[0], specs[2 if self._size else 1 :]
        if task is not None:
            self._padded = task.with_limits(padding.limits_of(self._seen))
            self._require_fitting(self._padded, action_types)

    def _require_fitting(self, task: Task, action_types: list[tf.DType]) -> None:
        offered = export.inputs_of(task)
        needs, has = _shapes([self._seen, *self._masks]), _shapes(offered[: 1 + len(self._masks)])
        if needs != has:
            raise ValueError(
                f"The export takes {needs}, but this env gives {has}. {export.how_to_fit(task)}"
            )
        taken = [spec.dtype for spec in tf.nest.flatten(export.actions_of(task))]
        if [each.is_floating for each in action_types] != [each.is_floating for each in taken]:
            raise ValueError(
                f"The export's actions are {', '.join(each.name for each in action_types)}, but "
                f"this env takes {task.action_space}. {export.how_to_fit(task)}"
            )

    def initial_state(self) -> Nest:
        return np.zeros(self._size, np.float32) if self._size else None

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        if self.task is None:
            if mask is not None and not self._masks:
                raise ValueError("The export takes no mask.")
        elif self.task.agents:
            observation = _of_all(self._seen, observation, 0)
            mask = _of_all(self._masks[0], mask, 1) if self._masks else None
        else:
            observation = self._padded.pad(observation)
        inputs = [_batch_of_one(self._seen, observation)]
        inputs += [np.asarray(state)[None]] if self._size else []
        inputs += [_batch_of_one(spec, mask) for spec in self._masks]
        served = tf.nest.map_structure(lambda part: np.asarray(part)[0], self._serve(*inputs))
        return (served["action"], served["state"]) if self._size else (served, None)


def _nested(source: Export | FlatFile, task: Task | None) -> Nested:
    if isinstance(source, FlatFile):
        if task is None:
            raise ValueError(
                f"{source.path} can be scored or be a baseline, but cannot play here. Give the "
                "agent's `.keras` file or its SavedModel export."
            )
        return source.nested(task)
    size = source.initial_state(1).shape[1] if hasattr(source, "initial_state") else 0
    results = source.serve.get_concrete_function().structured_outputs
    types = [part.dtype for part in tf.nest.flatten(results["action"] if size else results)]
    # The lambda keeps the loaded object alive, and with it any variables.
    return Nested(lambda *inputs: source.serve(*inputs), source.serve.input_signature, size, types)


def _shapes(specs: Sequence[Nest]) -> Nest:
    return tf.nest.map_structure(lambda s: str(s.shape[1:]), keys.with_text_keys(tuple(specs)))


def _of_all(specs: Nest, present: Nest, fill: int) -> Nest:
    """A team's export takes every member, present or not."""
    assert isinstance(specs, Mapping) and isinstance(present, Mapping)
    blank = tf.nest.map_structure(lambda spec: np.full(spec.shape[1:], fill), specs)
    return blank | {str(agent): own for agent, own in present.items() if str(agent) in specs}


def _batch_of_one(spec: Nest, value: Nest) -> Nest:
    """One observation or mask as an export takes it: with its keys and types, and no text."""
    if isinstance(spec, Mapping):
        return {key: _batch_of_one(part, tree.pick(value, (key,))) for key, part in spec.items()}
    if isinstance(spec, tuple | list):
        return tuple(_batch_of_one(part, tree.pick(value, (i,))) for i, part in enumerate(spec))
    return np.asarray(value, tf.as_dtype(spec.dtype).as_numpy_dtype)[None]
