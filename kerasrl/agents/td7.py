"""TD7 (Fujimoto et al., arXiv:2306.02451): TD3 over embeddings that predict the next state, with
prioritized replay and targets held to the range that they have had.

It updates between steps, not episodes, and leaves keeping the best policy to `KeepBest`.
One activation serves all networks, and the range of the targets always includes 0.
"""

from collections.abc import Iterator

import keras
import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.deterministic import DeterministicConfig, saturation, smoothed_target_action
from kerasrl.base.types import Logs, Observation
from kerasrl.config import setting
from kerasrl.exploration import Gaussian, Noise
from kerasrl.networks import Actor, Builder, Network, Target
from kerasrl.networks.builder import for_critic
from kerasrl.networks.encoder import flatten
from kerasrl.networks.value_range import ValueRange
from kerasrl.ops.batch import Batch
from kerasrl.replay import Prioritized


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
        # First, since a memory keeps its last call's state.
        z = tf.stop_gradient(self.frozen(observation))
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


class TD7(Agent):
    """TD3 with learned state and action embeddings, for continuous control."""

    takes = "bounded"

    class Config(DeterministicConfig):
        hidden_units: tuple[int, ...] = (256, 256)
        activation: str = "elu"
        tau: float = 1.0
        exploration: Noise | None = Gaussian(0.1)
        prioritized: bool | Prioritized = Prioritized(alpha=1.0, beta=0.0)  # with Huber, a mean
        huber_delta: float | None = 1.0
        policy_delay: int = 2
        target_noise: float = 0.2
        embedding_size: int = setting(
            256,
            "The size of the state embedding z and the state-action embedding z_a.",
            low=1,
            shapes=True,
        )
        target_update_interval: int = setting(
            250, "Updates between hard target network updates.", low=1
        )

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            yield "TD7 cannot warm start from another agent's actor", "squash inheritance"

    def build_networks(self, make: Builder) -> None:
        config, size = self.config, self.config.embedding_size

        def target(network: keras.Layer) -> Target:
            return Target(network, config.tau, every=config.target_update_interval)

        self.embeddings, self.value_range = Embeddings(make, size), ValueRange()
        self.frozen = target(self.embeddings)
        self.critic = critic_over(make, self.frozen, size)
        self.actor = actor_over(make, self.frozen, size)
        self.target_critic, self.target_actor = target(self.critic), target(self.actor)
        self.target_range = Target(self.value_range, 1.0, every=config.target_update_interval)
        self.add_role("critic", self.critic)
        self.add_role("actor", self.actor)
        self.add_role("embeddings", self.embeddings)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.critic(observation, action), 0)

    def embedding_loss(self, batch: Batch) -> tf.Tensor:
        """mean (z_a − sg z(s′))²."""
        following = tf.stop_gradient(self.embeddings(batch.next_observation))
        predicted = self.embeddings(self.embeddings(batch.observation), batch.action)
        return ops.mean(tf.reduce_mean(tf.square(predicted - following), -1), batch.weight)

    def td_target(self, batch: Batch) -> tf.Tensor:
        """r + γ clip(min Q′(s′, π′(s′) + ε))."""
        config = self.config
        policy = self.actor.distribution(self.target_actor(batch.next_observation), batch.next_mask)
        noise = config.target_noise, config.target_noise_clip
        action = smoothed_target_action(policy, *noise, self.next_seed)
        next_q = self.target_critic(batch.next_observation, action)
        return batch.td_target(self.target_range(tf.reduce_min(next_q, 0)))

    def update_actor(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape, ops.Slope() as slope:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            action = policy.sample(self.next_seed(), 1.0)
            q = ops.judged(lambda a: tf.reduce_mean(self.critic(batch.observation, a), 0), action)
            loss = ops.mean(self.config.logit_penalty * saturation(policy) - q, batch.weight)
        self.minimize(tape, loss, "actor")
        return {"actor_loss": loss} | slope.logs()

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            embedding_loss = self.embedding_loss(batch)
        self.minimize(tape, embedding_loss, "embeddings")

        target = self.td_target(batch)
        self.value_range.widen(target * tf.sign(batch.weight))
        with tf.GradientTape() as tape:
            q = self.critic(batch.observation, batch.action, training=True)  # [2, B]
            errors = ops.huber_loss(q, tf.stack([target, target]), self.config.huber_delta)
            loss = ops.mean(tf.reduce_sum(errors, 0), batch.weight)
        self.minimize(tape, loss, "critic")

        return self.every(self.config.policy_delay, lambda: self.update_actor(batch)) | {
            "loss": loss,
            "critic_loss": loss,
            "embedding_loss": embedding_loss,
            **ops.q_figures(q),
            # Huber's loss is squared below 1, and there uniform draws give no bias.
            "td_error": tf.maximum(tf.reduce_max(tf.abs(q - target), 0), 1.0),
        }
