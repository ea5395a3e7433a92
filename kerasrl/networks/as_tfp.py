"""A policy as TensorFlow Probability's distribution over the env's own actions."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.networks.distribution import ActionDistribution, import_tfp
from kerasrl.spaces import tree


def in_env_units(policy: ActionDistribution, batched: bool) -> Any:
    """Its events are nested and shaped as the action space is."""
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
