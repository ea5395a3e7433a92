"""Any action space as one flat vector.

The vector holds the continuous values first, rescaled to [-1, 1], then a one-hot code for each
discrete choice. Agents, noise and replay see only this form, so they need no case per space.
"""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.spaces import tree


class Actions:
    """Converts between an env's actions and flat vectors of `size` values."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = tree.leaves(space)
        if tree.texts(space):
            raise ValueError(
                f"Text actions are not supported, and the action space {space} has some. Wrap the "
                "env to choose among texts with a Discrete."
            )
        boxes = [leaf for _, leaf in self.leaves if isinstance(leaf, spaces.Box)]
        low = np.concatenate([np.zeros(0), *(box.low.ravel() for box in boxes)])
        high = np.concatenate([np.zeros(0), *(box.high.ravel() for box in boxes)])
        bounded = np.concatenate([np.zeros(0, bool), *(_is_bounded(box).ravel() for box in boxes)])
        # Where a policy begins: at 0, or one unit inside a lone bound that is too near or past it.
        self.start = np.where(bounded, 0, np.clip(0, low + 1, high - 1)).astype(np.float32)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._middle, self._radius = (high + low) / 2, (high - low) / 2
        # Far from zero, float32 would round a narrow range to a few values.
        is_wide = [box.dtype != np.float32 for box in boxes for _ in range(box.low.size)]
        is_far = (abs(self._middle) > 1024 * self._radius) & (self._radius > 0)
        self._is_far_out = bool((is_far & np.array(is_wide, bool)).any())
        whole = [box.dtype.kind != "f" for box in boxes for _ in range(box.low.size)]
        # Rounding gives each end of an integer range half a share, so draws reach 0.5 beyond it.
        self._reach = (1 + 0.5 * np.array(whole) / self._radius.clip(0.5)).astype(np.float32)
        self.bounded, self._has_bounds = bool(bounded.all()), bounded
        self.continuous_size = len(low)
        self.choice_sizes = [
            int(size)
            for _, leaf in self.leaves
            if not isinstance(leaf, spaces.Box)
            for size in tree.choices(leaf)[0]
        ]
        self.discrete_size = sum(self.choice_sizes)
        self.size = self.continuous_size + self.discrete_size
        self.entries = self.continuous_size + len(self.choice_sizes)  # that may differ from 0
        if not self.size:
            raise ValueError(f"The action space {space} is empty. Give it at least one value.")

    def bounded_columns(self) -> np.ndarray:
        """[A]: true where a flat action holds a continuous value with two different bounds."""
        return np.pad(self._has_bounds & (self._radius > 0), (0, self.discrete_size))

    @property
    def single_choice(self) -> bool:
        """Whether an action is one choice among `size`, as in a Discrete space."""
        return not self.continuous_size and len(self.choice_sizes) == 1

    def split(self, action: Any) -> tuple[Any, Any]:
        """The continuous and the discrete part of [..., A]. An absent part is None."""
        if not self.discrete_size:
            return action, None
        if not self.continuous_size:
            return None, action
        return tuple(tf.split(action, [self.continuous_size, self.discrete_size], axis=-1))

    def join(self, values: Any, choices: Any) -> Any:
        return concat([part for part in (values, choices) if part is not None])

    def by_choice(self, discrete: Any) -> list[Any]:
        """Splits [..., D] into blocks [..., k, n] of k neighbouring choices with n options each."""
        return _blocks(discrete, self.choice_sizes)

    def from_choices(self, blocks: list[Any]) -> Any:
        """The inverse of `by_choice`."""
        return concat([reshape_last(b, 2, [b.shape[-2] * b.shape[-1]]) for b in blocks])

    def best_choices(self, scores: Any, mask: Any = None) -> Any:
        """One-hot codes [..., D] of the highest-scoring legal option of each discrete action."""
        if len(self.choice_sizes) == 1:
            return tf.one_hot(tf.argmax(masked(scores, mask), -1), self.discrete_size)
        blocks = self.by_choice(masked(scores, mask))
        return self.from_choices([tf.one_hot(tf.argmax(b, -1), b.shape[-1]) for b in blocks])

    def legal(self, mask: Any) -> Any:
        """`mask`, except that a choice with no legal option, as at an episode's end, allows all."""
        blocks = self.by_choice(tf.cast(mask, tf.bool))
        return self.from_choices([b | ~tf.reduce_any(b, -1, keepdims=True) for b in blocks])

    def uniform(self, rows: Any, mask: Any, seed: Any) -> Any:
        """Uniformly random legal actions, [*rows, A]."""
        draws = tf.random.stateless_uniform(tf.concat([rows, [self.size]], 0), seed)
        values, scores = self.split(draws)
        values = None if values is None else 2 * values - 1
        if (self._reach > 1).any():
            values = tf.clip_by_value(values * self._reach, -1.0, 1.0)
        return self.join(values, None if scores is None else self.best_choices(scores, mask))

    def decode(self, action: Any) -> list[Any]:
        """Env-ready tensors for flat actions [..., A], one for each of `leaves`."""
        values, codes = self.split(action)
        if values is not None:
            values = values * self._radius.astype(np.float32)
            if self._is_far_out:
                values = tf.cast(values, tf.float64)
            values += self._middle.astype(values.dtype.name)
        decoded, value_at, code_at = [], 0, 0
        for _, leaf in self.leaves:
            if 0 in leaf.shape:
                decoded.append(tf.cast(reshape_last(action, 1, leaf.shape), leaf.dtype))
            elif isinstance(leaf, spaces.Box):
                part = _columns(values, value_at, leaf.low.size)
                value_at += leaf.low.size
                decoded.append(_into_box(reshape_last(part, 1, leaf.shape), leaf))
            else:
                sizes, starts = tree.choices(leaf)
                part = _columns(codes, code_at, int(sizes.sum()))
                code_at += int(sizes.sum())
                if leaf.shape:
                    entries = [tf.argmax(block, -1) for block in _blocks(part, sizes.tolist())]
                    chosen = reshape_last(concat(entries), 1, leaf.shape)
                else:
                    chosen = tf.argmax(part, -1)
                chosen = chosen + starts.reshape(leaf.shape) if starts.any() else chosen
                decoded.append(tf.cast(chosen, leaf.dtype))
        return decoded

    def encode(self, action: Any) -> np.ndarray:
        """Flat vectors [B, A] for a batch of the env's actions."""
        values, codes = [], []
        for path, leaf in self.leaves:
            if 0 in leaf.shape:
                continue
            part = np.asarray(tree.pick(action, path)).reshape(-1, int(np.prod(leaf.shape)))
            if isinstance(leaf, spaces.Box):
                values.append(part)
                continue
            for entry, size, start in zip(part.T, *tree.choices(leaf), strict=True):
                codes.append(entry[:, None] == np.arange(start, start + size))
                if not codes[-1].any(-1).all():
                    raise ValueError(f"The action {part} is outside its space {leaf}.")
        scaled = [self.to_unit_range(np.concatenate(values, -1))] if values else []
        return np.concatenate([*scaled, *codes], -1, dtype=np.float32)

    def middle_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each continuous value, in the env's units."""
        return self._middle.astype(np.float32), self._radius.astype(np.float32)

    def to_unit_range(self, values: np.ndarray) -> np.ndarray:
        radius = np.where(self._radius > 0, self._radius, 1)
        return ((values - self._middle) / radius).astype(np.float32)

    def is_stuck(self, mask: np.ndarray) -> Any:
        """For masks [..., D], whether some choice has no legal option."""
        starts = np.cumsum([0, *self.choice_sizes[:-1]])
        return ~np.logical_or.reduceat(mask, starts, axis=-1).all(-1)


