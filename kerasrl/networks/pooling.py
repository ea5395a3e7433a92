"""From a padded set or graph to one vector, which no reordering or padding changes."""

import math
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.types import Nest
from kerasrl.networks.dense import MLP
from kerasrl.networks.normalized import layer_norm
from kerasrl.spaces.actions import concat
from kerasrl.spaces.padding import LINKS

_WIDTH, _ROUNDS = 32, 3


def pooler_for(example: Mapping[str, Nest], rng: np.random.Generator) -> keras.Layer:
    return (SetEncoder if "items" in example else GraphEncoder)(example, rng)


class SetEncoder(keras.Layer):
    """Deep sets (Zaheer et al., arXiv:1703.06114): one network for every item, then `_pooled`."""

    def __init__(self, example: Mapping[str, Nest], rng: np.random.Generator) -> None:
        super().__init__()
        self.each = _mlp(rng, _rows(example["items"]).shape[-1], 2 * _WIDTH, _WIDTH)
        self.built = True

    def call(self, inputs: Mapping[str, Nest]) -> tf.Tensor:
        return _pooled(_per_row(self.each, _rows(inputs["items"])), inputs["mask"])


class GraphEncoder(keras.Layer):
    """Message passing (Gilmer et al., arXiv:1704.01212). Both ends of a link get its message."""

    def __init__(self, example: Mapping[str, Nest], rng: np.random.Generator) -> None:
        super().__init__(autocast=False)  # half precision cannot count to every node
        self.embed = _mlp(rng, _rows(example["nodes"]).shape[-1], _WIDTH, _WIDTH)
        rounds = range(_ROUNDS * (LINKS in example))
        self.of_edge = [_mlp(rng, _rows(example["edges"]).shape[-1], _WIDTH) for _ in rounds]
        self.of_ends = [_mlp(rng, _WIDTH, 2 * _WIDTH) for _ in rounds]
        self.update = [_mlp(rng, 3 * _WIDTH, _WIDTH) for _ in rounds]
        self.built = True

    def call(self, inputs: Mapping[str, Nest]) -> tf.Tensor:
        nodes = _per_row(self.embed, _rows(inputs["nodes"]))  # [B, N, W]
        if not self.update:
            return _pooled(nodes, inputs["node_mask"])
        # Products with [B, E, 2N] stand in for gathers and scatters: every runtime has them, and
        # they sum in a fixed order. Padded links are rows of zeros.
        ends = tf.one_hot(tf.cast(inputs[LINKS], tf.int32), nodes.shape[1])
        ends = tf.concat(tf.unstack(ends, axis=2), -1) * tf.expand_dims(inputs["edge_mask"], -1)
        edges = _rows(inputs["edges"])
        for of_edge, of_ends, update in zip(self.of_edge, self.of_ends, self.update, strict=True):
            as_ends = tf.concat(tf.split(_per_row(of_ends, layer_norm(nodes)), 2, -1), 1)
            messages = tf.nn.relu(tf.matmul(ends, as_ends) + _per_row(of_edge, edges))
            sent, received = tf.split(tf.matmul(ends, messages, transpose_a=True), 2, 1)
            nodes += tf.nn.relu(_per_row(update, tf.concat([nodes, sent, received], -1)))
        return _pooled(layer_norm(nodes), inputs["node_mask"])


def _pooled(rows: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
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
