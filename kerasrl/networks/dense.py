"""Dense layers, alone or as a stack of independent copies."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.networks.body import Arrange, Body


def initial_kernel(rng: np.random.Generator, shape: Sequence[int], gain: float | None) -> Any:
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


class MLP(Body):
    """Dense layers, with no activation at the end."""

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
        return self.kernels[0], self.biases[0]

    def after_first(self, hidden: tf.Tensor, arrange: Arrange) -> tf.Tensor:
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            kernel = tf.broadcast_to(arrange(kernel), [*hidden.shape[:2], *kernel.shape[1:]])
            hidden = tf.matmul(self.activation(hidden), kernel) + arrange(bias)[:, :, None]
        return hidden


def affine(inputs: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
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

    def __init__(self, sizes: Sequence[int], activation: Any, rng: np.random.Generator) -> None:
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
