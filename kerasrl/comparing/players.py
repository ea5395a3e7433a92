"""Functions, exports and random play, as ways to choose an action for one observation."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from kerasrl.acting.export import batch_of_one
from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import Nest
from kerasrl.multiagent.task import TeamTask
from kerasrl.spaces import keys, tree
from kerasrl.spaces.task import Task

# From an observation, a mask or None, and the state, to the action and the next state. For a team,
# observations, masks and actions are dicts by agent.
Choose: TypeAlias = Callable[[Nest, Nest, np.ndarray], tuple[Nest, np.ndarray]]


class Player(NamedTuple):
    choose: Choose
    state_size: int = 0


@runtime_checkable
class Export(Protocol):
    """What `tf.saved_model.load` makes of `agent.export`'s directory."""

    serve: tf.types.experimental.PolymorphicFunction


def accepts(function: Callable[..., object], *args: object, **kwargs: object) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def of_function(function: Callable[..., Nest], task: Task) -> Player:
    names_mask = "mask" in inspect.signature(function).parameters
    passes_mask = names_mask and _has_masks(task)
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


def of_export(export: Export, task: Task) -> Player:
    specs = export.serve.input_signature
    initial_state = getattr(export, "initial_state", None)
    state_size = initial_state(1).shape[1] if initial_state else 0
    seen, masks = specs[0], list(specs[2 if state_size else 1 :])
    if isinstance(task, TeamTask):
        ours = {agent: group.task.signature() for agent, (group, _) in task.places.items()}
        offered = [{a: own[i] for a, own in ours.items() if len(own) > i} for i in (0, 1)]
    else:
        offered = task.signature()
    if (needs := _shapes([seen, *masks])) != (has := _shapes(offered[: 1 + len(masks)])):
        advice = " For one member's export, pass {agent: policy}." * bool(task.agents)
        raise ValueError(
            f"The export takes {needs}, but this env gives {has}. Use the env and wrappers that "
            f"it trained with.{advice}"
        )

    def batch(spec: Nest, value: Nest, fill: int) -> Nest:
        if task.agents:  # an export takes every member, present or not
            assert isinstance(value, Mapping)
            blank = tf.nest.map_structure(lambda s: np.full(s.shape[1:], fill), spec)
            value = blank | {str(agent): own for agent, own in value.items() if str(agent) in spec}
        return batch_of_one(spec, value)

    def choose(observation: Nest, mask: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        memory = [state[None]] if state_size else []
        inputs = batch(seen, observation, 0), *memory, *(batch(spec, mask, 1) for spec in masks)
        served = tf.nest.map_structure(lambda part: part.numpy()[0], export.serve(*inputs))
        return (served["action"], served["state"]) if state_size else (served, state)

    return Player(choose, state_size)


def at_random(task: Task, rng: np.random.Generator) -> Player:
    """Uniform over the legal actions, and over [-1, 1] where a Box has no bounds."""
    if isinstance(task, TeamTask):
        return joined({a: at_random(group.task, rng) for a, (group, _) in task.places.items()})

    def choose(observation: Nest, mask: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        draws = rng.uniform(1, 2, task.actions.discrete_size) * np.asarray(
            1 if mask is None else mask
        )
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


def by_member(
    policies: Mapping[str, object], task: Task, make: Callable[[object, Task], Player]
) -> Player:
    """From a policy for each agent or group of a team."""
    if not isinstance(task, TeamTask):
        raise TypeError("A dict of policies is for a PettingZoo env's agents. Pass one policy.")
    given = {str(name): policy for name, policy in policies.items()}
    known = dict.fromkeys([*task.agents, *(group.key for group in task.groups)])
    refuse_unknown(given, known, "This env", "agent or group")
    players = {}
    for agent, (group, _) in task.places.items():
        if agent not in given and group.key not in given:
            raise ValueError(f"There is no policy for {agent!r}. Give one, or one for its group.")
        players[agent] = make(given[agent if agent in given else group.key], group.task)
    return joined(players)


def joined(players: Mapping[str, Player]) -> Player:
    """A team whose members each see their own observation, and keep their own state."""
    ends = np.cumsum([player.state_size for player in players.values()])

    def choose(observations: Nest, masks: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        assert isinstance(observations, Mapping) and isinstance(masks, Mapping)
        actions, states = {}, dict(zip(players, np.split(state, ends[:-1]), strict=True))
        for agent, observation in observations.items():
            name = str(agent)
            actions[name], states[name] = players[name].choose(
                observation, masks.get(agent), states[name]
            )
        return actions, np.concatenate(list(states.values()))

    return Player(choose, int(ends[-1]))


def _uniform(box: spaces.Box, rng: np.random.Generator) -> np.ndarray:
    low, high = box.low.astype(float), box.high.astype(float)
    bounded = (low > -1e30) & (high < 1e30)
    low, high = np.where(bounded, [low, high], [np.clip(end, low, high) for end in (-1, 1)])
    return rng.uniform(low, high) if box.dtype.kind == "f" else np.floor(rng.uniform(low, high + 1))


def _has_masks(task: Task) -> bool:
    tasks = [group.task for group in task.groups] if isinstance(task, TeamTask) else [task]
    return any(each.mask_source for each in tasks)


def _shapes(specs: Sequence[Nest]) -> Nest:
    return tf.nest.map_structure(
        lambda spec: str(spec.shape[1:]), keys.with_text_keys(tuple(specs))
    )
