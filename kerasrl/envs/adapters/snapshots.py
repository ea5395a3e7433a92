"""Keeps what an env returned from being changed by its next reset, or by a cast.

Subprocesses get this module by value. It imports nothing of kerasrl, which would load TensorFlow.
"""

import collections
import copy
from typing import Any

import gymnasium as gym
import numpy as np

CAST_LOSSES = "cast_losses"  # in an info: a list of (path in the observation, what was lost)
Path = tuple[str | int, ...]


def snapshot(value: Any, made: dict[int, Any] | None = None) -> Any:
    """A copy of nested containers and arrays. Other objects, such as a simulator, stay shared."""
    if isinstance(value, np.ndarray | set | bytearray | collections.deque):
        return value.copy()
    if not isinstance(value, dict | list | tuple):
        return value
    made = {} if made is None else made  # a container may hold itself
    if type(value) is tuple:
        return tuple(snapshot(part, made) for part in value)
    if isinstance(value, tuple):
        return value
    if id(value) not in made:
        made[id(value)] = twin = copy.copy(value)
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if (copied := snapshot(part, made)) is not part:
                twin[key] = copied
    return made[id(value)]


def cast_loss(value: Any, dtype: np.dtype) -> str | None:
    """An example of what a cast to an integer or boolean `dtype` changes, if it changes any."""
    given = np.asarray(value)
    if given.dtype == dtype or given.dtype.kind not in "fiuO":
        return None
    if given.dtype.kind == "f" and not np.isfinite(given).all():
        raise ValueError(f"The observation holds NaN or infinity, which {dtype} cannot hold.")
    with np.errstate(invalid="ignore"):
        cast = given.astype(dtype)
    changed = cast != given
    return f"{given[changed][0]} becomes {cast[changed][0]}" if changed.any() else None


def cast_error(name: str, space: gym.Space, loss: str) -> ValueError:
    return ValueError(
        f"The env's `{name}` has a value that its space {space} cannot hold: {loss}. Give "
        "`observation_space` a float or wider dtype, or round and clip the observation in the env."
    )


def integer_parts(space: gym.Space, path: Path = ()) -> list[tuple[Path, np.dtype]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        parts = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space)
        return [found for key, part in parts for found in integer_parts(part, (*path, key))]
    return [(path, space.dtype)] if space.dtype is not None and space.dtype.kind in "iub" else []


def _with_float_cost(info: dict[str, Any]) -> dict[str, Any]:
    """A vector env casts every copy's value to the type of the first one's."""
    is_whole = isinstance(info, dict) and isinstance(info.get("cost"), int | np.integer | np.bool_)
    return info | {"cost": float(info["cost"])} if is_whole else info


class SnapshotEnv:
    """Stands for one env inside a Gymnasium vector env.

    That may reset the env before anyone has read its last step, and casts observations in silence.
    """

    def __init__(self, env: gym.Env) -> None:
        self._env, self._integers = env, integer_parts(env.observation_space)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self._env.reset(**options)
        return observation, self._with_losses(observation, _with_float_cost(info))

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        if terminated or truncated:
            observation, info = snapshot((observation, info))
        if self._integers:
            info = self._with_losses(observation, info)
        return observation, reward, terminated, truncated, _with_float_cost(info)

    def _with_losses(self, observation: Any, info: dict[str, Any]) -> dict[str, Any]:
        losses = []
        for path, dtype in self._integers:
            value = observation
            for key in path:
                value = value[key]
            if loss := cast_loss(value, dtype):
                losses.append((path, loss))
        return info | {CAST_LOSSES: losses} if losses else info