def masked(scores: Any, mask: Any) -> Any:
    """Gives illegal options a score that never wins. It is finite, so 0 × score is no NaN."""
    return scores if mask is None else tf.where(mask, scores, -1e30)


def concat(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else tf.concat(parts, -1)


def reshape_last(tensor: Any, axes: int, shape: Any) -> Any:
    """Gives the last `axes` axes of `tensor` a new shape. At most one other may be unknown."""
    kept = tensor.shape[: len(tensor.shape) - axes]
    if 0 in tuple(shape):  # no size follows from zero values, and to ONNX a 0 means "as before"
        rows = [tf.shape(tensor)[i] if size is None else size for i, size in enumerate(kept)]
        return tf.zeros([*rows, *shape], tensor.dtype)
    return tf.reshape(tensor, [-1 if size is None else size for size in kept] + list(shape))


def _columns(tensor: Any, start: int, count: int) -> Any:
    return tensor if count == tensor.shape[-1] else tensor[..., start : start + count]


def _blocks(codes: Any, sizes: list[int]) -> list[Any]:
    blocks, start = [], 0
    for size, run in itertools.groupby(sizes):
        count = len(list(run))
        blocks.append(reshape_last(_columns(codes, start, count * size), 1, [count, size]))
        start += count * size
    return blocks


def _is_bounded(box: Any) -> np.ndarray:
    """Infinity is also written as the largest float, and in a wide integer type as its limit."""
    is_wide = box.dtype.kind in "iu" and box.dtype.itemsize >= 4
    limit = 0.99 * np.iinfo(box.dtype).max if is_wide else 1e30
    return (box.low.astype(float) > -limit) & (box.high.astype(float) < limit)


def _into_box(values: Any, box: Any) -> Any:
    """In float32 where that holds the bounds exactly, since LiteRT clips no other floats."""
    with np.errstate(over="ignore"):
        is_exact = all((bound.astype(np.float32) == bound).all() for bound in (box.low, box.high))
    dtype = np.float32 if is_exact and values.dtype != tf.float64 else np.float64
    values = tf.cast(values if box.dtype.kind == "f" else tf.round(values), dtype)
    clipped = tf.maximum(tf.minimum(values, box.high.astype(dtype)), box.low.astype(dtype))
    return tf.cast(clipped, box.dtype)
