"""Dense layers, plain, noisy or normalized: the bodies between an encoder and the outputs."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Lays out a weight [copies, ...] as [ensemble, members or 1, ...].
Arrange = Callable[[keras.Variable], tf.Tensor]
Dense = Callable[[int, tf.Tensor], tf.Tensor]  # applies the layer of that number
_EXPANSION = 4


def initial_kernel(
    rng: np.random.Generator, shape: Sequence[int], gain: float | None
) -> np.ndarray:
    """Orthogonal times `gain`, or without one uniform in ±1/√inputs. The shape ends (in, out)."""
    *stack, inputs, outputs = shape
    if gain is None:
        return rng.uniform(-1, 1, shape) / math.sqrt(inputs)
    q, r = np.linalg.qr(rng.standard_normal((*stack, max(inputs, outputs), min(inputs, outputs))))
    q = gain * q * np.sign(np.diagonal(r, axis1=-2, axis2=-1))[..., None, :]
    return q if inputs >= outputs else np.swapaxes(q, -1, -2)


def add_weight(layer: keras.Layer, name: str, value: Any, **options: Any) -> keras.Variable:
    """A weight that starts at `value`. Drawing it with NumPy leaves global seeds alone."""
    return layer.add_weight(
        shape=np.shape(value),
        initializer=lambda shape, dtype: np.asarray(value, dtype),
        name=name,
        **options,
    )


class MLP(keras.Layer):
    """Dense layers from [B, in] to [B, out], with no activation at the end.

    With `copies`, that many independent networks run as one batched product, from [B, in] or
    [copies, B, in] to [copies, B, out], and `copy=0` runs the first alone.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str,
        rng: np.random.Generator,
        *,
        copies: int | None = None,
        output_gain: float | None = None,
        unit_norm: bool = False,
    ) -> None:
        super().__init__()
        self.activation = keras.activations.get(activation)
        self.copies = copies
        self.kernels, self.biases = [], []
        stack = () if copies is None else (copies,)
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            is_last = depth == len(sizes) - 2  # float32 even under mixed precision
            gain = output_gain if is_last else output_gain and math.sqrt(2)
            kernel = initial_kernel(rng, (*stack, inputs, outputs), gain)
            bias = rng.uniform(-1, 1, (*stack, outputs)) / math.sqrt(inputs) * (gain is None)
            how: dict[str, object] = {"autocast": not is_last}
            if unit_norm and not is_last:
                kernel /= np.linalg.norm(kernel, axis=-2, keepdims=True)
                how["constraint"] = keras.constraints.UnitNorm(axis=-2)
            self.kernels.append(add_weight(self, f"kernel_{depth}", kernel, **how))
            self.biases.append(add_weight(self, f"bias_{depth}", bias, autocast=not is_last))
        self.built = True

    def call(self, inputs: tf.Tensor, copy: int | None = None) -> tf.Tensor:
        for depth, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            if copy is not None:
                kernel, bias = kernel[copy], bias[copy]
            inputs = affine(self.activation(inputs) if depth else inputs, kernel, bias)
        return inputs

    @property
    def output_bias(self) -> keras.Variable:
        return self.biases[-1]

    def first_layer(self) -> tuple[keras.Variable, keras.Variable]:
        """Its kernel and bias, which a team's critic applies itself so as not to copy inputs."""
        return self.kernels[0], self.biases[0]

    def after_first(self, hidden: tf.Tensor, arrange: Arrange) -> tf.Tensor:
        """The rest, from the first layer's outputs [ensemble, members, B, H]."""
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            kernel = tf.broadcast_to(arrange(kernel), [*hidden.shape[:2], *kernel.shape[1:]])
            hidden = tf.matmul(self.activation(hidden), kernel) + arrange(bias)[:, :, None]
        return hidden


def affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    kernel, bias = tf.convert_to_tensor(kernel), tf.convert_to_tensor(bias)
    inputs = tf.cast(inputs, kernel.dtype)
    if len(kernel.shape) == 2:
        return tf.nn.bias_add(tf.matmul(inputs, kernel), bias)
    if len(inputs.shape) == 2:  # XLA would broadcast by transposing the result
        inputs = tf.stack([inputs] * kernel.shape[0])
    return tf.matmul(inputs, kernel) + tf.expand_dims(bias, 1)


class NoisyMLP(MLP):
    """Weights with learned, factorised Gaussian noise (Fortunato et al., arXiv:1706.10295).

    Each row draws its own noise. Without a `seed` there is none.
    """

    def __init__(self, sizes: Sequence[int], activation: str, rng: np.random.Generator) -> None:
        super().__init__(sizes, activation, rng)
        self.kernel_scales, self.bias_scales = [], []
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            start = np.full((inputs, outputs), 0.5 / math.sqrt(inputs))
            casts = {"autocast": depth < len(sizes) - 2}
            self.kernel_scales.append(add_weight(self, f"noise_kernel_{depth}", start, **casts))
            self.bias_scales.append(add_weight(self, f"noise_bias_{depth}", start[0], **casts))

    def call(self, inputs: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        if seed is None:
            return super().call(inputs)
        sizes = [size for kernel in self.kernels for size in kernel.shape]
        normal = tf.random.stateless_normal([tf.shape(inputs)[0], sum(sizes)], seed)
        noise = tf.split(tf.sign(normal) * tf.sqrt(tf.abs(normal)), sizes, 1)
        for depth, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            inputs = tf.cast(self.activation(inputs) if depth else inputs, kernel.dtype)
            before, after = (tf.cast(part, kernel.dtype) for part in noise[2 * depth :][:2])
            spread = self.kernel_scales[depth], self.bias_scales[depth]
            offset = affine(inputs * before, *spread) * after
            inputs = tf.matmul(inputs, kernel) + (bias + offset)  # oneDNN misfuses bias, then sum
        return inputs


def layer_norm(inputs: tf.Tensor) -> tf.Tensor:
    """With no gain or offset: they cost a third of a small update, and dense layers have both."""
    inputs = tf.cast(inputs, tf.float32)
    centred = inputs - tf.reduce_mean(inputs, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5)


class NormalizedMLP(MLP):
    """Dense layers with a LayerNorm before each activation, as in PQN (arXiv:2407.04811).

    That keeps values in bounds far from the data.
    """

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
