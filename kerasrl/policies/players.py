"""Functions, agents and random play, as ways to choose an action for one observation."""

import inspect
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from kerasrl.base.types import Nest
from kerasrl.policies.traced import TracedPolicy
from kerasrl.spaces import tree
from kerasrl.spaces.task import Task

RANDOM = "random"
# From an observation, a mask or None, and the state, to the action and the next state. For a team,
# observations, masks and actions are dicts by agent.
Choose: TypeAlias = Callable[[Nest, Nest, np.ndarray], tuple[Nest, np.ndarray]]


class Player(NamedTuple):
    choose: Choose
    state_size: int = 0


def accepts(function: Callable[..., object], *args: object, **kwargs: object) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def of_function(function: Callable[..., Nest], has_masks: bool) -> Player:
    names_mask = "mask" in inspect.signature(function).parameters
    passes_mask = names_mask and has_masks
    if not accepts(function, None, **({"mask": None} if passes_mask else {})):
        if names_mask and not passes_mask:
            raise TypeError(
                "The policy needs a `mask`, but this env gives no `action_mask`. Give the "
                "argument a default, as in `mask=None`."
            )
        raise TypeError(
            "A policy function takes `(observation)` or `(observation, mask)`, but this one takes "
            f"`{inspect.signature(function)}`."
        )

    def choose(observation: Nest, mask: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        return function(observation, **({"mask": mask} if passes_mask else {})), state

    return Player(choose)


def of_policy(policy: TracedPolicy, task: Task) -> Player:
    """An agent's best actions."""
    policy.task.require_same(task)

    def choose(observation: Nest, mask: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        mask = mask if task.mask_source == "info" else None
        if not policy.state_size:
            return policy.act(observation, None, mask, "best"), state
        action, following = policy.act(observation, state, mask, "best")
        return action, np.asarray(following)

    return Player(choose, policy.state_size)


def at_random(task: Task, rng: np.random.Generator) -> Player:
    """Uniform over the legal actions, and over [-1, 1] where a Box has no bounds."""

    def choose(observation: Nest, mask: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        legal = np.asarray(1 if mask is None else mask)
        draws = rng.uniform(1, 2, task.actions.discrete_size) * legal
        options = iter(np.split(draws, np.cumsum(task.actions.choice_sizes, dtype=int)))
        leaves = []
        for _, space in task.actions.leaves:
            if isinstance(space, spaces.Box):
                leaves.append(_uniform(space, rng))
            else:
                chosen = [start + next(options).argmax() for start in tree.choices(space)[1]]
                leaves.append(np.reshape(chosen, space.shape))
        return task.nest_action(leaves), state

    return Player(choose)


def _uniform(box: spaces.Box, rng: np.random.Generator) -> np.ndarray:
    low, high = box.low.astype(float), box.high.astype(float)
    bounded = (low > -1e30) & (high < 1e30)
    low, high = np.where(bounded, [low, high], [np.clip(end, low, high) for end in (-1, 1)])
    return rng.uniform(low, high) if box.dtype.kind == "f" else np.floor(rng.uniform(low, high + 1))


class ActionChecks:
    """For what a user's function returns. It warns of clipping once."""

    _has_clipped = False

    def leaves(self, task: Task, action: Nest) -> list[np.ndarray]:
        try:
            return [self._fitted(tree.pick(action, at), leaf) for at, leaf in task.actions.leaves]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"The policy returned {action!r:.100}, which is no action of {task.action_space} "
                f"({error})."
            ) from None

    def _fitted(self, given: Nest, space: Space) -> np.ndarray:
        value = np.asarray(given, float).reshape(space.shape or ())
        if not np.isfinite(value).all():
            raise ValueError("it is not finite")
        if np.dtype(space.dtype).kind != "f" and (value % 1).any():
            raise ValueError("it is not whole")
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
