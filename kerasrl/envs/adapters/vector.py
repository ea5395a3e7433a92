"""A Gymnasium vector env, in any autoreset mode, as `Copies`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from kerasrl.envs import signals
from kerasrl.envs.adapters.copies import Copies, Step
from kerasrl.envs.adapters.first_reset import Expected, for_one_agent
from kerasrl.envs.adapters.mask_method import METHOD, method_of, with_masks
from kerasrl.envs.adapters.reading import Reader
from kerasrl.envs.adapters.snapshots import CAST_LOSSES, SnapshotEnv, integer_parts
from kerasrl.envs.adapters.vector_info import Info, InfoByCopy, batched, having, info_of, kept
from kerasrl.envs.simulators.subprocesses import watching
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import MASK_KEY

_SIGNALS = ("is_success", signals.EXECUTED_ACTION, signals.DISCARD_STEP, signals.FIGURES)


class VectorCopies(Copies):
    can_count_costs = True

    def __init__(self, env: VectorEnv, expected: Expected) -> None:
        self._env, self.sources, self.count = env, [env], env.num_envs
        self._inner = inner = env.unwrapped
        # The attribute comes first: vector envs of one class can share a metadata dict.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))
        self._resetting = np.zeros(self.count, bool)
        self._awaited: np.ndarray | None = None  # the copies whose one episode is still running
        self._is_async = isinstance(inner, AsyncVectorEnv)
        spaces = env.single_observation_space, env.single_action_space
        asks = expected.asks_for_masks(*spaces)
        self._all_masks = _method_of_all(env) if asks else None
        self._asks_copies = (
            asks and type(inner) is SyncVectorEnv and any(map(method_of, inner.envs))
        )
        self._wraps_copies = type(inner) is SyncVectorEnv and (
            self._mode is AutoresetMode.SAME_STEP
            or integer_parts(inner.single_observation_space)
            or self._asks_copies
        )
        self._wrapped: list[Any] = []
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
        copies = done.nonzero()[0].tolist()
        ended = InfoByCopy(kept(last_info, copies) if copies else {}, copies)
        step = Step(view, reward, terminated, truncated, ended, view, None if real.all() else real)
        if info and any(key in info or key in last_info for key in _SIGNALS):
            self._read_signals(info, last_info, done, real, step)
        if self.counts_costs and (signals.COST in info or signals.COST in last_info):
            step.cost = np.where(done, _costs(last_info), _costs(info))
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif copies and self._mode is AutoresetMode.SAME_STEP:
            step.next_view = self._final_view(info["final_obs"], copies, step)
        elif copies:
            self._reset_some(done, step)
        if self.task.mask_source and self._resetting.any():
            # These copies ignore their next action, and their last mask may be empty.
            step.view = view | {"mask": view["mask"] | self._resetting[:, None]}
        return step

    def _read_signals(
        self, info: Info, last_info: Info, done: np.ndarray, real: np.ndarray, step: Step
    ) -> None:
        """A replaced action or a discarded step is a copy's own. The others are alike for all."""
        has = [real & np.where(done, having(last_info, k), having(info, k)) for k in _SIGNALS]
        succeeds, replaces, discards, has_figures = has
        self.reports_success |= bool(succeeds.any())
        for copy in sorted(
            {*np.flatnonzero(replaces | discards), *np.flatnonzero(has_figures)[-1:]}
        ):
            own = step.ended[copy] if done[copy] else info_of(info, copy, _SIGNALS)
            self.read_signals(int(copy), own, step)

    def _final_view(self, final: Any, copies: list[int], step: Step) -> Arrays:
        """`final` is a whole batch, or else has an object for each copy that ended."""
        view = {name: array.copy() for name, array in step.view.items()}
        if type(final) is np.ndarray and final.dtype != object and not self.task.mask_source:
            self._reader.write_leaves(view, copies, final[copies], len(copies))
        else:
            for copy in copies:
                self._reader.write(view, copy, final[copy], step.ended[copy])
        return view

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
        """The env's `reset` or `step`."""
        *rest, info = self._guarded(method, *args, **options)
        info = batched(info) if isinstance(info, list | tuple) else info
        if self._all_masks and not having(info, MASK_KEY).all():
            masks = self._guarded(self._all_masks)
            if not isinstance(masks, np.ndarray):
                masks = np.fromiter(masks, object)
            info = info | {MASK_KEY: masks, f"_{MASK_KEY}": np.ones(self.count, bool)}
        return *rest, info

    def _guarded(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        inner: Any = self._inner
        if self._is_async:
            with watching(inner):
                return method(*args, **options)
        if not (self._wraps_copies or (self.counts_costs and type(inner) is SyncVectorEnv)):
            return method(*args, **options)
        own = inner.envs
        if own != self._wrapped:  # at first, or if a callback has replaced one
            asked = map(with_masks, own) if self._asks_copies else own
            self._wrapped, self._stand_ins = list(own), [SnapshotEnv(copy) for copy in asked]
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
        elif self.task.mask_source and _is_batch(info.get(MASK_KEY), view["mask"].shape):
            view["mask"][...] = (info[MASK_KEY].astype(bool).T & having(info, MASK_KEY)).T
        elif self.task.mask_source:
            for copy in range(self.count):
                view["mask"][copy] = self.task.find_mask(None, info_of(info, copy, [MASK_KEY]))
        elif reader.misses_masks and any(mask is not None for mask in info.get(MASK_KEY, ())):
            reader.refuse_late_mask()
        if CAST_LOSSES in info:
            for losses in info[CAST_LOSSES]:
                for path, loss in losses or ():
                    reader.refuse_cast(path, loss)
        return view


def _method_of_all(env: VectorEnv) -> Callable[[], Any] | None:
    """What gives every copy's mask, if the vector env or its remote copies have the method."""
    inner = env.unwrapped
    if (own := method_of(env)) or not isinstance(inner, AsyncVectorEnv):
        return own
    with watching(inner):  # a worker of the user's own may not answer such a question
        has_method = inner.worker is None and all(inner.call("has_wrapper_attr", METHOD))
    return functools.partial(inner.call, METHOD) if has_method else None


def _costs(info: Info) -> np.ndarray:
    return np.where(having(info, signals.COST), info.get(signals.COST, 0), 0).astype(float)


def _is_batch(masks: object, shape: tuple[int, ...]) -> bool:
    return isinstance(masks, np.ndarray) and masks.dtype != object and masks.shape == shape
