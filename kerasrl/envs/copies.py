"""Copies of an env that step together and reset themselves."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from kerasrl.envs import signals
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task

_LONGEST_JOURNAL = 100_000

Act = Callable[[Arrays], list[np.ndarray]]  # from a view of any size to its action's leaves


@dataclasses.dataclass(slots=True)
class Step:
    """What one step did to each of E copies. Every array is new, so none is the env's own."""

    next_view: Arrays  # where the action led: at an episode's end, its last observation
    reward: np.ndarray  # [E], or [E, N] for a team, like the two flags
    terminated: np.ndarray
    truncated: np.ndarray
    ended: dict[int, dict[str, Any]]  # the last info of each copy whose episode is over
    view: Arrays  # what to act on next, after any resets
    real: np.ndarray | None = None  # false for a copy that spent the step on a reset
    executed: dict[int, Any] = dataclasses.field(default_factory=dict)  # actions an env replaced


class Copies:
    """The interface that the collector steps."""

    task: Task
    count: int
    sources: Sequence[Any]  # the env objects
    reports_success = False
    reported_figures: Iterable[str] = ()

    def reset(self, seed: int) -> Arrays:
        """Begins an episode in each copy, with the seeds `seed`, `seed + 1`, ..."""
        raise NotImplementedError

    def step(self, actions: list[np.ndarray]) -> Step:
        """`actions` has an array [E, ...] for each leaf of the action space."""
        raise NotImplementedError

    @property
    def shows_rows(self) -> bool:
        """Whether the env is a table, even one inside a wrapper or a vector env."""
        return any("labelled_rows" in (getattr(env, "metadata", ()) or ()) for env in self.sources)

    def score(self, act: Act) -> dict[str, float] | None:
        """A policy's figures, where they can be had without playing episodes."""
        return None

    def seed_next_episode(self, seed: int) -> bool:
        """Asks that the next reset after an episode use `seed`. Returns whether it will."""
        return False

    def keep_journals(self) -> None:
        """From the next reset on, notes what `retrace` needs."""

    def journals(self) -> list[Any]:
        return [None] * self.count

    def retrace(self, journals: list[Any], view: Arrays, seed: int) -> tuple[Arrays, list[int]]:
        """Brings copies back to a saved `view`. Returns the view, and the copies that restarted."""
        return self.reset(seed), list(range(self.count))

    def read_signals(self, copy: int, info: dict[str, Any], step: Step) -> None:
        self.reports_success |= "is_success" in info
        self.reported_figures = info.get(signals.FIGURES, self.reported_figures)
        if signals.EXECUTED_ACTION in info:
            step.executed[copy] = info[signals.EXECUTED_ACTION]
        if info.get(signals.DISCARD_STEP):
            step.real = np.ones(self.count, bool) if step.real is None else step.real
            step.real[copy] = False

    def blank_view(self) -> Arrays:
        return {
            name: np.zeros((self.count, *column.shape), column.dtype)
            for name, column in self.task.view_columns.items()
        }


