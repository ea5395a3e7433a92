"""MaxSQN, in this library's own formulation: Q-learning with a softmax policy, whose entropy is
a bonus in the target.

Soft Q-learning backs up the policy's mean value. This backs up the best action's, as DQN does,
and takes the lower of two critics against overestimation.
"""

from collections.abc import Mapping
from typing import ClassVar

import keras
import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.dqn import DQN, EXPLORATION
from kerasrl.agents.soft import Entropy, EntropyConfig
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import Rate, huber_setting
from kerasrl.exploration import Noise
from kerasrl.networks import ActionDistribution, Builder, Network, Target, run_together
from kerasrl.ops.batch import Batch
from kerasrl.spaces.actions import masked


class Twins(keras.Layer):
    """Two Q-networks, [2, B, A]. They are kept apart, so that acting and export need only one."""

    def __init__(self, first: Network, second: Network) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.built = True

    def call(self, observation: Observation, training: bool = False) -> tf.Tensor:
        return tf.stack(run_together([self.first, self.second], observation, training))


class MaxSQN(Agent):
    """Twin Q-networks and the policy softmax(Q₁ / α), for one discrete action."""

    takes = "one choice"

    class Config(EntropyConfig):
        game_defaults: ClassVar[Mapping[str, object]] = DQN.Config.game_defaults
        learning_rate: Rate = 1e-3
        anneal: float = 0.5
        normalize_rewards: bool = True
        exploration: Noise | None = (
            EXPLORATION  # the softmax alone drops an unlucky action for good
        )
        hidden_units: tuple[int, ...] = (128, 128)
        batch_size: int = 128
        train_freq: int = 4
        n_step: int = 3
        tau: float = 0.02
        target_entropy_fraction: float = 0.1
        huber_delta: float | None = huber_setting()

    def build_networks(self, make: Builder) -> None:
        self.q_network = Twins(make.critic([self.actions.size]), make.critic([self.actions.size]))
        self.target_network = Target(self.q_network, self.config.tau)
        self.add_role("q_network", self.q_network)
        self.soft = Entropy(self)
        self.temperature = self.soft.make_temperature()

    def policy_of(self, q: tf.Tensor, mask: Mask) -> ActionDistribution:
        return ActionDistribution(self.actions, q / tf.maximum(self.soft.alpha(), 1e-8), mask=mask)

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        q = self.q_network.first(observation)
        if explore:
            return self.policy_of(q, mask).sample(self.next_seed())
        return self.actions.best_choices(q, mask)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(tf.reduce_sum(self.q_network(observation) * action, -1), 0)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return super().value_of(observation, mask) + self.bonus(observation, mask)

    def distribution_of(self, observation: Observation, mask: Mask) -> ActionDistribution:
        return self.policy_of(self.q_network.first(observation), mask)

    def bonus(self, observation: Observation, mask: Mask) -> tf.Tensor:
        """α H(π), [B]."""
        policy = self.policy_of(self.q_network.first(observation), mask)
        return self.soft.alpha() * policy.entropy()

    def td_target(self, batch: Batch) -> tf.Tensor:
        """r + γ [min_k max_a Q′_k(s′, a) + α H(π(s′))]."""
        next_q = self.target_network(batch.next_observation)  # [2, B, A]
        best = tf.reduce_min(tf.reduce_max(masked(next_q, batch.next_mask), -1), 0)
        next_value = best + self.bonus(batch.next_observation, batch.next_mask)
        return batch.with_bonus(self.bonus).td_target(next_value)

    def train_step(self, batch: Batch) -> Logs:
        target = self.td_target(batch)
        with tf.GradientTape() as tape:
            every_q = self.q_network(batch.observation, training=True)
            q = tf.reduce_sum(every_q * batch.action, -1)  # [2, B]
            loss = ops.mean(ops.ensemble_loss(q, target, self.config.huber_delta), batch.weight)
        self.minimize(tape, loss, "q_network")
        logs = self.soft.update_temperature(self.policy_of(every_q[0], batch.mask).entropy(), batch)
        return logs | {"loss": loss, **ops.q_figures(q), "td_error": target - q[0]}
