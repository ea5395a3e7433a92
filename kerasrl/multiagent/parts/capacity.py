"""A price on the information that actions carry about observations."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base import replicas
from kerasrl.base.settings import setting
from kerasrl.base.types import Logs
from kerasrl.multiagent.networks import member_mean
from kerasrl.multiagent.parts.base import ActorPass, Part, Slots, needing
from kerasrl.multiagent.parts.plain import LogitPenalty
from kerasrl.multiagent.parts.soft import MixtureActor
from kerasrl.multiagent.site import Learner, Site
from kerasrl.networks.dense import add_weight


class ExactChoices(Part):
    """The actor's loss sums over the agent's discrete actions, free of Gumbel-softmax's bias."""

    most: int = setting(
        32,
        "With more combinations of discrete actions than this, one is sampled instead.",
        low=1,
        needs="choices",
        shapes=True,
    )

    def refusal(self, others: Slots) -> str | None:
        if isinstance(others["actor"], MixtureActor):
            return "`MixtureActor` already sums the loss over its components. Keep one of the two"
        return None

    def own_actions(self, learner: Learner, policy: Any) -> list[tuple[Any, tf.Tensor]] | None:
        actions = policy.actions
        if not actions.discrete_size or math.prod(actions.choice_sizes) > self.most:
            return None
        values, options = actions.split(policy.mode())[0], []
        for codes in itertools.product(
            *(np.eye(n, dtype=np.float32) for n in actions.choice_sizes)
        ):
            action = actions.join(values, tf.zeros_like(policy.logits) + np.concatenate(codes))
            options.append((tf.exp(policy.log_prob(action)), action))
        return options


class CapacityLimit(Part):
    """Charges β k(o), where k(o) = KL(π(·|o) ‖ the running marginal of the agent's actions)."""

    # Its objective says how sure a choice should be, and a strong penalty would shift that.
    needs: tuple[Part, ...] = needing(ExactChoices(), LogitPenalty(choices=1.0))  # type: ignore[misc]
    weight: float = setting(0.1, "β, the weight of the KL penalty, per nat.", low=0)
    rate: float = setting(0.01, "How far the marginal moves in an update.", above=0, high=1)
    deviation: float = setting(
        0.2, "σ: continuous actions count as N(action, σ²).", above=0, needs="values"
    )
    sleep: bool = setting(False, "Ordinary updates have β = 0, and penalised ones follow each.")
    sleep_updates: int = setting(11, "The most penalised updates in a row.", low=1)
    tolerance: float = setting(0.05, "They stop once the loss has risen by this share.", low=0)

    def unused(self) -> Iterator[tuple[str, str]]:
        if not self.sleep:
            yield "`sleep` is False", "sleep_updates tolerance"

    def make_layer(self, site: Site) -> keras.Layer:
        return _Marginal(site)

    def information(self, learner: Learner, policy: Any) -> tf.Tensor:
        """k(o), [n, B]. The marginal of continuous values is a normal with their moments."""
        marginal, actions, terms = learner.site.layer(self), policy.actions, []
        mean, shares = actions.split(tf.convert_to_tensor(marginal.mean))
        values, chances = actions.split(_expected(policy))
        if chances is not None:
            terms.append(chances * (tf.math.log(chances + 1e-12) - tf.math.log(shares + 1e-12)))
        if values is not None:
            own = self.deviation**2
            total = own + actions.split(tf.convert_to_tensor(marginal.variance))[0]
            gap = (own + tf.square(values - mean)) / total
            terms.append(0.5 * (tf.math.log(total / own) + gap - 1))
        return tf.add_n([tf.reduce_sum(term, -1) for term in terms])

    def actor_penalty(self, learner: Learner, policy: Any) -> Any:
        return 0.0 if self.sleep else self.weight * self.information(learner, policy)

    def target_penalty(self, learner: Learner, policy: Any) -> Any:
        return self.actor_penalty(learner, policy)

    def _needs_steps_between(self) -> bool:
        return not self.sleep or type(self) is not CapacityLimit  # a subclass may charge even then

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        marginal, weight = learner.site.layer(self), learner.weight(step.batch)
        logs = {"information": ops.mean(self.information(learner, step.policy), weight)}
        expected = _expected(step.policy)
        spread = member_mean(tf.square(expected - marginal.mean), weight)
        present = tf.sign(replicas.total(tf.reduce_sum(weight, 1)))
        rate = self.rate * present[:, None, None]
        marginal.variance.assign_add(rate * (spread - marginal.variance))
        marginal.mean.assign_add(rate * (member_mean(expected, weight) - marginal.mean))
        return logs | ({"sleep_updates": self._sleep(learner, step)} if self.sleep else {})

    def _sleep(self, learner: Learner, awake: ActorPass) -> tf.Tensor:
        """Makes the penalised updates of the actor, and counts them."""
        batch, before = awake.batch, replicas.mean(awake.loss)
        limit = before + self.tolerance * tf.abs(before)

        def update() -> tf.Tensor:
            with tf.GradientTape() as tape:
                step = learner.actor_pass(batch, awake.features)
                price = self.weight * self.information(learner, step.policy)
                loss = step.loss + ops.mean(price, learner.weight(batch))
            learner.site.team.minimize(tape, loss, learner.actor_role)
            return replicas.mean(learner.actor_pass(batch, awake.features).loss) <= limit

        return replicas.repeat(update, self.sleep_updates)


def _expected(policy: Any) -> tf.Tensor:
    """The continuous values, and the probabilities of the choices."""
    chances = policy.probabilities() if policy.actions.discrete_size else None
    return policy.actions.join(policy.actions.split(policy.mode())[0], chances)


class _Marginal(keras.Layer):
    """Each member's running mean and variance of `_expected`, from those of random play."""

    def __init__(self, site: Site) -> None:
        super().__init__(dtype="float32")
        actions = site.group.task.actions
        shares = [np.full(size, 1 / size) for size in actions.choice_sizes]
        mean = np.concatenate([np.zeros(actions.continuous_size), *shares])
        mean = np.tile(mean, (site.group.size, 1, 1))
        self.mean = add_weight(self, "mean", mean, trainable=False)
        self.variance = add_weight(self, "variance", np.full_like(mean, 1 / 3), trainable=False)
        self.built = True
