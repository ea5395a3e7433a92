"""Maximum-entropy learning, with a policy that can have several modes."""

import functools
import math
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import setting
from kerasrl.base.types import Logs
from kerasrl.multiagent.networks import Features
from kerasrl.multiagent.parts.base import ActorPass, Part, Slots, needing
from kerasrl.multiagent.parts.plain import ExpectedReturn, LogitPenalty
from kerasrl.multiagent.site import GroupActor, Learner, Site
from kerasrl.networks import ActionDistribution, Target
from kerasrl.networks.distribution import log_tanh_slope, with_gumbel_noise
from kerasrl.schedules import Schedule
from kerasrl.spaces.actions import reshape_last

_LOG_STD = (-5.0, 2.0)


class MixtureActor(Part):
    """A mixture of Gaussians, squashed by tanh. Each component has its own discrete logits."""

    slot: ClassVar[str | None] = "actor"
    components: int = setting(4, "The number of Gaussians.", low=1, shapes=True)

    def make_actor(self, site: Site) -> Any:
        actions = site.group.task.actions
        each = 1 + actions.size + actions.continuous_size
        actor = site.actor(squash=True, spread=None, outputs=self.components * each, kind=_Mixing)
        # Components that started alike would all climb to the same mode.
        bias = actor.head.output_bias
        start = bias.numpy().reshape(-1, self.components, each)
        apart = (2 * np.arange(self.components) + 1) / self.components - 1
        start[..., 1 : 1 + actions.continuous_size] += apart[:, None]
        start[..., 1 + actions.size :] -= 1
        bias.assign(start.reshape(bias.shape))
        return actor

    def own_actions(self, learner: Learner, policy: Any) -> list[tuple[Any, tf.Tensor]]:
        """A draw from each component, so that the weights get a gradient."""
        return list(zip(tf.unstack(policy.weights, axis=2), policy.draws()[0], strict=True))


class _Mixing(GroupActor):
    def distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> Any:
        return Mixture(self.site(), outputs, mask)


