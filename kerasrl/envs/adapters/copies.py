"""Copies of an env that step together and reset themselves."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrl.envs import signals
from kerasrl.envs.adapters.first_reset import Expected, FirstReset, for_one_agent
from kerasrl.envs.adapters.mask_method import with_masks
from kerasrl.envs.adapters.metric_names import Reported
from kerasrl.envs.adapters.reading import Reader, one_number, reset_checked, step_checked
from kerasrl.envs.adapters.snapshots import snapshot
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
    ended: Mapping[int, dict[str, Any]]  # the last info of each copy whose episode is over
    view: Arrays  # what to act on next, after any resets
    real: np.ndarray | None = None  # false for a copy that spent the step on a reset
    executed: dict[int, Any] = dataclasses.field(default_factory=dict)  # actions an env replaced
    means: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)  # of a team's infos
    cost: np.ndarray | None = None  # [E], if costs are counted and any copy told of one

    def end(self, copy: int, info: dict[str, Any]) -> None:
        """For copies that are stepped one by one."""
        assert isinstance(self.ended, dict)
        self.ended[copy] = info


class Copies:
    """The interface that the collector steps."""

    task: Task
    count: int
    sources: Sequence[Any]  # the env objects
    reports_success = reports_figures = False
    reported_figures: Iterable[str] = ()
    can_count_costs = counts_costs = False
    is_endless = False  # whether `play` has found an episode that does not end
    keeps_score = False  # whether last infos hold `signals.RETURN`, even of episodes with no step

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

    def play_once(self, count: int) -> None:
        """Says that after the next `reset`, only one episode of the first `count` copies is wanted.

        Any further reset would skip a scenario of an env that has a list of them.
        """

    def keep_journals(self) -> None:
        """From the next reset on, notes what `retrace` needs."""

    def journals(self) -> list[Any]:
        return [None] * self.count

    def retrace(self, journals: list[Any], view: Arrays, seed: int) -> tuple[Arrays, list[int]]:
        """Brings copies back to a saved `view`. Returns the view, and the copies that restarted."""
        return self.reset(seed), list(range(self.count))

    def read_signals(self, copy: int, info: dict[str, Any], step: Step) -> None:
        self.reports_success |= "is_success" in info
        self.read_figure_names(info)
        if signals.EXECUTED_ACTION in info:
            step.executed[copy] = snapshot(info[signals.EXECUTED_ACTION])
        if self.counts_costs and signals.COST in info:
            step.cost = np.zeros(self.count) if step.cost is None else step.cost
            step.cost[copy] = one_number(info[signals.COST], '`info["cost"]`')
        if info.get(signals.DISCARD_STEP):
            step.real = np.ones(self.count, bool) if step.real is None else step.real
            step.real[copy] = False

    def read_figure_names(self, info: dict[str, Any]) -> None:
        if signals.FIGURES in info and isinstance(info[signals.FIGURES], Mapping):
            self.reports_figures = True
            self.reported_figures = [Reported(key) for key in info[signals.FIGURES]]

    def blank_view(self) -> Arrays:
        return {
            name: np.zeros((self.count, *column.shape), column.dtype)
            for name, column in self.task.view_columns.items()
        }


def is_saved_as(values: np.ndarray, saved: np.ndarray) -> bool:
    return np.array_equal(np.asarray(values, np.asarray(saved).dtype), saved)


class EnvList(Copies):
    """Envs that are stepped in turn on the caller's thread.

    A journal is how a copy's episode began and the actions since. Playing it again restores any
    env whose future follows from its random state, without pickling the env.
    """

    def __init__(self, envs: Sequence[Any], first_reset: FirstReset) -> None:
        self.sources, self.task, self.count = envs, first_reset.task, len(envs)
        self.first_reset = first_reset
        self._journals: list[Any] | None = None
        self._playing: list[int] | None = None  # after `play_once`; the other copies stand still

    def play_once(self, count: int) -> None:
        self._playing = list(range(count))

    def reset(self, seed: int) -> Arrays:
        view, count = self.blank_view(), len(self._playing or self.sources)
        for copy in range(count):
            self._begin(copy, view, seed + copy)
        for array in view.values():
            array[count:] = array[0]
        self._idle_view = view  # a copy that stands still must show something sound
        return view

    def step(self, actions: list[np.ndarray]) -> Step:
        step = self._blank_step()
        if self._playing is not None:
            return self._step_playing(self._playing, actions, step)
        advance = self._advance if self._journals else self.step_one
        for copy, action in enumerate(zip(*actions, strict=True)):
            advance(copy, action, step)
        if step.ended:
            step.view = {name: array.copy() for name, array in step.view.items()}
            for copy in step.ended:
                self._begin(copy, step.view, None)
        return step

    def reset_one(self, copy: int, view: Arrays, seed: int | None) -> None:
        raise NotImplementedError

    def step_one(self, copy: int, action: Any, step: Step) -> None:
        """Steps one copy, and fills in its part of `step`."""
        raise NotImplementedError

    def generator(self, copy: int) -> Any:
        return getattr(self.sources[copy].unwrapped, "np_random", None)

    def keep_journals(self) -> None:
        self._journals = self._journals or [None] * self.count

    def journals(self) -> list[Any]:
        return [
            journal
            and journal | {"actions": list(map(np.stack, zip(*journal["actions"], strict=True)))}
            for journal in self._journals or super().journals()
        ]

    def retrace(self, journals: list[Any], view: Arrays, seed: int) -> tuple[Arrays, list[int]]:
        lost = [i for i in range(self.count) if not self._retrace_one(i, journals[i], view)]
        view = {name: view[name].astype(c.dtype) for name, c in self.task.view_columns.items()}
        for copy in lost:
            self._begin(copy, view, seed + copy)
        return view, lost

    def _blank_step(self) -> Step:
        shape, view = (self.count, *self.task.reward_shape), self.blank_view()
        return Step(view, np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool), {}, view)

    def _step_playing(self, playing: list[int], actions: list[np.ndarray], step: Step) -> Step:
        if len(playing) < self.count:
            step.real = np.zeros(self.count, bool)
            step.real[playing] = True
            for name, array in step.next_view.items():
                array[~step.real] = self._idle_view[name][~step.real]
        for copy in playing:
            self.step_one(copy, [leaf[copy] for leaf in actions], step)
        if ended := list(step.ended):
            self._playing = [copy for copy in playing if copy not in step.ended]
            step.view = {name: array.copy() for name, array in step.next_view.items()}
            for name, array in step.view.items():
                array[ended] = self._idle_view[name][ended]
        return step

    def _retrace_one(self, copy: int, journal: Any, saved: Arrays) -> bool:
        if journal is None:
            return False
        view = self.blank_view()
        self._begin(copy, view, journal["seed"] or 0)
        if journal["seed"] is None:
            self.generator(copy).bit_generator.state = journal["rng"]
            self._begin(copy, view, None)
        if not all(is_saved_as(view[name][copy], journal["first"][name]) for name in view):
            return False  # before any action is repeated
        for action in zip(*journal["actions"], strict=True):
            self._advance(copy, action, step := self._blank_step())
            view = step.view
            if step.ended:
                return False
        return all(is_saved_as(view[name][copy], saved[name][copy]) for name in view)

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


class PlainCopies(EnvList):
    """Gymnasium envs."""

    can_count_costs = True

    def __init__(self, envs: Sequence[Any], expected: Expected) -> None:
        spaces = envs[0].observation_space, envs[0].action_space
        self._envs = list(map(with_masks, envs)) if expected.asks_for_masks(*spaces) else envs
        reset = functools.partial(reset_checked, self._envs[0])
        super().__init__(envs, for_one_agent(reset, spaces, expected))
        self._reader = Reader(self.task, expected.masks)

    def reset_one(self, copy: int, view: Arrays, seed: int | None) -> None:
        result = reset_checked(self._envs[copy], seed) if copy else self.first_reset(seed)
        self._reader.write(view, copy, *result)

    def step_one(self, copy: int, action: Any, step: Step) -> None:
        # Copies, since an env may change an array in place.
        leaves = [leaf.copy() if type(leaf) is np.ndarray else leaf for leaf in action]
        result = step_checked(self._envs[copy], self.task.nest_action(leaves))
        observation, reward, terminated, truncated, info = result
        self._reader.write(step.next_view, copy, observation, info)
        step.reward[copy] = reward if isinstance(reward, float) else one_number(reward)
        if info:
            self.read_signals(copy, info, step)
        if terminated or truncated:
            step.terminated[copy], step.truncated[copy] = bool(terminated), bool(truncated)
            step.end(copy, snapshot(info if isinstance(info, dict) else dict(info)))
