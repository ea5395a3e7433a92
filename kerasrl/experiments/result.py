"""What `compare` returns: tables, and their display."""

import base64
import contextlib
import functools
import html
import io
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from kerasrl.base import intervals
from kerasrl.base.extras import require
from kerasrl.base.intervals import Estimate
from kerasrl.base.settings import refuse_unknown
from kerasrl.experiments.runs import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

Cells: TypeAlias = list[list[str]]  # a heading, and then rows


class Comparison:
    """A run's score is its mean return. Only the DataFrames need pandas."""

    def __init__(self, outcomes: Mapping[tuple[str, int], Outcome]) -> None:
        self.outcomes = dict(outcomes)
        self._runs: dict[str, list[Outcome]] = {}
        for (name, _), outcome in outcomes.items():
            self._runs.setdefault(name, []).append(outcome)
        self.scores = {  # by seed, and NaN where a run failed
            name: np.array([run.figures.get("return", math.nan) for run in runs])
            for name, runs in self._runs.items()
        }
        self._seen = np.concatenate(list(self.scores.values()))
        self._counted = {
            name: intervals.with_failures(each[None], self._seen)
            for name, each in self.scores.items()
        }

    @property
    def table(self) -> "DataFrame":
        """By name, best first: the interquartile mean, its 95% interval, and the runs behind it."""
        rows = [(name, *each, *self._counts(name)) for name, each in self._estimates.items()]
        return _frame(rows, "candidate iqm low high runs failed").set_index("candidate")

    @property
    def pairs(self) -> "DataFrame":
        """By (a, b): the chance that a's run beats b's, and how far a's `iqm` is above b's."""
        rows = [
            (*pair, *self._versus(*pair)) for pair in itertools.permutations(self._estimates, 2)
        ]
        return _frame(rows, "a b probability difference low high different").set_index(["a", "b"])

    @property
    def runs(self) -> "DataFrame":
        """A row for each candidate and seed, with its mean figures or its error.

        A figure with the name of another column gets "info_" before it.
        """
        first, last = ["candidate", "seed"], ["cpu_seconds", "error", "traceback"]
        figures = {key: key for each in self.outcomes.values() for key in each.figures}
        for key in [key for key in figures if key in first + last]:
            while figures[key] in first + last or figures[key] in figures:
                figures[key] = f"info_{figures[key]}"
        rows = [
            {figures[key]: value for key, value in each.figures.items()}
            | {"candidate": name, "seed": seed, "cpu_seconds": each.cpu_seconds}
            | {"error": each.error, "traceback": each.traceback}
            for (name, seed), each in self.outcomes.items()
        ]
        columns = [*first, *figures.values(), *last]
        return require("pandas", "notebooks").DataFrame(rows, columns=columns)

    @property
    def curves(self) -> "DataFrame":
        """The returns in training, by epoch: their interquartile mean and its 95% interval."""
        rows = [(name, *point) for name, curve in self._curves.items() for point in curve.tolist()]
        return _frame(rows, "candidate steps iqm low high")

    def probability(self, a: str, b: str) -> float:
        """That a run of `a` scores higher than a run of `b`. A tie counts half."""
        a, b = str(a), str(b)
        refuse_unknown([a, b], self.scores, "This comparison", "candidate")
        return intervals.probability_of_beating(self.scores[a][None], self.scores[b][None])

    def difference(self, a: str, b: str) -> Estimate:
        """How far the interquartile mean of `a` is above that of `b`, with a 95% interval."""
        refuse_unknown([str(a), str(b)], self.scores, "This comparison", "candidate")
        return intervals.difference(self._counted[str(a)], self._counted[str(b)])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the curves in their bands, with a level line for each fixed policy."""
        ax = ax or require("matplotlib.pyplot", "notebooks").subplots(layout="constrained")[1]
        if self._curves:
            _draw_curves(ax, self._curves, self._estimates, list(self.scores))
        else:
            _draw_scores(ax, self.scores, self._estimates)
        return ax

    def failures(self) -> list[str]:
        """A sentence for each candidate and kind of error."""
        seeds: dict[tuple[str, str], list[int]] = {}
        for (name, seed), outcome in self.outcomes.items():
            if outcome.error:
                seeds.setdefault((name, outcome.error), []).append(seed)
        return [
            f"{name!r} failed on seeds {each}, which count as the lowest score of any run. {error}"
            for (name, error), each in seeds.items()
        ]

    def __repr__(self) -> str:
        return "\n\n".join([*map(_as_text, self._shown()), *self.failures()])

    def _repr_html_(self) -> str:
        parts = [*map(_as_html, self._shown())]
        parts += [f"<p>{html.escape(text)}</p>" for text in self.failures()]
        with contextlib.suppress(ModuleNotFoundError):  # the tables stand without a picture
            parts.append(f'<img alt="Curves and scores" src="data:image/png;base64,{self._png()}">')
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    @functools.cached_property
    def _estimates(self) -> dict[str, Estimate]:
        found = {n: intervals.interquartile_mean(s, self._seen) for n, s in self._counted.items()}

        def place(name: str) -> tuple[float, int]:
            return np.nan_to_num(-found[name].value, nan=np.inf), self._counts(name)[1]

        return {name: found[name] for name in sorted(found, key=place)}

    @functools.cached_property
    def _curves(self) -> dict[str, np.ndarray]:
        """[epochs, 4]: the steps, and an `Estimate`."""
        found = {}
        for name, runs in self._runs.items():
            series = [
                zip(run.steps, run.training_returns, strict=True) for run in runs if run.steps
            ]
            epochs = (np.transpose(points) for points in zip(*series, strict=False))
            curve = []
            for x, y in epochs:  # a run that failed counts as the lowest
                counted = np.append(y, [np.fmin.reduce(y)] * self._counts(name)[1])
                curve.append((x.mean(), *intervals.interquartile_mean(counted[None])))
            if curve:
                found[name] = np.array(curve)
        return found

    def _counts(self, name: str) -> tuple[int, int]:
        failed = int(np.isnan(self.scores[name]).sum())
        return len(self.scores[name]) - failed, failed

    def _versus(self, a: str, b: str) -> tuple[float, float, float, float, bool]:
        gap = self.difference(a, b)
        return self.probability(a, b), *gap, gap.low > 0 or gap.high < 0

    def _shown(self) -> list[Cells]:
        table = [["Candidate", "Return (IQM)", "95% interval", "Runs"]]
        for name, estimate in self._estimates.items():
            runs, failed = self._counts(name)
            table.append([name, *worded(estimate), f"{runs}" + f", {failed} failed" * bool(failed)])
        scored = [name for name in self._estimates if self._counts(name)[0]]
        pairs = [["Best", "Against", "Wins", "Lead", "95% interval", "Different"]]
        for other in scored[1:]:
            chance, value, low, high, differs = self._versus(scored[0], other)
            lead, verdict = worded(Estimate(value, low, high)), "yes" if differs else "not shown"
            pairs.append([scored[0], other, f"{chance:.0%}", *lead, verdict])
        return [table, pairs] if scored[1:] else [table]

    def _png(self) -> str:
        width = 11 if self._curves else 6
        figure = require("matplotlib.figure", "notebooks").Figure((width, 4), layout="constrained")
        if self._curves:
            left, right = figure.subplots(1, 2, width_ratios=(2, 1))
            self.plot(left)
            _draw_scores(right, self.scores, self._estimates)
        else:
            self.plot(figure.subplots())
        figure.savefig(picture := io.BytesIO(), format="png")
        return base64.b64encode(picture.getvalue()).decode()


def worded(estimate: Estimate) -> tuple[str, str]:
    """The value and the interval, to three digits of the interval's width."""
    value, low, high = estimate
    if math.isnan(value):
        return "", ""
    scale = max(high - low, abs(value) * 1e-5) if high - low > abs(value) * 1e-9 else abs(value)
    form = f",.{max(0, 2 - math.floor(math.log10(scale or 1)))}f"
    return f"{value:{form}}", "too few runs" if math.isnan(
        low
    ) else f"{low:{form}} to {high:{form}}"


