"""Logged steps, as arrays."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from kerasrl.spaces import names, tree
from kerasrl.spaces.columns import Arrays, read_observation
from kerasrl.spaces.precision import FloatChoice
from kerasrl.spaces.task import Task, by_name

_PER_STEP = "observations", "actions", "next_observations", "action_masks", "next_action_masks"
_MISSING = "", "nan", "None", "<NA>", "NaT"  # as text


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """Offline data: N steps in time order. Arrays are [N, ...], nested like their space.

    Without `episode_ids`, the episodes follow one another. Data that stops in the middle of an
    episode ends in a truncation. A column that holds an array for each step is stacked. An agent
    that is built from a DataFrame finds its columns by name.

    Args:
        observations: The observation before each action.
        actions: In the env's own form and units.
        rewards: The reward for each action.
        terminations: True where the task itself ended, so that nothing more could be earned.
        truncations: True where an episode was only cut off, as by a time limit.
        episode_ids: A number or text that names each step's episode. Episodes may then be
            interleaved, and each one's last step is a truncation unless it is a termination.
        next_observations: The observation after each action. Without them the next row is used, and
            the last step of a truncated episode is left out, since nothing shows where it led.
        action_masks: For an env with `info["action_mask"]`.
        next_action_masks: Those that go with `next_observations`.
        observation_space: For an agent that is not built yet. None: a Box of the rows' shape.
        action_space: For an agent that is not built yet.
    """

    observations: Any
    actions: Any
    rewards: Any
    terminations: Any = None
    truncations: Any = None
    _: dataclasses.KW_ONLY
    episode_ids: Any = None
    next_observations: Any = None
    action_masks: Any = None
    next_action_masks: Any = None
    observation_space: Space | None = None
    action_space: Space | None = None

    def __post_init__(self) -> None:
        if self.terminations is None and self.truncations is None and self.episode_ids is None:
            raise TypeError(
                "`Episodes` must know where episodes end. Give `terminations`, `truncations` or "
                "`episode_ids`."
            )


def task_of(logs: Episodes, masks: bool) -> Task:
    """What an agent that has seen no env is built for."""
    logs = _as_arrays(logs)
    space = logs.observation_space
    if logs.action_space is None or (space is None and isinstance(logs.observations, dict | tuple)):
        raise ValueError(
            "The spaces cannot be inferred from arrays. Give `Episodes` an `action_space`, and for "
            "nested observations an `observation_space`, or make the agent from an env."
        )
    if space is None:
        rows = np.asarray(logs.observations)
        if rows.dtype == np.uint8:
            space = spaces.Box(0, 255, rows.shape[1:], np.uint8)
        else:
            floats = FloatChoice()
            with contextlib.suppress(TypeError, ValueError):  # `transitions` refuses such rows
                floats.see(rows.astype(float) if rows.dtype == object else rows)
            space = spaces.Box(-np.inf, np.inf, rows.shape[1:], floats.dtype)
    info = {} if logs.action_masks is None else {"action_mask": None}
    task = Task.detect(space, logs.action_space, lambda: info, masks)
    task.columns = _column_names(logs.observations, task)
    return task


def transitions(logs: Episodes, task: Task) -> Arrays:
    """Checked rows for a replay. The last row of each episode has one of its two flags set."""
    logs, count = _in_order(_as_arrays(logs), task), np.size(logs.rewards)
    reward = _per_step(logs.rewards, "rewards", count).astype(np.float32)
    _refuse(~np.isfinite(reward), "`rewards` holds NaN or infinity")
    order, terminated, truncated = marked_ends(logs)
    view = _view(task, logs.observations, logs.action_masks, "", count)
    action = _actions(task, logs.actions, view.get("mask"), count)
    rows = view | {"action": action, "reward": reward}
    if logs.next_observations is not None:
        next_view = _view(task, logs.next_observations, logs.next_action_masks, "next_", count)
        rows |= {f"next_{name}": array for name, array in next_view.items()}
    rows = {name: array[order] for name, array in rows.items()}
    cut = np.arange(count) == count - 1
    if logs.next_observations is None:
        following = np.arange(count) + ~(terminated | truncated | cut)
        rows |= {f"next_{name}": rows[name][following] for name in view}
        kept = terminated | ~(truncated | cut)
        cut = np.append(~kept[1:], False)
    else:
        kept = np.ones(count, bool)
        for name in (leaf.name for leaf in task.leaves):  # a gap in the logs is a cut too
            differs = rows[f"next_{name}"][:-1] != rows[name][1:]
            cut[:-1] |= differs.any(tuple(range(1, differs.ndim)))
    rows |= {"terminated": terminated, "truncated": truncated | (cut & ~terminated)}
    return rows if kept.all() else {name: array[kept] for name, array in rows.items()}


def marked_ends(logs: Episodes) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray]:
    """The order that puts each episode's steps together, and in that order both flags."""
    count = np.size(logs.rewards)
    terminated = _flags(logs.terminations, "terminations", count)
    truncated = _flags(logs.truncations, "truncations", count)
    if logs.episode_ids is None:
        return slice(None), terminated, truncated
    ids = np.asarray(logs.episode_ids)
    if ids.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"`episode_ids` needs one value for each step, in an array of shape ({count},), but it "
            f"has shape {ids.shape}. Join several columns into one."
        )
    if ids.dtype.kind not in "iu":
        ids = ids.astype(str)
        _refuse(np.isin(ids.ravel(), _MISSING), "`episode_ids` has no value")
    _, first, episode = np.unique(ids.ravel(), return_index=True, return_inverse=True)
    order = np.argsort(first[episode], kind="stable")
    is_last = np.diff(episode[order], append=-1) != 0
    return order, terminated[order], truncated[order] | (is_last & ~terminated[order])


