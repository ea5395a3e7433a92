"""Per-sample losses."""

import tensorflow as tf

from kerasrl.ops.shapes import same_shape


def squared_loss(prediction: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """½(prediction − target)²."""
    same_shape(prediction=prediction, target=target)
    return 0.5 * tf.square(prediction - target)


def huber_loss(prediction: tf.Tensor, target: tf.Tensor, delta: float | None = 1.0) -> tf.Tensor:
    """`squared_loss` within `delta` of the target and linear beyond. None is squared throughout."""
    if delta is None:
        return squared_loss(prediction, target)
    same_shape(prediction=prediction, target=target)
    error = tf.abs(prediction - target)
    within = tf.minimum(error, delta)
    return 0.5 * tf.square(within) + delta * (error - within)


def policy_gradient_loss(log_prob: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """−sg(A) log π."""
    same_shape(log_prob=log_prob, advantage=advantage)
    return -tf.stop_gradient(advantage) * log_prob


def clipped_surrogate_loss(
    log_prob: tf.Tensor, old_log_prob: tf.Tensor, advantage: tf.Tensor, clip_range: tf.Tensor
) -> tf.Tensor:
    """PPO's −min(ratio × A, clip(ratio, 1 ± clip_range) × A)."""
    same_shape(log_prob=log_prob, old_log_prob=old_log_prob, advantage=advantage)
    ratio = tf.exp(tf.minimum(log_prob - old_log_prob, 20.0))  # an overflow would give 0 × inf
    clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
    return -tf.minimum(ratio * advantage, clipped * advantage)


def clipped_value_loss(
    value: tf.Tensor,
    old_value: tf.Tensor,
    target: tf.Tensor,
    clip_range: tf.Tensor | None,
    delta: float | None = None,
) -> tf.Tensor:
    """The larger `huber_loss` of `value`, and of `value` held within `clip_range` of the old."""
    same_shape(value=value, old_value=old_value)
    if clip_range is None:
        return huber_loss(value, target, delta)
    held = old_value + tf.clip_by_value(value - old_value, -clip_range, clip_range)
    return tf.maximum(huber_loss(value, target, delta), huber_loss(held, target, delta))


def ensemble_loss(
    predictions: tf.Tensor, target: tf.Tensor, delta: float | None = None
) -> tf.Tensor:
    """The `huber_loss` of each of K critics [K, ...] against one target, summed over them."""
    same_shape(prediction=predictions[0], target=target)
    if delta is not None:
        return tf.add_n([huber_loss(each, target, delta) for each in tf.unstack(predictions)])
    return 0.5 * tf.reduce_sum(tf.square(predictions - target), 0)
