"""The parts of MADDPG itself, and of IDDPG and MATD3."""

from typing import Any, ClassVar, Literal

import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import setting
from kerasrl.multiagent.critic import GroupCritic, own_columns
from kerasrl.multiagent.networks import Features, Moment
from kerasrl.multiagent.parts.base import Part
from kerasrl.multiagent.site import Learner, Site


class DeterministicActor(Part):
    """tanh for continuous actions, and Gumbel-softmax for discrete ones."""

    slot: ClassVar[str | None] = "actor"

    def make_actor(self, site: Site) -> Any:
        return site.actor(squash=True, spread=None)


class CentralCritic(Part):
    """Q_i sees everyone's observations, or the env's state, and everyone's actions."""

    slot: ClassVar[str | None] = "critic"

    def make_critic(self, site: Site, ensemble: int, outputs: int) -> Any:
        return GroupCritic(site, central=True, actions="all", ensemble=ensemble, outputs=outputs)


class LocalCritic(Part):
    """Q_i sees agent i's observation and action only."""

    slot: ClassVar[str | None] = "critic"
    sees_others: ClassVar[bool] = False

    def make_critic(self, site: Site, ensemble: int, outputs: int) -> Any:
        return GroupCritic(site, central=False, actions="own", ensemble=ensemble, outputs=outputs)


class ExpectedReturn(Part):
    """The critic estimates Q, and the actor raises it. Other objectives override these methods.

    An estimate is the critic's outputs, [..., n, B, outputs].
    """

    slot: ClassVar[str | None] = "objective"
    has_targets: ClassVar[bool] = True  # whether actor and critic have target copies
    squares_errors: ClassVar[bool] = True  # whether `critic_loss` has Q's squared error in it

    def outputs(self) -> int:
        return 1

    def q(self, estimate: tf.Tensor) -> tf.Tensor:
        return estimate[..., 0]

    def ahead(self, learner: Learner, features: Features, joint: tf.Tensor) -> tf.Tensor:
        """The estimate at the next step, whose target features and joint action are given."""
        return learner.estimate_at(learner.target_critic, features, joint)

    def target(self, reward: tf.Tensor, discount: tf.Tensor, ahead: tf.Tensor) -> tf.Tensor:
        return ops.td_target(reward, discount, ahead[..., 0])[..., None]

    def critic_loss(self, estimates: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """[n, B], summed over the critics on the first axis of `estimates`."""
        return ops.ensemble_loss(estimates[..., 0], target[..., 0])

    def actor_value(self, learner: Learner, estimate: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        """What the actor raises, [n, B]."""
        return self.q(estimate)


class TwinCritics(Part):
    """The target takes the lower of two critics."""

    critics: ClassVar[int] = 2


class DelayedActor(Part):
    """Actors and targets move in every `every`-th update."""

    every: int = setting(2, "Critic updates per actor update.", low=1)

    def delay(self) -> int:
        return self.every


class Smoothing(Part):
    """Adds clipped noise to the continuous actions in the target."""

    on: Literal["all", "own", "none"] = setting(
        "all", "Whose actions get the smoothing noise.", needs="values"
    )
    scale: float = setting(
        0.2,
        "The noise's standard deviation, with the action bounds scaled to ±1.",
        low=0,
        needs="values",
    )
    clip: float = setting(0.5, "The noise is clipped to ± this.", above=0, needs="values")

    def target_actions(self, learner: Learner, moment: Moment, actions: tf.Tensor) -> tf.Tensor:
        task = learner.site.task
        where = task.continuous_columns()
        if self.on == "own":
            where = where & (own_columns(learner.group, task) > 0)
        if self.on == "none" or not where.any():
            return actions
        noisy = ops.smooth(actions, self.scale, self.clip, learner.site.team.next_seed())
        return tf.where(where, noisy, actions)


class LogitPenalty(Part):
    """Keeps the actor's outputs small, where tanh and softmax still have a gradient.

    Discrete actions are explored only by sampling. If their logits grow early, a speaker stops
    trying the messages that its listener has yet to learn, so they are penalised more.
    """

    weight: float = setting(1e-3, "The weight of mean(outputs²).", low=0)
    choices: float = setting(
        10.0, "Multiplies the weight for the logits of discrete actions.", low=0
    )

    def actor_penalty(self, learner: Learner, policy: Any) -> Any:
        actions = learner.group.task.actions
        counts = [1.0] * actions.continuous_size + [self.choices] * actions.discrete_size
        counts *= policy.outputs.shape[-1] // actions.size  # a mixture has several sets
        return self.weight * tf.reduce_mean(tf.square(policy.outputs) * counts, -1)
