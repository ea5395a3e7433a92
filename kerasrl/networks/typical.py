"""The part of wide bounds in which good continuous actions lie."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from kerasrl.spaces.actions import Actions


class Typical(NamedTuple):
    """Networks work in these units, as if they were the bounds. Every action stays possible."""

    middle: np.ndarray  # [C], where the bounds are ±1
    radius: np.ndarray

    @classmethod
    def of(cls, config: object, actions: Actions) -> Self | None:
        ranges: Sequence[Sequence[float]] | None = getattr(config, "typical_actions", None)
        if ranges is None or not actions.continuous_size:
            return None
        if len(ranges) not in (1, actions.continuous_size):
            raise ValueError(
                f"`typical_actions` needs one (low, high) pair, or {actions.continuous_size}, one "
                f"for each continuous action, but got {ranges}."
            )
        low, high = (actions.to_unit_range(end) for end in np.transpose(ranges))
        is_bounded = actions.bounded_columns()[: len(low)]
        if ((low >= high) | (is_bounded & (np.maximum(-low, high) > 1 + 1e-5))).any():
            raise ValueError(
                f"`typical_actions` must be (low, high) pairs within {actions.space}, but got "
                f"{ranges}."
            )
        return cls((low + high) / 2, (high - low) / 2)

    def before_tanh(self) -> Self:
        """What tanh takes to about this range."""
        return type(self)(np.arctanh(self.middle), self.radius / (1 - self.middle**2))

    def seen(self, values: tf.Tensor) -> tf.Tensor:
        """For a critic. Far values grow as their logarithm."""
        return tf.asinh((values - self.middle) / self.radius)
