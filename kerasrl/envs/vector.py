"""A Gymnasium vector env, in any autoreset mode, as `Copies`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from kerasrl.envs import signals
from kerasrl.envs.copies import Copies, Step
from kerasrl.envs.first_reset import Expected, for_one_agent
from kerasrl.envs.intact import CAST_LOSSES, Intact, integer_parts, snapshot
from kerasrl.envs.reading import Reader
from kerasrl.envs.subprocesses import watching
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import MASK_KEY

_SIGNALS = ("is_success", signals.EXECUTED_ACTION, signals.DISCARD_STEP, signals.FIGURES)


class VectorCopies(Copies):
    def __init__(self, env: VectorEnv, expected: Expected) -> None:
        self._env, self.sources, self.count = env, [env], env.num_envs
        self._inner = inner = env.unwrapped
        # The attribute comes first: vector envs of one class can share a metadata dict.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        self._resetting = np.zeros(self.count, bool)
        self._awaited: np.ndarray | None = None  # the copies whose one episode is still running
        self._is_async = isinstance(inner, AsyncVectorEnv)
        self._wraps_copies = type(inner) is SyncVectorEnv and (
            self._mode is AutoresetMode.SAME_STEP or integer_parts(inner.single_observation_space)
        )
        self._wrapped: list[Any] = []
        spaces = env.single_observation_space, env.single_action_space
        self._reset = for_one_agent(lambda seed: self._call(env.reset, seed=seed), spaces, expected)
        self.task = self._reset.task
        self._reader = Reader(self.task, expected.masks)

    def play_once(self, count: int) -> None:
        self._awaited = np.arange(self.count) < count

    def reset(self, seed: int) -> Arrays:
        self._resetting = np.zeros(self.count, bool)
        return self._view(*self._reset(seed))

    def step(self, actions: list[np.ndarray]) -> Step:
        action = self.task.nest_action([leaf.copy() for leaf in actions])
        observation, reward, terminated, truncated, info = self._call(self._env.step, action)
        # All is read before the env is called again, since it may reuse any of it.
        reward = np.array(reward, np.float64).reshape(self.count)
        terminated, truncated = np.array(terminated, bool), np.array(truncated, bool)
        real = ~self._resetting
        done = (terminated | truncated) & real
        view = self._view(observation, info)
        last_info = info.get("final_info", info) if self._mode is AutoresetMode.SAME_STEP else info
        ended = {i: snapshot(_info_of(last_info, i)) for i in done.nonzero()[0].tolist()}
        step = Step(view, reward, terminated, truncated, ended, view, None if real.all() else real)
        if info and any(key in info or key in last_info for key in _SIGNALS):
            for copy in np.flatnonzero(real).tolist():
                self.read_signals(copy, ended.get(copy) or _info_of(info, copy, _SIGNALS), step)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif ended and self._mode is AutoresetMode.SAME_STEP:
            step.next_view = {name: array.copy() for name, array in view.items()}
            for copy, final_info in ended.items():
                self._reader.write(step.next_view, copy, info["final_obs"][copy], final_info)
        elif ended:
            self._reset_some(done, step)
        if self.task.mask_source and self._resetting.any():
            # These copies ignore their next action, and their last mask may be empty.
            step.view = view | {"mask": view["mask"] | self._resetting[:, None]}
        return step

    def _reset_some(self, done: np.ndarray, step: Step) -> None:
        if self._awaited is not None:
            self._awaited &= ~done
            if not self._awaited.any():  # no step follows, and a reset would skip a scenario
                self._resetting = done
                return
        step.view = self._view(*self._call(self._env.reset, options={"reset_mask": done.copy()}))
        for name in step.view:  # a partial reset has no info, so no mask, for the other copies
            step.view[name][~done] = step.next_view[name][~done]

    def _call(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        inner: Any = self._inner
        if self._is_async:
            with watching(inner):
                return method(*args, **options)
        if not self._wraps_copies:
            return method(*args, **options)
        own = inner.envs
        if own != self._wrapped:  # at first, or if a callback has replaced one
            self._wrapped, self._stand_ins = list(own), [Intact(copy) for copy in own]
        inner.envs = self._stand_ins  # between calls, the user sees their own
        try:
            return method(*args, **options)
        finally:
            inner.envs = own

    def _view(self, observation: Any, info: dict[str, Any]) -> Arrays:
        view, reader = self.blank_view(), self._reader
        reader.write_leaves(view, ..., observation, self.count)
        if self.task.mask_source == "observation":
            view["mask"][...] = self.task.find_mask(observation, info)
        elif self.task.mask_source:
            for copy in range(self.count):
                view["mask"][copy] = self.task.find_mask(None, _info_of(info, copy, [MASK_KEY]))
        elif reader.misses_masks and MASK_KEY in info:
            reader.warn_of_late_mask()
        if CAST_LOSSES in info:
            for losses in info[CAST_LOSSES]:
                for path, loss in losses or ():
                    reader.warn_of_cast(path, loss)
        return view


def _info_of(info: dict[Any, Any], copy: int, keys: Any = None) -> dict[Any, Any]:
    """One copy's share of a vector env's info, where `_key` says which copies have `key`."""
    found = {}
    for key in keys or info:
        having = info.get(f"_{key}")
        is_flag = having is None and isinstance(key, str) and key.startswith("_")
        if key in info and not is_flag and (having is None or having[copy]):
            value = info[key]
            if isinstance(value, dict):
                found[key] = _info_of(value, copy)
            else:
                found[key] = value[copy] if isinstance(value, list) or np.ndim(value) else value
    return found
