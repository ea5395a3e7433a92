"""Noise that off-policy agents add to their actions while they train.

Noise acts on actions rescaled to [-1, 1], so a `scale` of 0.1 is a twentieth of any action's
range. `scale` may be a schedule, which the `NoiseDecay` callback follows.
"""

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import Settings, setting
from kerasrl.schedules import Schedule
from kerasrl.spaces.actions import Actions

__all__ = ["EpsilonGreedy", "Gaussian", "Noise", "OrnsteinUhlenbeck", "PriorPull"]


class Noise(Settings):
    """Base of noise on continuous actions. Subclasses define `offset`."""

    changes_choices: ClassVar[bool] = False
    persists: ClassVar[bool] = False  # whether `offset` reads `previous`
    scale: float | Schedule = setting(0.1, "The deviation of the noise.", low=0)

    def offset(self, actions: Actions, values: Any, normal: Any, scale: Any, previous: Any) -> Any:
        """What to add to `values`, given standard normal draws and this episode's last offset."""
        raise NotImplementedError

    def perturb(
        self, actions: Actions, action: Any, mask: Any, inputs: dict[str, Any], seed: Any
    ) -> tuple[Any, dict[str, Any]]:
        """Returns the noisy action [..., A], and what to carry into the next step's `inputs`."""
        if not actions.continuous_size:
            return action, {"noise": inputs["noise"]} if self.persists else {}
        values, choices = actions.split(action)
        previous, unused = actions.split(inputs["noise"]) if self.persists else (None, None)
        normal = tf.random.stateless_normal(tf.shape(values), seed)
        offset = self.offset(actions, values, normal, inputs["noise_scale"], previous)
        noisy = actions.join(tf.clip_by_value(values + offset, -1.0, 1.0), choices)
        return noisy, {"noise": actions.join(offset, unused)} if self.persists else {}


class Gaussian(Noise):
    """Independent normal noise, optionally clipped to ±`clip`."""

    clip: float | None = setting(None, "The largest offset.", above=0)

    def offset(self, actions: Actions, values: Any, normal: Any, scale: Any, previous: Any) -> Any:
        noise = scale * normal
        return noise if self.clip is None else tf.clip_by_value(noise, -self.clip, self.clip)


class OrnsteinUhlenbeck(Noise):
    """Noise that persists: x ← (1 − θ)x + σε, per env copy, from zero in each episode."""

    persists: ClassVar[bool] = True
    theta: float = setting(0.15, "How fast the noise returns to zero.", low=0, high=1)

    def offset(self, actions: Actions, values: Any, normal: Any, scale: Any, previous: Any) -> Any:
        return (1 - self.theta) * previous + scale * normal


class PriorPull(Noise):
    """Adds θ(μ − a) + σε, which leans toward a known good action such as "accelerate"."""

    prior: float | tuple[float, ...] = setting(0.0, "μ for each dimension, in the env's units.")
    theta: float | tuple[float, ...] = setting(0.15, "The strength of the pull.", low=0, high=1)

    def offset(self, actions: Actions, values: Any, normal: Any, scale: Any, previous: Any) -> Any:
        for name in ("prior", "theta"):
            if np.size(getattr(self, name)) not in (1, actions.continuous_size):
                raise ValueError(
                    f"PriorPull's `{name}` needs one value or {actions.continuous_size}, one per "
                    f"continuous action, but got {getattr(self, name)}."
                )
        prior = actions.to_unit_range(np.asarray(self.prior))
        return np.asarray(self.theta, np.float32) * (prior - values) + scale * normal


class EpsilonGreedy(Noise):
    """With probability `scale`, a uniformly random legal action. Each copy has its own coin."""

    changes_choices: ClassVar[bool] = True
    scale: float | Schedule = setting(0.1, "ε, the chance of a random action.", low=0, high=1)

    def perturb(
        self, actions: Actions, action: Any, mask: Any, inputs: dict[str, Any], seed: Any
    ) -> tuple[Any, dict[str, Any]]:
        coin_seed, action_seed = tf.unstack(tf.random.split(seed))
        rows = tf.shape(action)[:-1]
        coin = tf.random.stateless_uniform(tf.concat([rows, [1]], 0), coin_seed)
        random = actions.uniform(rows, mask, action_seed)
        return tf.where(coin < inputs["noise_scale"], random, action), {}
