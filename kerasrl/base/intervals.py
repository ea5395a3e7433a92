"""Estimates with 95% intervals that hold for a handful of seeds.

Scores are [tasks, seeds], with NaN for a run that failed. SciPy's `stats` is slow to import, so it
is imported on use.
"""

import math
from typing import NamedTuple

import numpy as np

_RESAMPLES = 2000  # a standard error needs far fewer than a percentile does
_QUARTER = 13  # runs after which, with 97.5%, under a quarter of all would be lower than them all
_GAP = 0.4  # of their range: values with such a gap among them are of distinct outcomes
_ALIKE = 0.05  # runs are, if they span this share of all the scores that were seen
_MANY = 1000  # values, from which Student's interval is left to itself


class Estimate(NamedTuple):
    """The ends are NaN where there are too few scores to tell."""

    value: float
    low: float = math.nan
    high: float = math.nan


def mean(values: np.ndarray) -> Estimate:
    """With Student's interval, widened for outcomes that are rare."""
    count, middle = len(values), float(values.mean())
    if count < 2 or not np.ptp(values):
        return Estimate(middle)
    found = _around(middle, values.std(ddof=1) / math.sqrt(count), count - 1)
    return found if count > _MANY else _widened(found, values[None], np.array([1.0]), trim=0.0)


def interquartile_mean(scores: np.ndarray, seen: np.ndarray | None = None) -> Estimate:
    """The mean of the middle half of all runs.

    A few runs that are alike do not show how far off a further one could be. Then the interval
    allows for one like the lowest or highest of `seen`. If those are equal too, there is none.
    """
    found, runs = _bootstrapped(scores[None], np.array([1.0])), scores[~np.isnan(scores)]
    if len(scores) > 1 or math.isnan(found.low):
        return found
    ends = np.append(runs, () if seen is None else seen[~np.isnan(seen)])
    if np.ptp(runs) > _ALIKE * np.ptp(ends):
        return _widened(found, runs[None], np.array([1.0]))
    if not np.ptp(ends) and len(runs) < _QUARTER:
        return Estimate(found.value)
    return _widened(found, runs[None], np.array([1.0]), np.array([[ends.min(), ends.max()]]))


def difference(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Of two interquartile means. Runs with one seed met the same episodes, so they stay paired."""
    both, signs = np.stack([ours, theirs]), np.array([1.0, -1.0])
    found, runs = _bootstrapped(both, signs), both[:, ~np.isnan(both).any(0)]
    if len(ours) > 1 or math.isnan(found.low):
        return found
    found = _widened(found, runs, signs)
    if all(len(np.unique(each)) > 2 for each in runs):
        return found
    # With so few outcomes, pairs agree by chance. So the two intervals are also joined unpaired.
    a, b = (interquartile_mean(each[None], runs) for each in runs)
    low = found.value - math.hypot(a.value - a.low, b.high - b.value)
    high = found.value + math.hypot(a.high - a.value, b.value - b.low)
    return Estimate(
        found.value, float(np.minimum(low, found.low)), float(np.maximum(high, found.high))
    )


def with_failures(scores: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """A run that failed counts as the lowest of `seen`. To leave it out would reward failing."""
    if np.isnan(scores).all():
        return scores
    return np.where(np.isnan(scores), np.nanmin(seen), scores)


def probability_of_beating(ours: np.ndarray, theirs: np.ndarray) -> float:
    """That a run of ours beats one of theirs, on a task drawn at random.

    A tie counts half, and a run that failed loses to any that did not.
    """
    a, b = (np.where(np.isnan(x), -np.inf, x) for x in (ours[:, :, None], theirs[:, None, :]))
    return float(np.mean((a > b) + (a == b) / 2))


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


def _widened(
    found: Estimate,
    runs: np.ndarray,
    signs: np.ndarray,
    further: np.ndarray | None = None,
    trim: float = 0.25,
) -> Estimate:
    """To hold a second interval for the signed sum of the trimmed means of `runs`, [signs, seeds].

    A standard error misleads where outcomes are distinct. There the seeds get random weights,
    beside one `further`: by default like the worst for the lower end, and the best for the upper.
    For the mean of two outcomes, that is Clopper and Pearson's exact interval.
    """
    if further is None:
        if (np.diff(np.sort(runs)).max(1) < _GAP * np.ptp(runs, axis=1)).all():
            return found
        further = runs[:, np.argsort(signs @ runs)[[0, -1]]]
    weights = np.random.default_rng(0).dirichlet(np.ones(runs.shape[1] + 1), _RESAMPLES)

    def trimmed(values: np.ndarray) -> np.ndarray:
        order = np.argsort(values)
        edges = weights[:, order].cumsum(1).clip(trim, 1 - trim)
        above = np.diff(edges, prepend=trim) @ (values[order] - values.min())
        return values.min() + above / (1 - 2 * trim)

    low, high = (
        float(np.quantile(signs @ list(map(trimmed, np.column_stack([runs, one]))), level))
        for one, level in zip(further.T, (0.025, 0.975), strict=True)
    )
    return Estimate(found.value, min(found.low, low), max(found.high, high))


def _around(value: float, error: float, freedom: float) -> Estimate:
    from scipy import stats

    reach = float(error * stats.t.ppf(0.975, freedom))
    return Estimate(value, value - reach, value + reach)
