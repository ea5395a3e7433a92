"""Observations as named arrays of fixed shape."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.base.types import Nest
from kerasrl.spaces import keys, padding, tree

Arrays = dict[str, np.ndarray]
LARGEST = np.finfo(np.float32).max
_SMALLEST_IMAGE = 5


@dataclasses.dataclass(frozen=True)
class Column:
    """The shape and type of one row of a named array."""

    shape: tuple[int, ...]
    dtype: np.dtype
    image_axes: tuple[int, int] | None = None  # height and width, counted from the end

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def side(self) -> int:
        """The shorter of an image's height and width, and 0 if it is no image."""
        return min((self.shape[axis] for axis in self.image_axes or ()), default=0)

    def zeros(self, *rows: int) -> np.ndarray:
        return np.zeros((*rows, *self.shape), self.dtype)


def image_axes(space: Any) -> tuple[int, int] | None:
    """Where an image's height and width are, or None if `space` is no image.

    An image is a Box of rank 3 or 4, or a uint8 Box of rank 2, at least 5 by 5. Two equal sides
    are the height and width. Otherwise the channels are at whichever end is shorter.
    """
    if not isinstance(space, spaces.Box) or 0 in space.shape:
        return None
    shape = space.shape
    if not (len(shape) in (3, 4) or (len(shape) == 2 and space.dtype == np.uint8)):
        return None
    last = len(shape) > 2 and shape[-1] < shape[-3]
    if len(shape) > 2 and (shape[-3] == shape[-2]) != (shape[-2] == shape[-1] >= _SMALLEST_IMAGE):
        last = shape[-3] == shape[-2]
    axes = (-3, -2) if last else (-2, -1)
    return axes if min(shape[axis] for axis in axes) >= _SMALLEST_IMAGE else None


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array inside an observation."""

    name: str
    path: tree.Path
    space: Any
    column: Column
    # Within a Sequence or a Graph: the leaf that marks its real rows, or "" if it is no feature.
    rows_marked_by: str | None = None

    @property
    def is_coded(self) -> bool:
        """Whether networks see it as one-hot codes."""
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)


def observation_leaves(space: Space, prefix: str = "observation") -> list[Leaf]:
    found, inside = [], tree.leaves(space)
    names = keys.distinct([tree.joined((prefix, *path)) for path, _ in inside])
    for name, (path, leaf) in zip(names, inside, strict=True):
        column = Column(tuple(leaf.shape), _kept_as(leaf), image_axes(leaf))
        found.append(Leaf(name, path, leaf, column))
    by_path = {leaf.path: leaf.name for leaf in found}
    for at in tree.padded_parts(space):
        for place, leaf in enumerate(found):
            if leaf.path[: len(at)] == at:
                mask = by_path.get((*at, padding.MASKS.get(leaf.path[len(at)])), "")
                column = dataclasses.replace(leaf.column, image_axes=None)
                found[place] = dataclasses.replace(leaf, column=column, rows_marked_by=mask)
    if not any(leaf.column.size for leaf in found):
        raise ValueError(
            f"The observation space {space} is empty: it holds no numbers. Give it at least one."
        )
    return found


def _kept_as(space: Any) -> np.dtype:
    """float64 stays, but for pictures, which would take twice the room for nothing."""
    if space.dtype.kind != "f":
        return space.dtype
    is_picture = image_axes(space) and space.low.min() >= -255 and space.high.max() <= 255
    return np.dtype(np.float32 if space.dtype.itemsize < 8 or is_picture else np.float64)


def read_observation(leaves: list[Leaf], observation: Any) -> tuple[Arrays, bool]:
    """Checks one observation or a batch. Returns it as a batch, and whether it was one."""
    arrays, batches = {}, set()
    for leaf in leaves:
        try:
            given = tree.pick(observation, leaf.path)
            value = np.asarray(given, leaf.column.dtype)
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise ValueError(_unreadable(leaf, observation)) from error
        shape = leaf.column.shape
        if value.shape != shape and value.shape[1:] != shape:
            raise ValueError(
                f"`{leaf.name}` has shape {value.shape}, but its space has shape {shape}. Pass "
                "one observation of that shape, or a batch with one more axis in front."
            )
        if value is not given and value.dtype.kind != "f":
            require_unchanged(leaf, given, value)
        check_values(leaf, value)
        batches.add(None if value.shape == shape else len(value))
        arrays[leaf.name] = value[None] if value.shape == shape else value
    if len(batches) > 1:
        raise ValueError(f"The parts of the observation differ in batch size: {batches}.")
    return arrays, batches != {None}


def read_tensor(leaf: Leaf, observation: Nest) -> tf.Tensor:
    """One leaf of a batch of observations, [B, *shape]."""
    try:
        hint = tf.float64 if leaf.column.dtype == np.float64 else None  # for Python's floats
        given = tf.convert_to_tensor(tree.pick(observation, leaf.path), dtype_hint=hint)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(_unreadable(leaf, observation)) from error
    value, shape = tf.cast(given, leaf.column.dtype), leaf.column.shape
    if tf.executing_eagerly() and leaf.column.dtype.kind != "f":
        require_unchanged(leaf, given.numpy(), np.asarray(value))
    if value.shape.is_compatible_with([None, *shape]):
        return value
    if not value.shape.rank or value.shape[1:].num_elements() != leaf.column.size:
        raise ValueError(
            f"An agent is called on a batch, so `{leaf.name}` must have shape {('batch', *shape)}, "
            f"but it has {value.shape}. For one observation, use `agent.act`."
        )
    return tf.reshape(value, [-1, *shape])


def check_values(leaf: Leaf, value: np.ndarray) -> None:
    """A one-hot code would turn a value outside its space into zeros, silently."""
    if leaf.is_coded:
        sizes, starts = tree.choices(leaf.space)
        offsets = value.reshape(-1, len(sizes) or 1) - starts
        if ((offsets < 0) | (offsets >= sizes)).any():
            raise ValueError(f"`{leaf.name}` is {value}, which is outside its space {leaf.space}.")
    elif value.dtype.kind == "f" and not (np.abs(value) <= LARGEST).all():
        raise ValueError(f"`{leaf.name}` holds NaN or infinity. Pass values within ±3e38.")


def require_unchanged(leaf: Leaf, given: object, cast: np.ndarray) -> None:
    """A cast to integers drops fractions, and wraps what is too large."""
    if cast.shape == () and cast.item() == given:  # the usual case, at a tenth of the cost
        return
    changed = np.asarray(given) != cast
    if changed.any():
        raise ValueError(
            f"`{leaf.name}` holds {np.asarray(given)[changed][0]}, which its space {leaf.space} "
            f"cannot hold: it would be read as {cast[changed][0]}. Pass raw observations, or give "
            "the space a float or wider dtype."
        )


def _unreadable(leaf: Leaf, observation: Any) -> str:
    if (
        isinstance(observation, tuple)
        and len(observation) == 2
        and isinstance(observation[1], dict)
    ):
        return (
            "Got the (observation, info) pair that `env.reset()` returns. Unpack it first: "
            "`observation, info = env.reset()`."
        )
    return f"Could not read `{leaf.name}` as {leaf.space} from {observation!r:.200}."
