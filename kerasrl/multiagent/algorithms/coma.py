"""COMA (Foerster et al., arXiv:1705.08926): a counterfactual baseline, which credits each agent
with the difference that its own choice made.

Each agent has a critic for its own reward, so rewards need not be shared. The TD(λ) targets are
worked out once for each rollout, which stands in for the paper's target network. The actor's
gradient is summed over all its actions, not taken at the sampled one: the mean is the same, and
further epochs cannot go on pushing down an action that the policy has already left.
"""

import tensorflow as tf

from kerasrl import ops
from kerasrl.base.types import Logs, Tensors
from kerasrl.config import Rate, setting
from kerasrl.multiagent.algorithms import on_policy
from kerasrl.multiagent.algorithms.on_policy import (
    OnPolicyLearner,
    OnPolicyTeamConfig,
)
from kerasrl.multiagent.critic import GroupCritic
from kerasrl.multiagent.networks import Features
from kerasrl.multiagent.site import GroupActor, Site
from kerasrl.multiagent.team import GroupLearner, Team
from kerasrl.networks import ActionDistribution
from kerasrl.ops.batch import Batch
from kerasrl.schedules import Schedule
from kerasrl.spaces.actions import Actions


class CounterfactualLearner(OnPolicyLearner):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        options = site.group.task.action_size
        self.actor = self.make_actor(site)
        self.critic = GroupCritic(
            site, central=True, actions="others", outputs=options, output_gain=0.1
        )

    def make_actor(self, site: Site) -> GroupActor:
        return site.actor(squash=False, spread=None, output_gain=0.01)

    def q_values(self, features: Features, joint: tf.Tensor) -> tf.Tensor:
        """Q_i(x, a_−i) for each of agent i's own actions, [n, B, A]."""
        outputs = self.critic(features, joint[None])[0]
        # One action changes the return far less than the state does. Unshrunk, the outputs' own
        # errors in fitting the state's value would drown the differences between them.
        value = tf.reduce_mean(outputs, -1, keepdims=True)
        return value + self.config.advantage_scale * (outputs - value)

    def annotate(self, rollout: Batch, now: Features, following: Features) -> Tensors:
        team, moment = self.site.team, rollout.next_observation
        reward, discount, continues = self.in_time_order(rollout)
        action = self.group.actions_in(rollout.action)
        q = tf.transpose(tf.reduce_sum(self.q_values(now, rollout.action) * action, -1))  # [R, n]

        # Where the next actions were never taken, draw the others' and average over one's own.
        drawn = {e.group.name: e.policy(moment).sample(team.next_seed()) for e in team.learners}
        last_q = self.q_values(following, team.joint_action(moment, drawn))
        last_value = tf.transpose(tf.reduce_sum(last_q * self.policy(moment).probabilities(), -1))
        next_q = tf.where(continues > 0, tf.concat([q[1:], q[:1]], 0), last_value)

        target = q + ops.gae(reward, discount, q, next_q, continues, self.config.td_lambda)
        return {"q_target": tf.transpose(target)}

    def advantages(self, q: tf.Tensor, policy: ActionDistribution) -> tf.Tensor:
        """A_i = Q_i − Σ π_i Q_i, for each of agent i's actions, [n, B, A]."""
        return tf.stop_gradient(q - tf.reduce_sum(q * policy.probabilities(), -1, keepdims=True))

    def loss(self, batch: Batch, features: Features) -> tuple[tf.Tensor, Logs]:
        weight, action = self.weight(batch), self.group.actions_in(batch.action)
        q, policy = self.q_values(features, batch.action), self.policy(batch.observation, True)
        taken = tf.reduce_sum(q * action, -1)
        critic_loss = ops.mean(
            ops.huber_loss(taken, self.column(batch, "q_target"), self.config.huber_delta), weight
        )
        entropy = ops.mean(policy.entropy(), weight)
        gain = tf.reduce_sum(policy.probabilities() * self.advantages(q, policy), -1)
        actor_loss = -ops.mean(gain, weight)
        actor_loss -= self.site.team.scheduled(self.config.ent_coef) * entropy
        logs = {"actor_loss": actor_loss, "critic_loss": critic_loss, "entropy": entropy}
        return actor_loss + self.config.vf_coef * critic_loss, logs


class COMA(Team):
    """Policy gradients with a counterfactual baseline, for one discrete action per agent."""

    class Config(OnPolicyTeamConfig):
        learning_rate: Rate = 5e-4
        critic_learning_rate: Rate | None = 1e-3
        critic_hidden_units: tuple[int, ...] | None = (128, 128)
        activation: str = "relu"
        batch_size: int | None = 128
        ent_coef: float | Schedule = 0.02
        n_epochs: int = 4
        advantage_scale: float = setting(
            0.3, "Shrinks the critic's outputs toward their mean.", above=0, meaning=True
        )
        td_lambda: float = setting(0.4, "λ of the critic's targets.", low=0, high=1)

        def refusal(self, actions: Actions) -> str | None:
            return None if actions.single_choice else "COMA needs a single discrete action"

        def learner(self, site: Site) -> GroupLearner:
            return CounterfactualLearner(site)

    def annotate(self, rollout: Batch) -> Tensors:
        return on_policy.annotate(self, rollout)

    def train_step(self, batch: Batch) -> Logs:
        return on_policy.train_step(self, batch)
