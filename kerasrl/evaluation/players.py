"""Exports as `Player`s, and a team as one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import Nest
from kerasrl.multiagent.task import TeamTask
from kerasrl.policies import players
from kerasrl.policies.export import batch_of_one
from kerasrl.policies.players import Player
from kerasrl.spaces import keys
from kerasrl.spaces.task import Task


@runtime_checkable
class Export(Protocol):
    """What `tf.saved_model.load` makes of `agent.export`'s directory."""

    serve: tf.types.experimental.PolymorphicFunction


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
        observation = observation if task.agents else task.pad(observation)
        memory = [state[None]] if state_size else []
        inputs = batch(seen, observation, 0), *memory, *(batch(spec, mask, 1) for spec in masks)
        served = tf.nest.map_structure(lambda part: part.numpy()[0], export.serve(*inputs))
        return (served["action"], served["state"]) if state_size else (served, state)

    return Player(choose, state_size)


def at_random(task: Task, rng: np.random.Generator) -> Player:
    if isinstance(task, TeamTask):
        return joined({a: at_random(group.task, rng) for a, (group, _) in task.places.items()})
    return players.at_random(task, rng)


def by_member(
    policies: Mapping[str, object], task: Task, make: Callable[[object, Task], Player]
) -> Player:
    """From a policy for each agent or group of a team."""
    if not isinstance(task, TeamTask):
        raise TypeError("A dict of policies is for a PettingZoo env's agents. Pass one policy.")
    given = {str(name): policy for name, policy in policies.items()}
    known = dict.fromkeys([*task.agents, *(group.key for group in task.groups)])
    refuse_unknown(given, known, "This env", "agent or group")
    found = {}
    for agent, (group, _) in task.places.items():
        if agent not in given and group.key not in given:
            raise ValueError(f"There is no policy for {agent!r}. Give one, or one for its group.")
        found[agent] = make(given[agent if agent in given else group.key], group.task)
    return joined(found)


def joined(members: Mapping[str, Player]) -> Player:
    """A team whose members each see their own observation, and keep their own state."""
    ends = np.cumsum([player.state_size for player in members.values()])

    def choose(observations: Nest, masks: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        assert isinstance(observations, Mapping) and isinstance(masks, Mapping)
        actions, states = {}, dict(zip(members, np.split(state, ends[:-1]), strict=True))
        for agent, observation in observations.items():
            name = str(agent)
            actions[name], states[name] = members[name].choose(
                observation, masks.get(agent), states[name]
            )
        return actions, np.concatenate(list(states.values()))

    return Player(choose, int(ends[-1]))


def has_masks(task: Task) -> bool:
    tasks = [group.task for group in task.groups] if isinstance(task, TeamTask) else [task]
    return any(each.mask_source for each in tasks)


def _shapes(specs: Sequence[Nest]) -> Nest:
    return tf.nest.map_structure(
        lambda spec: str(spec.shape[1:]), keys.with_text_keys(tuple(specs))
    )
