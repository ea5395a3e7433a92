"""The forms in which envs give action masks, as one flag for each option of each choice."""

from collections.abc import Mapping, Sequence
from types import EllipsisType

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Nest, Tensors
from kerasrl.spaces import keys, tree
from kerasrl.spaces.actions import Actions, concat, reshape_last
from kerasrl.spaces.columns import Leaf

MASK_KEY = "action_mask"


def read(actions: Actions, mask: Nest) -> np.ndarray:
    """Booleans [..., D], from one mask or a batch, flat or with an array for each choice."""
    try:
        flat = _joined(actions, mask)
    except ValueError:
        raise ValueError(_misfit(actions, f"{mask!r:.200}")) from None
    if flat.shape[-1:] != (actions.discrete_size,):
        raise ValueError(_misfit(actions, f"shape {flat.shape}"))
    return flat.astype(bool)


def read_tensors(actions: Actions, mask: Nest) -> tf.Tensor:
    """`read` in a graph."""
    if tf.executing_eagerly():
        return tf.constant(read(actions, mask))
    return concat([tf.cast(part, tf.bool) for part in _parts(mask)])


class InObservation:
    """A mask that is part of the observation. Where frames are stacked, the newest holds."""

    def __init__(self, actions: Actions, leaves: list[Leaf]) -> None:
        self._actions = actions
        self._leaves = [leaf for leaf in leaves if leaf.path[:1] == (MASK_KEY,)]
        shapes = [leaf.column.shape for leaf in self._leaves]
        self._axes = 2 if len(shapes) == 1 and _has_row_per_choice(actions, shapes[0]) else 1
        self._newest: list[tuple[EllipsisType | int | slice, ...]] = [
            (..., *[-1] * (len(shape) - self._axes), *[slice(None)] * min(self._axes, len(shape)))
            for shape in shapes
        ]

    def read(self, observation: Nest) -> np.ndarray:
        pairs = zip(self._leaves, self._newest, strict=True)
        parts = [np.asarray(tree.pick(observation, leaf.path))[newest] for leaf, newest in pairs]
        return read(self._actions, parts[0] if len(parts) == 1 else tuple(parts))

    def read_tensors(self, view: Tensors) -> tf.Tensor:
        parts = []
        for leaf, newest in zip(self._leaves, self._newest, strict=True):
            flags = tf.cast(view[leaf.name], tf.bool)
            parts.append(flags[newest] if len(leaf.column.shape) > self._axes else flags)
        if self._axes == 1:
            return concat(parts)
        return reshape_last(parts[0], 2, [self._actions.discrete_size])


def _joined(actions: Actions, mask: Nest) -> np.ndarray:
    if type(mask) is np.ndarray and mask.dtype != object:
        if _has_row_per_choice(actions, mask.shape):
            return mask.reshape(*mask.shape[:-2], actions.discrete_size)
        return mask
    if not _is_nested(mask):
        return _joined(actions, np.asarray(mask, float))
    parts = [np.atleast_1d(np.asarray(part)) for part in _parts(mask)]
    is_whole = sum(part.shape[-1] for part in parts) == actions.discrete_size
    if isinstance(mask, Mapping) or (is_whole and (isinstance(mask, tuple) or len(mask) > 1)):
        return np.concatenate(parts, -1)
    return np.stack([_joined(actions, row) for row in mask])  # the rows of a batch


def _is_nested(mask: object) -> bool:
    if isinstance(mask, list | tuple) or (type(mask) is np.ndarray and mask.dtype == object):
        return not all(map(np.isscalar, mask))
    return isinstance(mask, Mapping)


def _parts(mask: Nest) -> list[Nest]:
    """Its arrays, in the order of the action's. A continuous part has None."""
    if not _is_nested(mask):
        return [] if mask is None else [mask]
    inner = [mask[key] for key in keys.in_order(mask)] if isinstance(mask, Mapping) else mask
    return [part for each in inner for part in _parts(each)]


def _has_row_per_choice(actions: Actions, shape: Sequence[int]) -> bool:
    sizes = actions.choice_sizes
    return len(shape) > 1 and len(sizes) > 1 and sizes == [shape[-1]] * shape[-2]


def _misfit(actions: Actions, found: str) -> str:
    return (
        f"An action mask for {actions.space} needs {actions.discrete_size} flags, one for each "
        f"option of each discrete action (two for a binary one), but got {found}."
    )