def _as_arrays(logs: Episodes) -> Episodes:
    return dataclasses.replace(logs, **{n: _stacked(getattr(logs, n), n) for n in _PER_STEP})


def _stacked(values: Any, name: str) -> Any:
    """A table that was made from a list of steps has an array, or a dict of them, in each cell."""
    if isinstance(values, dict):
        return {key: _stacked(part, name) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_stacked(part, name) for part in values)
    if not hasattr(values, "shape") or tuple(values.shape[1:]) not in ((), (1,)):
        return values
    cells = np.asarray(values).ravel()
    if cells.dtype != object or not len(cells) or np.isscalar(cells[0]):
        return values
    try:
        return _joined(list(cells))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"The logged `{name}` differ in shape from step to step, so they cannot be stacked "
            f"({error!r:.200}). Fill in what is missing, or remove those steps."
        ) from error


def _joined(steps: list[Any]) -> Any:
    if isinstance(steps[0], dict):
        return {key: _joined([step[key] for step in steps]) for key in steps[0]}
    return np.stack(steps)


def _header(table: Any) -> tuple[Any, ...]:
    return tuple(getattr(table, "column_names", getattr(table, "columns", ())))


def _column_names(table: Any, task: Task) -> tuple[str, ...] | None:
    """Those of a table whose columns are the observation's entries, if each has its own."""
    found = _header(table)
    is_named = all(isinstance(name, str) for name in found) and len(set(found)) == len(found)
    return found if found and is_named and task.observation_space.shape == (len(found),) else None


def _in_order(logs: Episodes, task: Task) -> Episodes:
    """With the columns of tables as the agent has them, or else as `observations` do."""
    columns = task.columns or _column_names(logs.observations, task)
    if not columns:
        return logs
    return dataclasses.replace(
        logs,
        observations=by_name(logs.observations, columns),
        next_observations=_next_by_name(logs.next_observations, columns),
    )


def _next_by_name(table: Any, columns: Sequence[str]) -> object:
    """A table whose names follow none of the usual patterns is read by position."""
    keys = set(map(names.key, _header(table)))
    for pattern in ("next_{}", "{}_next", "{}"):
        wanted = [pattern.format(name) for name in columns]
        if keys.issuperset(map(names.key, wanted)):
            return by_name(table, wanted)
    return table


