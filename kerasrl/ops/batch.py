"""What `train_step` is given."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import tensorflow as tf

from kerasrl.base.types import Mask, Observation, Tensors
from kerasrl.ops.distributional import shifted_atoms
from kerasrl.ops.targets import td_target

BETWEEN = "between/"  # before the names of the columns that `StepsBetween` is made from


class StepsBetween(NamedTuple):
    """The K steps that each n-step transition passes through after its first, as B × K rows."""

    observation: Any  # as the batch's own
    mask: Mask
    discount: tf.Tensor  # [B, K]: γ, γ², ..., and 0 past the transition's end

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """Each transition's discounted sum, [..., B], of `values` [..., B × K]."""
        terms = values * tf.reshape(self.discount, [-1])
        return tf.reduce_sum(tf.reshape(terms, [*terms.shape[:-1], -1, self.discount.shape[1]]), -1)


@dataclasses.dataclass(frozen=True)
class Batch:
    """Transitions, ready for the networks. Columns made by `annotate` are read as `batch[name]`."""

    observation: Any  # float32, nested as the observation space is
    mask: Mask  # [B, D], true where an option is legal; None without masks
    action: tf.Tensor  # [B, A], flat: continuous values in [-1, 1], then one-hot choices
    reward: tf.Tensor  # [B], summed over the n steps
    discount: tf.Tensor  # [B], γⁿ, or 0 after a termination
    weight: tf.Tensor  # [B], importance weights; 0 for padding
    next_observation: Any  # None after `annotate`
    next_mask: Mask
    columns: Tensors
    target_range: tuple[float, float] | None = None
    between: StepsBetween | None = None  # if the agent's `StorePlan` asks, and `n_step` is above 1

    def with_bonus(self, bonus: Callable[[Observation, Mask], tf.Tensor]) -> Self:
        """Adds to `reward` the discounted `bonus` of the steps in between.

        That of the next observation belongs in its value.
        """
        if self.between is None:
            return self
        earned = self.between.total(bonus(self.between.observation, self.between.mask))
        return dataclasses.replace(self, reward=self.reward + earned)

    def td_target(self, next_value: tf.Tensor) -> tf.Tensor:
        """r + discount × `next_value`, [B]."""
        return self._bounded(td_target(self.reward, self.discount, next_value))

    def target_atoms(self, next_atoms: tf.Tensor) -> tf.Tensor:
        """The same for a distribution's atoms, [B, Z]."""
        return self._bounded(shifted_atoms(self.reward, self.discount, next_atoms))

    def _bounded(self, target: tf.Tensor) -> tf.Tensor:
        return target if self.target_range is None else tf.clip_by_value(target, *self.target_range)

    def __getitem__(self, name: str) -> tf.Tensor:
        return self.columns[name]
