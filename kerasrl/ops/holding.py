"""Random draws that are kept for some steps."""

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

_offered: contextvars.ContextVar[list[tf.Tensor]] = contextvars.ContextVar("normal draws")


def run_lengths(shape: tf.Tensor, longest: int, seed: tf.Tensor) -> tf.Tensor:
    """Whole numbers n from 1 to `longest`, with P(n) ∝ 1 / n². `shape` ends in 1."""
    chances = 1 / np.arange(1, longest + 1) ** 2
    below = (np.cumsum(chances)[:-1] / chances.sum()).astype(np.float32)
    passed = tf.random.stateless_uniform(shape, seed) > below
    return 1 + tf.reduce_sum(tf.cast(passed, tf.float32), -1, keepdims=True)


@contextlib.contextmanager
def offering(normal: tf.Tensor) -> Iterator[list[tf.Tensor]]:
    """The next policy to sample values uses these draws. The list is empty once one has."""
    token = _offered.set([normal])
    try:
        yield _offered.get()
    finally:
        _offered.reset(token)


def take_offer() -> tf.Tensor | None:
    offered = _offered.get([])
    return offered.pop() if offered else None
