"""From a prepared observation to one vector of features."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.types import Nest, Observation
from kerasrl.networks.dense import MLP, layer_norm
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.spaces import tree
from kerasrl.spaces.actions import concat
from kerasrl.spaces.columns import Leaf
from kerasrl.spaces.padding import LINKS, MASKS

Convolutions = Sequence[tuple[int, int, int]]  # filters, kernel and stride
WIDTH, _ROUNDS = 32, 3  # of the networks for sets and graphs
_KEPT = 6  # arrays of that width for each row and round, which the gradient needs
_FEW_NODES = 32


def flatten(tensor: tf.Tensor) -> tf.Tensor:
    return (
        tensor if len(tensor.shape) == 2 else tf.reshape(tensor, [-1, math.prod(tensor.shape[1:])])
    )


class Encoder(keras.Layer):
    """The default encoder: a network for each image, set or graph, and the rest flattened."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        rng: np.random.Generator,
        convolutions: Convolutions | None,
        ordered: bool,
        skipped: Sequence[tree.Path] = (),
    ) -> None:
        super().__init__()
        leaves = [x for x in preprocessor.leaves if x.column.size and x.rows_marked_by is None]
        leaves = [x for x in leaves if not any(x.path[: len(at)] == at for at in skipped)]
        paths = [at for at in preprocessor.padded_parts() if at not in skipped]
        self._leaves, self._paths = lambda: leaves, lambda: paths  # hidden from Keras's tracking
        if paths:
            example = preprocessor.example()
            self.poolers = [pooler_for(tree.pick(example, at), rng, ordered) for at in paths]
        self.cnns = [cnn_for(leaf, rng, convolutions) for leaf in leaves if leaf.column.image_axes]
        self.built = True

    def call(self, observation: Observation) -> tf.Tensor:
        return concat(self.parts(observation))

    def parts(self, observation: Observation) -> list[tf.Tensor]:
        cnns, features = iter(self.cnns), []
        for leaf in self._leaves():
            value = tree.pick(observation, leaf.path)
            axes = leaf.column.image_axes
            features.append(next(cnns)(_channels_last(value, axes)) if axes else flatten(value))
        features += [
            self.poolers[i](tree.pick(observation, at)) for i, at in enumerate(self._paths())
        ]
        return features


class Trunk(keras.Layer):
    """An encoder and dense layers, as the encoder of several heads."""

    def __init__(self, encoder: keras.Layer, mlp: MLP) -> None:
        super().__init__()
        self.encoder, self.mlp = encoder, mlp
        self.built = True

    def call(self, observation: Observation, training: bool = False) -> tf.Tensor:
        return self.mlp.activation(self.mlp(flatten(self.encoder(observation, training=training))))


def _channels_last(images: tf.Tensor, axes: tuple[int, int]) -> tf.Tensor:
    rank = len(images.shape)
    plane = [rank + axis for axis in axes]
    order = [0, *plane, *(axis for axis in range(1, rank) if axis not in plane)]
    images = images if order == sorted(order) else tf.transpose(images, order)
    return tf.reshape(images, [-1, *images.shape[1:3], math.prod(images.shape[3:])])


def _usual_layers(side: int) -> tuple[Convolutions, int]:
    """The DQN network of Mnih et al. (2015) from 36 pixels up, and smaller ones below."""
    if side >= 36:
        halvings = max(math.ceil(math.log2(side / 128)), 0)
        return [(32, 8, 4), (64, 4, 2), *[(64, 3, 2)] * halvings, (64, 3, 1)], 512
    return ([(32, 4, 2), (32, 3, 1)], 256) if side >= 16 else ([(16, 3, 1)], 128)


def cnn_for(leaf: Leaf, rng: np.random.Generator, chosen: Convolutions | None) -> keras.Sequential:
    height, width = (leaf.column.shape[axis] for axis in leaf.column.image_axes or ())
    plan, units = _usual_layers(side := leaf.column.side)
    plan = plan if chosen is None else chosen
    for _, kernel, stride in plan:
        if kernel > side:
            raise ValueError(
                f"`convolutions` has a kernel of {kernel} where the {height}×{width} image "
                f"`{leaf.name}` has a side of {side} left. Use smaller kernels or strides."
            )
        side = (side - kernel) // stride + 1

    def options() -> dict[str, Any]:
        initializer = keras.initializers.HeUniform(int(rng.integers(2**30)))
        return {"activation": "relu", "kernel_initializer": initializer}

    channels = math.prod(leaf.column.shape) // (height * width)
    return keras.Sequential(
        [
            keras.Input((height, width, channels)),
            *(
                keras.layers.Conv2D(*sizes, data_format="channels_last", **options())
                for sizes in plan
            ),
            keras.layers.Flatten(data_format="channels_last"),
            keras.layers.Dense(units, **options()),
        ]
    )


