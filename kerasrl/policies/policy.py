"""What a policy is to those who play it."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from kerasrl.base.progress import Progress
from kerasrl.base.types import Mode, Nest
from kerasrl.spaces import padding, tree
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.spaces.task import Task

Leaves: TypeAlias = list[np.ndarray]  # of an env's action
View: TypeAlias = Mapping[str, Any]  # arrays [E, ...], and `scalars`
Run: TypeAlias = Callable[[View, np.random.Generator], Arrays]


class Policy(Protocol):
    """Acts on a batch of views."""

    @property
    def progress(self) -> Progress:
        """The seed and the place in its schedules, from which it explores."""

    def memory(self, mode: Mode) -> dict[str, Column]:
        """What each env copy carries from step to step. It is zero when an episode begins."""

    def runner(self, mode: Mode, rows: int | None) -> Run:
        """From a view, the memory and `scalars`, to the flat `action`, the next memory, and
        `env/0`, `env/1`, ...: the leaves of the env's action. `rows=None` takes any number."""

    def leaves(self, outputs: Arrays) -> Leaves: ...


def scalars(progress: Progress) -> dict[str, np.float32]:
    return {
        "noise_scale": np.float32(progress.noise_scale),
        "progress": np.float32(progress.fraction),
    }


class Group(Protocol):
    """Members of a team who share a `task`."""

    key: str
    agents: tuple[str, ...]
    task: Task


def groups_of(task: Task) -> Sequence[Group]:
    return getattr(task, "groups", ())


class Player:
    """A `Policy` that also acts on one raw observation. By default a batch is taken row by row.

    For a team, observations, masks and actions are dicts by agent. Without a `task`, it takes
    no batches.
    """

    agents: Iterable[Hashable] = ()  # a team's, as its env calls them

    def __init__(self, task: Task | None) -> None:
        self.task, self.checks = task, ActionChecks()

    def initial_state(self) -> Nest:
        """None without a memory."""
        return None

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        """The action, and the next state."""
        raise NotImplementedError

    def act_from(self, memory: Arrays, key: str, observation: Nest, mask: Nest) -> Nest:
        """`act_one`, with any state kept in `memory[key]`, which an episode begins without."""
        if (first := self.initial_state()) is None:
            return self.act_one(observation, mask, None)[0]
        action, state = self.act_one(observation, mask, memory.get(key, first))
        memory[key] = np.asarray(state)
        return action

    @property
    def state_size(self) -> int:
        state = self.initial_state()
        return 0 if state is None else len(state)

    @property
    def progress(self) -> Progress:
        return Progress(0)

    def memory(self, mode: Mode) -> dict[str, Column]:
        return {"state": Column((self.state_size,), np.dtype(np.float32))}

    def runner(self, mode: Mode, rows: int | None) -> Run:
        return self._by_row

    def leaves(self, outputs: Arrays) -> Leaves:
        return [array for name, array in outputs.items() if name.startswith("env/")]

    def _by_row(self, view: View, rng: np.random.Generator) -> Arrays:
        task, states, actions = self.task, view["state"].copy(), []
        assert task is not None
        for row, state in enumerate(states):
            act = self._as_team if task.agents else self._alone
            leaves, following = act(task, view, row, state if state.size else None)
            actions.append(leaves)
            if state.size:
                states[row] = following
        leaves = [np.stack(leaf) for leaf in zip(*actions, strict=True)]
        flat = np.zeros((len(states), task.action_size), np.float32)  # a team's is not kept
        if not task.agents:
            flat = task.actions.encode(task.nest_action(leaves))
        return {f"env/{i}": x for i, x in enumerate(leaves)} | {"action": flat, "state": states}

    def _alone(self, task: Task, view: View, row: int, state: Nest) -> tuple[Leaves, Nest]:
        action, state = self.act_one(*_seen(task, view, row), state)
        return self.checks.leaves(task, action), state

    def _as_team(self, task: Task, view: View, row: int, state: Nest) -> tuple[Leaves, Nest]:
        present = [a for a, here in zip(task.agents, view["present"][row], strict=True) if here]
        by_name, observations, masks = {str(a): a for a in self.agents}, {}, dict[Hashable, Nest]()
        for group in groups_of(task):
            for member, name in enumerate(group.agents):
                if name in present:
                    agent = by_name.get(name, name)
                    observations[agent], mask = _seen(group.task, view, (row, member))
                    masks |= {} if mask is None else {agent: mask}
        given, state = self.act_one(observations, masks, state)
        actions = {str(a): each for a, each in given.items()} if isinstance(given, Mapping) else {}
        if not actions.keys() >= set(present):
            raise ValueError(
                f"A team's policy returns {{agent: action}} for {present}, but this one returned "
                f"{given!r:.100}. For a function of one member's observation, pass "
                "{agent or group: function}."
            )
        leaves: Leaves = []
        for group in groups_of(task):
            idle = [np.zeros(space.shape, space.dtype) for _, space in group.task.actions.leaves]
            each = [
                self.checks.leaves(group.task, actions[a]) if a in present else idle
                for a in group.agents
            ]
            leaves += map(np.stack, zip(*each, strict=True))
        return leaves, state


def _seen(task: Task, view: View, at: int | tuple[int, int]) -> tuple[Nest, Nest]:
    """The observation as the env gave it, and any mask as `Space.sample` takes one."""
    space, leaves = task.observation_space, (view[leaf.name][at].copy() for leaf in task.leaves)
    mask = view[task.mask_name][at].astype(np.int8) if task.mask_source else None
    return padding.stripped(space, tree.assemble(space, leaves)), mask


class ActionChecks:
    """For what a user's function returns. It warns of clipping once."""

    _has_clipped = False

    def leaves(self, task: Task, action: Nest) -> Leaves:
        try:
            return [self._fitted(tree.pick(action, at), leaf) for at, leaf in task.actions.leaves]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"The policy returned {action!r:.100}, which is not an action of "
                f"{task.action_space} ({error})."
            ) from None

    def _fitted(self, given: Nest, space: Space) -> np.ndarray:
        value = np.asarray(given, float).reshape(space.shape or ())
        if not np.isfinite(value).all():
            raise ValueError("it is not finite")
        if np.dtype(space.dtype).kind != "f" and (value % 1).any():
            raise ValueError("it is not a whole number")
        if not isinstance(space, spaces.Box):
            sizes, starts = tree.choices(space)
            if ((value.ravel() < starts) | (value.ravel() >= starts + sizes)).any():
                raise ValueError("it is out of range")
            return value.astype(space.dtype)
        inside = value.clip(space.low, space.high)
        if not self._has_clipped and (abs(inside - value) > 1e-6 * abs(value)).any():
            self._has_clipped = True
            warnings.warn(
                f"The policy chose actions outside {space}. They are clipped, as an agent's are.",
                stacklevel=1,
            )
        return np.asarray(inside, space.dtype)
