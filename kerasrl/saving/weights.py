"""What an agent adds to Keras's `.keras` and weights files, and how they are written."""

from collections.abc import Callable, MutableMapping

import keras
import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.saving import files

Store = MutableMapping[str, np.ndarray]  # a layer's entries in a weights file

_COUNTERS = ("steps", "total_steps", "updates", "episodes", "learned_at", "observed_at")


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


def save_progress(model: keras.Model, progress: Progress, store: Store) -> None:
    store["counters"] = np.array([getattr(progress, name) for name in _COUNTERS], np.int64)
    for number, state in enumerate(_seed_states(model)):
        store[f"seed_{number}"] = state.numpy()
    store["noise_scale"] = np.array([progress.noise_scale])


def load_progress(model: keras.Model, progress: Progress, store: Store) -> None:
    """The counters never go back."""
    for number, state in enumerate(_seed_states(model)):
        state.assign(np.asarray(store[f"seed_{number}"]))
    saved = dict(zip(_COUNTERS, np.asarray(store["counters"]).tolist(), strict=True))
    if (saved["steps"], saved["updates"]) > (progress.steps, progress.updates):
        vars(progress).update(saved, noise_scale=float(store["noise_scale"][0]))


def _seed_states(model: keras.Model) -> list[keras.Variable]:
    """Those of layers such as Dropout, which Keras leaves out."""
    saved = {id(variable) for variable in [*model.weights, *model.metrics_variables]}
    return [variable for variable in model.variables if id(variable) not in saved]
