"""The share of positives among a scorer's top rows."""

import numbers
from typing import Any

import keras
import tensorflow as tf


def checked_ratio(ratio: Any, name: str) -> float:
    if isinstance(ratio, bool) or not isinstance(ratio, numbers.Real) or not 0 < float(ratio) <= 1:
        raise ValueError(f"`{name}` must be a fraction in (0, 1], such as 0.02, but got {ratio!r}.")
    return float(ratio)


@keras.saving.register_keras_serializable("kerasrl")
class HitRate(keras.metrics.Metric):
    """The share of positives among the max(1, ⌊ratio × N⌋) highest of N scores.

    Rows that tie for the last places count by their mean label, so a constant score gets the base
    rate. It keeps every score until it is reset, which XLA cannot: use `jit_compile=False`.
    """

    def __init__(self, ratio: float = 0.02, name: str = "hit_rate", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.ratio = checked_ratio(ratio, "ratio")
        # Keras's own variables cannot grow.
        self._scores, self._labels = (
            tf.Variable(tf.zeros(0, kind), shape=[None], trainable=False)
            for kind in (tf.float64, tf.bool)
        )

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Takes labels and scores, each [B] or [B, 1]. Labels above 0 are positive."""
        if sample_weight is not None:
            raise ValueError("HitRate counts rows, so it takes no `sample_weight`.")
        labels = tf.reshape(tf.cast(y_true, tf.float32) > 0, [-1])
        scores = tf.reshape(keras.ops.convert_to_tensor(y_pred, "float64"), [-1])
        tf.debugging.assert_equal(tf.size(labels), tf.size(scores), "Give one score per label.")
        self._scores.assign(tf.concat([self._scores, scores], 0))
        self._labels.assign(tf.concat([self._labels, labels], 0))

    def result(self) -> tf.Tensor:
        """NaN without rows, or if a score is NaN."""
        scores, labels = tf.convert_to_tensor(self._scores), tf.cast(self._labels, tf.float64)
        count = tf.cast(tf.size(scores), tf.float64)
        places = tf.maximum(tf.floor(count * self.ratio + 1e-9), 1)  # 100 × 0.29 is 28.999...
        top = tf.math.top_k(scores, tf.cast(tf.minimum(places, count), tf.int32), sorted=False)
        last = tf.reduce_min(top.values)
        above, tied = tf.cast(scores > last, tf.float64), tf.cast(scores == last, tf.float64)
        tied_rate = tf.reduce_sum(tied * labels) / tf.reduce_sum(tied)
        hits = tf.reduce_sum(above * labels) + (places - tf.reduce_sum(above)) * tied_rate
        rate = tf.cast(hits / places, self.dtype)
        return tf.where(tf.reduce_any(tf.math.is_nan(scores)), float("nan") * rate, rate)

    def reset_state(self) -> None:
        for variable in (self._scores, self._labels):
            variable.assign(tf.zeros(0, variable.dtype))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"ratio": self.ratio}
