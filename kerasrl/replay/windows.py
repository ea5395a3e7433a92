"""Windows of consecutive steps, for agents and teams with memory.

A window never leaves its episode. Its per-step arrays are [B, L, ...], padded with rows that have
no weight. Its `sequences` are [B, T, ...], long enough to hold each row's next observation too, at
its `next_position`. Networks see the rows `flattened`, each view with its `POSITION`s.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Tensors
from kerasrl.ops.batch import BETWEEN
from kerasrl.replay.buffer import Replay
from kerasrl.replay.storage import LONGEST_SPAN, Storage
from kerasrl.spaces.columns import Arrays

POSITION = "position"  # of a row in its window's sequences
NEXT_POSITION, BETWEEN_POSITION = f"next_{POSITION}", f"{BETWEEN}{POSITION}"


class Window(NamedTuple):
    """`length` steps to learn from, after up to `burn_in` that only bring the state up to date."""

    burn_in: int
    length: int

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A batch size counts the steps learned from, so it has batch_size / length windows."""
        return (*shape[:-1], -(-shape[-1] // self.length))

    def draw(
        self, store: Replay, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> tuple[Arrays, np.ndarray]:
        """Windows that begin `burn_in` steps before `slots`, or where their episodes do.

        Returns the transitions [..., L], and the slots [..., T − 1] that they span.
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
            between[BETWEEN_POSITION] = (np.arange(size)[:, None] + ahead).astype(np.float32)
        return rows | between | next_positions(learned.shape, lengths), steps


def refusal(n_step: int) -> str | None:
    """Why windows cannot hold transitions this long, if they cannot."""
    if n_step <= LONGEST_SPAN:
        return None
    return f"each window is padded by `n_step` steps, so that must be at most {LONGEST_SPAN}"


def next_positions(shape: tuple[int, ...], ahead: np.ndarray | int) -> Arrays:
    """For rows [..., L] whose next observations come `ahead` steps later."""
    return {NEXT_POSITION: np.broadcast_to(np.arange(shape[-1]) + ahead, shape).astype(np.float32)}


def sequences(store: Storage, steps: np.ndarray, *more: str) -> Arrays:
    """The state before the first of `steps`, and the observations and `more` columns of the view
    before that step and after each."""
    found = {"state": store.read("state", steps[..., 0])}
    for name in (*more, *(name for name in store.columns if name.startswith("observation"))):
        parts = store.read(name, steps[..., :1]), store.read(f"next_{name}", steps)
        found[name] = np.concatenate(parts, steps.ndim - 1)
    return found


def flattened(columns: Tensors, is_sequence: Callable[[str], bool]) -> Tensors:
    """A batch of windows as one of rows. Each view has the sequences, and positions [B, L]."""
    whole, weight = {k: v for k, v in columns.items() if is_sequence(k)}, columns["weight"]
    if NEXT_POSITION in columns:  # an on-policy update has no next view
        whole |= {f"next_{k}": v for k, v in whole.items()} | {
            NEXT_POSITION: columns[NEXT_POSITION]
        }
    whole[POSITION] = tf.range(weight.shape[1], dtype=tf.float32) + tf.zeros_like(weight)
    return {k: as_rows(v) for k, v in columns.items() if k not in whole} | whole


def as_rows(windows: tf.Tensor) -> tf.Tensor:
    """[B, L, ...] as [B × L, ...]."""
    return tf.reshape(windows, [-1, *windows.shape[2:]])
