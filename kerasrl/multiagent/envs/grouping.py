"""Sorts a PettingZoo env's agents into groups."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from kerasrl.base.settings import refuse_unknown
from kerasrl.envs.adapters.first_reset import Expected, FirstReset, Result, assumed_info
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.envs.copies import reset_parallel
from kerasrl.multiagent.fixed import FixedPolicy
from kerasrl.multiagent.task import POSITION, Group, TeamTask
from kerasrl.spaces import precision, tree
from kerasrl.spaces.task import Task


def first_reset(env: Any, config: TeamConfig, expected: Expected) -> FirstReset:
    if not getattr(env, "possible_agents", None):
        raise ValueError(
            "A team needs to know its agents in advance. List every agent that can appear in the "
            "env's `possible_agents`."
        )
    agents: dict[str, Any] = {}
    for agent in env.possible_agents:
        if agents.setdefault(str(agent), agent) != agent:
            raise ValueError(
                f"The env's agents {agents[str(agent)]!r} and {agent!r} have the same name as "
                "text, by which a team logs and saves them. Rename one in `possible_agents`."
            )
    places = expected.task.places if isinstance(expected.task, TeamTask) else {}
    infos = {agents[name]: assumed_info(places[name][0].task) for name in agents if name in places}
    describe = functools.partial(_team_task, env, agents, config, expected.task)
    return FirstReset(functools.partial(reset_parallel, env), describe, expected, ({}, infos))


def _team_task(
    env: Any,
    agents: dict[str, Any],
    config: TeamConfig,
    built: Task | None,
    start: Callable[[], Result],
) -> TeamTask:
    keys = _keys(list(agents), config)
    alike: dict[str, dict[str, list[str]]] = {}  # by key, then by spaces
    for name, agent in agents.items():
        form = [
            tree.to_json(env.observation_space(agent), False),
            tree.to_json(env.action_space(agent)),
        ]
        alike.setdefault(keys[name], {}).setdefault(json.dumps(form), []).append(name)

    def infos() -> Any:
        return start()[1]

    def info_for(names: list[str]) -> dict[str, Any]:
        """Agents that join late are taken to get what the others do."""
        known = [infos()[agents[name]] for name in names if agents[name] in infos()]
        others = [infos()[agent] for agent in agents.values() if agent in infos()]
        return {key: None for info in known or others for key in info or ()}

    groups = []
    for key, kinds in alike.items():
        learns = not isinstance((config.groups or {}).get(key), FixedPolicy)
        for names in kinds.values():
            name, agent = key if len(kinds) == 1 else names[0], agents[names[0]]
            spaces = env.observation_space(agent), env.action_space(agent)
            info = functools.partial(info_for, names)
            task = Task.detect(*spaces, info, config.action_masks, f"/{name}")
            groups.append(Group(name, key, tuple(names), task, learns))
    taken = [group.name for group in groups]
    if len(set(taken)) < len(taken):
        raise ValueError(
            f"Two groups would be named {max(taken, key=taken.count)!r}. In `members`, use a name "
            "that no agent has."
        )
    if not any(group.learns for group in groups):
        raise ValueError("Every agent is a fixed policy. Leave at least one to learn.")
    state = None if config.use_state is False else _state_space(env, start, built)
    if config.use_state and state is None:
        raise ValueError("`use_state=True` needs an env with `state()` and `state_space`.")
    has_neighbours = any(part.key == "neighbours" for part in config.every_part())
    position = _position(env, groups, start) if has_neighbours else None
    task = TeamTask(groups, state, position)
    task.unused_state = getattr(env, "state_space", None)
    return task


def _state_space(env: Any, start: Callable[[], Result], built: Task | None) -> Space | None:
    """As declared, or else as the first `state()` shows."""
    if isinstance(built, TeamTask) and (
        built.state_space is None or not hasattr(env, "state_space")
    ):
        return built.state_space
    if hasattr(env, "state_space"):
        return env.state_space
    start()
    try:
        state = np.asarray(env.state())
        dtype = np.float64 if precision.is_wide(state.dtype) else np.float32
        return Box(-np.inf, np.inf, state.astype(dtype).shape, dtype)
    except (AttributeError, NotImplementedError, TypeError):
        return None


def _position(env: Any, groups: list[Group], start: Any) -> Any:
    """Where every observation holds its agent's position, if it does. See `TeamTask`."""
    if all((POSITION,) in [leaf.path for leaf in group.task.leaves] for group in groups):
        return POSITION
    bodies = getattr(getattr(env.unwrapped, "world", None), "agents", None)
    if not bodies or not type(env.unwrapped).__module__.startswith("mpe2"):
        return None
    observations = start()[0]  # some of mpe2's tasks show an agent its own position, and some not
    shown = [(observations.get(body.name), body.state.p_pos) for body in bodies]
    is_shown = all(np.size(x) >= 4 and np.allclose(np.ravel(x)[2:4], place) for x, place in shown)
    return [2, 3] if is_shown else None


def _keys(agents: list[str], config: TeamConfig) -> dict[str, str]:
    """Each agent's group: its own name if that has settings, its `members` list, or its prefix."""
    keys = {agent: re.sub(r"_?\d+$", "", agent) or "agent" for agent in agents}
    listed: set[str] = set()
    for key, members in (config.members or {}).items():
        names = [members] if isinstance(members, str) else list(map(str, members))
        refuse_unknown(names, agents, "This env", "agent")
        if listed & set(names):
            raise ValueError(f"`members` puts {sorted(listed & set(names))} in two groups.")
        listed |= set(names)
        keys |= dict.fromkeys(names, key)
    given = config.groups or {}
    refuse_unknown(given, dict.fromkeys([*keys.values(), *agents]), "This env", "group or agent")
    return keys | {agent: agent for agent in agents if agent in given}
