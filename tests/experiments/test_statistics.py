"""The intervals cover a known truth, and seldom tell one distribution from itself.

python -m tests.experiments.test_statistics    # the table in docs/comparing.md
"""

import numpy as np
import pytest
from scipy import stats

from kerasrl.base import intervals

DRAWS = {
    "normal": lambda rng, shape: rng.normal(100, 20, shape),
    "uniform": lambda rng, shape: rng.uniform(0, 500, shape),
    "skewed": lambda rng, shape: -rng.exponential(50, shape),
    "one run in five fails": lambda rng, shape: rng.normal(rng.random(shape) > 0.2, 0.1),
    "1 in two runs of three, else 0": lambda rng, shape: 1.0 * (rng.random(shape) < 2 / 3),
    "the same, with a little noise": lambda rng, shape: rng.normal(rng.random(shape) < 2 / 3, 0.01),
}


def rates(draw, tasks, seeds, trials, seed=0):
    """How often the interval holds the truth, and how often two samples are called different."""
    rng = np.random.default_rng([seed, seeds])
    offsets = np.linspace(0, 2 * draw(rng, 1000).std(), tasks)[:, None]
    truth = stats.trim_mean(draw(rng, (tasks, 200_000)) + offsets, 0.25, axis=None)
    samples = draw(rng, (trials, 2, tasks, seeds)) + offsets
    own = [intervals.interquartile_mean(a) for a, _ in samples]
    gaps = [intervals.difference(a, b) for a, b in samples]
    covered = np.mean(
        [not (truth < low or truth > high) for _, low, high in own]
    )  # or is not given
    return covered, np.mean([low > 0 or high < 0 for _, low, high in gaps])


@pytest.mark.parametrize("tasks, seeds", [(1, 3), (1, 5), (1, 10), (4, 3)])
def test_coverage_and_false_alarms(tasks, seeds):
    covered, alarms = rates(DRAWS["normal"], tasks, seeds, 200)
    assert 0.92 <= covered <= 0.99 and alarms <= 0.1


@pytest.mark.parametrize("seeds", [3, 5, 10, 20])
def test_coverage_where_a_run_either_succeeds_or_fails(seeds):
    """Over every count of successes. The ends come from random draws, so 5% is met only nearly."""
    samples = [1.0 * (np.arange(seeds) < count) for count in range(seeds + 1)]
    of_runs = np.array([intervals.interquartile_mean(s[None], np.arange(2.0)) for s in samples])
    of_episodes = np.array(list(map(intervals.mean, samples)))
    for chance in np.linspace(0.05, 0.95, 19):
        odds = stats.binom.pmf(np.arange(seeds + 1), seeds, chance)
        for found, truth in (of_runs, np.clip(2 * chance - 0.5, 0, 1)), (of_episodes, chance):
            assert odds @ ((truth < found[:, 1] - 1e-9) | (truth > found[:, 2] + 1e-9)) < 0.055


def test_equal_runs_are_no_certainty():
    ones = np.ones((1, 5))
    assert np.isnan(intervals.interquartile_mean(ones).low)
    assert np.isnan(intervals.difference(ones, ones).low)
    assert 0 < intervals.difference(ones, 0 * ones).low < 0.5
    alike = ones + np.linspace(0, 0.01, 5)
    assert intervals.interquartile_mean(alike, seen=np.zeros(1)).low < 0.6
    assert intervals.interquartile_mean(np.ones((1, 13))) == (1, 1, 1)


def test_the_percentile_bootstrap_would_fail_that():
    samples = DRAWS["normal"](np.random.default_rng(0), (300, 3))
    options = {"method": "percentile", "n_resamples": 1000, "axis": 1, "rng": 0}
    low, high = stats.bootstrap([samples], np.mean, **options).confidence_interval
    assert np.mean((low <= 100) & (high >= 100)) < 0.85


def test_a_real_lead_is_found():
    samples = np.random.default_rng(0).normal(size=(50, 2, 1, 10))
    assert np.mean([intervals.difference(a + 2, b).low > 0 for a, b in samples]) > 0.8


def test_the_interval_of_a_mean_covers():
    samples = np.random.default_rng(0).normal(3, 2, (500, 5))
    assert 0.92 <= np.mean([low < 3 < high for _, low, high in map(intervals.mean, samples)]) < 0.98


def test_known_values():
    assert intervals.interquartile_mean(np.array([[0, 0, 1, 2, 3, 10, 20, 100.0]])).value == 4
    assert intervals.interquartile_mean(np.array([[0.0] * 4, [1.0] * 4])) == (0.5, 0.5, 0.5)
    noise = np.array([[5.0, -40, 90]])  # shared by both, so it cancels
    assert intervals.difference(noise + 1, noise) == pytest.approx((1, 1, 1))
    ours, theirs = np.array([[1, 3.0], [9, 9]]), np.array([[1, 2.0], [0, np.nan]])
    assert intervals.probability_of_beating(ours, theirs) == (2.5 / 4 + 1) / 2


def test_failed_runs_are_left_out_but_not_a_whole_task():
    value, low, _ = intervals.interquartile_mean(np.array([[2, np.nan]]))
    assert value == 2 and np.isnan(low)
    assert np.isnan(intervals.interquartile_mean(np.array([[1, 2], [np.nan] * 2])).value)


if __name__ == "__main__":
    for name, tasks in [*((name, 1) for name in DRAWS), ("normal", 8)]:
        found = (rates(DRAWS[name], tasks, seeds, 400, seed=1) for seeds in (3, 5, 10))
        cells = " | ".join(f"{covered:.1%}, {alarms:.1%}" for covered, alarms in found)
        print(f"| {name}{f', {tasks} tasks' * (tasks > 1)} | {cells} |", flush=True)
