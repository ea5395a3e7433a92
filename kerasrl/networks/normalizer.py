"""Running statistics of values, and the values standardised by them."""

import types
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from kerasrl.networks.dense import add_weight
from kerasrl.spaces import precision

_USUAL = 10.0  # deviations
_FARTHEST = 1e12  # deviations, so that an overflow stays finite
_FAR = 2.0**10  # times an entry's range: from there on, float32 blurs it
_BRIGHTEST, _FAINTEST = 4.0, 0.1  # the size and the range of an image that needs no scaling
Values: TypeAlias = "tf.Tensor | np.ndarray"


class _Rows(NamedTuple):
    """What the statistics need of new rows."""

    size: "Values | int"
    mean: Values
    variance: Values
    passing: Values  # true where these rows need no scaling


class Normalizer(keras.Layer):
    """A running mean and variance. They are weights, so they travel with the policy.

    Args:
        shape: Of the statistics. Values share them along an axis where it has a 1.
        keeps_flags: An entry passes unchanged for as long as it has only been 0 or 1.
        compresses: Beyond the usual range, values grow as their logarithm. Else they are clipped.
        takes: The type of the values. If float32 cannot hold it, an entry whose first rows are far
            from 0 is measured from an `origin` among them, and so are its statistics.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        keeps_flags: bool = False,
        compresses: bool = False,
        takes: np.dtype | None = None,
    ) -> None:
        super().__init__(dtype="float32")
        self._keeps_flags, self._compresses = keeps_flags, compresses
        self._noise = precision.NOISE if takes is not None and takes.kind == "f" else 0.0
        fixed = {"trainable": False, "autocast": False}
        # Count, mean and variance. float32 would stop counting at 2²⁴.
        self.moments = add_weight(self, "moments", np.zeros((3, *shape)), dtype="float64", **fixed)
        self.shift = add_weight(self, "shift", np.zeros(shape), **fixed)
        self.scale = add_weight(self, "scale", np.ones(shape), **fixed)
        self.origin = None
        if takes is not None and precision.is_wide(takes):
            # In halves, since whatever a policy reads must be float32.
            self.origin = add_weight(self, "origin", np.zeros((2, *shape)), **fixed)
        self._axes = (0, *(axis for axis, size in enumerate(shape, 1) if size == 1))
        self.built = True

    def observe(self, values: np.ndarray) -> None:
        """Takes in rows [B, ...]."""
        if not len(values):
            return
        old, zero = self.moments.numpy(), np.zeros(self.shift.shape)
        if self.origin is not None:
            if not old[0].any():
                self.origin.assign(self._origin_for(tf.constant(values)))
            if (zero := self.origin.numpy().sum(0, np.float64)).any():
                values = self._centred(tf.constant(values)).numpy()
        shape, axes = self.shift.shape, self._axes
        passing = self._passing(np, values, old) & (zero == 0)
        if passing.any():
            passing &= (self.shift.numpy() == 0) & (self.scale.numpy() == 1)
        mean, variance = (of(axes, np.float64).reshape(shape) for of in (values.mean, values.var))
        new = _Rows(len(values), mean, variance, passing)
        moments, shift, scale = _merged(np, old, new, self._noise * np.abs(zero))
        self.moments.assign(moments)
        self.shift.assign(np.asarray(shift, np.float32))
        self.scale.assign(np.asarray(scale, np.float32))

    def observe_tensors(self, values: tf.Tensor, is_real: tf.Tensor) -> None:
        """`observe` in a graph. Rows that are not real repeat a real one."""
        old = tf.unstack(tf.convert_to_tensor(self.moments))
        zero = tf.zeros_like(old[0])
        if self.origin is not None:
            self.origin.assign(tf.where(old[0] == 0, self._origin_for(values), self.origin))
            values, zero = self._centred(values), tf.cast(self.origin[0], tf.float64)
        values, real = tf.cast(values, tf.float64), tf.cast(is_real, tf.float64)
        passing = self._passing(tf, values, old) & (zero == 0)
        passing &= tf.equal(self.shift, 0) & tf.equal(self.scale, 1)
        count, real = tf.reduce_sum(real), tf.reshape(real, [-1, *[1] * len(self.shift.shape)])

        def average(terms: tf.Tensor) -> tf.Tensor:
            of_rows = tf.reduce_sum(real * terms, 0, keepdims=True) / count
            return tf.reshape(tf.reduce_mean(of_rows, self._axes), self.shift.shape)

        mean = average(values)
        new = _Rows(count, mean, average((values - mean) ** 2), passing)
        merged = _merged(tf, old, new, self._noise * tf.abs(zero))
        for weight, value in zip((self.moments, self.shift, self.scale), merged, strict=True):
            weight.assign(tf.cast(value, weight.dtype))

    def standardize(self, values: tf.Tensor, rest: tf.Tensor | None = None) -> tf.Tensor:
        """float32. `rest` is for values that come in halves."""
        scores = (self._centred(values, rest) - self.shift) * self.scale
        if not self._compresses:
            return tf.clip_by_value(scores, -_USUAL, _USUAL)
        beyond = tf.clip_by_value(tf.abs(scores) - (_USUAL - 1), 1.0, _FARTHEST)
        limit = tf.math.log(beyond) + _USUAL
        return tf.maximum(tf.minimum(scores, limit), -limit)

    def mean_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """In the values' own units."""
        _, mean, variance = self.moments.numpy()
        return mean + (0 if self.origin is None else self.origin.numpy().sum(0, float)), variance

    def _centred(self, values: tf.Tensor, rest: tf.Tensor | None = None) -> tf.Tensor:
        if self.origin is None:
            return tf.cast(values, tf.float32)
        origin = tf.convert_to_tensor(self.origin)
        if (known := tf.get_static_value(origin)) is not None and not known.any():
            return tf.cast(values, tf.float32)  # so an export has no more ops than it needs
        nearest, further = tf.unstack(origin)
        if values.dtype != tf.float32:
            return precision.minus(values, nearest, further)
        return (values - nearest) + ((0.0 if rest is None else rest) - further)

    def _origin_for(self, values: tf.Tensor) -> tf.Tensor:
        low, high = self._range(tf, tf.cast(values, tf.float64))
        size = tf.abs(low)
        is_far = tf.where(high > low, size > _FAR * (high - low), size > _USUAL)
        origin = tf.where(is_far & (size < 2.0**62), low, 0 * low)  # which int64 must hold
        return tf.stack(precision.halves({"origin": origin}, "origin"))

    def _range(self, math: types.ModuleType, values: Values) -> list[Values]:
        ends = (np.min, np.max) if math is np else (tf.reduce_min, tf.reduce_max)
        return [math.reshape(end(values, self._axes), self.shift.shape) for end in ends]

    def _passing(self, math: types.ModuleType, values: Values, old: Sequence[Values]) -> Values:
        """An entry has been a flag all along only if it also has the variance of one."""
        every = np.all if math is np else tf.reduce_all
        flags = every((values == 0) | (values == 1), 0) & self._keeps_flags
        return flags & (math.abs(old[2] - old[1] * (1 - old[1])) < 1e-6)


