"""Objectives that trade return for safety. Only the actor is penalised."""

from collections.abc import Iterator
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import setting
from kerasrl.base.types import Logs
from kerasrl.multiagent.networks import member_mean
from kerasrl.multiagent.parts.base import ActorPass
from kerasrl.multiagent.parts.plain import ExpectedReturn
from kerasrl.multiagent.site import Learner, Site
from kerasrl.networks.dense import add_weight

_HUBER = 0.01  # a wide quadratic zone would pull the quantiles in, and hide the tail


class _RiskAverse(ExpectedReturn):
    """The actor raises Q − λ × risk. With a `bound`, each member's λ is learned to keep it."""

    bound: float | None = setting(
        None, "The limit on the risk measure, on average over the replay buffer.", shapes=True
    )
    penalty: float = setting(
        0.1, "λ, the weight of the risk. With a `bound`, its initial value.", low=0
    )
    rate: float = setting(0.005, "λ's rise per update and relative excess.", above=0)
    damping: float = setting(1.0, "Adds this times the excess to λ, to damp oscillation.", low=0)

    def unused(self) -> Iterator[tuple[str, str]]:
        if self.bound is None:
            yield "there is no `bound`", "rate damping"

    def measure(self, estimate: tf.Tensor) -> tf.Tensor:
        """[n, B]"""
        raise NotImplementedError

    def risk(self, measure: Any) -> Any:
        """The measure, signed so that more is worse."""
        return measure

    def make_layer(self, site: Site) -> keras.Layer | None:
        return None if self.bound is None else _Multiplier(site.group.size, self.penalty)

    def actor_value(self, learner: Learner, estimate: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        multiplier = self.penalty
        if self.bound is not None:
            multiplier = learner.site.layer(self).value + self.damping * self._excess(
                estimate, weight
            )
            multiplier = tf.stop_gradient(tf.nn.relu(multiplier))
        return self.q(estimate) - multiplier * self.risk(self.measure(estimate))

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        weight = learner.weight(step.batch)
        logs = {type(self).__name__.lower(): ops.mean(self.measure(step.estimate), weight)}
        if self.bound is not None:
            value = learner.site.layer(self).value
            value.assign(tf.nn.relu(value + self.rate * self._excess(step.estimate, weight)))
            logs["multiplier"] = tf.reduce_mean(value)
        return logs

    def _excess(self, estimate: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        """[n, 1]: how far the bound is broken, in units of the bound, and at most ±1."""
        bound = self.bound or 0.0
        excess = member_mean(self.risk(self.measure(estimate) - bound), weight)
        return tf.clip_by_value(excess / (abs(bound) or 1.0), -1.0, 1.0)


class _Multiplier(keras.Layer):
    def __init__(self, members: int, start: float) -> None:
        super().__init__(dtype="float32")
        self.value = add_weight(self, "value", np.full((members, 1), start), trainable=False)
        self.built = True


class Variance(_RiskAverse):
    """Penalises the variance of the return, which a `bound` holds below it.

    The critic's second output is the second moment U taken about Q, so it learns U − Q² itself:
    v → (y − Q)² + γ²v′. The difference of two separate estimates would be mostly their errors.
    """

    def check(self) -> None:
        if self.bound is not None and self.bound <= 0:
            raise ValueError(f"The `bound` on a variance must be above 0, but got {self.bound}.")

    def outputs(self) -> int:
        return 2

    def measure(self, estimate: tf.Tensor) -> tf.Tensor:
        return estimate[..., 1]

    def target(self, reward: tf.Tensor, discount: tf.Tensor, ahead: tf.Tensor) -> tf.Tensor:
        later = tf.square(discount) * tf.nn.relu(ahead[..., 1])
        return tf.stack(
            [ops.td_target(reward, discount, ahead[..., 0]), tf.stop_gradient(later)], -1
        )

    def critic_loss(self, estimates: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        q, variance = tf.unstack(estimates, axis=-1)
        moment = tf.stop_gradient(tf.square(target[..., 0] - q) + target[..., 1])
        scale = tf.stop_gradient(1 + tf.abs(variance))  # or large variances would drown Q's loss
        spread = tf.reduce_sum(ops.squared_loss(variance, moment) / tf.square(scale), 0)
        return super().critic_loss(estimates, target) + spread


class CVaR(_RiskAverse):
    """Rewards the mean of the return's lowest tail, which a `bound` holds above it."""

    squares_errors: ClassVar[bool] = False

    penalty: float = 0.5
    level: float = setting(0.1, "The fraction of outcomes in the tail.", above=0, high=1)
    quantiles: int = setting(
        32, "The number of quantiles that the critic predicts.", low=2, shapes=True
    )

    def outputs(self) -> int:
        return self.quantiles

    def q(self, estimate: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(estimate, -1)

    def measure(self, estimate: tf.Tensor) -> tf.Tensor:
        inside = np.clip(self.level * self.quantiles - np.arange(self.quantiles), 0, 1)
        return tf.reduce_sum(estimate * (inside / inside.sum()).astype(np.float32), -1)

    def risk(self, measure: Any) -> Any:
        return -measure

    def target(self, reward: tf.Tensor, discount: tf.Tensor, ahead: tf.Tensor) -> tf.Tensor:
        return tf.stop_gradient(reward[..., None] + discount[..., None] * ahead)

    def critic_loss(self, estimates: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(estimates, [estimates.shape[0], -1, self.quantiles])
        loss = ops.quantile_loss(rows, tf.reshape(target, [-1, self.quantiles]), _HUBER)
        return tf.reshape(tf.reduce_sum(loss, 0), [target.shape[0], -1])
