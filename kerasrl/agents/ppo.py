"""Proximal Policy Optimization (Schulman et al., arXiv:1707.06347), with the clipped objective.

Continuous actions are normal on the scale where the bounds are ±1, and are clipped only on their
way to the env. Actor and critic have an optimizer each, and their gradients are clipped apart.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.types import Logs, Mask, Observation, Scalar, State, Tensors
from kerasrl.config import (
    ClippedConfig,
    Ranges,
    Rate,
    cost_setting,
    imitation_setting,
    items_setting,
    setting,
    typical_setting,
)
from kerasrl.networks import ActionDistribution, Actor, Builder, Network, run_together
from kerasrl.ops.batch import Batch
from kerasrl.options import Imitation


class PPO(Agent):
    """Proximal policy optimization: several epochs over each rollout, with a clipped objective."""

    class Config(ClippedConfig):
        game_defaults: ClassVar[Mapping[str, object]] = {
            **ClippedConfig.game_defaults,
            "learning_rate": 2e-3,
            "batch_size": 128,
            "n_epochs": 4,
        }
        # A choice that is never tried again cannot be found to be better.
        choice_defaults: ClassVar[Mapping[str, object]] = {"ent_coef": 0.01}
        learning_rate: Rate = 5e-4
        anneal: float = 1.0
        typical_actions: Ranges | None = typical_setting()
        values_by_option: bool = setting(
            False,
            "Learn separate continuous actions for each option of a discrete action.",
            needs="mixed",
            shapes=True,
        )
        items: str | bool = items_setting()
        cost_limit: float | None = cost_setting()
        imitation: Imitation | None = imitation_setting()

        def implied(self) -> State:
            """Near the right price a step must be small, which standardising would undo."""
            is_limited = self.cost_limit is not None
            return super().implied() | ({"normalize_advantage": False} if is_limited else {})

    def build_networks(self, make: Builder) -> None:
        self.critic = make.critic(output_gain=1.0)
        self.actor = make.stochastic_actor(self.config.values_by_option)
        self.add_role("critic", self.critic)
        self.add_role("actor", self.actor)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.critic(observation)

    def annotate(self, rollout: Batch) -> Tensors:
        return advantages(self.config, self.actor, self.critic, rollout)

    def train_step(self, batch: Batch) -> Logs:
        config, scheduled = self.config, self.scheduled
        with tf.GradientTape() as tape:
            outputs, value = run_together([self.actor, self.critic], batch.observation, True)
            policy = self.actor.distribution(outputs, batch.mask)
            actor, logs = actor_loss(config, scheduled, policy, batch.action, batch, batch.weight)
            critic, more_logs = critic_loss(config, scheduled, value, batch, batch.weight)
            loss = actor + config.vf_coef * critic
        self.minimize(tape, loss, "actor", "critic")
        return {"loss": loss} | logs | more_logs


# These are functions, since MAPPO and PPG use them too. `notes` holds the columns of
# `annotate`, and `scheduled` gives a setting's current value.


def advantages(config: ClippedConfig, actor: Actor, critic: Network, rollout: Batch) -> Tensors:
    outputs, value = run_together([actor, critic], rollout.observation, False)
    next_value, continues = critic(rollout.next_observation), rollout["continues"]
    advantage = ops.gae(
        rollout.reward, rollout.discount, value, next_value, continues, config.gae_lambda
    )
    return {
        "log_prob": actor.distribution(outputs, rollout.mask).log_prob(rollout.action),
        "value": value,
        "advantage": advantage,
        "value_target": value + advantage,
    }


def actor_loss(
    config: ClippedConfig,
    scheduled: Callable[..., Scalar],
    policy: ActionDistribution,
    action: tf.Tensor,
    notes: Batch | Tensors,
    weight: tf.Tensor,
) -> tuple[tf.Tensor, Logs]:
    """The clipped objective with an entropy bonus, and its logs."""
    advantage = notes["advantage"]
    if config.normalize_advantage:
        advantage = ops.standardize(advantage, weight)
    log_prob, clip_range = policy.log_prob(action), scheduled(config.clip_range)
    surrogate = ops.clipped_surrogate_loss(log_prob, notes["log_prob"], advantage, clip_range)
    entropy = ops.mean(policy.entropy(), weight)
    loss = ops.mean(surrogate, weight) - scheduled(config.ent_coef) * entropy
    logs = ops.policy_change(log_prob, notes["log_prob"], clip_range, weight)
    halt = config.target_kl is not None and logs["approx_kl"] > 1.5 * config.target_kl
    return loss, logs | {"actor_loss": loss, "entropy": entropy, "halt": halt}


def critic_loss(
    config: ClippedConfig,
    scheduled: Callable[..., Scalar],
    value: tf.Tensor,
    notes: Batch | Tensors,
    weight: tf.Tensor,
) -> tuple[tf.Tensor, Logs]:
    old_value, target = notes["value"], notes["value_target"]
    errors = ops.clipped_value_loss(
        value, old_value, target, scheduled(config.clip_range_vf), config.huber_delta
    )
    loss = ops.mean(errors, weight)
    explained = ops.explained_variance(old_value, target, weight)
    return loss, {"critic_loss": loss, "explained_variance": explained}