class EnvList(Copies):
    """Gymnasium envs, stepped in turn on the caller's thread.

    A journal is how a copy's episode began and the actions since. Playing it again restores any
    env whose future follows from its random state, without pickling the env.
    """

    def __init__(self, envs: Sequence[Any], task: Task) -> None:
        self.sources, self.task, self.count = envs, task, len(envs)
        self._journals: list[Any] | None = None
        self._next_seed: int | None = None

    def reset(self, seed: int) -> Arrays:
        view = self.blank_view()
        for copy in range(self.count):
            self._begin(copy, view, seed + copy)
        return view

    def step(self, actions: list[np.ndarray]) -> Step:
        shape = (self.count, *self.task.reward_shape)
        view = self.blank_view()
        flags = np.zeros(shape, bool), np.zeros(shape, bool)
        step = Step(view, np.zeros(shape), *flags, {}, view)
        advance = self._advance if self._journals else self.step_one
        for copy, action in enumerate(zip(*actions, strict=True)):
            advance(copy, action, step)
        if step.ended:
            step.view = {name: array.copy() for name, array in view.items()}
            for copy in step.ended:
                self._begin(copy, step.view, self._next_seed)
        return step

    def reset_one(self, copy: int, view: Arrays, seed: int | None) -> None:
        result = reset_checked(self.sources[copy], seed)
        write_observation(self.task, view, copy, *result)

    def step_one(self, copy: int, action: Any, step: Step) -> None:
        """Steps one copy, and fills in its part of `step`."""
        # Copies, since an env may change an array in place.
        leaves = [leaf.copy() if type(leaf) is np.ndarray else leaf for leaf in action]
        result = self.sources[copy].step(self.task.nest_action(leaves))
        if not isinstance(result, tuple | list) or len(result) != 5 or result[4] is None:
            raise TypeError(_bad_step(result))
        observation, reward, terminated, truncated, info = result
        write_observation(self.task, step.next_view, copy, observation, info)
        step.reward[copy] = reward if isinstance(reward, float) else one_number(reward)
        if info:
            self.read_signals(copy, info, step)
        if terminated or truncated:
            step.terminated[copy], step.truncated[copy] = bool(terminated), bool(truncated)
            step.ended[copy] = info

    def generator(self, copy: int) -> Any:
        return getattr(self.sources[copy].unwrapped, "np_random", None)

    def seed_next_episode(self, seed: int) -> bool:
        self._next_seed = seed if self.count == 1 else None
        return self.count == 1

    def keep_journals(self) -> None:
        self._journals = self._journals or [None] * self.count

    def journals(self) -> list[Any]:
        return [
            journal
            and journal | {"actions": list(map(np.stack, zip(*journal["actions"], strict=True)))}
            for journal in self._journals or super().journals()
        ]

    def retrace(self, journals: list[Any], view: Arrays, seed: int) -> tuple[Arrays, list[int]]:
        view = {name: array.copy() for name, array in view.items()}
        lost = [i for i in range(self.count) if not self._retrace_one(i, journals[i], view)]
        for copy in lost:
            self._begin(copy, view, seed + copy)
        return view, lost

    def _retrace_one(self, copy: int, journal: Any, saved: Arrays) -> bool:
        if journal is None:
            return False
        view, shape = self.blank_view(), (self.count, *self.task.reward_shape)
        self._begin(copy, view, journal["seed"] or 0)
        if journal["seed"] is None:
            self.generator(copy).bit_generator.state = journal["rng"]
            self._begin(copy, view, None)
        if not all(np.array_equal(view[name][copy], journal["first"][name]) for name in view):
            return False  # before any action is repeated
        step = Step(view, np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool), {}, view)
        for action in zip(*journal["actions"], strict=True):
            self._advance(copy, action, step)
            if step.ended:
                return False
        return all(np.array_equal(view[name][copy], saved[name][copy]) for name in view)

    def _begin(self, copy: int, view: Arrays, seed: int | None) -> None:
        if self._journals is None:
            return self.reset_one(copy, view, seed)
        generator = self.generator(copy) if seed is None else None
        rng = generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
        self.reset_one(copy, view, seed)
        first = {name: array[copy].copy() for name, array in view.items()}
        journal: Any = {"seed": seed, "rng": rng, "first": first, "actions": []}
        self._journals[copy] = None if seed is None and rng is None else journal

    def _advance(self, copy: int, action: Any, step: Step) -> None:
        self.step_one(copy, action, step)
        if self._journals and self._journals[copy]:
            self._journals[copy]["actions"].append(action)
            if len(self._journals[copy]["actions"]) > _LONGEST_JOURNAL:
                self._journals[copy] = None


def reset_checked(env: Any, seed: int | None) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "reset() got an unexpected keyword argument" in str(error):
            raise TypeError(old_interface("`reset` takes no `seed` or `options`")) from error
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(old_interface("`reset` does not return (observation, info)"))
    return result


def _bad_step(result: Any) -> str:
    if isinstance(result, tuple | list) and len(result) != 5:
        return old_interface(f"`step` returns {len(result)} values instead of 5")
    return (
        "The env's `step` must return (observation, reward, terminated, truncated, info), where "
        f"`info` is a dict such as {{}}, but it returned {result!r:.200}."
    )


def write_observation(task: Task, view: Arrays, at: Any, observation: Any, info: Any) -> None:
    """Copies one env's observation and mask into `view[name][at]`."""
    for leaf in task.leaves:
        try:
            value = tree.pick(observation, leaf.path) if leaf.path else observation
            # Assignment alone would broadcast a value of the wrong shape.
            if (value.shape if type(value) is np.ndarray else np.shape(value)) != leaf.column.shape:
                raise ValueError(f"its shape is {np.shape(value)}")
            view[leaf.name][at] = value
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            if leaf.path and not isinstance(observation, dict | tuple | list):
                raise ValueError(
                    f"The env's observation is a {type(observation).__name__}, but its space is "
                    f"{task.observation_space!s:.200}. Nest it as the space is: a dict for a Dict."
                ) from None
            raise ValueError(
                f"The env's `{leaf.name}` does not fit its space {leaf.space} ({error!r}). "
                "Correct the observation or `observation_space`."
            ) from error
    if task.mask_source:
        view[task.mask_name][at] = task.find_mask(observation, info)


def one_number(value: Any, what: str = "The env's reward") -> float:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiub":
        raise TypeError(f"{what} must be one number, but is {value!r:.100}.")
    return float(np.asarray(value).item())


def old_interface(symptom: str) -> str:
    return (
        f"This env follows the old Gym interface: its {symptom}. Make `reset(seed=, options=)` "
        "return (observation, info) and `step` return (observation, reward, terminated, truncated, "
        "info), or wrap it with Shimmy's GymV21CompatibilityV0."
    )