def _frame(rows: Sequence[tuple[object, ...]], columns: str) -> "DataFrame":
    return require("pandas", "notebooks").DataFrame(rows, columns=columns.split())


def _as_text(cells: Cells) -> str:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _as_html(cells: Cells) -> str:
    def row(texts: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"

    body = "".join(row(texts, "td") for texts in cells[1:])
    return f"<table><thead>{row(cells[0], 'th')}</thead><tbody>{body}</tbody></table>"


def _draw_curves(
    ax: "Axes",
    by_name: Mapping[str, np.ndarray],
    estimates: Mapping[str, Estimate],
    names: Sequence[str],
) -> None:
    """A candidate has the same colour here as in `_draw_scores`."""
    lines = {}
    for name, estimate in estimates.items():
        colour = f"C{names.index(name)}"
        if name in by_name:
            steps, middle, low, high = by_name[name].T
            (lines[name],) = ax.plot(steps, middle, color=colour)
            ax.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
        elif not math.isnan(estimate.value):
            lines[name] = ax.axhline(estimate.value, color=colour, linestyle="--")
            ax.axhspan(estimate.low, estimate.high, color=colour, alpha=0.1, linewidth=0)
    ax.set(xlabel="steps", ylabel="return in training (IQM, 95% band)")
    for text in ax.legend(lines.values(), map(_label, lines)).get_texts():
        text.set_parse_math(False)


def _draw_scores(
    ax: "Axes", by_name: Mapping[str, np.ndarray], estimates: Mapping[str, Estimate]
) -> None:
    for row, (name, (value, low, high)) in enumerate(estimates.items()):
        colour, runs = f"C{list(by_name).index(name)}", by_name[name]
        ax.plot([low, high], [row, row], color=colour, alpha=0.3, lw=12, solid_capstyle="butt")
        ax.plot(runs, np.full(len(runs), row), ".", color=colour)
        ax.plot(value, row, "|", color="black", markersize=16)
    ax.set_yticks(range(len(estimates)), list(map(_label, estimates)), parse_math=False)
    ax.set(xlabel="final return (runs, IQM, 95% interval)", ylim=(len(estimates) - 0.5, -0.5))


def _label(name: str) -> str:
    return textwrap.fill(name, 24, max_lines=3, placeholder="…")
