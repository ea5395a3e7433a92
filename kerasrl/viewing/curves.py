"""Learning curves, from Keras histories or `CSVLogger` files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerasrl.base.extras import require
from kerasrl.base.settings import refuse_unknown
from kerasrl.envs.adapters.metric_names import BASELINE
from kerasrl.viewing.log_file import read_log

_RETURNS = "return", "val_return"  # beside which a baseline is drawn


def plot(runs: Any, metric: str = "return", ax: Any = None) -> Any:
    """Draws `metric` against steps, or against epochs for a fit without an env. Returns the axes.

    Args:
        runs: A `History`, or the path of a `CSVLogger` file. A list of them, such as seeds, gives
            their mean, in a band from the lowest to the highest. A dict of either gives a
            labelled curve each.
        metric: Any logged metric, such as "val_return".
        ax: Matplotlib axes to draw on.
    """
    if not isinstance(metric, str):
        raise TypeError("`metric` is one name. For several, call `plot` again with the same `ax`.")
    is_labelled = isinstance(runs, Mapping) and all(
        _holds_runs(runs[name]) for name in (metric, "loss") if name in runs
    )
    groups = {
        label: [
            _logs(run, metric) for run in (group if isinstance(group, list | tuple) else [group])
        ]
        for label, group in (runs if is_labelled else {None: runs}).items()
    }
    if not groups or not all(groups.values()):
        raise ValueError("There is no run to plot. Pass what `fit` returned, or a log file.")
    every = [logs for group in groups.values() for logs in group]  # one may begin without an env
    has_steps = all("steps" in logs and np.isfinite(logs["steps"][:1]).all() for logs in every)
    bands = {
        label: _aligned([_curve(logs, metric, has_steps) for logs in group])
        for label, group in groups.items()
    }
    ax = ax or require("matplotlib.pyplot", "notebooks").subplots(layout="constrained")[1]
    lines = []
    for x, values in bands.values():
        lines += ax.plot(x, values.mean(0), marker="o" if len(x) == 1 else None)
        if len(values) > 1:
            ax.fill_between(x, values.min(0), values.max(0), alpha=0.2, color=lines[-1].get_color())
    levels = {logs[BASELINE][-1] for logs in every if BASELINE in logs and metric in _RETURNS}
    for level in filter(np.isfinite, levels):
        baseline = ax.axhline(level, color="grey", linestyle="--")
        ax.annotate("baseline", (0.01, 1), xycoords=baseline, va="bottom", color="grey")
    ax.set_xlabel("steps" if has_steps else "epoch")
    ax.set_ylabel(metric, parse_math=False)
    if is_labelled:
        for text in ax.legend(lines, list(map(str, bands))).get_texts():
            text.set_parse_math(False)
    return ax


def _holds_runs(value: object) -> bool:
    """Tells a curve that is labelled "loss" from a history's figure of that name."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return isinstance(first, str | os.PathLike | Mapping) or hasattr(first, "history")


def _logs(run: Any, metric: str) -> Mapping[str, Any]:
    if isinstance(run, str | os.PathLike):
        return read_log(Path(run), metric)
    logs = getattr(run, "history", run)
    if not isinstance(logs, Mapping):
        raise TypeError(f"A run is what `fit` returned, or a log file's path, not {run!r:.100}.")
    return logs


def _curve(logs: Mapping[str, Any], metric: str, by_steps: bool) -> tuple[Any, Any]:
    refuse_unknown([metric], logs, "This run", "figure")
    values = logs[metric]
    places = logs["steps"] if by_steps else range(1, len(values) + 1)
    pairs = zip(places, values, strict=True)
    points = {x: y for x, y in pairs if np.isfinite(x + y)}  # after a resume, the later one stays
    if not points:
        raise ValueError(f"A run has no value of {metric!r} yet. Train it for longer.")
    return tuple(np.array(sorted(points.items())).T)


def _aligned(curves: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """The curves [runs, points], over the span that they all cover."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= max(x[0] for x, _ in curves)) & (grid <= min(x[-1] for x, _ in curves))]
    if not len(grid):
        raise ValueError("These runs share no steps. For a curve each, pass them in a dict.")
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])
