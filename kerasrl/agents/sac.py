"""Soft Actor-Critic (Haarnoja et al., arXiv:1812.05905; discrete: Christodoulou, arXiv:1910.07207).

A single discrete choice uses exact expectations, with a Q-value per action. Other choices reach
the critic as straight-through Gumbel samples.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.soft import ExactSoftConfig, SoftPolicy
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.spaces.actions import Actions


class SAC(Agent):
    """A stochastic actor that maximises return plus entropy, with twin critics."""

    class Config(ExactSoftConfig):
        pass

    def refusal(self, actions: Actions) -> str | None:
        return None if actions.bounded else "tanh needs finite bounds"

    def build_networks(self, make: Builder) -> None:
        self.soft = SoftPolicy(self)
        self.critic = self.soft.make_critic(make)
        self.target_critic = Target(self.critic, self.config.tau)
        self.add_role("critic", self.critic)
        self.actor, self.temperature = self.soft.make_actor(make)

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        return self.actor.policy(observation, mask).choose(explore, self.next_seed())

    def td_target(self, batch: Batch) -> tf.Tensor:
        """r + γ E[min Q′(s′, a′) − α log π(a′|s′)]."""
        policy = self.actor.policy(batch.next_observation, batch.next_mask)
        next_value, _ = self.soft.value(self.target_critic, batch.next_observation, policy)
        return batch.with_bonus(self.soft.bonus).td_target(next_value)

    def actor_loss(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """E[α log π(a|s) − min Q(s, a)], and the entropy of each row."""
        policy = self.actor.policy(batch.observation, batch.mask, training=True)
        value, entropy = self.soft.value(self.critic, batch.observation, policy)
        return -ops.mean(value, batch.weight), entropy

    def train_step(self, batch: Batch) -> Logs:
        target = self.td_target(batch)
        with tf.GradientTape() as tape:
            q = self.soft.taken(self.critic, batch)  # [2, B]
            critic_loss = ops.mean(ops.ensemble_loss(q, target), batch.weight)
        self.minimize(tape, critic_loss, "critic")

        with tf.GradientTape() as tape:
            actor_loss, entropy = self.actor_loss(batch)
        self.minimize(tape, actor_loss, "actor")

        return {
            "loss": critic_loss + actor_loss,
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "q_mean": q,
            "td_error": target - q[0],
            **self.soft.update_temperature(entropy, batch),
        }