class Mixture:
    """Stands in for an `ActionDistribution`. Its components are [n, B, C, ...]."""

    def __init__(self, site: Site, outputs: tf.Tensor, mask: tf.Tensor | None) -> None:
        self.site, self.actions = site, site.group.task.actions
        sizes = [1, self.actions.size, self.actions.continuous_size]
        each = reshape_last(outputs, 1, [outputs.shape[-1] // sum(sizes), sum(sizes)])
        logits, centres, log_std = tf.split(each, sizes, -1)
        self.logits = logits[..., 0]
        self.outputs = reshape_last(centres, 2, [each.shape[2] * self.actions.size])
        log_std = tf.clip_by_value(log_std, *_LOG_STD) if sizes[2] else None
        mask = None if mask is None else mask[:, :, None]
        self.components = ActionDistribution(self.actions, centres, log_std, mask, squash=True)
        self.draws = functools.cache(self._draws)

    @property
    def weights(self) -> tf.Tensor:
        return tf.nn.softmax(self.logits)

    def mode(self) -> tf.Tensor:
        """The centre of the heaviest component."""
        return _of_best(self.logits, self.components.mode())

    def sample(self, seed: tf.Tensor, temperature: float | None = None) -> tf.Tensor:
        scores = with_gumbel_noise(self.logits, self.site.team.next_seed())
        return _of_best(scores, self.components.sample(seed, temperature))

    def choose(self, explore: bool, seed: tf.Tensor) -> tf.Tensor:
        return self.sample(seed) if explore else self.mode()

    def probabilities(self) -> tf.Tensor:
        return tf.reduce_sum(self.weights[..., None] * self.components.probabilities(), 2)

    def entropy(self) -> tf.Tensor:
        """An estimate [n, B], from the draws that the critic judges, whose noise then cancels."""
        return -tf.reduce_sum(self.weights * self.draws()[1], -1)

    def _draws(self) -> tuple[list[tf.Tensor], tf.Tensor]:
        """A differentiable action from each component, and their log π [n, B, C]."""
        actions, each, team = self.actions, self.components, self.site.team
        values = choices = None
        scores = tf.nn.log_softmax(self.logits)[:, :, None]  # [n, B, draw, component]
        # The density is taken before tanh, where it stays finite.
        if each.log_std is not None:
            raw = each.draw_values(team.next_seed())
            gap = (raw[:, :, :, None] - each.means[:, :, None]) * tf.exp(-each.log_std)[:, :, None]
            density = -0.5 * (tf.square(gap) + math.log(2 * math.pi)) - each.log_std[:, :, None]
            scores += tf.reduce_sum(density - log_tanh_slope(raw)[:, :, :, None], -1)
            values = tf.tanh(raw)
        if each.logits is not None:  # as in `ActionDistribution.sample_with_log_prob`
            drawn = each.sample(team.next_seed(), self.site.config.gumbel_temperature)
            choices = actions.split(drawn)[1]
            log_p = tf.stop_gradient(tf.math.log(each.probabilities() + 1e-20))
            scores += tf.reduce_sum(choices[:, :, :, None] * log_p[:, :, None], -1)
        return tf.unstack(actions.join(values, choices), axis=2), tf.reduce_logsumexp(scores, -1)


def _of_best(scores: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(
        tf.one_hot(tf.argmax(scores, -1), scores.shape[-1])[..., None] * actions, 2
    )


class SoftValue(ExpectedReturn):
    """Q → r + γV′ and V → Q − α log π, and the actor raises the latter. Only V has a target."""

    # Its objective says how sure a choice should be, and a strong penalty would shift that.
    needs: tuple[Part, ...] = needing(MixtureActor(), LogitPenalty(choices=1.0))  # type: ignore[misc]
    role: ClassVar[str | None] = "value_critic"
    has_targets: ClassVar[bool] = False
    alpha: float | Schedule = setting(0.1, "α, the weight of entropy.", low=0)

    def refusal(self, others: Slots) -> str | None:
        if isinstance(others["actor"], MixtureActor):
            return None
        return (
            "entropy needs a stochastic policy. Use `MixtureActor`, if need be with one component"
        )

    def make_layer(self, site: Site) -> keras.Layer:
        return _Value(site)

    def ahead(self, learner: Learner, features: Features, joint: tf.Tensor) -> tf.Tensor:
        return learner.site.layer(self).target(features, tf.zeros_like(joint)[None])[0]

    def actor_penalty(self, learner: Learner, policy: Any) -> Any:
        return -learner.site.team.scheduled(self.alpha) * policy.entropy()

    def _needs_steps_between(self) -> bool:
        return True

    def _penalty_between(self, learner: Learner, policy: Any) -> Any:
        """V holds the entropy of its own step and of the later ones only."""
        return self.target_penalty(learner, policy) + self.actor_penalty(learner, policy)

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        team, moment, weight = learner.site.team, step.batch.observation, learner.weight(step.batch)
        policies = {e: step.policy if e is learner else e.policy(moment) for e in team.learners}
        drawn = {e.group.name: policy.sample(team.next_seed()) for e, policy in policies.items()}
        joint = team.joint_action(moment, drawn)
        q = self.q(learner.estimate_at(learner.critic, step.features, joint))
        target = tf.stop_gradient(q - self.actor_penalty(learner, step.policy))
        with tf.GradientTape() as tape:
            value = learner.site.layer(self).network(step.features, tf.zeros_like(joint)[None])
            errors = ops.huber_loss(value[0, ..., 0], target, learner.site.config.huber_delta)
            loss = ops.mean(errors, weight)
        team.minimize(tape, loss, learner.site.role(self))
        return {"value_loss": loss, "entropy": ops.mean(step.policy.entropy(), weight)}


class _Value(keras.Layer):
    """V sees what the critic sees: it is such a critic, whose actions are always zero."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.network = site.parts["critic"].make_critic(site, 1, 1)
        self.target = Target(self.network, site.config.tau, delay=site.delay)
        self.built = True
