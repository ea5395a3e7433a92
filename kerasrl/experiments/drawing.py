"""A comparison's two pictures. A candidate has the same colour in both."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kerasrl.experiments.statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def curves(
    ax: "Axes",
    by_name: Mapping[str, np.ndarray],
    estimates: Mapping[str, Estimate],
    names: Sequence[str],
) -> None:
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


def scores(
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
