"""What the maximum-entropy actor-critics share: the temperature, and expectations under π."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.settings import warn_unused
from kerasrl.base.types import Logs, Mask, Observation, Scalar
from kerasrl.config import CriticConfig, OffPolicyConfig, Rate, gumbel_setting, setting
from kerasrl.networks import ActionDistribution, Actor, Builder, Network, Temperature
from kerasrl.networks.typical import Typical
from kerasrl.ops.batch import Batch
from kerasrl.replay.plan import RolloutHooks, StorePlan
from kerasrl.schedules import Schedule
from kerasrl.spaces.columns import Column

Critics = Callable[..., tf.Tensor]  # the network, or a function with the same inputs


class EntropyConfig(OffPolicyConfig):
    ent_coef: Literal["auto"] | float | Schedule = setting(
        "auto", 'The entropy coefficient α. "auto" learns it.', low=0, shapes=True
    )
    initial_ent_coef: float = setting(0.2, "The initial value of a learned α.", above=0)
    max_ent_coef: float | Schedule | None = setting(
        None, "The upper limit of a learned α.", above=0
    )
    target_entropy: float | None = setting(
        None,
        "The entropy that a learned α aims for. None: −1 per continuous action, plus the target "
        "for discrete actions.",
    )
    target_entropy_fraction: float = setting(
        0.3,
        "The target entropy of a discrete action, as a fraction of log(legal options).",
        above=0,
        high=1,
        needs="choices",
    )

    def unused(self) -> Iterator[tuple[str, str]]:
        yield from super().unused()
        if self.ent_coef != "auto":
            yield "α is not learned", "initial_ent_coef max_ent_coef"
            yield "α is not learned", "target_entropy target_entropy_fraction"
        elif self.target_entropy is not None:
            yield "`target_entropy` is given", "target_entropy_fraction"

    def store_plan(self, columns: Mapping[str, Column], rollouts: RolloutHooks) -> StorePlan:
        plan = super().store_plan(columns, rollouts)
        return plan.with_steps_between() if self.ent_coef else plan


class SoftConfig(CriticConfig, EntropyConfig):
    learning_rate: Rate = 1e-3
    anneal: float = 0.5
    hidden_units: tuple[int, ...] = (128, 128)
    batch_size: int = 128
    tau: float = 0.02
    log_std_range: tuple[float, float] = setting(
        (-20.0, 2.0), "The bounds on log σ.", needs="values", meaning=True
    )
    gumbel_temperature: float = gumbel_setting()

    def check(self) -> None:
        if self.log_std_range[0] >= self.log_std_range[1]:
            raise ValueError(f"`log_std_range` must be (low, high), but is {self.log_std_range}.")


class ExactSoftConfig(SoftConfig):
    exact_expectation: bool = setting(
        True, "Sum over the options of discrete actions, instead of sampling them.", shapes=True
    )
    exact_in_compounds: bool = setting(
        True,
        "Also sum exactly with several discrete actions, or mixed discrete and continuous ones.",
        shapes=True,
    )

    def unused(self) -> Iterator[tuple[str, str]]:
        yield from super().unused()
        if not self.exact_expectation:
            yield "discrete actions are sampled", "exact_in_compounds"


class Entropy:
    """α: fixed, scheduled, or learned so that the policy's entropy meets a target."""

    def __init__(self, agent: Agent) -> None:
        self.agent, self.config, self.actions = agent, agent.config, agent.actions
        self._temperature: Temperature | None = None

    def make_temperature(self) -> Temperature | None:
        if self.config.ent_coef == "auto":
            self._temperature = Temperature(self.config.initial_ent_coef)
            self.agent.add_role("temperature", self._temperature)
        return self._temperature

    def alpha(self) -> Scalar:
        if self._temperature is None:
            return self.agent.scheduled(self.config.ent_coef)
        return self._temperature.value()

    def target_entropy(self, mask: Mask) -> Scalar:
        if self.config.target_entropy is not None:
            return self.config.target_entropy
        most = sum(map(math.log, self.actions.choice_sizes))
        if mask is not None:  # a target above what the mask allows would drive α up for ever
            counts = (
                tf.reduce_sum(b, -1) for b in self.actions.by_choice(tf.cast(mask, tf.float32))
            )
            most = tf.add_n([tf.reduce_sum(tf.math.log(count), -1) for count in counts])
        return self.config.target_entropy_fraction * most - self.actions.continuous_size

    def update_temperature(self, entropy: tf.Tensor, batch: Batch) -> Logs:
        logs = {"entropy": entropy, "ent_coef": self.alpha()}
        if self._temperature is not None:
            with tf.GradientTape() as tape:
                loss = self._temperature.loss(
                    entropy, self.target_entropy(batch.mask), batch.weight
                )
            self.agent.minimize(tape, loss, "temperature")
            if self.config.max_ent_coef is not None:
                self._temperature.cap(self.agent.scheduled(self.config.max_ent_coef))
        return logs


