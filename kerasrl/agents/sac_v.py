"""The first Soft Actor-Critic (Haarnoja et al., arXiv:1801.01290), with a state-value network.

Only V has a target. Unlike in the paper, α is learned by default, and is not folded into the
scale of the reward.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.soft import ExactSoftConfig, SoftPolicy
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch


class SACV(Agent):
    """SAC whose twin Q-functions bootstrap from a learned soft value."""

    takes = "bounded"

    class Config(ExactSoftConfig):
        pass

    def build_networks(self, make: Builder) -> None:
        self.soft = SoftPolicy(self)
        self.critic = self.soft.make_critic(make)
        self.value_network = make.critic()
        self.target_value = Target(self.value_network, self.config.tau)
        self.add_role("critic", self.critic)
        self.add_role("value_critic", self.value_network)
        self.actor, self.temperature = self.soft.make_actor(make)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return self.soft.of_twins(self.soft.of_action(self.critic, observation, action))

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.value_network(observation)

    def td_target(self, batch: Batch) -> tf.Tensor:
        """r + γ V′(s′)."""
        next_value = self.target_value(batch.next_observation)
        return batch.with_bonus(self.soft.bonus).td_target(next_value)

    def train_step(self, batch: Batch) -> Logs:
        target = self.td_target(batch)
        with tf.GradientTape() as tape:
            q = self.soft.taken(self.critic, batch)  # [2, B]
            critic_loss = ops.mean(
                ops.ensemble_loss(q, target, self.config.huber_delta), batch.weight
            )
        self.minimize(tape, critic_loss, "critic")

        with tf.GradientTape() as tape, ops.Slope() as slope:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            soft_value, entropy = self.soft.value(self.critic, batch.observation, policy)
            actor_loss = -ops.mean(soft_value, batch.weight)
        self.minimize(tape, actor_loss, "actor")

        with tf.GradientTape() as tape:
            value = self.value_network(batch.observation, training=True)
            value_loss = ops.mean(
                ops.huber_loss(value, soft_value, self.config.huber_delta), batch.weight
            )
        self.minimize(tape, value_loss, "value_critic")

        return {
            "loss": critic_loss + actor_loss + value_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "value_loss": value_loss,
            **ops.q_figures(q),
            **slope.logs(),
            "td_error": target - q[0],
            **self.soft.update_temperature(entropy, batch),
        }
