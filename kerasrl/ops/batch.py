"""What `train_step` is given."""

import dataclasses
from typing import Any

import tensorflow as tf

from kerasrl.base.types import Mask, Tensors
from kerasrl.ops.distributional import shifted_atoms
from kerasrl.ops.targets import td_target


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
