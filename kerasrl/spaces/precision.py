"""Numbers that float32 cannot hold, such as times in seconds since 1970.

They keep their type until something near them has been subtracted. Where only float32 will do, as
in a memory, one travels as two *halves*: the nearest float32, and the rest.
"""

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

NOISE = 1e-14  # float64 values that differ by a smaller share of their size are equal
_MANTISSA = 2**52
_has_float64 = contextvars.ContextVar("has_float64", default=True)


def is_wide(dtype: np.dtype) -> bool:
    return dtype.itemsize >= (8 if dtype.kind == "f" else 4)


def rest_of(name: str) -> str:
    """Where a view holds the second half of that array, if it is in halves."""
    return f"rest:{name}"


@contextlib.contextmanager
def without_float64() -> Iterator[None]:
    """For tracing what LiteRT is to run. It can cast float64, but do nothing else with it."""
    token = _has_float64.set(False)
    try:
        yield
    finally:
        _has_float64.reset(token)


def computable(view: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """`view`, with float64 in halves if the runtime needs that."""
    found = dict(view)
    for name, values in view.items():
        if values.dtype == tf.float64 and not _has_float64.get():
            found[name], found[rest_of(name)] = halves(view, name)
    return found


def halves(view: dict[str, tf.Tensor], name: str) -> tuple[tf.Tensor, tf.Tensor]:
    values = view[name]
    nearest = tf.cast(values, tf.float32)
    if rest_of(name) in view:
        return nearest, view[rest_of(name)]
    if not is_wide(np.dtype(values.dtype.as_numpy_dtype)):
        return nearest, 0 * nearest
    if values.dtype != tf.float64 or _has_float64.get():
        return nearest, minus(values, nearest)
    # The bits of neighbouring floats are neighbouring integers.
    bits = tf.bitcast(values, tf.int64)
    steps = tf.cast(bits - tf.bitcast(tf.cast(nearest, tf.float64), tf.int64), tf.float32)
    power_of_two = tf.cast(tf.bitcast(bits - bits % _MANTISSA, tf.float64), tf.float32)
    return nearest, steps / _MANTISSA * power_of_two


def minus(values: tf.Tensor, *parts: tf.Tensor) -> tf.Tensor:
    """float32: `values` less the sum of float32 `parts`, rounded only at the end."""
    exact = tf.int64 if values.dtype.is_integer and values.dtype != tf.uint64 else tf.float64
    first, *others = (tf.cast(part, exact) for part in parts)
    return tf.cast(tf.cast(values, exact) - sum(others, first), tf.float32)


class FloatChoice:
    """Finds the float type for numbers that come without a space. Show it all their rows."""

    def __init__(self) -> None:
        self._low, self._high, self._error = np.array(np.inf), np.array(-np.inf), np.array(0.0)

    def see(self, rows: np.ndarray) -> None:
        if len(rows) and is_wide(rows.dtype):
            with np.errstate(over="ignore", invalid="ignore"):
                error = np.abs(rows - rows.astype(np.float32)).max(0)
            self._error = np.maximum(self._error, error)
            self._low = np.minimum(self._low, rows.min(0).astype(float))
            self._high = np.maximum(self._high, rows.max(0).astype(float))

    @property
    def dtype(self) -> type[np.float32] | type[np.float64]:
        """float32, unless that moves some entry by over a thousandth of its range."""
        span = self._high - self._low
        is_blurred = (span > NOISE * np.abs(self._high)) & (self._error > 1e-3 * span)
        return np.float64 if is_blurred.any() else np.float32
