"""Windows of consecutive steps, for agents and teams with memory.

A window never leaves its episode. Its per-step arrays are [B, L, ...], padded with rows that have
no weight. Its observations are one longer sequence, which holds each row's next one too.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.ops.batch import BETWEEN
from kerasrl.replay.buffer import Replay
from kerasrl.replay.storage import LONGEST_SPAN, Storage
from kerasrl.spaces.columns import Arrays

BETWEEN_POSITIONS = f"{BETWEEN}positions"  # [..., L, K]: where the steps in between are


class Window(NamedTuple):
    """`length` steps to learn from, after up to `burn_in` that only bring the state up to date."""

    burn_in: int
    length: int

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A batch size counts the steps learned from, so it has batch_size / length windows."""
        return (*shape[:-1], -(-shape[-1] // self.length))

    def draw(
        self, store: Replay, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> tuple[Arrays, np.ndarray, np.ndarray]:
        """Windows that begin `burn_in` steps before `slots`, or where their episodes do.

        Returns the transitions [..., L], the slots [..., T] that they span, and where in the
        `sequence` each one's next observation is.
        """
        size = self.burn_in + self.length
        first, back = store.rewind(slots, self.burn_in)
        steps, real = store.follow(first, size + store.n_step - 1)
        burned = back * (store.read("time", first) > 0)  # an episode's first state is exact
        learned = real[..., :size] & (np.arange(size) >= burned[..., None])
        rows, lengths = store.n_steps(steps[..., :size])
        share = learned / learned.mean(axis=(-2, -1), keepdims=True)
        rows["weight"] = (weight[..., None] * share).astype(np.float32)
        between, ahead = store.between(steps[..., :size], lengths, rng)
        if ahead is not None:
            between[BETWEEN_POSITIONS] = (np.arange(size)[:, None] + ahead).astype(np.float32)
        return rows | between, steps, positions(learned.shape, lengths)


def refusal(n_step: int) -> str | None:
    """Why windows cannot hold transitions this long, if they cannot."""
    if n_step <= LONGEST_SPAN:
        return None
    return f"each window is padded by `n_step` steps, so that must be at most {LONGEST_SPAN}"


def positions(shape: tuple[int, ...], ahead: np.ndarray | int = 0) -> np.ndarray:
    """Each row's place in its window's `sequence`, `ahead` steps later."""
    return np.broadcast_to(np.arange(shape[-1]) + ahead, shape).astype(np.float32)


def sequence(store: Storage, name: str, steps: np.ndarray) -> np.ndarray:
    """A column of the view before the first of `steps` [..., T] and after each, [..., T + 1]."""
    parts = store.read(name, steps[..., :1]), store.read(f"next_{name}", steps)
    return np.concatenate(parts, steps.ndim - 1)


def as_rows(windows: tf.Tensor) -> tf.Tensor:
    """[B, L, ...] as [B × L, ...]."""
    return tf.reshape(windows, [-1, *windows.shape[2:]])
