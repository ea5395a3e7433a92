"""Bounds that values are held to."""

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base import replicas
from kerasrl.networks.dense import add_weight


class ValueRange(keras.Layer):
    """Clips values to the lowest and highest that it has been widened to."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        self.ends = add_weight(self, "ends", np.zeros(2), trainable=False)
        self.built = True

    def call(self, values: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(values, self.ends[0], self.ends[1])

    def widen(self, values: tf.Tensor) -> None:
        both = tf.concat([replicas.gathered(values), self.ends], 0)
        self.ends.assign(tf.stack([tf.reduce_min(both), tf.reduce_max(both)]))
