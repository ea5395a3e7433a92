"""Truncated Quantile Critics (Kuznetsov et al., arXiv:2005.04269).

The target pools every critic's quantiles and drops the highest, which controls overestimation
more finely than a minimum does. The default is two critics, where the paper has five.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.soft import SoftConfig, SoftPolicy
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import setting
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch


class TQC(Agent):
    """Truncated quantile critics: SAC with an ensemble of quantile critics."""

    takes = "bounded"

    class Config(SoftConfig):
        huber_delta: float = 1.0
        n_critics: int = setting(2, "The number of critics.", low=1, shapes=True)
        n_quantiles: int = setting(25, "Quantiles per critic.", low=1, shapes=True)
        top_quantiles_to_drop_per_net: int = setting(2, "Dropping more is more pessimistic.", low=0)

        def check(self) -> None:
            super().check()
            if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
                raise ValueError("`top_quantiles_to_drop_per_net` must be below `n_quantiles`.")

    def build_networks(self, make: Builder) -> None:
        config = self.config
        self.critic = make.critic([config.n_quantiles], takes_action=True, copies=config.n_critics)
        self.target_critic = Target(self.critic, config.tau)
        self.add_role("critic", self.critic)
        self.soft = SoftPolicy(self)
        self.actor, self.temperature = self.soft.make_actor(make)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.critic(observation, action), [0, 2])

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.soft.mean_value(lambda *x: self.q_of(*x)[None], observation, mask)

    def target_atoms(self, batch: Batch) -> tf.Tensor:
        """r + γ (z − α log π(a′|s′)) for the kept quantiles z, [B, M]."""
        action, log_prob = self.soft.sample(
            self.actor.policy(batch.next_observation, batch.next_mask)
        )
        quantiles = self.target_critic(batch.next_observation, action)  # [K, B, Z]
        kept = ops.lowest_atoms(quantiles, self.config.top_quantiles_to_drop_per_net)
        soft = kept - self.soft.alpha() * log_prob[:, None]
        return batch.with_bonus(self.soft.bonus).target_atoms(soft)

    def train_step(self, batch: Batch) -> Logs:
        atoms = self.target_atoms(batch)
        with tf.GradientTape() as tape:
            quantiles = self.critic(batch.observation, batch.action, training=True)
            critic_loss = ops.mean(
                tf.reduce_mean(ops.quantile_loss(quantiles, atoms, self.config.huber_delta), 0),
                batch.weight,
            )
        self.minimize(tape, critic_loss, "critic")

        with tf.GradientTape() as tape, ops.Slope() as slope:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            action, log_prob = self.soft.sample(policy)
            value = ops.judged(lambda a: self.q_of(batch.observation, a), action)  # nothing dropped
            actor_loss = ops.mean(self.soft.alpha() * log_prob - value, batch.weight)
        self.minimize(tape, actor_loss, "actor")

        q = tf.reduce_mean(quantiles, [0, 2])
        return {
            "loss": critic_loss + actor_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            **ops.q_figures(q),
            **slope.logs(),
            "td_error": tf.reduce_mean(atoms, 1) - q,
            **self.soft.update_temperature(-log_prob, batch),
        }
