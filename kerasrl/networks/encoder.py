"""From a prepared observation to one vector of features."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.networks.body import Body
from kerasrl.networks.pooling import pooler_for
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.spaces import tree
from kerasrl.spaces.actions import concat
from kerasrl.spaces.columns import Leaf

Convolutions = Sequence[tuple[int, int, int]]  # filters, kernel and stride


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
        convolutions: Convolutions | None = None,
    ) -> None:
        super().__init__()
        leaves = [x for x in preprocessor.leaves if x.column.size and x.rows_marked_by is None]
        paths = list(preprocessor.padded_parts())
        self._leaves, self._paths = lambda: leaves, lambda: paths  # hidden from Keras's tracking
        if paths:
            self.poolers = [pooler_for(tree.pick(preprocessor.example(), at), rng) for at in paths]
        self.cnns = [cnn_for(leaf, rng, convolutions) for leaf in leaves if leaf.column.image_axes]
        self.built = True

    def call(self, observation: Any) -> tf.Tensor:
        cnns, features = iter(self.cnns), []
        for leaf in self._leaves():
            value = tree.pick(observation, leaf.path)
            axes = leaf.column.image_axes
            features.append(next(cnns)(_channels_last(value, axes)) if axes else flatten(value))
        features += [
            self.poolers[i](tree.pick(observation, at)) for i, at in enumerate(self._paths())
        ]
        return concat(features)


class Trunk(keras.Layer):
    """An encoder and dense layers, as the encoder of several heads."""

    def __init__(self, encoder: keras.Layer, mlp: Body) -> None:
        super().__init__()
        self.encoder, self.mlp = encoder, mlp
        self.built = True

    def call(self, observation: Any, training: bool = False) -> tf.Tensor:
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