class SoftPolicy(Entropy):
    """Evaluates critics under a stochastic policy: values by one sample, choices by an exact sum.

    Such a critic reads the continuous values, and gives a Q for each option of each choice. That of
    a whole action is the mean over the choices.
    """

    def __init__(self, agent: Agent, pessimism: float = 1.0) -> None:
        super().__init__(agent)
        self._pessimism = pessimism

    @property
    def exact(self) -> bool:
        if not (getattr(self.config, "exact_expectation", False) and self.actions.discrete_size):
            return False
        return self.actions.single_choice or self.config.exact_in_compounds

    def make_actor(self, make: Builder) -> tuple[Actor, Temperature | None]:
        actor = make.actor(squash=True, spread="predicted", log_std_range=self.config.log_std_range)
        self.agent.add_role("actor", actor)
        return actor, self.make_temperature()

    def make_critic(self, make: Builder, *shape: int) -> Network:
        """Twins, whose Q is a number or else has this `shape`."""
        if self.exact:
            if self.config.gumbel_temperature != self.config.defaults()["gumbel_temperature"]:
                warn_unused("gumbel_temperature", "with `exact_expectation` nothing is sampled")
            return make.critic([self.actions.discrete_size, *shape], takes_values=True, copies=2)
        return make.critic(shape, takes_action=True, copies=2)

    def taken(self, critic: Network, batch: Batch) -> tf.Tensor:
        """The twin critics' values of the stored actions."""
        return self.of_action(critic, batch.observation, batch.action, training=True)

    def of_action(
        self, critic: Critics, observation: Observation, action: tf.Tensor, **options: bool
    ) -> tf.Tensor:
        """[2, B], or with a head [2, B, Z]."""
        if not self.exact:
            return critic(observation, action, **options)
        values, codes = self.actions.split(action)
        q, codes = critic(observation, values, **options), codes / len(self.actions.choice_sizes)
        return tf.reduce_sum(q * (codes if len(q.shape) == 3 else codes[..., None]), 2)

    def sample(self, policy: ActionDistribution) -> tuple[tf.Tensor, tf.Tensor]:
        """A differentiable action and its log-probability."""
        seed, temperature = self.agent.next_seed(), self.config.gumbel_temperature
        action, log_prob = policy.sample_with_log_prob(seed, temperature)
        return action, self._in_typical_units(log_prob)

    def _in_typical_units(self, log_prob: tf.Tensor) -> tf.Tensor:
        typical = Typical.of(self.config, self.actions)
        return log_prob + np.log(typical.radius).sum() if typical else log_prob

    def bonus(self, observation: Observation, mask: Mask) -> tf.Tensor:
        """α H(π), [B]. Squashed values have no closed form, so there it is −α log π of a sample."""
        policy = self.agent.actor.policy(observation, mask)
        entropy = -self.sample(policy)[1] if self.actions.continuous_size else policy.entropy()
        return self.alpha() * entropy

    def value(
        self, critic: Critics, observation: Observation, policy: ActionDistribution
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """E[Q − α log π] under `policy`, and its entropy. Both are [B] and differentiable."""
        if not self.exact:
            action, log_prob = self.sample(policy)
            q = ops.judged(lambda a: self.of_twins(critic(observation, a)), action)
            return q - self.alpha() * log_prob, -log_prob
        shares = policy.probabilities() / len(self.actions.choice_sizes)

        def expected(values: tf.Tensor | None) -> tf.Tensor:
            return tf.reduce_sum(shares * self.of_twins(critic(observation, values)), -1)

        if self.actions.continuous_size:
            values, log_density = policy.values_with_log_density(self.agent.next_seed())
            q = ops.judged(expected, values)
            entropy = policy.choice_entropy() - self._in_typical_units(log_density)
        else:
            q, entropy = expected(None), policy.entropy()
        return q + self.alpha() * entropy, entropy

    def mean_value(self, critic: Critics, observation: Observation, mask: Mask) -> tf.Tensor:
        """`value` under the actor, over enough samples to be looked at."""
        policy = self.agent.actor.policy(observation, mask)
        count = 1 if self.exact and not self.actions.continuous_size else 64
        return tf.reduce_mean([self.value(critic, observation, policy)[0] for _ in range(count)], 0)

    def of_twins(self, q: tf.Tensor) -> tf.Tensor:
        lower, share = tf.reduce_min(q, 0), self._pessimism
        return lower if share == 1 else share * lower + (1 - share) * tf.reduce_mean(q, 0)
