"""Keeps an episode's mean cost within a limit, by a price on cost that is learned.

The agent learns from reward − λ × cost, as in RCPO (arXiv:1805.11074). λ has an integral and a
proportional term, which damps the swings (Stooke et al., arXiv:2007.03964).
"""

import dataclasses

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Mask, Observation, Tensors
from kerasrl.envs.signals import COST, EPISODE_COST
from kerasrl.networks.dense import add_weight
from kerasrl.networks.normalizer import Normalizer
from kerasrl.options.base import Option
from kerasrl.policies.chooser import SingleChooser
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.updates.extension import Extension, Host

# Rates are for a whole run, so that a short one and a long one take the same course.
_INTEGRAL, _PROPORTIONAL, _SMOOTHING, _FORGETTING = 30.0, 0.5, 200.0, 10.0
_CALMEST = 0.05
_HIGHEST = 1000.0  # where no policy keeps the limit, reward no longer counts
OVER_THE_LIMIT = "over the limit of"  # in the warning


def is_over(limit: float, cost: float, error: float) -> bool:
    """Whether a mean cost with that standard error is clearly beyond the limit."""
    return bool(cost - 2 * np.nan_to_num(error) > 1.05 * limit)


class CostLimit(Option):
    """What the setting `cost_limit` makes."""

    limit: float

    def extension(self, host: Host) -> Extension:
        return Price(host, self.limit)


class Price(Extension):
    log_names = ("cost_price",)

    def __init__(self, host: Host, limit: float) -> None:
        super().__init__(host)
        self.limit = limit

    def add_networks(self) -> None:
        def number(name: str) -> tf.Variable:
            return add_weight(self, name, 0.0, trainable=False, autocast=False)

        self.statistics = Normalizer((2,))  # of a step's reward and cost
        self.price, self.relative_price = number("price"), number("relative_price")
        self.integral, self.excess = number("integral"), number("excess")
        self.binding = number("binding")  # the share of the recent past with a price
        self.waited = number("waited")  # the share of the run since an episode ended

    def store_plan(self, plan: StorePlan) -> StorePlan:
        return plan.with_floats(**{COST: (), EPISODE_COST: ()})

    def before_prepare(self, columns: Tensors) -> Tensors:
        """The division keeps the rewards in the range that the networks know."""
        earned = columns["reward"] - self.price * columns[COST]
        return columns | {"reward": earned / tf.maximum(self.relative_price, 1.0)}

    def on_new_rows(self, store: Store, slots: np.ndarray) -> dict[str, float]:
        progress = self.host.tools.progress
        self.statistics.observe(np.stack([store.read(k, slots) for k in ("reward", COST)], 1))
        share = self.waited.numpy() + len(slots) / max(
            progress.total_steps - progress.fit_began_at, 1
        )
        ends = slots[store.read("terminated", slots) | store.read("truncated", slots)]
        self.waited.assign(0.0 if len(ends) else share)
        if len(ends):
            calm = max(1 - progress.fraction_of_fit, _CALMEST)  # or the last noise would decide
            self._steer(float(store.read(EPISODE_COST, ends).mean()), calm * min(share, 0.03))
        return {"cost_price": float(self.price.numpy())}

    def has_seen_costs(self) -> bool:
        return any(each[1] for each in self.statistics.mean_and_variance())

    def terms(self) -> list[float]:
        """For comparing policies: the limit, the settled price, and a fine well above it."""
        of_reward, of_cost = self._spreads()
        unit, settled = of_reward / of_cost, float(self.integral.numpy())
        return [self.limit, unit * settled, 3 * unit * max(settled, 1)]

    def _spreads(self) -> tuple[float, float]:
        mean, variance = self.statistics.mean_and_variance()
        of_reward, of_cost = np.sqrt(variance + (mean / 10) ** 2).tolist()
        return of_reward or 1.0, of_cost or 1.0

    def _steer(self, cost: float, share: float) -> None:
        """Prices are relative to the one at which cost varies as much as reward does."""
        of_reward, of_cost = self._spreads()
        excess = (cost - self.limit) / max(self.limit, of_cost / 10)
        smooth = self.excess.numpy() + min(_SMOOTHING * share, 1) * (excess - self.excess.numpy())
        # Clipping single episodes would aim at their median, and so only their mean is clipped.
        error, before = np.clip(smooth, -1, 3), self.integral.numpy()
        integral = np.clip(
            before + _INTEGRAL * share * min(error, 1) * (1 + before) / 4, 0, _HIGHEST
        )
        relative = max(integral + _PROPORTIONAL * error * (1 + integral), 0.0)
        self.excess.assign(np.clip(smooth, -1, 10))
        self.integral.assign(integral)
        self.relative_price.assign(relative)
        self.price.assign(relative * of_reward / of_cost)
        self.binding.assign_add(_FORGETTING * share * ((relative > 0) - self.binding.numpy()))

    def chooser(self, plain: SingleChooser) -> SingleChooser:
        """It is the sampled actions that keep to a limit that binds, and so they are the best."""
        tools = self.host.tools

        def choose(observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
            if explore:
                return plain.choose_action(observation, mask, explore=True)
            policy = tools.network("actor").policy(observation, mask)
            sampled = policy.sample(tools.next_seed() if tools.clock.is_set else None)
            return tf.where(self.binding > 0.2, sampled, policy.mode())

        return dataclasses.replace(plain, choose_action=choose)
