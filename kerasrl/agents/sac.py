"""Soft Actor-Critic (Haarnoja et al., arXiv:1812.05905; discrete: Christodoulou, arXiv:1910.07207).

A single discrete choice uses exact expectations, with a Q-value per action. Other choices reach
the critic as straight-through Gumbel samples. With a `head`, the target is the whole distribution
of the twin with the lower mean, as in SimbaV2 (arXiv:2502.15280).
"""

import dataclasses
from collections.abc import Iterator

import tensorflow as tf

from kerasrl import heads, ops
from kerasrl.agent import Agent
from kerasrl.agents.soft import ExactSoftConfig, SoftPolicy
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import setting
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.spaces.actions import Actions


class SAC(Agent):
    """A stochastic actor that maximises return plus entropy, with twin critics."""

    class Config(ExactSoftConfig):
        policy_delay: int = setting(1, "Critic updates per update of the actor and α.", low=1)
        pessimism: float = setting(1.0, "1 takes the lower twin, and 0 their mean.", low=0, high=1)
        head: heads.Head | None = setting(
            None, "Critics learn a distribution, from `heads`.", meaning=True
        )

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            if self.head is not None:
                yield "the `head` has its own loss", "huber_delta"

    def refusal(self, actions: Actions) -> str | None:
        return None if actions.bounded else "tanh needs finite bounds"

    def build_networks(self, make: Builder) -> None:
        self.soft = SoftPolicy(self, self.config.pessimism)
        head = self.config.head
        self.critic = self.soft.make_critic(make, *() if head is None else (head.size,))
        self.target_critic = Target(self.critic, self.config.tau)
        self.add_role("critic", self.critic)
        self.actor, self.temperature = self.soft.make_actor(make)

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        return self.actor.policy(observation, mask).choose(explore, self.next_seed())

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return self.soft.of_twins(self.soft.of_action(self.mean_q, observation, action))

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.soft.mean_value(self.mean_q, observation, mask)

    def td_target(self, batch: Batch) -> tf.Tensor:
        """r + γ E[min Q′(s′, a′) − α log π(a′|s′)]."""
        policy = self.actor.policy(batch.next_observation, batch.next_mask)
        next_value, _ = self.soft.value(self.target_critic, batch.next_observation, policy)
        return batch.with_bonus(self.soft.bonus).td_target(next_value)

    def update_critic(self, batch: Batch) -> Logs:
        target = self.td_target(batch)
        with tf.GradientTape() as tape:
            q = self.soft.taken(self.critic, batch)  # [2, B]
            loss = ops.mean(ops.ensemble_loss(q, target, self.config.huber_delta), batch.weight)
        self.minimize(tape, loss, "critic")
        return {"critic_loss": loss, **ops.q_figures(q), "td_error": target - q[0]}

    def update_critic_with_head(self, batch: Batch) -> Logs:
        head, policy = self.config.head, self.actor.policy(batch.next_observation, batch.next_mask)
        action, log_prob = self.soft.sample(policy)
        twins = self.soft.of_action(self.target_critic, batch.next_observation, action)  # [2, B, Z]
        first, second = tf.unstack(head.value(twins))
        # Distributions have no general mean, so less pessimism takes the higher twin at times.
        coin = tf.random.stateless_uniform(tf.shape(first), self.next_seed())
        takes_first = (first <= second) == (coin < (1 + self.config.pessimism) / 2)
        following = tf.where(takes_first[:, None], twins[0], twins[1])
        batch = batch.with_bonus(self.soft.bonus)
        bonus = -batch.discount * self.soft.alpha() * log_prob  # which moves every atom alike
        batch = dataclasses.replace(batch, reward=batch.reward + bonus)
        with tf.GradientTape() as tape:
            taken = self.soft.taken(self.critic, batch)
            losses, errors = zip(
                *(head.loss(z, following, batch) for z in tf.unstack(taken)), strict=True
            )
            loss = ops.mean(tf.add_n(losses), batch.weight)
        self.minimize(tape, loss, "critic")
        return {"critic_loss": loss, **ops.q_figures(head.value(taken)), "td_error": errors[0]}

    def mean_q(self, *inputs: Observation) -> tf.Tensor:
        outputs, head = self.critic(*inputs), self.config.head
        return outputs if head is None else head.value(outputs)

    def actor_loss(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """E[α log π(a|s) − min Q(s, a)], and the entropy of each row."""
        policy = self.actor.policy(batch.observation, batch.mask, training=True)
        value, entropy = self.soft.value(self.mean_q, batch.observation, policy)
        return -ops.mean(value, batch.weight), entropy

    def update_actor(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape, ops.Slope() as slope:
            loss, entropy = self.actor_loss(batch)
        self.minimize(tape, loss, "actor")
        return {"actor_loss": loss} | slope.logs() | self.soft.update_temperature(entropy, batch)

    def train_step(self, batch: Batch) -> Logs:
        config = self.config
        logs = (self.update_critic if config.head is None else self.update_critic_with_head)(batch)
        logs |= self.every(config.policy_delay, lambda: self.update_actor(batch))
        parts = ["critic_loss", "actor_loss"] if config.policy_delay == 1 else ["critic_loss"]
        return logs | {"loss": tf.add_n([logs[name] for name in parts])}
