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
    has_every_row: bool = True  # or just `length` of them, so that no head runs on the burn-in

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
        at, share = np.broadcast_to(np.arange(size), learned.shape), learned
        places: Arrays = {}
        if not self.has_every_row:
            # One that starts an episode has more steps to learn from. A random run stands for all.
            count = np.maximum(learned.sum(-1, keepdims=True), self.length)
            turn = rng.integers(count) * (count > self.length)
            at = burned[..., None] + (turn + np.arange(self.length)) % count
            share = np.take_along_axis(learned, at, -1) * count
            places[POSITION] = at.astype(np.float32)
        chosen = np.take_along_axis(steps, at, -1)
        rows, lengths = store.n_steps(chosen)
        share = share / share.mean(axis=(-2, -1), keepdims=True)
        rows["weight"] = (weight[..., None] * share).astype(np.float32)
        between, ahead = store.between(chosen, lengths, rng)
        if ahead is not None:
            between[BETWEEN_POSITION] = (at[..., None] + ahead).astype(np.float32)
        return rows | between | places | next_positions(at, lengths), steps


def refusal(n_step: int) -> str | None:
    """Why windows cannot hold transitions this long, if they cannot."""
    if n_step <= LONGEST_SPAN:
        return None
    return f"each window is padded by `n_step` steps, so that must be at most {LONGEST_SPAN}"


def next_positions(at: np.ndarray, ahead: np.ndarray | int) -> Arrays:
    """For rows `at` these steps [..., L], whose next observations come `ahead` steps later."""
    return {NEXT_POSITION: (at + ahead).astype(np.float32)}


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
    in_order = tf.range(weight.shape[1], dtype=tf.float32) + tf.zeros_like(weight)
    whole[POSITION] = columns.get(POSITION, in_order)
    return {k: as_rows(v) for k, v in columns.items() if k not in whole} | whole


def as_rows(windows: tf.Tensor) -> tf.Tensor:
    """[B, L, ...] as [B × L, ...]."""
    return tf.reshape(windows, [-1, *windows.shape[2:]])