class _Pooler(keras.Layer):
    def rows(self, inputs: Mapping[str, Nest]) -> tuple[tf.Tensor, tf.Tensor]:
        """The features [B, L, W] of each item or node, and which are real."""
        raise NotImplementedError

    def call(self, inputs: Mapping[str, Nest]) -> tf.Tensor:
        return pooled(*self.rows(inputs))


class SequenceEncoder(_Pooler):
    """A `SetEncoder` whose items also see where they stand, and the item before them."""

    def __init__(self, example: Mapping[str, Nest], rng: np.random.Generator) -> None:
        super().__init__(autocast=False)  # half precision cannot count to every item
        items = _rows(example["items"])
        self.of_item = _mlp(rng, items.shape[-1], 2 * WIDTH)
        sizes = _places(items, example["mask"]).shape[-1], 2 * WIDTH
        # It starts weak, so that a task in which order means nothing is learned as from a set.
        self.of_place = MLP(sizes, "relu", rng, output_gain=0.3)
        self.each = _mlp(rng, 2 * WIDTH, WIDTH)
        self.built = True

    def rows(self, inputs: Mapping[str, Nest]) -> tuple[tf.Tensor, tf.Tensor]:
        items, mask = _rows(inputs["items"]), inputs["mask"]
        hidden = _per_row(self.of_item, items) + _per_row(self.of_place, _places(items, mask))
        return _per_row(self.each, tf.nn.relu(hidden)), mask


def _places(items: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """[B, L, ...]: the item before, nearness to each end, the share passed, and the index as waves.

    None of them depends on L, and all but the first stay within ±1 at any length.
    """
    mask, index = mask[..., None], np.arange(items.shape[1], dtype=np.float32)[:, None]
    count = tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1.0)
    angles = np.pi * index / 2 ** np.arange(7)
    fixed = np.concatenate([(1 + index) ** -2, np.cos(angles), np.sin(angles[:, 1:])], 1)
    before = tf.concat([items[:, :1], items], 1)[:, :-1]  # the first repeats itself
    to_last = 1 / tf.square(tf.maximum(count - index, 1.0))
    return tf.concat([before, to_last, index / count, mask * fixed.astype(np.float32)], -1)


def pooler_for(example: Mapping[str, Nest], rng: np.random.Generator, ordered: bool) -> _Pooler:
    """From a padded sequence or graph to one vector, which no padding changes."""
    if "items" not in example:
        return GraphEncoder(example, rng)
    return (SequenceEncoder if ordered else SetEncoder)(example, rng)


class SetEncoder(_Pooler):
    """Deep sets (Zaheer et al., arXiv:1703.06114): one network for every item, then `pooled`."""

    def __init__(self, example: Mapping[str, Nest], rng: np.random.Generator) -> None:
        super().__init__()
        self.each = _mlp(rng, _rows(example["items"]).shape[-1], 2 * WIDTH, WIDTH)
        self.built = True

    def rows(self, inputs: Mapping[str, Nest]) -> tuple[tf.Tensor, tf.Tensor]:
        return _per_row(self.each, _rows(inputs["items"])), inputs["mask"]


