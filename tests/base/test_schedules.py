"""Each schedule against numbers worked by hand, on floats and inside a graph."""

import keras
import pytest
import tensorflow as tf

from kerasrl.schedules import Exponential, Hyperbolic, Linear, Piecewise

PROGRESS = [0.0, 0.25, 0.5, 0.75, 1.0]
CASES = [
    (Linear(1.0, 0.2), [1, 0.8, 0.6, 0.4, 0.2]),
    (Linear(0.0, 1.0, fraction=0.5), [0, 0.5, 1, 1, 1]),
    (Exponential(16, 1), [16, 8, 4, 2, 1]),
    (Exponential(1.0, 0.01, fraction=0.5), [1, 0.1, 0.01, 0.01, 0.01]),
    (Hyperbolic(1.0, 0.2), [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]),
    (Hyperbolic(1.0, 0.2, fraction=0.5), [1, 1 / 3, 0.2, 0.2, 0.2]),
    (Piecewise([(0.25, 1), (0.75, 3)]), [1, 1, 2, 3, 3]),
    (Piecewise([(0, 0), (0.5, 4), (1, 2)]), [0, 2, 4, 3, 2]),
]


@pytest.mark.parametrize(("schedule", "expected"), CASES, ids=str)
def test_values(schedule, expected):
    traced = tf.function(lambda progress: schedule(progress), autograph=False)
    assert [schedule(p) for p in PROGRESS] == pytest.approx(expected)
    assert [float(traced(tf.constant(p))) for p in PROGRESS] == pytest.approx(expected)


@pytest.mark.parametrize(("schedule", "expected"), CASES, ids=str)
def test_whole_numbers_count_as_progress(schedule, expected):
    assert [float(schedule(0)), float(schedule(1))] == pytest.approx(expected[::4])


@pytest.mark.parametrize("schedule", [schedule for schedule, _ in CASES], ids=str)
def test_a_schedule_survives_serialization(schedule):
    saved = keras.saving.serialize_keras_object(schedule)
    assert keras.saving.deserialize_keras_object(saved) == schedule


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Exponential(1.0, 0.0), "use Linear"),
        (lambda: Hyperbolic(-1.0, 1.0), "positive"),
        (lambda: Linear(1.0, 0.0, fraction=0), "`fraction` must be above 0"),
        (lambda: Linear(1.0, 0.0, fraction=10_000), "at most 1"),
        (lambda: Piecewise([(0, 1)]), "two or more"),
        (lambda: Piecewise([(0.5, 1), (0.2, 0)]), "rising"),
        (lambda: Piecewise([(0, 1), (5000, 0)]), r"within \[0, 1\]"),
    ],
)
def test_impossible_schedules_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
