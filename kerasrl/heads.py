"""What a critic predicts of the return: its mean, or its whole distribution."""

import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import Settings, setting
from kerasrl.ops.batch import Batch

__all__ = ["Categorical", "Head", "Mean", "Quantile"]

Losses = tuple[tf.Tensor, tf.Tensor]


class Head(Settings):
    """Reads `size` outputs for each action."""

    @property
    def size(self) -> int:
        raise NotImplementedError

    def value(self, outputs: tf.Tensor) -> tf.Tensor:
        """The expected return, from [..., Z]."""
        return tf.reduce_mean(outputs, -1)

    def loss(self, taken: tf.Tensor, following: tf.Tensor, batch: Batch) -> Losses:
        """Each row's loss and replay priority, from the outputs [B, Z] now and next."""
        raise NotImplementedError


class Mean(Head):
    """One Q-value, with the squared loss."""

    huber_delta: float | None = setting(
        None, "The Huber loss threshold. Larger errors count linearly.", above=0
    )

    @property
    def size(self) -> int:
        return 1

    def value(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(outputs, -1)

    def loss(self, taken: tf.Tensor, following: tf.Tensor, batch: Batch) -> Losses:
        q, target = self.value(taken), batch.td_target(self.value(following))
        return ops.huber_loss(q, target, self.huber_delta), target - q


class Categorical(Head):
    """Probabilities on a fixed support (Bellemare et al., arXiv:1707.06887).

    Returns beyond the support are clipped to it, so it must cover the task's.
    """

    low: float = setting(-10.0, "The lowest return, after any reward normalisation.", meaning=True)
    high: float = setting(10.0, "The highest return.", meaning=True)
    atoms: int = setting(51, "The number of atoms in the support.", low=2, shapes=True)

    def check(self) -> None:
        if self.low >= self.high:
            raise ValueError(
                f"`low` must be below `high`, but they are {self.low} and {self.high}."
            )

    @property
    def size(self) -> int:
        return self.atoms

    @property
    def support(self) -> np.ndarray:
        return np.linspace(self.low, self.high, self.atoms, dtype=np.float32)

    def value(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, -1)

    def loss(self, taken: tf.Tensor, following: tf.Tensor, batch: Batch) -> Losses:
        atoms = batch.target_atoms(self.support)
        target = ops.project(atoms, tf.nn.softmax(following), self.support)
        cross_entropy = -tf.reduce_sum(target * tf.nn.log_softmax(taken), -1)
        return cross_entropy, cross_entropy + tf.reduce_sum(tf.math.xlogy(target, target), -1)


class Quantile(Head):
    """Evenly spaced quantiles, which need no bounds (Dabney et al., arXiv:1710.10044)."""

    quantiles: int = setting(32, "The number of quantiles.", low=1, shapes=True)
    huber_delta: float = setting(1.0, "The threshold of the quantile Huber loss.", above=0)

    @property
    def size(self) -> int:
        return self.quantiles

    def loss(self, taken: tf.Tensor, following: tf.Tensor, batch: Batch) -> Losses:
        samples = batch.target_atoms(following)
        loss = ops.quantile_loss(taken, samples, self.huber_delta)
        return loss, loss
