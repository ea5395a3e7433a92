"""Raw observations to what networks see, with the running statistics that this needs."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.networks.normalizer import ChannelNormalizer, Normalizer
from kerasrl.saving import migrations
from kerasrl.saving.weights import Store
from kerasrl.spaces import keys, precision, tree
from kerasrl.spaces.actions import concat, reshape_last
from kerasrl.spaces.columns import Column, Leaf, observation_leaves


class NamesakeNormalizer(Normalizer):
    """Of a leaf whose keys join to another's name."""

    def load_own_variables(self, store: Store) -> None:
        if migrations.has_own_statistics(store):
            super().load_own_variables(store)


class Preprocessor(keras.Layer):
    """Nests a view's arrays as the space does, all as float32.

    Discrete values become one-hot, uint8 images are divided by their upper bound, and other Box
    values are standardised if `normalize` is true. Or it lists the keys to standardise, images
    too. Text is left out. `lossless` is the setting `lossless_observations`. The rows of a Box at
    `items` share their statistics, and a row of zeros stays one.
    """

    def __init__(
        self,
        space: Space,
        normalize: bool | Sequence[str | int],
        prefix: str = "observation",
        smallest_image: int = 0,
        lossless: bool = True,
        items: tree.Path | None = None,
    ) -> None:
        super().__init__(dtype="float32")
        leaves = [_as_seen(leaf, smallest_image) for leaf in observation_leaves(space, prefix)]
        self._items = next((leaf.name for leaf in leaves if leaf.path == items), None)
        leaves = [_as_seen(x, math.inf) if x.name == self._items else x for x in leaves]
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
            leaf.name: _normalizer_for(leaf, prefix, lossless, leaf.name == self._items)
            for leaf in _chosen(leaves, normalize)
        }
        for leaf in leaves if lossless and normalize is True else ():
            if leaf.column.image_axes and leaf.column.dtype not in (np.uint8, bool):
                self.normalizers[leaf.name] = _by_channel(leaf.column)
        self.built = True

    @property
    def leaves(self) -> list[Leaf]:
        return self._layout()[1]

    def keeps_precision(self, name: str) -> bool:
        """Whether it reads more of this leaf than float32 holds."""
        return name in self.normalizers and self.normalizers[name].origin is not None

    def observe(self, read: Callable[[str], np.ndarray]) -> None:
        """`read(name)` gives new rows of a leaf."""
        masks = {leaf.name: leaf.rows_marked_by for leaf in self.leaves}
        for name, normalizer in self.normalizers.items():
            names = self._pooled if name in self._pooled else (name,)
            rows, mask = np.concatenate([read(each) for each in names]), masks[name]
            rows = rows[rows.any(-1)] if name == self._items else rows
            normalizer.observe(rows[read(mask) != 0] if mask else rows)

    def pool(self, *names: str) -> None:
        """Gives these leaves the statistics of them all."""
        self._pooled = names

    def example(self) -> Any:
        """A prepared batch of one, for building networks."""
        return self.prepare({leaf.name: tf.constant(leaf.column.zeros(1)) for leaf in self.leaves})

    def prepare(self, view: dict[str, tf.Tensor], keeps_wide: bool = False) -> Any:
        """With `keeps_wide`, a Box that float32 cannot hold is left for the caller to scale."""

        def prepared(leaf: Leaf) -> tf.Tensor:
            if keeps_wide and not leaf.is_coded and precision.is_wide(leaf.column.dtype):
                return tf.convert_to_tensor(view[leaf.name])
            return self._masked(leaf, view)

        outline, leaves = self._layout()
        return tree.fill(outline, map(prepared, leaves))

    def _masked(self, leaf: Leaf, view: dict[str, tf.Tensor]) -> tf.Tensor:
        """The features of a Sequence or a Graph keep a row each, and padding is zero."""
        values = self._prepare(leaf, view[leaf.name], view.get(precision.rest_of(leaf.name)))
        if leaf.name == self._items:
            raw = tf.cast(view[leaf.name], tf.float32)
            return values * tf.sign(tf.reduce_max(tf.abs(raw), -1, keepdims=True))
        if not leaf.rows_marked_by:
            return values
        if leaf.is_coded:
            length = leaf.column.shape[0]
            values = reshape_last(values, 1, [length, values.shape[-1] // length])
        mask = tf.cast(view[leaf.rows_marked_by], tf.float32)
        return values * mask[(..., *[None] * (len(values.shape) - len(mask.shape)))]

    def _prepare(self, leaf: Leaf, raw: tf.Tensor, rest: tf.Tensor | None) -> tf.Tensor:
        if leaf.is_coded and leaf.column.size:
            sizes, starts = tree.choices(leaf.space)
            entries = reshape_last(tf.cast(raw, tf.int64), len(leaf.column.shape), [len(sizes)])
            if len(set(sizes)) == 1:
                codes = tf.one_hot(entries - starts, int(sizes[0]))
                return reshape_last(codes, 2, [int(sizes.sum())])
            offsets = tf.unstack(entries - starts, axis=-1)
            return concat([tf.one_hot(x, int(n)) for x, n in zip(offsets, sizes, strict=True)])
        return self.scaled(leaf, raw, rest)

    def scaled(self, leaf: Leaf, raw: tf.Tensor, rest: tf.Tensor | None = None) -> tf.Tensor:
        """The values of a leaf that is not coded. `rest` is for those that come in halves."""
        if leaf.name in self.normalizers:
            return self.normalizers[leaf.name].standardize(raw, rest)
        values = tf.cast(raw, tf.float32)
        if leaf.column.image_axes and leaf.column.dtype == np.uint8:
            return values * (1 / max(float(leaf.space.high.max()), 1))
        return values


def _normalizer_for(leaf: Leaf, prefix: str, lossless: bool, has_rows: bool) -> Normalizer:
    kind = Normalizer if leaf.name == tree.joined((prefix, *leaf.path)) else NamesakeNormalizer
    shape, takes = leaf.column.shape[has_rows or bool(leaf.rows_marked_by) :], leaf.column.dtype
    return kind(shape, keeps_flags=True, compresses=lossless, takes=takes if lossless else None)


def _by_channel(image: Column) -> Normalizer:
    shape = list(image.shape)
    for axis in image.image_axes or ():
        shape[axis] = 1
    return ChannelNormalizer(tuple(shape), compresses=True, takes=image.dtype)


def _as_seen(leaf: Leaf, smallest_image: float) -> Leaf:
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
