"""Weighted summaries of a batch."""

import tensorflow as tf

from kerasrl.base import replicas
from kerasrl.ops.shapes import same_shape


def mean(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The mean of weight × values. Pass `batch.weight`, so that padding and priorities count."""
    same_shape(values=values, weight=weight)
    return tf.reduce_mean(weight * values)


def _moments(values: tf.Tensor, weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Over the whole batch, also where replicas each hold a part."""
    share = weight / tf.maximum(replicas.mean(tf.reduce_mean(weight)), 1e-12)
    centre = replicas.mean(mean(values, share))
    return centre, replicas.mean(mean(tf.square(values - centre), share))


def standardize(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Zero mean and unit standard deviation over the weighted rows."""
    centre, variance = _moments(values, weight)
    return (values - centre) / (tf.sqrt(variance) + 1e-8)


def explained_variance(value: tf.Tensor, target: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """1 for a perfect prediction, 0 for one no better than a constant."""
    same_shape(value=value, target=target)
    spread = _moments(target, weight)[1]
    return tf.where(spread > 1e-12, 1 - _moments(target - value, weight)[1] / spread, 0.0)


def policy_change(
    log_prob: tf.Tensor, old_log_prob: tf.Tensor, clip_range: tf.Tensor, weight: tf.Tensor
) -> dict[str, tf.Tensor]:
    """KL(old ‖ new), estimated as (ratio − 1) − log ratio, and the share of ratios clipped."""
    same_shape(log_prob=log_prob, old_log_prob=old_log_prob)
    log_ratio = tf.minimum(log_prob - old_log_prob, 20.0)
    change = tf.exp(log_ratio) - 1
    return {
        "approx_kl": replicas.mean(mean(change - log_ratio, weight)),
        "clip_fraction": mean(tf.cast(tf.abs(change) > clip_range, tf.float32), weight),
    }


def q_figures(q: tf.Tensor) -> dict[str, tf.Tensor]:
    """Metrics of a batch's Q-values: their mean, minimum and maximum."""
    return {"q_mean": q, "q_min": tf.reduce_min(q), "q_max": tf.reduce_max(q)}
