"""Targets and advantages. No gradient flows through them."""

import tensorflow as tf

from kerasrl.ops.shapes import same_shape


def td_target(reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    """r + discount × V(next)."""
    same_shape(reward=reward, discount=discount, next_value=next_value)
    return tf.stop_gradient(reward + discount * next_value)


def gae(
    reward: tf.Tensor,
    discount: tf.Tensor,
    value: tf.Tensor,
    next_value: tf.Tensor,
    continues: tf.Tensor,
    gae_lambda: float,
) -> tf.Tensor:
    """Generalised advantages for rows [T, ...] in order (Schulman et al., arXiv:1506.02438).

    `continues` is 1 where the next row follows from this one, and 0 where an episode or the
    rollout ends.
    """
    same_shape(reward=reward, value=value, continues=continues)
    errors = td_target(reward, discount, next_value) - value

    def ahead(rows: tf.Tensor, span: tf.Tensor) -> tf.Tensor:
        count = tf.shape(rows)[0]  # XLA needs shapes that do not depend on `span`
        padded = tf.concat([rows, tf.zeros_like(rows[:1])], 0)
        return tf.gather(padded, tf.minimum(tf.range(count) + span, count))

    # A_t = δ_t + decay_t A_t+1. Each pass doubles the span summed, so T rows take log₂ T passes.
    def double(span: tf.Tensor, total: tf.Tensor, decay: tf.Tensor) -> tuple[tf.Tensor, ...]:
        total, decay = total + decay * ahead(total, span), decay * ahead(decay, span)
        return 2 * span, tf.ensure_shape(total, errors.shape), tf.ensure_shape(decay, errors.shape)

    start = (
        tf.constant(1),
        errors,
        tf.ensure_shape(gae_lambda * discount * continues, errors.shape),
    )
    _, advantage, _ = tf.while_loop(lambda span, *_: span < tf.shape(errors)[0], double, start)
    return tf.stop_gradient(advantage)


def returns(
    reward: tf.Tensor, discount: tf.Tensor, last_value: tf.Tensor, continues: tf.Tensor
) -> tf.Tensor:
    """Discounted returns for rows in order, completed with `last_value` where a row has no next."""
    bootstrap = (1 - continues) * last_value
    return gae(reward, discount, tf.zeros_like(reward), bootstrap, continues, 1.0)


def smooth(values: tf.Tensor, deviation: float, clip: float, seed: tf.Tensor) -> tf.Tensor:
    """TD3's target action: each value gets its own clipped noise, and stays within [-1, 1]."""
    noise = deviation * tf.random.stateless_normal(tf.shape(values), seed)
    return tf.clip_by_value(values + tf.clip_by_value(noise, -clip, clip), -1.0, 1.0)
