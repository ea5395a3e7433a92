"""The `Player` of an agent, of a function, and of random play."""

import functools
import inspect
from collections.abc import Callable
from typing import Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np
from gymnasium import spaces

from kerasrl.base.progress import Progress
from kerasrl.base.types import Mode, Nest
from kerasrl.policies.policy import Player, Run, groups_of
from kerasrl.policies.traced import TracedPolicy
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.spaces.task import Task

# When a function is given `mask=`: if it has an argument of that name and the task has masks; if
# it accepts one, as through `**kwargs`, and the caller has one; or never.
MaskRule: TypeAlias = Literal["named", "accepted", "never"]


class Actor(Protocol):
    """With a memory, it also has `initial_state()`, and `act` takes and returns the state."""

    @property
    def act(self) -> Callable[..., Nest]: ...


@runtime_checkable
class Trained(Actor, Protocol):
    """An agent or a team."""

    def require_built(self) -> None: ...


class ActorPlayer(Player):
    def __init__(self, actor: Actor, task: Task | None = None) -> None:
        super().__init__(task)
        self.actor, self._act = actor, actor.act

    def initial_state(self) -> Nest:
        return self.actor.initial_state() if hasattr(self.actor, "initial_state") else None

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        is_apart = self.task is None or self.task.mask_source != "observation"
        options = {"mask": mask} if is_apart and mask is not None else {}
        if state is None:
            return self._act(observation, **options), None
        action, state = self._act(observation, state, **options)
        return action, state


class AgentPlayer(ActorPlayer):
    """Batches go to the agent's traced policy."""

    def __init__(self, agent: Trained, task: Task | None, deterministic: bool = True) -> None:
        super().__init__(agent, task)
        self._deterministic = deterministic
        if not deterministic:
            self._act = functools.partial(agent.act, deterministic=False)
        if task is not None:
            agent.require_built()
            self._traced.task.require_same(task)

    @property
    def _traced(self) -> TracedPolicy:
        return getattr(self.actor, "policy")  # noqa: B009  # only a built one has it

    @property
    def progress(self) -> Progress:
        return self._traced.progress

    def memory(self, mode: Mode) -> dict[str, Column]:
        return self._traced.memory(mode if self._deterministic else "explore")

    def runner(self, mode: Mode, rows: int | None) -> Run:
        return self._traced.runner(mode if self._deterministic else "explore", rows)

    def leaves(self, outputs: Arrays) -> list[np.ndarray]:
        return self._traced.leaves(outputs)


class EpisodePlayer:
    """What `agent.player()` returns. It plays one episode at a time, and carries any state."""

    def __init__(self, agent: Trained, deterministic: bool) -> None:
        self.agent, self.deterministic, self._memory = agent, deterministic, Arrays()
        self._player = AgentPlayer(agent, None, deterministic)

    def __call__(self, observation: Nest, mask: Nest = None) -> Nest:
        """The action for one raw observation. `mask` is as in `Agent.act`."""
        return self._player.act_from(self._memory, "state", observation, mask)

    def reset(self) -> None:
        """Call it as each episode begins."""
        self._memory.clear()


class FunctionPlayer(Player):
    def __init__(self, function: Callable[..., Nest], task: Task | None, masks: MaskRule) -> None:
        super().__init__(task)
        self._function = function
        if masks == "named":
            self._takes_mask = _names_mask(function, task is not None and _has_masks(task))
        else:
            self._takes_mask = masks == "accepted" and accepts(function, None, mask=None)

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        if self._takes_mask and mask is not None:
            return self._function(observation, mask=mask), None
        return self._function(observation), None


def accepts(function: Callable[..., object], *args: object, **kwargs: object) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):  # the second for a built-in that shows no signature
        return False
    return True


def _has_masks(task: Task) -> bool:
    return bool(task.mask_source) or any(group.task.mask_source for group in groups_of(task))


def _names_mask(function: Callable[..., object], has_masks: bool) -> bool:
    """Whether to pass the mask. It refuses a function that could not be called."""
    is_named = "mask" in inspect.signature(function).parameters
    if accepts(function, None, **({"mask": None} if is_named and has_masks else {})):
        return is_named and has_masks
    if is_named and not has_masks:
        raise TypeError(
            "The policy needs a `mask`, but this env gives no `action_mask`. Give the argument a "
            "default, as in `mask=None`."
        )
    raise TypeError(
        "A policy function takes `(observation)` or `(observation, mask)`, but this one takes "
        f"`{inspect.signature(function)}`."
    )


class RandomPlayer(Player):
    """Uniform over the legal actions, and over [-1, 1] where a Box has no bounds."""

    task: Task

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        super().__init__(task)
        self._rng = rng

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        actions, legal = self.task.actions, np.asarray(1 if mask is None else mask)
        draws = self._rng.uniform(1, 2, actions.discrete_size) * legal
        options = iter(np.split(draws, np.cumsum(actions.choice_sizes, dtype=int)))
        leaves = []
        for _, space in actions.leaves:
            if isinstance(space, spaces.Box):
                leaves.append(_uniform(space, self._rng))
            else:
                chosen = [start + next(options).argmax() for start in tree.choices(space)[1]]
                leaves.append(np.reshape(chosen, space.shape))
        return self.task.nest_action(leaves), None


def _uniform(box: spaces.Box, rng: np.random.Generator) -> np.ndarray:
    low, high = box.low.astype(float), box.high.astype(float)
    bounded = (low > -1e30) & (high < 1e30)
    low, high = np.where(bounded, [low, high], [np.clip(end, low, high) for end in (-1, 1)])
    return rng.uniform(low, high) if box.dtype.kind == "f" else np.floor(rng.uniform(low, high + 1))
