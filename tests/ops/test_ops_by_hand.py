"""The equations, against numbers worked by hand."""

import math

import numpy as np
import pytest
import tensorflow as tf

from kerasrl import ops


def t(*values):
    return tf.constant(values, tf.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_td_target():
    assert_close(ops.td_target(t(1, 2), t(0.9, 0), t(10, 10)), [10, 2])


# γ = 0.5. Row 1 terminates, row 3 is truncated, and the rollout ends at row 5.
GAE_TABLE = [
    # reward, discount, value, next value, continues; then δ
    (1, 0.5, 2, 4, 1),  # 1
    (2, 0.0, 4, 9, 0),  # −2
    (0, 0.5, 1, 6, 1),  # 2
    (3, 0.5, 6, 14, 0),  # 4
    (1, 0.5, 0, 2, 1),  # 2
    (6, 0.5, 2, 8, 0),  # 8
]


@pytest.mark.parametrize(
    ("gae_lambda", "expected"),
    [(0.0, [1, -2, 2, 4, 2, 8]), (0.5, [0.5, -2, 3, 4, 4, 8]), (1.0, [0, -2, 4, 4, 6, 8])],
)
@pytest.mark.parametrize("gae", [ops.gae, tf.function(ops.gae)], ids=["eager", "traced"])
def test_gae_with_a_termination_and_a_truncation(gae, gae_lambda, expected):
    assert_close(gae(*tf.unstack(t(*GAE_TABLE), axis=1), gae_lambda), expected)


def test_no_gradient_flows_through_a_target():
    x, ones = tf.Variable([1.0, 2.0]), t(1, 1)
    with tf.GradientTape(persistent=True) as tape:
        loss = ops.squared_loss(x, ones)
        targets = [
            ops.td_target(ones, ones, x),
            ops.gae(ones, ones, x, x, ones, 0.9),
        ]
    assert_close(tape.gradient(loss, x), [0, 1])
    assert [tape.gradient(target, x) for target in targets] == [None] * 2


@pytest.mark.parametrize(
    ("delta", "expected"), [(1.0, [0.125, 2.5]), (2.0, [0.125, 4]), (None, [0.125, 4.5])]
)
def test_huber_loss(delta, expected):
    assert_close(ops.huber_loss(t(1.5, -2), t(1, 1), delta), expected)


def test_ensemble_loss_sums_over_critics():
    assert_close(ops.ensemble_loss(t([1, 2], [3, 5]), t(1, 1)), [2, 8.5])


def test_the_surrogate_is_clipped_only_where_that_is_worse():
    log_prob = tf.math.log(t(1.5, 1.5, 0.5, 0.5, 1.1))
    with tf.GradientTape() as tape:
        tape.watch(log_prob)
        loss = ops.clipped_surrogate_loss(log_prob, tf.zeros(5), t(2, -2, 2, -2, 2), 0.2)
    assert_close(loss, [-2.4, 3, -1, 1.6, -2.2])
    assert_close(tape.gradient(loss, log_prob), [0, 3, -1, 0, -2.2])


def test_the_surrogate_survives_a_huge_ratio():
    assert_close(ops.clipped_surrogate_loss(t(0, 0), t(-500, -500), t(0, 1), 0.2), [0, -1.2])


@pytest.mark.parametrize(("clip", "expected"), [(0.5, [3.125, 8]), (None, [0.5, 8])])
def test_the_value_loss_is_the_larger_of_clipped_and_plain(clip, expected):
    assert_close(ops.clipped_value_loss(t(2, -1), t(0, 0), t(3, 3), clip), expected)


def test_smoothing_noise_is_per_value_and_clipped_twice():
    seed = tf.constant([1, 2])
    assert np.std(ops.smooth(tf.zeros([4000, 1]), 0.2, 9.0, seed)) == pytest.approx(0.2, rel=0.05)
    near_the_bound = ops.smooth(tf.fill([4000, 1], 0.8), 1.0, 0.5, seed).numpy()
    assert_close([near_the_bound.min(), near_the_bound.max()], [0.3, 1])


def test_statistics_leave_out_rows_without_weight():
    weight = t(1.5, 1.5, 0)
    assert_close(ops.mean(t(1, 5, 100), weight), 3)
    assert_close(ops.standardize(t(1, 5, 100), weight)[:2], [-1, 1])
    assert_close(ops.explained_variance(t(2, 4, -100), t(1, 5, 100), weight), 0.75)


def test_statistics_of_a_constant_are_zero():
    assert_close(ops.standardize(t(3, 3), t(1, 1)), [0, 0])
    assert_close(ops.explained_variance(t(1, 2), t(3, 3), t(1, 1)), 0)


def test_policy_change():
    found = ops.policy_change(tf.math.log(t(2, 1)), t(0, 0), 0.2, t(1, 1))
    assert_close(found["approx_kl"], (1 - math.log(2)) / 2)
    assert_close(found["clip_fraction"], 0.5)
