"""What an agent adds to Keras's `.keras` and weights files, and how they are written."""

import json
from collections.abc import Callable, MutableMapping
from pathlib import Path

import keras
import numpy as np

from kerasrl.base import internals
from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.saving import files

Store = MutableMapping[str, np.ndarray]  # a layer's entries in a weights file


def is_finite(model: keras.Model) -> bool:
    return all(np.isfinite(weight.numpy()).all() for weight in model.weights)


def write(
    model: keras.Model,
    save: Callable[[files.PathLike], None],
    path: files.PathLike,
    overwrite: bool,
    suffix: str,
) -> None:
    """Runs one of Keras's saving methods, so that a failure leaves the old file alone."""
    if not str(path).endswith(suffix):
        other = " For a SavedModel, use `export`." if suffix == ".keras" else ""
        raise ValueError(f"The path must end in {suffix}: {path}.{other}")
    if not is_finite(model):
        raise FloatingPointError(f"The weights hold NaN or infinity, so {path} is left alone.")
    if "://" in str(path):
        return save(path)
    with files.replacing(path, overwrite) as draft:
        save(draft)


def save_in_memory_first(save: Callable[..., None], path: files.PathLike) -> None:
    """For Keras's `save_weights`, so that a full disk is an OSError."""
    if "://" in str(path):
        return save(path)
    save(contents := internals.WeightsFile(), overwrite=True)
    Path(path).write_bytes(contents.getbuffer())


def save_extras(model: keras.Model, progress: Progress, record: State, store: Store) -> None:
    """`record` describes the agent, so that its weights can be read as they were meant."""
    for name, array in progress.to_arrays().items():
        store[name] = array
    for number, state in enumerate(_seed_states(model)):
        store[f"seed_{number}"] = state.numpy()
    store["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)


def load_extras(model: keras.Model, progress: Progress, store: Store) -> None:
    for number, state in enumerate(_seed_states(model)):
        state.assign(np.asarray(store[f"seed_{number}"]))
    progress.catch_up(store)


def texts(store: Store) -> dict[str, bytes]:
    """The entries that hold bytes."""
    named = (name for name in store.keys() if not name.isdigit())  # noqa: SIM118
    arrays = {name: np.asarray(store[name]) for name in named}
    return {name: array.tobytes() for name, array in arrays.items() if array.dtype == np.uint8}


def texts_in(path: files.PathLike) -> dict[str, bytes]:
    """The agent's `texts` in any file that `load_weights` takes. No weight is read."""
    reader = _Reader()
    reader.built = True
    reader.load_weights(path)
    return reader.found()


class _Reader(keras.Model):
    def load_own_variables(self, store: Store) -> None:
        self.found = texts(store).copy  # a dict would be tracked, and looked for in the file


def _seed_states(model: keras.Model) -> list[keras.Variable]:
    """Those of layers such as Dropout, which Keras leaves out."""
    saved = {id(variable) for variable in [*model.weights, *model.metrics_variables]}
    return [variable for variable in model.variables if id(variable) not in saved]
