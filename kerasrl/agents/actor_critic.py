"""One-step actor-critic: a TD(0) update after every step, with no replay and no rollout.

With several copies, an update averages over one step of each.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import PolicyGradientConfig, Rate, setting
from kerasrl.networks import Builder, run_together
from kerasrl.ops.batch import Batch


class ActorCritic(Agent):
    """One-step actor-critic: the TD error trains the critic, and is the actor's advantage."""

    class Config(PolicyGradientConfig):
        learning_rate: Rate = 1e-4
        critic_learning_rate: Rate | None = 1e-3
        max_grad_norm: float | None = None  # clipping would mute the rare, large errors
        rollout_steps: int | None = 1
        discount_gradient: bool = setting(
            False, "Weight step t's gradient by γᵗ, as in the policy gradient theorem."
        )

    def build_networks(self, make: Builder) -> None:
        self.critic = make.critic(output_gain=1.0)
        self.actor = make.stochastic_actor()
        self.add_role("critic", self.critic)
        self.add_role("actor", self.actor)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.critic(observation)

    def train_step(self, batch: Batch) -> Logs:
        config = self.config
        weight = batch.weight * (config.gamma ** batch["time"] if config.discount_gradient else 1)
        target = batch.td_target(self.critic(batch.next_observation))
        with tf.GradientTape() as tape:
            outputs, value = run_together([self.actor, self.critic], batch.observation, True)
            policy = self.actor.distribution(outputs, batch.mask)
            scores = ops.policy_gradient_loss(policy.log_prob(batch.action), target - value)
            entropy = ops.mean(policy.entropy(), batch.weight)
            actor_loss = ops.mean(scores, weight) - self.scheduled(config.ent_coef) * entropy
            critic_loss = ops.mean(ops.huber_loss(value, target, config.huber_delta), batch.weight)
            loss = actor_loss + config.vf_coef * critic_loss
        self.minimize(tape, loss, "actor", "critic")
        return {
            "loss": loss,
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy,
        }
