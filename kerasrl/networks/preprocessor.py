"""Raw observations to what networks see, with the running statistics that this needs."""

import dataclasses
import functools
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.networks.dense import add_weight
from kerasrl.saving import migrations
from kerasrl.saving.weights import Store
from kerasrl.spaces import keys, tree
from kerasrl.spaces.actions import concat, reshape_last
from kerasrl.spaces.columns import Leaf, observation_leaves

_CLIP = 10.0
Values: TypeAlias = "tf.Tensor | np.ndarray"


class Normalizer(keras.Layer):
    """A running mean and variance. They are weights, so they travel with the policy.

    With `keeps_flags`, an entry passes unchanged for as long as it has only been 0 or 1.
    """

    def __init__(self, shape: tuple[int, ...], keeps_flags: bool = False) -> None:
        super().__init__(dtype="float32")
        self._keeps_flags = keeps_flags
        fixed = {"trainable": False, "autocast": False}
        # Count, mean and variance. float32 would stop counting at 2²⁴.
        self.moments = add_weight(self, "moments", np.zeros((3, *shape)), dtype="float64", **fixed)
        self.shift = add_weight(self, "shift", np.zeros(shape), **fixed)
        self.scale = add_weight(self, "scale", np.ones(shape), **fixed)
        self.built = True

    def observe(self, values: np.ndarray) -> None:
        """Takes in rows [B, *shape]."""
        if not len(values):
            return
        flags = ((values == 0) | (values == 1)).all(axis=0) & self._keeps_flags
        if flags.any():
            flags &= (self.shift.numpy() == 0) & (self.scale.numpy() == 1)
        new = len(values), values.mean(0, np.float64), values.var(0, np.float64)
        moments, shift, scale = _merged(np, self.moments.numpy(), new, flags)
        self.moments.assign(moments)
        self.shift.assign(np.asarray(shift, np.float32))
        self.scale.assign(np.asarray(scale, np.float32))

    def observe_tensors(self, values: tf.Tensor, is_real: tf.Tensor) -> None:
        """`observe` in a graph. Rows that are not real repeat a real one."""
        values, real = tf.cast(values, tf.float64), tf.cast(is_real, tf.float64)
        flags = tf.reduce_all((values == 0) | (values == 1), 0) & self._keeps_flags
        flags &= tf.equal(self.shift, 0) & tf.equal(self.scale, 1)
        count, real = tf.reduce_sum(real), tf.reshape(real, [-1, *[1] * len(self.shift.shape)])
        mean = tf.reduce_sum(real * values, 0) / count
        new = count, mean, tf.reduce_sum(real * (values - mean) ** 2, 0) / count
        merged = _merged(tf, tf.unstack(tf.convert_to_tensor(self.moments)), new, flags)
        for weight, value in zip((self.moments, self.shift, self.scale), merged, strict=True):
            weight.assign(tf.cast(value, weight.dtype))

    def standardize(self, values: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value((values - self.shift) * self.scale, -_CLIP, _CLIP)


def _merged(
    math: types.ModuleType, old: Sequence[Values], new: Sequence[Values], flags: Values
) -> tuple[Values, Values, Values]:
    """The moments of two sets of rows together, with the shift and scale. `math` is np or tf.

    `flags` marks entries that pass unchanged and are 0 or 1 in the new rows. One has been a flag
    all along if it also has the variance of one.
    """
    (count, mean, variance), (rows, new_mean, spread) = old, new
    flags = flags & (math.abs(variance - mean * (1 - mean)) < 1e-6)
    share, gap = rows / (count + rows), new_mean - mean
    variance = (1 - share) * (variance + share * gap**2) + share * spread
    mean = mean + share * gap
    deviation, one = math.sqrt(variance), math.ones_like(mean)
    constant = deviation <= 1e-7 * math.abs(mean) + 1e-12
    scale = 1 / math.where(constant | flags, one, deviation)
    return math.stack([count + rows, mean, variance]), math.where(flags, 0 * one, mean), scale


class NamesakeNormalizer(Normalizer):
    """Of a leaf whose keys join to another's name."""

    def load_own_variables(self, store: Store) -> None:
        if migrations.has_own_statistics(store):
            super().load_own_variables(store)


class Preprocessor(keras.Layer):
    """Nests a view's arrays as the space does, all as float32.

    Discrete values become one-hot, uint8 images are divided by their upper bound, and other Box
    values are standardised if `normalize` is true. Or it lists the keys to standardise, images
    too. Text is left out.
    """

    def __init__(
        self,
        space: Space,
        normalize: bool | Sequence[str | int],
        prefix: str = "observation",
        smallest_image: int = 0,
    ) -> None:
        super().__init__(dtype="float32")
        leaves = [_as_seen(leaf, smallest_image) for leaf in observation_leaves(space, prefix)]
        if texts := tree.texts(space):
            warnings.warn(
                f"The agent cannot read text, so it does not see "
                f"{', '.join(f'`{tree.joined((prefix, *path))}`' for path in texts)}. If the task "
                "depends on that, turn it into numbers with a wrapper.",
                stacklevel=2,
            )
        outline = keys.sortable(tree.outline(space))
        self.padded_parts = functools.partial(tree.padded_parts, space)
        self._layout = lambda: (outline, leaves)  # hidden from Keras's attribute tracking
        self._pooled: tuple[str, ...] = ()
        self.normalizers = {
            leaf.name: _normalizer_for(leaf, prefix) for leaf in _chosen(leaves, normalize)
        }
        self.built = True

    @property
    def leaves(self) -> list[Leaf]:
        return self._layout()[1]

    def observe(self, read: Callable[[str], np.ndarray]) -> None:
        """`read(name)` gives new rows of a leaf."""
        masks = {leaf.name: leaf.rows_marked_by for leaf in self.leaves}
        for name, normalizer in self.normalizers.items():
            names = self._pooled if name in self._pooled else (name,)
            rows, mask = np.concatenate([read(each) for each in names]), masks[name]
            normalizer.observe(rows[read(mask) != 0] if mask else rows)

    def pool(self, *names: str) -> None:
        """Gives these leaves the statistics of them all."""
        self._pooled = names

    def example(self) -> Any:
        """A prepared batch of one, for building networks."""
        return self.prepare({leaf.name: tf.constant(leaf.column.zeros(1)) for leaf in self.leaves})

    def prepare(self, view: dict[str, tf.Tensor]) -> Any:
        outline, leaves = self._layout()
        return tree.fill(outline, (self._masked(leaf, view) for leaf in leaves))

    def _masked(self, leaf: Leaf, view: dict[str, tf.Tensor]) -> tf.Tensor:
        """The features of a Sequence or a Graph keep a row each, and padding is zero."""
        values = self._prepare(leaf, view[leaf.name])
        if not leaf.rows_marked_by:
            return values
        if leaf.is_coded:
            length = leaf.column.shape[0]
            values = reshape_last(values, 1, [length, values.shape[-1] // length])
        mask = tf.cast(view[leaf.rows_marked_by], tf.float32)
        return values * mask[(..., *[None] * (len(values.shape) - len(mask.shape)))]

    def _prepare(self, leaf: Leaf, raw: tf.Tensor) -> tf.Tensor:
        if leaf.is_coded and leaf.column.size:
            sizes, starts = tree.choices(leaf.space)
            entries = reshape_last(tf.cast(raw, tf.int64), len(leaf.column.shape), [len(sizes)])
            if len(set(sizes)) == 1:
                codes = tf.one_hot(entries - starts, int(sizes[0]))
                return reshape_last(codes, 2, [int(sizes.sum())])
            offsets = tf.unstack(entries - starts, axis=-1)
            return concat([tf.one_hot(x, int(n)) for x, n in zip(offsets, sizes, strict=True)])
        values = tf.cast(raw, tf.float32)
        if leaf.name in self.normalizers:
            return self.normalizers[leaf.name].standardize(values)
        if leaf.column.image_axes and leaf.column.dtype == np.uint8:
            return values * (1 / max(float(leaf.space.high.max()), 1))
        return values


def _normalizer_for(leaf: Leaf, prefix: str) -> Normalizer:
    kind = Normalizer if leaf.name == tree.joined((prefix, *leaf.path)) else NamesakeNormalizer
    return kind(leaf.column.shape[bool(leaf.rows_marked_by) :], keeps_flags=True)


def _as_seen(leaf: Leaf, smallest_image: int) -> Leaf:
    if leaf.column.side >= smallest_image:
        return leaf
    return dataclasses.replace(leaf, column=dataclasses.replace(leaf.column, image_axes=None))


def _chosen(leaves: list[Leaf], normalize: bool | Sequence[str | int]) -> list[Leaf]:
    """Those to standardise. The key "a" stands for "a/b" too."""
    boxes = [leaf for leaf in leaves if isinstance(leaf.space, spaces.Box)]
    boxes = [leaf for leaf in boxes if leaf.rows_marked_by != ""]  # links stay whole numbers
    if isinstance(normalize, bool):
        return [leaf for leaf in boxes if normalize and not leaf.column.image_axes]
    under = [{tree.joined(leaf.path[: i + 1]) for i in range(len(leaf.path))} for leaf in boxes]
    known, wanted = sorted(set().union(*under)), set(map(str, normalize))
    if unknown := sorted(wanted.difference(known)):
        raise ValueError(
            f"`normalize_observations` names {unknown[0]!r}, but the observation has no Box under "
            f"that key. Give True, False{f', or some of {known}' if known else ''}."
        )
    return [leaf for leaf, names in zip(boxes, under, strict=True) if names & wanted]
