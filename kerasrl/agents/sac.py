"""Soft Actor-Critic (Haarnoja et al., arXiv:1812.05905; discrete: Christodoulou, arXiv:1910.07207).

A single discrete choice uses exact expectations, with a Q-value per action. Other choices reach
the critic as straight-through Gumbel samples. With a `head`, the target is the whole distribution
of the twin with the lower mean, as in SimbaV2 (arXiv:2502.15280). α moves when the actor does.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import ClassVar

import tensorflow as tf

from kerasrl import heads, ops
from kerasrl.agent import Agent
from kerasrl.agents.soft import ExactSoftConfig, SoftPolicy
from kerasrl.base.types import Logs, Mask, Observation, State
from kerasrl.config import (
    BodyName,
    Ranges,
    cost_setting,
    delay_setting,
    imitation_setting,
    items_setting,
    setting,
    typical_setting,
)
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.options import Imitation


class SAC(Agent):
    """Soft actor-critic: a stochastic actor maximises return plus entropy, with twin critics."""

    takes = "bounded"

    class Config(ExactSoftConfig):
        # A learned α would hold the entropy at its target, where the limit may need more.
        limit_defaults: ClassVar[Mapping[str, object]] = {"ent_coef": 0.02}
        anneal: float = 1.0
        body: BodyName = "normalized"
        normalize_rewards: bool = True
        n_step: int = 5
        n_step_decay: float | None = 0.5
        tau: float = 0.1
        initial_ent_coef: float = 0.02
        policy_delay: int = delay_setting(2)
        pessimism: float = setting(
            0.5, "1 takes the lower twin critic, and 0 their mean.", low=0, high=1
        )
        head: heads.Head | None = setting(
            None, "Makes the critics distributional, with a head from `heads`.", meaning=True
        )
        typical_actions: Ranges | None = typical_setting()
        items: str | bool = items_setting()
        cost_limit: float | None = cost_setting()
        imitation: Imitation | None = imitation_setting()

        def implied(self) -> State:
            """The untrained actor plays typical actions, which uniform ones are not. A sparse goal
            is first reached late in a short run, so the rate stays whole for longer."""
            typical = {"random_steps": 0} if self.typical_actions else {}
            return super().implied() | typical | ({"anneal": 0.25} if self.hindsight else {})

        @property
        def critic_head(self) -> heads.Head:
            return self.head or heads.Mean(self.huber_delta)

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            if self.head is not None:
                yield "the `head` has its own loss", "huber_delta"

    def build_networks(self, make: Builder) -> None:
        self.soft = SoftPolicy(self, self.config.pessimism)
        self.critic = self.soft.make_critic(make, self.config.critic_head.size)
        self.target_critic = Target(self.critic, self.config.tau)
        self.add_role("critic", self.critic)
        self.actor, self.temperature = self.soft.make_actor(make)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return self.soft.of_twins(self.soft.of_action(self.mean_q, observation, action))

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.soft.mean_value(self.mean_q, observation, mask)

    def bootstrap(self, batch: Batch) -> tuple[tf.Tensor, Batch]:
        """For the target r + γ E[Q′(s′, a′) − α log π(a′|s′)]: the next step's outputs [B, Z],
        and the batch with any entropy that they leave out added to its rewards."""
        soft, head = self.soft, self.config.critic_head
        following = batch.next_observation
        policy = self.actor.policy(following, batch.next_mask)
        if self.config.head is None:
            value, _ = soft.value(lambda *x: head.value(self.target_critic(*x)), following, policy)
            return value[:, None], batch.with_bonus(soft.bonus)
        action, log_prob = soft.sample(policy)
        twins = soft.of_action(self.target_critic, following, action)  # [2, B, Z]
        first, second = tf.unstack(head.value(twins))
        # Distributions have no general mean, so less pessimism takes the higher twin at times.
        coin = tf.random.stateless_uniform(tf.shape(first), self.next_seed())
        takes_first = (first <= second) == (coin < (1 + self.config.pessimism) / 2)
        batch = batch.with_bonus(soft.bonus)
        bonus = -batch.discount * soft.alpha() * log_prob  # which moves every atom alike
        batch = dataclasses.replace(batch, reward=batch.reward + bonus)
        return tf.where(takes_first[:, None], twins[0], twins[1]), batch

    def update_critic(self, batch: Batch) -> Logs:
        head, (following, batch) = self.config.critic_head, self.bootstrap(batch)
        with tf.GradientTape() as tape:
            taken = self.soft.taken(self.critic, batch)  # [2, B, Z]
            twins = [head.loss(outputs, following, batch) for outputs in tf.unstack(taken)]
            losses, errors = zip(*twins, strict=True)
            loss = ops.mean(tf.add_n(losses), batch.weight)
        self.minimize(tape, loss, "critic")
        return {"critic_loss": loss, **ops.q_figures(head.value(taken)), "td_error": errors[0]}

    def mean_q(self, *inputs: Observation) -> tf.Tensor:
        return self.config.critic_head.value(self.critic(*inputs))

    def actor_loss(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """E[α log π(a|s) − Q(s, a)], and the entropy of each row."""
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
        logs = self.update_critic(batch)
        logs |= self.every(config.policy_delay, lambda: self.update_actor(batch))
        parts = ["critic_loss", "actor_loss"] if config.policy_delay == 1 else ["critic_loss"]
        return logs | {"loss": tf.add_n([logs[name] for name in parts])}