def _view(task: Task, observations: Any, masks: Any, prefix: str, count: int) -> Arrays:
    name = f"{prefix}observations"
    try:
        view, batched = read_observation(task.leaves, observations)
    except ValueError as error:
        if text := [each for each in _header(observations) if not _is_numeric(observations[each])]:
            raise ValueError(
                f"In the logged `{name}`, not every value is a number in {text}. Fill in what is "
                "missing, encode text and dates, as `pandas.get_dummies` does for text, or leave "
                "those columns out."
            ) from error
        raise ValueError(f"The logged `{name}` do not fit: {error!s:.400}") from error
    _require_count(len(view[task.leaves[0].name]) if batched else 1, name, count)
    if task.mask_source == "info" and masks is None:
        raise ValueError(
            f"This agent uses action masks, and the offline data has no `{prefix}action_masks`. "
            "Add them, or make the agent with `action_masks=False`."
        )
    if task.mask_source:
        view["mask"] = task.find_mask(observations, {"action_mask": masks})
        _require_count(len(view["mask"]), f"{prefix}action_masks", count)
    return view


def _actions(task: Task, actions: Any, mask: Any, count: int) -> np.ndarray:
    for path, leaf in task.actions.leaves:
        try:
            values, size = np.asarray(tree.pick(actions, path)), int(np.prod(leaf.shape))
        except (KeyError, IndexError, TypeError):
            raise ValueError(
                f"The logged `actions` have no part {tree.joined(path)}. Nest them as "
                f"{task.action_space} is, with an array of all the steps for each part."
            ) from None
        if values.shape[:1] != (count,) or values.size != count * size:
            raise ValueError(
                f"The offline data has {count:,} rewards, so for the space {leaf} `actions` must "
                f"have shape {(count, *leaf.shape)}, but it has {values.shape}."
            )
        if not _is_numeric(values):
            raise ValueError(
                "The logged `actions` are not all numbers. For a column of text, pass the codes "
                "from `codes, names = pandas.factorize(column)`. The agent's choice is then "
                "`names[agent.act(observation)]`."
            )
        values = values.reshape(count, size).astype(np.float64)
        if isinstance(leaf, spaces.Box):
            low, high = (bound.ravel().astype(np.float64) for bound in (leaf.low, leaf.high))
            inside = (values >= low - 1e-6 * abs(low)) & (values <= high + 1e-6 * abs(high))
        else:
            sizes, starts = tree.choices(leaf)
            inside = (values >= starts) & (values < starts + sizes) & (values == np.floor(values))
        _refuse(~(inside & np.isfinite(values)).all(1), f"the action is outside its space {leaf}")
    flat = task.actions.encode(actions)
    if mask is not None:
        chosen = flat[:, task.actions.continuous_size :] > 0
        _refuse((chosen & ~mask).any(1), "the action is forbidden by its action mask")
    return flat


def _is_numeric(values: Any) -> bool:
    try:
        np.asarray(values).astype(np.float64)
    except (TypeError, ValueError):
        return False
    return np.asarray(values).dtype.kind != "M"


def _flags(values: Any, name: str, count: int) -> np.ndarray:
    flags = np.zeros(count) if values is None else _per_step(values, name, count)
    _refuse((flags != 0) & (flags != 1), f"`{name}` is neither true nor false")
    return flags.astype(bool)


def _per_step(values: Any, name: str, count: int) -> np.ndarray:
    array = np.asarray(values)
    if array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "fiub":
        raise ValueError(
            f"`{name}` needs one number for each step, in an array of shape ({count},), but it is "
            f"{array.dtype} of shape {array.shape}."
        )
    return array.ravel()


def _require_count(found: int, name: str, count: int) -> None:
    if found != count:
        raise ValueError(
            f"The offline data has {count:,} rewards, but {found:,} `{name}`. Give one for each "
            "step; the observation after the last step belongs in `next_observations`."
        )


def _refuse(bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise ValueError(f"At logged step {bad.argmax():,} (from 0), {problem}. Correct the data.")
