"""What kind of reward a run has met, from running sums over its steps."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_TERMS = 5  # of a step: 1, Σ|a|, Σa², the reward, and whether that is above 0


class NewRows(NamedTuple):
    lowest: float  # of their rewards
    highest: float
    any_termination: bool
    products: np.ndarray  # [5, 5]: of each pair of a step's terms, summed
    action_sums: np.ndarray  # [A], each action within ±1

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "NewRows":
        """The fields, flattened and joined."""
        (lowest, highest, ends), summed, actions = np.split(numbers, [3, 3 + _TERMS**2])
        return cls(float(lowest), float(highest), bool(ends), summed.reshape(_TERMS, -1), actions)


def products(rewards: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """From [B] and [B, A]."""
    efforts = np.abs(actions).sum(1), np.square(actions).sum(1)
    terms = np.stack([np.ones(len(rewards)), *efforts, rewards, rewards > 0])
    return terms @ terms.T


def products_of_tensors(rewards: tf.Tensor, actions: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    efforts = tf.reduce_sum(tf.abs(actions), 1), tf.reduce_sum(tf.square(actions), 1)
    each = [tf.ones_like(rewards), *efforts, rewards, rewards > 0]
    terms = tf.stack([tf.cast(term, tf.float64) for term in each]) * tf.cast(is_real, tf.float64)
    return tf.matmul(terms, terms, transpose_b=True)


def no_products() -> np.ndarray:
    return np.zeros((_TERMS, _TERMS))


@dataclasses.dataclass
class Rewards:
    lowest: float = math.inf
    highest: float = -math.inf
    any_termination: bool = False
    products: np.ndarray = dataclasses.field(default_factory=no_products)

    def add(self, rows: NewRows) -> None:
        self.lowest, self.highest = min(self.lowest, rows.lowest), max(self.highest, rows.highest)
        self.any_termination |= rows.any_termination
        self.products = self.products + rows.products

    @property
    def are_barren(self) -> bool:
        """A constant reward still teaches something, if episodes can end sooner or later."""
        return self.lowest == self.highest and not (self.highest and self.any_termination)

    @property
    def share_paid(self) -> float:
        return float(self.products[0, 4] / max(self.products[0, 0], 1))

    @property
    def are_one_cost(self) -> bool:
        """Whether each was either 0 or `lowest`, since only then is r² always `lowest` × r."""
        total, squares = self.products[0, 3], self.products[3, 3]
        is_of_two = math.isclose(squares, self.lowest * total, rel_tol=1e-4)
        return self.lowest < 0 == self.highest and is_of_two

    @property
    def are_effort(self) -> bool:
        """Whether the size of the action tells all of the reward, and a larger one costs more."""
        if self.highest > 0 or not (rows := self.products[0, 0]):
            return False
        sums = self.products[0, 1:4]
        covariance = self.products[1:4, 1:4] - np.outer(sums, sums) / rows
        of_efforts, with_reward, variance = covariance[:2, :2], covariance[2, :2], covariance[2, 2]
        explained = with_reward @ np.linalg.pinv(of_efforts, rcond=1e-9) @ with_reward
        return bool(explained > (1 - 1e-4) * variance > 0 and with_reward[1] < 0)