class ChannelNormalizer(Normalizer):
    """Of an image, whose pixels share their statistics so that convolutions see shapes.

    A channel passes unchanged for as long as it has the size and the contrast of one in [0, 1].
    """

    def _passing(self, math: types.ModuleType, values: Values, old: Sequence[Values]) -> Values:
        (count, mean, variance), (low, high) = old, self._range(math, values)
        seen = math.where(count > 0, mean, low)
        span = math.maximum(high, seen) - math.minimum(low, seen)
        was_flat = variance <= (1e-7 * mean) ** 2
        is_faint = was_flat & (span > 1e-7 * math.abs(seen)) & (span < _FAINTEST)
        return (low >= -_BRIGHTEST) & (high <= _BRIGHTEST) & ~is_faint


def _merged(
    math: types.ModuleType, old: Sequence[Values], new: _Rows, noise: Values
) -> tuple[Values, Values, Values]:
    """The moments of two sets of rows together, with the shift and scale. `math` is np or tf."""
    count, mean, variance = old
    share, gap = new.size / (count + new.size), new.mean - mean
    variance = (1 - share) * (variance + share * gap**2) + share * new.variance
    mean = mean + share * gap
    deviation, one = math.sqrt(variance), math.ones_like(mean)
    constant = deviation <= 1e-7 * math.abs(mean) + 1e-12 + noise
    scale = 1 / math.where(constant | new.passing, one, deviation)
    moments = math.stack([count + new.size, mean, variance])
    return moments, math.where(new.passing, 0 * one, mean), scale
