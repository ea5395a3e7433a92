"""What an agent adds to Keras's `.keras` and weights files, and how they are written."""

import json
import warnings
from collections.abc import Callable, MutableMapping
from pathlib import Path

import keras
import numpy as np

from kerasrl.base import internals
from kerasrl.base.progress import Progress
from kerasrl.base.types import State
from kerasrl.saving import files, identity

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


def save_extras(model: keras.Model, progress: Progress, meaning: State, store: Store) -> None:
    """`meaning` is whatever, besides their shapes, decides how the weights act."""
    for name, array in progress.to_arrays().items():
        store[name] = array
    for number, state in enumerate(_seed_states(model)):
        store[f"seed_{number}"] = state.numpy()
    store["meaning"] = np.frombuffer(json.dumps(meaning).encode(), np.uint8)


def load_extras(model: keras.Model, progress: Progress, meaning: State, store: Store) -> None:
    for number, state in enumerate(_seed_states(model)):
        state.assign(np.asarray(store[f"seed_{number}"]))
    progress.catch_up(store)
    saved = json.loads(np.asarray(store["meaning"]).tobytes()) if "meaning" in store.keys() else {}  # noqa: SIM118
    if differences := identity.differences(saved, meaning):
        warnings.warn(
            f"These weights will not act as they did when saved: {'; '.join(differences)}.",
            stacklevel=1,
        )


def _seed_states(model: keras.Model) -> list[keras.Variable]:
    """Those of layers such as Dropout, which Keras leaves out."""
    saved = {id(variable) for variable in [*model.weights, *model.metrics_variables]}
    return [variable for variable in model.variables if id(variable) not in saved]
