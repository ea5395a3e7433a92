"""An encoder with a head: the form of every actor and critic."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl.networks.dense import add_weight
from kerasrl.networks.distribution import ActionDistribution
from kerasrl.networks.encoder import flatten
from kerasrl.networks.typical import Typical
from kerasrl.spaces.actions import Actions


class Network(keras.Layer):
    """`network(observation)`, or `network(observation, action)`, gives [B, *output_shape].

    A head with copies gives [copies, B, *output_shape]. The copies share the encoder, and
    `copy=0` runs the first alone.
    """

    def __init__(
        self,
        encoder: keras.Layer,
        head: keras.Layer,
        output_shape: Sequence[int],
        typical: Typical | None = None,
    ) -> None:
        super().__init__(autocast=False)
        self.encoder, self.head = encoder, head
        self.typical = lambda: typical  # hidden from Keras's attribute tracking
        self._shape = tf.TensorShape(output_shape)
        self.built = True

    def call(
        self, observation: Any, action: Any = None, training: bool = False, **options: Any
    ) -> tf.Tensor:
        return self.from_features(self.encode(observation, training), action, **options)

    def encode(self, observation: Any, training: bool = False) -> tf.Tensor:
        return tf.cast(flatten(self.encoder(observation, training=training)), tf.float32)

    def from_features(self, features: tf.Tensor, action: Any = None, **options: Any) -> tf.Tensor:
        if action is not None and (typical := self.typical()):
            values, choices = tf.split(action, [len(typical.middle), -1], -1)
            action = tf.concat([typical.seen(values), choices], -1)
        inputs = features if action is None else tf.concat([features, action], -1)
        outputs = self.head(inputs, **options)
        if len(self._shape) == 1:
            return outputs
        return tf.reshape(outputs, [*outputs.shape[:-2], -1, *self._shape])


class Actor(Network):
    """A network whose outputs define a distribution over actions.

    `spread` is None for deterministic continuous actions, "learned" for one log σ per dimension
    that starts at `log_std`, or "predicted" for a log σ from the head, within `log_std_range`.
    `by_option` gives each option of a discrete action its own continuous actions.
    """

    def __init__(
        self,
        encoder: keras.Layer,
        head: keras.Layer,
        actions: Actions,
        *,
        squash: bool,
        spread: str | None,
        log_std: float = 0.0,
        log_std_range: tuple[float, float] = (-20.0, 2.0),
        copies: int | None = None,
        clip: bool = False,
        typical: Typical | None = None,
        by_option: bool = False,
    ) -> None:
        typical = typical.before_tanh() if typical and squash else typical
        super().__init__(encoder, head, [self.output_size(actions, spread, by_option)], typical)
        self.actions, self.squash, self.log_std_range = actions, squash, log_std_range
        self.clip, self.by_option = clip, by_option
        self.spread = spread if actions.continuous_size else None
        if actions.start.any() and not typical:  # or every action would be clipped to the bound
            bias = head.output_bias.numpy()
            bias[..., : actions.continuous_size] += actions.start
            head.output_bias.assign(bias)
        if self.spread == "learned":
            start = np.full((*([copies, 1] if copies else []), actions.continuous_size), log_std)
            self.log_std = add_weight(self, "log_std", start, autocast=False)

    @staticmethod
    def output_size(actions: Actions, spread: str | None, by_option: bool = False) -> int:
        further = (spread == "predicted") + by_option * actions.discrete_size
        return actions.size + further * actions.continuous_size

    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> ActionDistribution:
        """The distribution that this actor's outputs, or its target's, stand for."""
        log_std = tf.convert_to_tensor(self.log_std) if self.spread == "learned" else None
        if self.spread == "predicted":
            outputs, log_std = tf.split(outputs, [self.actions.size, -1], axis=-1)
            log_std = tf.clip_by_value(log_std, *self.log_std_range)
        shifts, actions = None, self.actions
        if self.by_option:
            outputs, shifts = tf.split(outputs, [actions.size, -1], axis=-1)
            shifts = tf.reshape(shifts, [-1, actions.discrete_size, actions.continuous_size])
        if typical := self.typical():
            shifts = None if shifts is None else typical.radius * shifts
            values, logits = self.actions.split(outputs)
            outputs = self.actions.join(typical.middle + typical.radius * values, logits)
            log_std = None if log_std is None else log_std + np.log(typical.radius)
        return ActionDistribution(actions, outputs, log_std, mask, self.squash, self.clip, shifts)

    def policy(self, observation: Any, mask: Any, training: bool = False) -> ActionDistribution:
        return self.distribution(self(observation, training=training), mask)


def run_together(networks: Sequence[Network], observation: Any, training: bool) -> list[tf.Tensor]:
    """Each network's output, with a shared encoder run once."""
    features: dict[int, tf.Tensor] = {}
    for network in networks:
        if id(network.encoder) not in features:
            features[id(network.encoder)] = network.encode(observation, training)
    return [network.from_features(features[id(network.encoder)]) for network in networks]
