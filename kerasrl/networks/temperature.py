"""The weight of entropy in maximum-entropy methods."""

import math

import keras
import tensorflow as tf

from kerasrl import ops
from kerasrl.networks.dense import add_weight


class Temperature(keras.Layer):
    """A learned α, kept positive by storing its logarithm."""

    def __init__(self, initial: float) -> None:
        super().__init__(dtype="float32")
        self.log_alpha = add_weight(self, "log_alpha", math.log(initial), autocast=False)
        self.built = True

    def value(self) -> tf.Tensor:
        return tf.stop_gradient(tf.exp(self.log_alpha))

    def cap(self, most: tf.Tensor | float) -> None:
        self.log_alpha.assign(tf.minimum(self.log_alpha, tf.math.log(most)))

    def loss(self, entropy: tf.Tensor, target_entropy: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        """α × sg(H − H̄): α falls while the entropy is above its target."""
        return tf.exp(self.log_alpha) * tf.stop_gradient(ops.mean(entropy - target_entropy, weight))
