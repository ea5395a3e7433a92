"""Estimates with 95% intervals that hold for a handful of seeds.

Scores are [tasks, seeds], with NaN for a run that failed. SciPy's `stats` is slow to import, so it
is imported on use.
"""

import math
from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000  # a standard error needs far fewer than a percentile does


class Estimate(NamedTuple):
    """The ends are NaN where there are too few scores to tell."""

    value: float
    low: float = math.nan
    high: float = math.nan


def mean(values: np.ndarray) -> Estimate:
    """With Student's interval."""
    count, middle = len(values), float(values.mean())
    if count < 2:
        return Estimate(middle)
    return _around(middle, values.std(ddof=1) / math.sqrt(count), count - 1)


def interquartile_mean(scores: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs."""
    return _bootstrapped(scores[None], np.array([1.0]))


def difference(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Of two interquartile means. Runs with one seed met the same episodes, so they stay paired."""
    return _bootstrapped(np.stack([ours, theirs]), np.array([1.0, -1.0]))


def probability_of_beating(ours: np.ndarray, theirs: np.ndarray) -> float:
    """That a run of ours beats one of theirs, on a task drawn at random. A tie counts half."""
    gaps = ours[:, :, None] - theirs[:, None, :]
    known = [task[~np.isnan(task)] for task in gaps]
    return float(np.mean([(np.sign(k).mean() + 1) / 2 if k.size else math.nan for k in known]))


def scaled(scores: np.ndarray, random: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """0 at each task's `random` score, and 1 at its `reference`."""
    if not (reference > random).all():
        raise ValueError(f"Each reference {reference} must be above random play's score {random}.")
    return (scores - random[:, None]) / (reference - random)[:, None]


def _bootstrapped(samples: np.ndarray, signs: np.ndarray) -> Estimate:
    """For the signed sum of the interquartile means of `samples`, [len(signs), tasks, seeds].

    Seeds are redrawn within each task. The percentiles of the redraws would cover the truth three
    times in four at three seeds, so the interval is Student's, from their standard error.
    """
    from scipy import stats

    whole = ~np.isnan(samples).any(0)
    counts, pooled = whole.sum(1), samples[:, whole]
    if not counts.all():  # the other tasks alone would be another measure
        return Estimate(math.nan)
    tasks = np.split(np.arange(counts.sum()), counts.cumsum()[:-1])

    def statistic(*drawn: np.ndarray, axis: int = -1) -> np.ndarray:
        ordered, cut = np.sort(pooled[:, np.concatenate(drawn, axis)]), counts.sum() // 4
        return signs @ ordered[..., cut : counts.sum() - cut].mean(-1)

    value, fewest = float(statistic(*tasks)), counts.min()
    if fewest < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    redrawn = stats.bootstrap(tasks, statistic, n_resamples=_RESAMPLES, method="basic", rng=rng)
    error = redrawn.standard_error * math.sqrt(fewest / (fewest - 1))  # redraws spread too little
    # Satterthwaite's degrees of freedom. A task counts as far as it varies within the middle half.
    felt = signs @ pooled.clip(*np.quantile(pooled, [0.25, 0.75], axis=1, keepdims=True))
    shares = np.array([len(task) * felt[task].var(ddof=1) for task in tasks])
    if not shares.any():
        return _around(value, error, fewest - 1)
    return _around(value, error, 1 / ((shares / shares.sum()) ** 2 / (counts - 1)).sum())


def _around(value: float, error: float, freedom: float) -> Estimate:
    from scipy import stats

    reach = float(error * stats.t.ppf(0.975, freedom))
    return Estimate(value, value - reach, value + reach)
