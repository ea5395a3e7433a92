"""TD7's networks: learned embeddings, and an actor and critic that read a frozen copy of them."""

import keras
import tensorflow as tf

from kerasrl.base.types import Observation
from kerasrl.networks.builder import Builder, for_critic
from kerasrl.networks.encoder import flatten
from kerasrl.networks.network import Actor, Network
from kerasrl.networks.target import Target


def unit(values: tf.Tensor) -> tf.Tensor:
    """Divided by their mean size, so that an embedding can neither grow nor collapse."""
    return values / tf.maximum(tf.reduce_mean(tf.abs(values), -1, keepdims=True), 1e-8)


class Embeddings(keras.Layer):
    """z = unit(f(s)) from an observation, or z_a = g(z, a) from `z` and an action."""

    def __init__(self, make: Builder, size: int) -> None:
        super().__init__(autocast=False)
        (encoder, features), hidden = make.encoder(), make.config.hidden_units
        self.state = Network(encoder, make.mlp([features, *hidden, size]), [size])
        self.pair = make.mlp([size + make.actions.size, *hidden, size])
        self.size, self.built = size, True

    def call(self, inputs: Observation, action: tf.Tensor | None = None) -> tf.Tensor:
        if action is None:
            return unit(self.state(inputs))
        return self.pair(tf.concat([inputs, action], -1))


class _WithZ(keras.Layer):
    """An encoder's features, and then the frozen z."""

    def __init__(self, encoder: keras.Layer, frozen: Target) -> None:
        super().__init__(autocast=False)
        self.encoder, self.frozen, self.built = encoder, frozen, True

    def call(self, observation: Observation, training: bool = False) -> tf.Tensor:
        z = tf.stop_gradient(
            self.frozen(observation)
        )  # first: a memory keeps its last call's state
        features = flatten(self.encoder(observation, training=training))
        return tf.concat([tf.cast(features, tf.float32), z], -1)


class _Head(keras.Layer):
    """A body on [unit(Dense(s)), z], or with an action on [unit(Dense(s, a)), z, z_a]."""

    def __init__(
        self, make: Builder, frozen: Target, sizes: tuple[int, int, int], critics: int | None
    ) -> None:
        super().__init__(autocast=False)
        (features, size, action), self.frozen, self._sizes = sizes, frozen, tf.TensorShape(sizes)
        hidden = for_critic(make.config, "hidden_units") if critics else make.config.hidden_units
        self.first = make.mlp([features + action, size], copies=critics)
        inputs, outputs = (3 * size, 1) if critics else (2 * size, make.actions.size)
        self.body, self.built = make.body([inputs, *hidden, outputs], copies=critics), True

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        features, z, action = tf.split(inputs, self._sizes.as_list(), -1)
        if self.body.copies is None:
            return self.body(tf.concat([unit(self.first(features)), z], -1))
        embedded = tf.stack([tf.concat([z, self.frozen(z, action)], -1)] * self.body.copies)
        return self.body(
            tf.concat([unit(self.first(tf.concat([features, action], -1))), embedded], -1)
        )


def critic_over(make: Builder, frozen: Target, size: int) -> Network:
    """Twins. `frozen` is among its weights, so its target holds a copy one generation older."""
    encoder, features = make.encoder()
    head = _Head(make, frozen, (features, size, make.actions.size), critics=2)
    return Network(_WithZ(encoder, frozen), head, ())


def actor_over(make: Builder, frozen: Target, size: int) -> Actor:
    encoder, features = make.encoder()
    head = _Head(make, frozen, (features, size, 0), critics=None)
    return Actor(_WithZ(encoder, frozen), head, make.actions, squash=True, spread=None)
