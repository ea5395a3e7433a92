"""MAPPO (Yu et al., arXiv:2103.01955): PPO for each agent, with a value function that sees the
whole team. IPPO is the preset whose value function sees one agent's observation.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.agents.ppo import actor_loss, critic_loss
from kerasrl.base.types import Logs, Tensors
from kerasrl.config import ClippedConfig, Rate, setting
from kerasrl.multiagent.algorithms import on_policy
from kerasrl.multiagent.algorithms.on_policy import (
    OnPolicyLearner,
    OnPolicyTeamConfig,
)
from kerasrl.multiagent.critic import GroupCritic
from kerasrl.multiagent.networks import Features
from kerasrl.multiagent.site import GroupActor, Site
from kerasrl.multiagent.team import GroupLearner, Team
from kerasrl.ops.batch import Batch
from kerasrl.schedules import Linear, Schedule
from kerasrl.spaces.actions import Actions


class ClippedLearner(OnPolicyLearner):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        config, self.actor = self.config, self.make_actor(site)
        self.critic = GroupCritic(site, central=config.central, actions="none", output_gain=1.0)

    def make_actor(self, site: Site) -> GroupActor:
        log_std = self.config.log_std_init
        return site.actor(squash=False, spread="learned", output_gain=0.01, log_std=log_std)

    def value(self, features: Features) -> tf.Tensor:
        return self.critic(features)[0, ..., 0]

    def annotate(self, rollout: Batch, now: Features, following: Features) -> Tensors:
        reward, discount, continues = self.in_time_order(rollout)
        value, next_value = self.value(now), self.value(following)
        values = tf.transpose(value), tf.transpose(next_value)
        advantage = tf.transpose(
            ops.gae(reward, discount, *values, continues, self.config.gae_lambda)
        )
        log_prob = self.policy(rollout.observation).log_prob(self.group.actions_in(rollout.action))
        return {
            "log_prob": log_prob,
            "value": value,
            "advantage": advantage,
            "value_target": value + advantage,
        }

    def loss(self, batch: Batch, features: Features) -> tuple[tf.Tensor, Logs]:
        notes = {
            n: self.column(batch, n) for n in ("log_prob", "value", "advantage", "value_target")
        }
        config, weight = self.config, self.weight(batch)
        policy, action = self.policy(batch.observation, True), self.group.actions_in(batch.action)
        actor, logs = actor_loss(config, self.site.team.scheduled, policy, action, notes, weight)
        critic, more = critic_loss(
            config, self.site.team.scheduled, self.value(features), notes, weight
        )
        return actor + config.vf_coef * critic, logs | more


class MAPPO(Team):
    """PPO actors on their own observations, with centralised value functions."""

    class Config(OnPolicyTeamConfig, ClippedConfig):
        learning_rate: Rate = 1e-3
        batch_size: int | None = 256
        n_epochs: int = 8
        gae_lambda: float = 0.8
        ent_coef: float | Schedule = 0.01
        clip_range: float | Schedule = Linear(0.25, 0.02)
        central: bool = setting(
            True, "Use a centralised value function, which sees the whole team.", shapes=True
        )

        def refusal(self, actions: Actions) -> str | None:
            return None

        def learner(self, site: Site) -> GroupLearner:
            return ClippedLearner(site)

    def annotate(self, rollout: Batch) -> Tensors:
        return on_policy.annotate(self, rollout)

    def train_step(self, batch: Batch) -> Logs:
        return on_policy.train_step(self, batch)


class IPPO(MAPPO):
    """Independent PPO: each value function sees its own agent's observation only."""

    class Config(MAPPO.Config):
        central: bool = False
