"""What a policy does, and what it expects, over one or two dimensions of the observation."""

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces

from kerasrl.agent import Agent
from kerasrl.base.extras import require
from kerasrl.base.settings import whole_number
from kerasrl.base.types import Nest
from kerasrl.spaces import keys, tree
from kerasrl.spaces.columns import Leaf

Dimension: TypeAlias = Hashable | tuple[Hashable, ...]
_MOST_ACTIONS = 6  # panels


class _Axis(NamedTuple):
    leaf: Leaf
    entry: int
    values: np.ndarray
    label: str


def plot_policy(
    agent: Agent,
    observation: Nest,
    x: Dimension,
    y: Dimension | None = None,
    *,
    x_range: tuple[float, float] | None = None,
    y_range: tuple[float, float] | None = None,
    mask: Nest = None,
    points: int = 50,
) -> Any:
    """Draws the deterministic action, and any value estimate. Returns the Matplotlib figure.

    Args:
        agent: A single agent. A recurrent or frame-stacking one uses its initial state.
        observation: A raw observation, which gives the dimensions that do not vary.
        x: An index of a vector, a key of a Dict, or both, as in `("stock", 0)`.
        y: A second dimension, for maps in place of curves.
        x_range: By default the space's bounds, or without any, ±3 standard deviations of what was
            seen.
        y_range: Likewise.
        mask: As in `act`.
        points: The number of points along each continuous axis.
    """
    agent.require_built()
    task, points = agent.task, whole_number(points, "points", low=2)
    if task.agents:
        raise TypeError("`plot_policy` draws a single agent, and this is a team.")
    view, batched = task.read_view(observation, mask)
    if batched:
        raise ValueError("Give one observation, for the dimensions that do not vary.")
    asked = [(x, x_range), *[(y, y_range)] * (y is not None)]
    axes = [_axis(agent, dimension, span, points) for dimension, span in asked]
    grids = np.meshgrid(*(axis.values for axis in axes))
    rows = {leaf.name: np.repeat(view[leaf.name], grids[0].size, 0) for leaf in task.leaves}
    for axis, grid in zip(axes, grids, strict=True):
        rows[axis.leaf.name].reshape(grid.size, -1)[:, axis.entry] = grid.ravel()
    seen, state = (
        tree.assemble(task.observation_space, rows.values()),
        agent.initial_state(grids[0].size),
    )
    action = agent.act(seen, state, mask=mask)
    panels = _action_panels(agent, tree.pick(action, (0,) * (state is not None)))
    with contextlib.suppress(TypeError):  # it has none
        panels["value"] = agent.value(seen, state, mask=mask)
    pyplot = require("matplotlib.pyplot", "notebooks")
    size = {"figsize": (4 * len(panels), 3.2), "layout": "constrained", "squeeze": False}
    figure, (places,) = pyplot.subplots(1, len(panels), **size)
    for ax, (title, values) in zip(places, panels.items(), strict=True):
        if y is None:
            ax.plot(grids[0], values)
        else:
            figure.colorbar(ax.pcolormesh(*grids, values.reshape(grids[0].shape)), ax=ax)
            ax.set_ylabel(axes[1].label, parse_math=False)
        ax.set_xlabel(axes[0].label, parse_math=False)
        ax.set_title(title, parse_math=False)
    return figure


def _action_panels(agent: Agent, action: Nest) -> dict[str, np.ndarray]:
    panels = {}
    for path, _ in agent.actions.leaves:
        columns = tree.pick(action, path).reshape(len(tree.pick(action, path)), -1).T
        for entry, column in enumerate(columns):
            panels[tree.joined(("action", *path, *[entry] * (len(columns) > 1)))] = column
    return dict(list(panels.items())[:_MOST_ACTIONS])


def _axis(agent: Agent, dimension: Dimension, span: Sequence[float] | None, points: int) -> _Axis:
    path = tuple(map(keys.text, dimension if isinstance(dimension, tuple) else (dimension,)))
    for leaf in agent.task.leaves:
        own, size = tuple(map(keys.text, leaf.path)), leaf.column.size
        rest = path[len(own) :] or ("0",) * (size == 1)
        if path[: len(own)] == own and len(rest) == 1 and rest[0].isdigit() and int(rest[0]) < size:
            break
    else:
        parts = ", ".join(f"{x.path or 'an index'} of {x.column.size}" for x in agent.task.leaves)
        raise ValueError(f"The observation has no single dimension {dimension!r}. It has: {parts}.")
    entry, label = int(rest[0]), "/".join(path if own else ("observation", *path))
    if not isinstance(leaf.space, spaces.Box):
        count, first = (each[entry] for each in tree.choices(leaf.space))
        low, high = span or (first, first + count - 1)
        return _Axis(leaf, entry, np.arange(low, high + 1), label)
    low, high = span or (float(leaf.space.low.flat[entry]), float(leaf.space.high.flat[entry]))
    if max(-low, high) > 1e30:
        normalizer = agent.preprocessor.normalizers.get(leaf.name)
        if normalizer is None or not normalizer.moments.numpy()[0].any():
            raise ValueError(f"{label} has no bounds. Give them, as `x_range` or `y_range`.")
        shape = leaf.column.shape
        mean, variance = (
            np.broadcast_to(each, shape).flat[entry] for each in normalizer.mean_and_variance()
        )
        low, high = np.clip(mean + 3 * np.sqrt(variance) * np.array([-1, 1]), low, high)
    values = np.linspace(low, high, points)
    return _Axis(leaf, entry, np.unique(values.astype(leaf.column.dtype)), label)