class GraphEncoder(_Pooler):
    """Message passing (Gilmer et al., arXiv:1704.01212). Both ends of a link get its message."""

    def __init__(self, example: Mapping[str, Nest], rng: np.random.Generator) -> None:
        super().__init__(autocast=False)  # half precision cannot count to every node
        self.embed = _mlp(rng, _rows(example["nodes"]).shape[-1], WIDTH, WIDTH)
        rounds = range(_ROUNDS * (LINKS in example))
        self.of_edge = [_mlp(rng, _rows(example["edges"]).shape[-1], WIDTH) for _ in rounds]
        self.of_ends = [_mlp(rng, WIDTH, 2 * WIDTH) for _ in rounds]
        self.update = [_mlp(rng, 3 * WIDTH, WIDTH) for _ in rounds]
        self.built = True

    def rows(self, inputs: Mapping[str, Nest]) -> tuple[tf.Tensor, tf.Tensor]:
        nodes = _per_row(self.embed, _rows(inputs["nodes"]))  # [B, N, W]
        if not self.update:
            return nodes, inputs["node_mask"]
        kind = _LinksByProduct if nodes.shape[1] <= _FEW_NODES else _LinksByIndex
        links = kind(tf.cast(inputs[LINKS], tf.int32), inputs["edge_mask"], nodes.shape[1])
        edges = _rows(inputs["edges"])
        for of_edge, of_ends, update in zip(self.of_edge, self.of_ends, self.update, strict=True):
            as_ends = tf.concat(tf.split(_per_row(of_ends, layer_norm(nodes)), 2, -1), 1)
            messages = tf.nn.relu(links.from_ends(as_ends) + _per_row(of_edge, edges))
            sent, received = tf.split(links.to_ends(messages), 2, 1)
            nodes += tf.nn.relu(_per_row(update, tf.concat([nodes, sent, received], -1)))
        return layer_norm(nodes), inputs["node_mask"]


class _LinksByProduct:
    """Sums between edges [B, E, W] and nodes [B, 2N, W], as senders and then as receivers.

    The cost is E × N, but for few nodes a product is faster than a gather and a scatter.
    """

    def __init__(self, links: tf.Tensor, mask: tf.Tensor, nodes: int) -> None:
        self._ends = tf.concat(tf.unstack(tf.one_hot(links, nodes), axis=2), -1) * mask[..., None]

    def from_ends(self, nodes: tf.Tensor) -> tf.Tensor:
        return tf.matmul(self._ends, nodes)

    def to_ends(self, edges: tf.Tensor) -> tf.Tensor:
        return tf.matmul(self._ends, edges, transpose_a=True)


class _LinksByIndex:
    """The same at a cost of E + N. The batch is taken as one graph."""

    def __init__(self, links: tf.Tensor, mask: tf.Tensor, nodes: int) -> None:
        self._mask, self._size = mask[..., None], 2 * nodes
        self._rows = tf.shape(links)[0] * self._size
        first = tf.range(0, self._rows, self._size)[:, None]
        self._ends = [tf.reshape(first + end * nodes + links[..., end], [-1]) for end in (0, 1)]

    def from_ends(self, nodes: tf.Tensor) -> tf.Tensor:
        sender, receiver = (tf.gather(tf.reshape(nodes, [-1, WIDTH]), at) for at in self._ends)
        return tf.reshape(sender + receiver, [-1, self._mask.shape[1], WIDTH])

    def to_ends(self, edges: tf.Tensor) -> tf.Tensor:
        edges = tf.reshape(edges * self._mask, [-1, WIDTH])
        sent, received = (tf.math.unsorted_segment_sum(edges, at, self._rows) for at in self._ends)
        return tf.reshape(sent + received, [-1, self._size, WIDTH])


def update_bytes(preprocessor: Preprocessor) -> int:
    """About what the sequences and graphs of one observation take up during an update."""
    parts = preprocessor.padded_parts().values()
    rows = sum(
        math.prod(part[mask].shape or ()) * (_ROUNDS if LINKS in part.spaces else 1)
        for part in parts
        for mask in MASKS.values()
        if mask in part.spaces
    )
    return rows * 4 * WIDTH * _KEPT


def pooled(rows: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """[B, 2W + 1]: the mean and the greatest of the real rows, and log(1 + their count)."""
    mask = tf.cast(mask, tf.float32)
    rows, count = tf.nn.relu(rows) * mask[..., None], tf.reduce_sum(mask, 1, keepdims=True)
    mean = tf.reduce_sum(rows, 1) / tf.maximum(count, 1.0)
    return tf.concat([mean, tf.reduce_max(rows, 1), tf.math.log(1 + count)], -1)


def _rows(parts: Nest) -> tf.Tensor:
    """[B, L, F], from arrays [B, L, ...]."""
    each = tf.nest.flatten(parts)
    return concat([tf.reshape(x, [-1, x.shape[1], math.prod(x.shape[2:])]) for x in each])


def _per_row(mlp: MLP, rows: tf.Tensor) -> tf.Tensor:
    outputs = mlp(tf.reshape(rows, [-1, rows.shape[-1]]))
    return tf.reshape(outputs, [-1, rows.shape[1], outputs.shape[-1]])


def _mlp(rng: np.random.Generator, *sizes: int) -> MLP:
    return MLP(sizes, "relu", rng)
