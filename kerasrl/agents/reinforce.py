"""REINFORCE: the policy gradient from whole episodes, with an optional learned baseline.

An episode cut by a time limit is completed with the baseline's value. Without a baseline, its
return stops there. With several copies, episodes that are open at an update go on, and are
learned from when they end.
"""

from collections.abc import Iterator

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.types import Logs, Mask, Observation, Tensors
from kerasrl.config import OF_A_CRITIC, PolicyGradientConfig, Rate, setting
from kerasrl.networks import Builder
from kerasrl.ops.batch import Batch


class REINFORCE(Agent):
    """Monte Carlo policy gradient: weights each action by the return that followed it."""

    needs_whole_episodes = True

    class Config(PolicyGradientConfig):
        learning_rate: Rate = 3e-3
        rollout_steps: int | None = 256  # the least: an update waits for the episode's end
        baseline: bool = setting(
            True, "Subtract a learned state value from the return.", shapes=True
        )
        discount_gradient: bool = setting(
            False, "Weight step t's gradient by γᵗ, as in the policy gradient theorem."
        )

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            if not self.baseline:
                yield "there is no baseline", OF_A_CRITIC

    def build_networks(self, make: Builder) -> None:
        if self.config.baseline:
            self.critic = make.critic(output_gain=1.0)
            self.add_role("critic", self.critic)
        self.actor = make.stochastic_actor()
        self.add_role("actor", self.actor)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor | None:
        return self.critic(observation) if self.config.baseline else None

    def baseline_at(
        self, observation: Observation, like: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        if self.config.baseline:
            return self.critic(observation, training=training)
        return tf.zeros_like(like)

    def annotate(self, rollout: Batch) -> Tensors:
        last_value = self.baseline_at(rollout.next_observation, rollout.reward)
        returns = ops.returns(rollout.reward, rollout.discount, last_value, rollout["continues"])
        return {"return": returns}

    def train_step(self, batch: Batch) -> Logs:
        config = self.config
        weight = batch.weight * (config.gamma ** batch["time"] if config.discount_gradient else 1)
        with tf.GradientTape() as tape:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            value = self.baseline_at(batch.observation, batch.reward, training=True)
            scores = ops.policy_gradient_loss(
                policy.log_prob(batch.action), batch["return"] - value
            )
            entropy = ops.mean(policy.entropy(), batch.weight)
            actor_loss = ops.mean(scores, weight) - self.scheduled(config.ent_coef) * entropy
            logs = {"loss": actor_loss, "actor_loss": actor_loss, "entropy": entropy}
            if config.baseline:
                logs["critic_loss"] = ops.mean(
                    ops.huber_loss(value, batch["return"], config.huber_delta), batch.weight
                )
                logs["loss"] = actor_loss + config.vf_coef * logs["critic_loss"]
        self.minimize(
            tape, logs["loss"], *(("actor", "critic") if self.config.baseline else ("actor",))
        )
        return logs
