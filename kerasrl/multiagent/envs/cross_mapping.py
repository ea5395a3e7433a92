"""Convergent cross mapping: if X drives Y, then Y's recent past tells what X was."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrl.base.settings import whole_number

_ROWS_AT_ONCE = 256  # of the table of distances


def cross_map(
    x: Any,
    y: Any,
    dimensions: int = 2,
    lag: int = 1,
    *,
    lengths: Any = None,
    last: int | None = None,
) -> float:
    """Does `x` drive `y`? Returns the correlation of `x` with its estimate from `y`.

    Args:
        x, y: Series [T] or [T, D]. Columns of `x` that vary are scored apart, then averaged.
        dimensions: E, the number of values of `y` in a point. Each has E + 1 nearest neighbours.
        lag: The steps between those values.
        lengths: Where the series are episodes joined end to end, their lengths. No point spans two.
        last: Scores only so many of the last episodes, with neighbours from them all.

    Returns:
        0 where there are too few points, or either series is constant.
    """
    dimensions, lag = whole_number(dimensions, "dimensions"), whole_number(lag, "lag")
    x, y = _series(x, "x"), _series(y, "y")
    lengths = [len(y)] if lengths is None else [whole_number(n, "lengths") for n in lengths]
    if not len(x) == len(y) == sum(lengths):
        raise ValueError(
            f"`x` has {len(x)} steps, `y` has {len(y)} and the episodes have {sum(lengths)}. These "
            "must be equal."
        )
    times = _times(lengths, (dimensions - 1) * lag)
    points = np.concatenate([y[times - back * lag] for back in range(dimensions)], 1)
    if len(points) < dimensions + 2 or not np.ptp(points, 0).any():
        return 0.0
    unscored = 0 if last is None else sum(lengths[: -whole_number(last, "last")])
    scored = np.flatnonzero(times >= unscored)
    if not len(scored):
        return 0.0
    estimate = _estimate(points, x[times], dimensions + 1, scored)
    skills = [
        np.corrcoef(true, guess)[0, 1] if np.ptp(guess) > 1e-9 * np.ptp(true) else 0.0
        for true, guess in zip(x[times[scored]].T, estimate.T, strict=True)
        if np.ptp(true)
    ]
    return float(np.mean(skills)) if skills else 0.0


def _series(values: Any, name: str) -> np.ndarray:
    series = np.asarray(values, np.float64)
    if series.ndim not in (1, 2) or not np.isfinite(series).all():
        raise ValueError(f"`{name}` must be finite numbers, shaped [steps] or [steps, values].")
    return series if series.ndim == 2 else series[:, None]


def _times(lengths: Sequence[int], past: int) -> np.ndarray:
    """The steps that have `past` others before them in their episode."""
    return np.flatnonzero(np.concatenate([np.arange(length) for length in lengths]) >= past)


def _estimate(
    points: np.ndarray, values: np.ndarray, neighbours: int, asked: np.ndarray
) -> np.ndarray:
    """The `asked` points' values from the nearest others', weighted by exp(−distance / least)."""
    found = []
    for rows in np.array_split(asked, -(-len(asked) // _ROWS_AT_ONCE)):
        distances = np.linalg.norm(points[rows, None] - points, axis=-1)
        distances[np.arange(len(rows)), rows] = np.inf
        # Among equally near points, all count. A choice by position would favour those near in
        # time, and make any slow series look driven.
        farthest = np.partition(distances, neighbours - 1, 1)[:, neighbours - 1, None]
        least = np.maximum(distances.min(1, keepdims=True), 1e-12)
        weights = np.exp(-distances / least) * (distances <= farthest)
        found.append(weights @ values / weights.sum(1, keepdims=True))
    return np.concatenate(found)
