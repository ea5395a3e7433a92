"""A2C, the synchronous form of A3C (Mnih et al., arXiv:1602.01783): one update per short rollout.

It uses Adam, where the paper uses RMSProp; `compile("rmsprop")` changes that. For a rate that
falls linearly, pass `learning_rate=Linear(7e-4, 0)`.
"""

from collections.abc import Iterator
from typing import Literal

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.types import Logs, Mask, Observation, Tensors
from kerasrl.config import OF_A_CRITIC, AdvantageConfig, Rate, setting
from kerasrl.networks import Builder, run_together
from kerasrl.ops.batch import Batch


class A2C(Agent):
    """Advantage actor-critic, with n-step returns (`gae_lambda=1`) or GAE."""

    class Config(AdvantageConfig):
        learning_rate: Rate = 7e-4
        rollout_steps: int | None = 32
        normalize_advantage: bool = False
        critic: Literal["separate", "shared", "none"] = setting(
            "separate",
            "Whether the critic has its own hidden layers, shares the actor's, or is left out, "
            "with a value of zero.",
            shapes=True,
        )

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            if self.critic == "none":
                yield "there is no critic", f"{OF_A_CRITIC} gae_lambda"
            if self.critic == "shared":
                yield "the critic shares the actor's layers", "critic_hidden_units share_encoder"

    def build_networks(self, make: Builder) -> None:
        if self.config.critic == "shared":
            make = make.sharing_hidden_layers()
        if self.config.critic != "none":
            self.critic = make.critic(output_gain=1.0)
            self.add_role("critic", self.critic)
        self.actor = make.stochastic_actor()
        self.add_role("actor", self.actor)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor | None:
        return None if self.config.critic == "none" else self.critic(observation)

    def annotate(self, rollout: Batch) -> Tensors:
        reward, discount, continues = rollout.reward, rollout.discount, rollout["continues"]
        if self.config.critic == "none":
            return {"advantage": ops.returns(reward, discount, tf.zeros_like(reward), continues)}
        value, next_value = self.critic(rollout.observation), self.critic(rollout.next_observation)
        advantage = ops.gae(reward, discount, value, next_value, continues, self.config.gae_lambda)
        return {"advantage": advantage, "value_target": value + advantage}

    def train_step(self, batch: Batch) -> Logs:
        config, advantage = self.config, batch["advantage"]
        if config.normalize_advantage:
            advantage = ops.standardize(advantage, batch.weight)
        networks = [self.actor] if config.critic == "none" else [self.actor, self.critic]
        with tf.GradientTape() as tape:
            outputs, *values = run_together(networks, batch.observation, True)
            policy = self.actor.distribution(outputs, batch.mask)
            scores = ops.policy_gradient_loss(policy.log_prob(batch.action), advantage)
            entropy = ops.mean(policy.entropy(), batch.weight)
            loss = ops.mean(scores, batch.weight) - self.scheduled(config.ent_coef) * entropy
            logs = {"actor_loss": loss, "entropy": entropy}
            if values:
                value, target = values[0], batch["value_target"]
                logs["critic_loss"] = ops.mean(
                    ops.huber_loss(value, target, config.huber_delta), batch.weight
                )
                logs["explained_variance"] = ops.explained_variance(value, target, batch.weight)
                loss += config.vf_coef * logs["critic_loss"]
        self.minimize(tape, loss, *(("actor", "critic") if values else ("actor",)))
        return {"loss": loss} | logs
