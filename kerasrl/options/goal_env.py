"""Asks a goal env about batches of goals, whether its methods take a batch or one goal."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Method = Callable[[np.ndarray, np.ndarray], Any]


class GoalEnv:
    """`env("compute_reward", achieved, goal)` calls that method of an env or a vector env."""

    def __init__(self, env: Any) -> None:
        self._env = getattr(env.unwrapped, "envs", [env])[0]
        self._is_here = hasattr(self._env, "get_wrapper_attr")  # and not in another process
        self._for_batches: dict[str, Method] = {}
        self.has = functools.cache(self._has)

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self._env,)

    def __call__(self, name: str, achieved: np.ndarray, goal: np.ndarray) -> Any:
        if name not in ("compute_reward", "compute_terminated"):
            return self._method(name)(achieved, goal)
        try:
            if name not in self._for_batches:
                self._for_batches[name] = self._for_batch(name, achieved, goal)
            return self._for_batches[name](achieved, goal)
        except KeyError as error:
            raise ValueError(
                f"The env's `{name}` looked for {error}, but a replayed step has an empty `info`. "
                "Give it a default there, and keep that part of the reward with "
                "`Hindsight(keep_other_reward=True)`, or override `reward` and `terminated`."
            ) from error

    def _for_batch(self, name: str, achieved: np.ndarray, goal: np.ndarray) -> Method:
        method, ends = self._method(name), name == "compute_terminated"
        # A task that goes on may move its real goal whenever it is told that one was reached.
        if ends and self.has("continuing_task") and self._attribute("continuing_task"):
            return _never
        if self._takes_batches(method, achieved, goal):
            return method
        if ends and not np.any(method(goal[0], goal[0])):
            return _never
        return lambda *rows: np.array([method(*row) for row in zip(*rows, strict=True)])

    def _takes_batches(self, method: Method, achieved: np.ndarray, goal: np.ndarray) -> bool:
        count = max(goal.shape[1:], default=1) + 1  # no axis of a goal can pass for the batch's
        rows = np.arange(count) % len(goal)
        try:
            return np.shape(method(achieved[rows], goal[rows]))[:1] == (count,)
        except Exception:
            if self._is_here:
                return False  # a fault that is not the batch's doing comes again with one goal
            raise  # it has ended the env's process

    def _has(self, name: str) -> bool:
        if self._is_here:
            return self._env.has_wrapper_attr(name)
        return self._env.unwrapped.call("has_wrapper_attr", name)[0]

    def _attribute(self, name: str) -> object:
        if self._is_here:
            return self._env.get_wrapper_attr(name)
        return self._env.unwrapped.call(name)[0]

    def _method(self, name: str) -> Method:
        if self._is_here:
            method = self._env.get_wrapper_attr(name)
            return lambda achieved, goal: method(achieved, goal, {})
        return lambda achieved, goal: self._env.unwrapped.call(name, achieved, goal, {})[0]


def _never(achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
    return np.zeros(len(goal), bool)
