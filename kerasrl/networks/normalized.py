"""Bodies with layer normalisation, which keeps values in bounds far from the data."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from kerasrl.networks.body import Arrange
from kerasrl.networks.dense import MLP, affine

Dense = Callable[[int, tf.Tensor], tf.Tensor]  # applies the layer of that number
_EXPANSION = 4


def layer_norm(inputs: tf.Tensor) -> tf.Tensor:
    """With no gain or offset: they cost a third of a small update, and dense layers have both."""
    inputs = tf.cast(inputs, tf.float32)
    centred = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5)


class NormalizedMLP(MLP):
    """Dense layers with a LayerNorm before each activation, as in PQN (arXiv:2407.04811)."""

    def call(self, inputs: tf.Tensor, copy: int | None = None) -> tf.Tensor:
        def pick(weight: keras.Variable) -> tf.Tensor:
            return tf.convert_to_tensor(weight) if copy is None else weight[copy]

        return self.after_first(affine(inputs, *map(pick, self.first_layer())), pick)

    def after_first(self, hidden: tf.Tensor, arrange: Arrange) -> tf.Tensor:
        def dense(depth: int, inputs: tf.Tensor) -> tf.Tensor:
            kernel, bias = arrange(self.kernels[depth]), arrange(self.biases[depth])
            return tf.matmul(tf.cast(inputs, kernel.dtype), kernel) + tf.expand_dims(bias, -2)

        return self.layers_after_first(hidden, dense)

    def layers_after_first(self, hidden: tf.Tensor, dense: Dense) -> tf.Tensor:
        for depth in range(1, len(self.kernels)):
            hidden = dense(depth, self.activation(layer_norm(hidden)))
        return hidden


class ResidualMLP(NormalizedMLP):
    """SimBa's (arXiv:2410.09754): a block x + Dense(act(Dense(LayerNorm x))) for each hidden size.

    A block is four times as wide inside. The last is followed by a LayerNorm.
    """

    @staticmethod
    def dense_sizes(sizes: Sequence[int]) -> Sequence[int]:
        inputs, *hidden, outputs = sizes
        return [inputs, hidden[0], *(n for w in hidden for n in (_EXPANSION * w, w)), outputs]

    def layers_after_first(self, hidden: tf.Tensor, dense: Dense) -> tf.Tensor:
        last = len(self.kernels) - 1
        for depth in range(1, last, 2):
            hidden += dense(depth + 1, self.activation(dense(depth, layer_norm(hidden))))
        return dense(last, layer_norm(hidden))
