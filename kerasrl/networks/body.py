"""What stands between an encoder's features and an actor's or critic's outputs."""

from collections.abc import Callable

import keras
import tensorflow as tf

# Lays out a weight [copies, ...] as [ensemble, members or 1, ...].
Arrange = Callable[[keras.Variable], tf.Tensor]


class Body(keras.Layer):
    """Maps [B, in] to [B, out]. It begins and ends with an affine layer.

    With `copies`, that many independent networks run as one batched product, from [B, in] or
    [copies, B, in] to [copies, B, out], and `copy=0` runs the first alone.
    """

    copies: int | None
    activation: Callable[[tf.Tensor], tf.Tensor]

    @property
    def output_bias(self) -> keras.Variable:
        raise NotImplementedError

    def first_layer(self) -> tuple[keras.Variable, keras.Variable]:
        """Its kernel and bias, which a team's critic applies itself so as not to copy inputs."""
        raise NotImplementedError

    def after_first(self, hidden: tf.Tensor, arrange: Arrange) -> tf.Tensor:
        """The rest, from the first layer's outputs [ensemble, members, B, H]."""
        raise NotImplementedError
