"""A policy as TensorFlow Probability's distribution over the env's own actions."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.networks.distribution import ActionDistribution, import_tfp
from kerasrl.spaces import tree


def in_env_units(policy: ActionDistribution, batched: bool) -> Any:
    """Its events are nested and shaped as the action space is."""
    if policy.shifts is not None:
        raise ValueError(
            "With `values_by_option`, the continuous actions depend on the discrete one, which "
            "this distribution cannot show. Use `act(observation, explore=True)` to sample, or "
            "turn the setting off."
        )
    tfp, actions, rows = import_tfp(), policy.actions, slice(None) if batched else 0
    tfd, tfb, lead = tfp.distributions, tfp.bijectors, [-1] * batched
    value_at = 0
    blocks = [] if policy.logits is None else actions.by_choice(policy.logits[rows])
    choices = (logits for block in blocks for logits in tf.unstack(block, axis=-2))

    def of_values(box: spaces.Box) -> Any:
        nonlocal value_at
        span = slice(value_at, value_at := value_at + math.prod(box.shape))
        each = policy.means, policy.std + tf.zeros_like(policy.means)
        mean, std = (tf.reshape(x[rows, span], [*lead, *box.shape]) for x in each)
        middle, radius = (np.reshape(x[span], box.shape) for x in actions.middle_and_radius())
        if policy.squash:
            to_env = tfb.Chain([tfb.Shift(middle), tfb.Scale(radius), tfb.Tanh()])
            normal = tfd.TransformedDistribution(tfd.Normal(mean, std), to_env)
        else:
            normal = tfd.Normal(middle + radius * mean, radius * std)
        low, high = box.low.astype(np.float32), box.high.astype(np.float32)
        if box.dtype.kind != "f":  # it rounds up, so this rounds to the nearest
            normal = tfd.QuantizedDistribution(tfb.Shift(-0.5)(normal), low, high)
        elif not policy.squash and np.isfinite([low, high]).any():
            normal = _clipped_normal()(normal.loc, normal.scale, low, high)
        return tfd.Independent(normal, len(box.shape))

    def of_choices(space: Any) -> Any:
        sizes, starts = tree.choices(space)
        low, width = starts.min(), int((starts + sizes).max() - starts.min())
        each = [
            tf.pad(next(choices), [*[[0, 0]] * batched, [a, width - a - n]], constant_values=-1e30)
            for a, n in zip(starts - low, sizes, strict=True)
        ]
        logits = tf.reshape(tf.stack(each, -2), [*lead, *space.shape, width])
        outcomes = np.arange(low, low + width)
        chosen = tfd.FiniteDiscrete(outcomes, logits) if low else tfd.Categorical(logits)
        return tfd.Independent(chosen, len(space.shape)) if space.shape else chosen

    def of(space: Space) -> Any:
        if not isinstance(space, spaces.Dict | spaces.Tuple):
            return of_values(space) if isinstance(space, spaces.Box) else of_choices(space)
        parts = {key: of(part) for key, part in tree.parts(space)}
        if isinstance(space, spaces.Dict):
            return tfd.JointDistributionNamed(parts)
        return tfd.JointDistributionSequential(tuple(parts.values()))

    return of(actions.space)


@functools.cache
def _clipped_normal() -> type:
    """TFP's `TruncatedNormal` spreads the tails over the inside, and an env gets them as bounds."""
    tfd = import_tfp().distributions
    unit = functools.partial(tfd.Normal, 0.0, 1.0)

    class ClippedNormal(tfd.Distribution):  # type: ignore[name-defined]
        """`prob` is a density between the bounds, and a probability at each."""

        def __init__(
            self, loc: tf.Tensor, scale: tf.Tensor, low: np.ndarray, high: np.ndarray
        ) -> None:
            self.normal, self.low, self.high = tfd.Normal(loc, scale), low, high
            super().__init__(tf.float32, tfd.FULLY_REPARAMETERIZED, False, True, name="Clipped")

        def _batch_shape(self) -> tf.TensorShape:
            return self.normal.batch_shape

        def _event_shape(self) -> tf.TensorShape:
            return tf.TensorShape([])

        def _sample_n(self, n: tf.Tensor, seed: object = None) -> tf.Tensor:
            return tf.clip_by_value(self.normal.sample(n, seed), self.low, self.high)

        def _mode(self) -> tf.Tensor:
            return tf.clip_by_value(self.normal.loc, self.low, self.high)

        def _log_prob(self, x: tf.Tensor) -> tf.Tensor:
            found = tf.where(x == self.low, self.normal.log_cdf(x), self.normal.log_prob(x))
            found = tf.where(x == self.high, self.normal.log_survival_function(x), found)
            return tf.where((x < self.low) | (x > self.high), -np.inf, found)

        def _mean(self) -> tf.Tensor:
            return self._mode() + self.normal.scale * self._moments()[0]

        def _variance(self) -> tf.Tensor:
            first, second = self._moments()
            return self.normal.variance() * tf.maximum(second - first**2, 0.0)

        def _entropy(self) -> tf.Tensor:
            a, b = self._ends()
            tails = unit().cdf(a), unit().cdf(-b)
            inside = (1 - sum(tails)) * self.normal.entropy()
            inside += (a * unit().prob(a) - b * unit().prob(b)) / 2
            return inside - sum(tf.math.xlogy(tail, tail) for tail in tails)

        def _ends(self) -> list[tf.Tensor]:
            """In standard deviations. No mass lies beyond ±10."""
            ends = (end - self.normal.loc for end in (self.low, self.high))
            return [
                tf.clip_by_value(tf.math.divide_no_nan(x, self.normal.scale), -10, 10) for x in ends
            ]

        def _moments(self) -> tuple[tf.Tensor, tf.Tensor]:
            """The first two, about the mode and in standard deviations."""
            a, b = self._ends()
            below, above, at_a, at_b = unit().cdf(a), unit().cdf(-b), unit().prob(a), unit().prob(b)
            mode, inside = tf.clip_by_value(tf.zeros_like(a), a, b), 1 - below - above
            first = (a - mode) * below + (b - mode) * above + at_a - at_b - mode * inside
            second = (a - mode) ** 2 * below + (b - mode) ** 2 * above + (1 + mode**2) * inside
            return first, second + (a - 2 * mode) * at_a - (b - 2 * mode) * at_b

    return ClippedNormal
