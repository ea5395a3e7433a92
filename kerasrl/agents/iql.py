"""Implicit Q-learning (Kostrikov et al., arXiv:2110.06169), for logged episodes.

Q is never asked about an action outside the logs. V learns an upper expectile of it, and the actor
copies the logged actions, each weighted by its advantage. Unlike in the paper, advantages are
divided by their spread, so that `beta` does not depend on the env's units, and continuous actions
are fitted by squared error, which gives the same mean as a normal of one σ for all states.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base import replicas
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import CriticConfig, OffPolicyConfig, Rate, setting
from kerasrl.exploration import Noise
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch

_LARGEST_WEIGHT = 100.0


class IQL(Agent):
    """Implicit Q-learning, for offline data with discrete or continuous actions."""

    class Config(CriticConfig, OffPolicyConfig):
        learning_rate: Rate = 1e-3
        hidden_units: tuple[int, ...] = (128, 128)
        normalize_rewards: bool = True
        tau: float = 0.02
        exploration: Noise | None = None
        expectile: float = setting(
            0.7,
            "V's expectile: ½ values the behaviour policy, and 1 its best actions.",
            above=0,
            high=1,
        )
        beta: float = setting(3.0, "The actor's weights are exp(β × advantage). 0 is BC.", low=0)
        normalize_advantage: bool = setting(True, "Divide advantages by their root mean square.")

    def build_networks(self, make: Builder) -> None:
        self.critic = make.critic(takes_action=True, copies=2)
        self.value_network = make.critic()
        self.actor = make.actor(squash=self.actions.bounded, spread=None)
        self.target_critic = Target(self.critic, self.config.tau)
        self.add_role("critic", self.critic)
        self.add_role("value_critic", self.value_network)
        self.add_role("actor", self.actor)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.critic(observation, action), 0)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.value_network(observation)

    def imitation_weights(self, advantage: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        if self.config.normalize_advantage:
            advantage *= tf.math.rsqrt(replicas.mean(ops.mean(advantage**2, weight)) + 1e-12)
        return tf.minimum(tf.exp(self.config.beta * advantage), _LARGEST_WEIGHT)

    def train_step(self, batch: Batch) -> Logs:
        logged_q = tf.reduce_min(self.target_critic(batch.observation, batch.action), 0)
        with tf.GradientTape() as tape:
            advantage = logged_q - self.value_network(batch.observation, training=True)
            side = tf.where(advantage < 0, 1 - self.config.expectile, self.config.expectile)
            value_loss = ops.mean(side * advantage**2, batch.weight)
        self.minimize(tape, value_loss, "value_critic")

        weights = self.imitation_weights(advantage, batch.weight)
        with tf.GradientTape() as tape:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            actor_loss = ops.mean(weights * policy.imitation_loss(batch.action), batch.weight)
        self.minimize(tape, actor_loss, "actor")

        target = batch.td_target(self.value_network(batch.next_observation))
        with tf.GradientTape() as tape:
            q = self.critic(batch.observation, batch.action, training=True)  # [2, B]
            loss = ops.mean(ops.ensemble_loss(q, target, self.config.huber_delta), batch.weight)
        self.minimize(tape, loss, "critic")
        losses = {"critic_loss": loss, "value_loss": value_loss, "actor_loss": actor_loss}
        return {"loss": loss, "td_error": target - q[0]} | losses | ops.q_figures(q)
