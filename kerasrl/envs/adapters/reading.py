"""Reads what an env returns, for plain envs, vector envs and the members of a team."""

import contextlib
import warnings
from collections.abc import Hashable
from typing import Any, SupportsFloat

import numpy as np

from kerasrl.envs.adapters.snapshots import cast_error, cast_loss
from kerasrl.spaces import padding, tree
from kerasrl.spaces.columns import Arrays, Leaf
from kerasrl.spaces.task import MASK_KEY, Task

_SEQUENCES = (tuple, list)
_REWARD = "The env's reward"


class Reader:
    """Copies observations and masks into views, and lets nothing be lost on the way."""

    def __init__(self, task: Task, masks: bool) -> None:
        """`masks` is the agent's `action_masks` setting."""
        self.task = task
        self.misses_masks = bool(masks and not task.mask_source and task.actions.discrete_size)
        self._leaves = [  # unpacked once, since this is read at every step
            (leaf, leaf.name, leaf.path, leaf.column.shape, leaf.column.dtype.kind != "f")
            for leaf in task.leaves
        ]
        self._warned: set[Hashable] = set()

    def write(self, view: Arrays, at: Any, observation: Any, info: Any) -> None:
        """Copies one env's observation and mask into `view[name][at]`."""
        self.write_leaves(view, at, observation)
        if self.task.mask_source:
            view[self.task.mask_name][at] = self.task.find_mask(observation, info)
        elif info and self.misses_masks and info.get(MASK_KEY) is not None:
            self.refuse_late_mask()

    def write_leaves(self, view: Arrays, at: Any, observation: Any, rows: int = 0) -> None:
        """With `rows`, the observation is a vector env's batch."""
        if self.task.is_padded:
            observation = padding.padded(self.task.observation_space, observation, rows)
        for leaf, name, path, shape, is_integer in self._leaves:
            try:
                value = tree.pick(observation, path) if path else observation
                array = value if type(value) is np.ndarray else np.asarray(value)
                # Assignment alone would broadcast a value of the wrong shape.
                if array.shape != ((rows, *shape) if rows else shape):
                    self._check_broadcast(leaf, array, view[name], rows)
                loss = None
                if is_integer and array.dtype != leaf.column.dtype:
                    loss = cast_loss(array, leaf.column.dtype)
                view[name][at] = value
            except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
                if leaf.path and not isinstance(observation, dict | tuple | list):
                    raise ValueError(
                        f"The env's observation is a {type(observation).__name__}, but its space "
                        f"is {self.task.observation_space!s:.200}. Nest it as the space is: a "
                        "dict for a Dict."
                    ) from None
                raise ValueError(
                    f"The env's `{leaf.name}` does not fit its space {leaf.space} ({error!r}). "
                    "Correct the observation or `observation_space`."
                ) from error
            if loss:
                self.refuse_cast(leaf.path, loss)

    def refuse_cast(self, path: tree.Path, loss: str) -> None:
        for leaf in self.task.leaves:
            if leaf.path == path:
                raise cast_error(leaf.name, leaf.space, loss)

    def refuse_late_mask(self) -> None:
        raise ValueError(
            f'The env gives `info["{MASK_KEY}"]`, but did not at its first `reset`, so the agent '
            "was built without masks and would choose forbidden actions. Return the mask from "
            "every `reset` and `step`, or from an `action_masks()` method, and make a new agent. "
            "To ignore masks, make or load the agent with `action_masks=False`."
        )

    def warn_once(self, about: Hashable, message: str) -> None:
        if about not in self._warned:
            self._warned.add(about)
            warnings.warn(message, stacklevel=2)

    def _check_broadcast(self, leaf: Leaf, value: np.ndarray, batch: np.ndarray, rows: int) -> None:
        if not rows:
            raise ValueError(f"its shape is {value.shape}")
        if value.size < batch.size and np.broadcast_shapes(value.shape, batch.shape) == batch.shape:
            self.warn_once(
                ("shape", leaf.path),
                f"The vectorized env's `{leaf.name}` has shape {value.shape}, so it is repeated to "
                f"fill {batch.shape}. Return one observation for each parallel env.",
            )


def reset_checked(env: Any, seed: int | None, options: Any = None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed, **({} if options is None else {"options": options}))
    except TypeError as error:
        if "reset() got an unexpected keyword argument" in str(error):
            raise TypeError(old_interface("`reset` takes no `seed` or `options`")) from error
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(old_interface("`reset` does not return (observation, info)"))
    return result


def step_checked(env: Any, action: Any) -> Any:
    result = env.step(action)
    if isinstance(result, _SEQUENCES) and len(result) == 5 and result[4] is not None:
        return result
    if isinstance(result, _SEQUENCES) and len(result) != 5:
        raise TypeError(old_interface(f"`step` returns {len(result)} values instead of 5"))
    raise TypeError(
        "The env's `step` must return (observation, reward, terminated, truncated, info), where "
        f"`info` is a dict such as {{}}, but it returned {result!r:.200}."
    )


def as_number(value: Any) -> float | None:
    """Whatever supports `float`, alone or as the only entry of an array. Text is no number."""
    if isinstance(value, int | float | np.integer | np.floating):
        return float(value)
    if isinstance(value, SupportsFloat) and not isinstance(value, np.ndarray | np.generic):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):  # as by a tensor of many
            return float(value)
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        array = np.asarray(value)
        if array.dtype.kind in "fiubO" and isinstance(item := array.item(), SupportsFloat):
            return float(item)
    return None


def one_number(value: Any, what: str = _REWARD) -> float:
    number = as_number(value)
    if number is None:
        is_per_agent = what == _REWARD and isinstance(value, list | tuple | np.ndarray)
        hint = (
            " For a reward per agent, use a multi-agent algorithm, such as "
            "kerasrl.multiagent.MAPPO."
        )
        raise TypeError(f"{what} must be one number, but is {value!r:.100}.{hint * is_per_agent}")
    return number


def old_interface(symptom: str) -> str:
    return (
        f"This env follows the old Gym interface: its {symptom}. Make `reset(seed=, options=)` "
        "return (observation, info) and `step` return (observation, reward, terminated, truncated, "
        "info), or wrap it with Shimmy's GymV21CompatibilityV0."
    )
