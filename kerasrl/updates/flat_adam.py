"""Adam with its moments in one vector, the default optimizer of small networks."""

import math
from typing import Any

import keras
import tensorflow as tf

from kerasrl.base import replicas


@keras.saving.register_keras_serializable("kerasrl")
class FlatAdam(keras.optimizers.Optimizer):
    """The same steps as `keras.optimizers.Adam` on its defaults, from fewer variables.

    A compiled call pays for each variable that it touches, and for small networks Adam's two per
    weight cost as much as the arithmetic.
    """

    beta_1, beta_2, epsilon = 0.9, 0.999, 1e-7
    most_weights = 20_000  # beyond this, joining the gradients costs more than it saves

    def __init__(self, learning_rate: Any = 1e-3, name: str = "adam", **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, name=name, **kwargs)

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._weights = lambda: variables  # hidden from Keras's attribute tracking
        size = sum(math.prod(variable.shape) for variable in variables)
        self.momentum = self.add_variable((size,), name="momentum")
        self.velocity = self.add_variable((size,), name="velocity")

    def apply(self, grads: list[Any], trainable_variables: Any = None) -> None:
        weights = self._weights()
        given = dict(zip(map(id, trainable_variables or weights), grads, strict=True))
        parts = [given.get(id(weight), tf.zeros(weight.shape)) for weight in weights]
        gradient = replicas.total(tf.concat([tf.reshape(part, [-1]) for part in parts], 0))
        rate = tf.convert_to_tensor(self.learning_rate, tf.float32)
        count = tf.cast(self.iterations + 1, tf.float32)
        momentum = self.momentum + (1 - self.beta_1) * (gradient - self.momentum)
        velocity = self.velocity + (1 - self.beta_2) * (tf.square(gradient) - self.velocity)
        unbiased = rate * tf.sqrt(1 - self.beta_2**count) / (1 - self.beta_1**count)
        steps = unbiased * momentum / (tf.sqrt(velocity) + self.epsilon)
        sizes = [math.prod(weight.shape) for weight in weights]
        for weight, step in zip(weights, tf.split(steps, sizes), strict=True):
            if id(weight) in given:
                kept = weight * (1 - rate * self.weight_decay) if self.weight_decay else weight
                moved = kept - tf.reshape(step, weight.shape)
                weight.assign(moved if weight.constraint is None else weight.constraint(moved))
        self.momentum.assign(momentum)
        self.velocity.assign(velocity)
        self.iterations.assign_add(1)
