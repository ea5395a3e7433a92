"""What a user may give as a policy, and `as_policy`, which makes a `Player` of it."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf
from gymnasium import registry

from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import Nest
from kerasrl.policies import flat_files
from kerasrl.policies.exported import Export, ExportPlayer, is_export
from kerasrl.policies.flat_files import FlatFile
from kerasrl.policies.players import (
    AgentPlayer,
    EpisodePlayer,
    FunctionPlayer,
    MaskRule,
    RandomPlayer,
    Trained,
)
from kerasrl.policies.policy import Group, Player, groups_of
from kerasrl.saving.files import PathLike
from kerasrl.spaces.task import Task

RANDOM = "random"
Playable: TypeAlias = (
    "Trained | Export | FlatFile | PathLike | Callable[..., object] | Mapping[str, Playable]"
)


def as_policy(
    source: Playable,
    task: Task | None = None,
    *,
    masks: MaskRule = "named",
    rng: np.random.Generator | None = None,
    agents: Iterable[Hashable] = (),
) -> Player:
    """The best actions of an agent, a path, an export, a function, a dict by agent, or "random".

    Args:
        source: Only an agent, a SavedModel or a function can do without a `task`.
        task: What it is to play, and is checked against.
        masks: When a function is given the mask.
        rng: For random play.
        agents: A team env's `possible_agents`, which need not be strings.
    """
    source = loaded(source)
    if isinstance(source, Trained):
        player: Player = AgentPlayer(source, task)
    elif isinstance(source, EpisodePlayer):  # whose own state stays out of it
        player = AgentPlayer(source.agent, task, source.deterministic)
    elif isinstance(source, Export | FlatFile):
        player = ExportPlayer(source, task)
    elif callable(source):
        player = FunctionPlayer(source, task, masks)
    else:
        assert task is not None
        rng = np.random.default_rng(rng)
        if isinstance(source, Mapping):
            player = Members(source, task, masks, rng)
        elif task.agents:
            player = Members(dict.fromkeys(task.agents, RANDOM), task, masks, rng)
        else:
            player = RandomPlayer(task, rng)
    player.agents = agents
    return player


def loaded(source: object) -> Playable:
    """Opens any path, and refuses what is no policy."""
    if isinstance(owner := getattr(source, "__self__", None), Trained) and source == owner.act:
        return owner
    if isinstance(source, EpisodePlayer) and source.deterministic:
        return source.agent
    if isinstance(source, Mapping):
        return {k: v if isinstance(v, EpisodePlayer) else loaded(v) for k, v in source.items()}
    if isinstance(source, str | os.PathLike):
        return RANDOM if source == RANDOM else _from_file(Path(source).expanduser())
    if isinstance(source, type) or not (callable(source) or isinstance(source, Export | FlatFile)):
        raise TypeError(
            "A policy must be an agent, a saved or exported one, a function of the observation, or "
            f'"{RANDOM}", but got {source!r:.100}.'
        )
    return source


def _from_file(path: Path) -> Trained | Export | FlatFile:
    if not path.exists():
        hint = " That is an env's id: give the policy first." * (str(path) in registry)
        raise FileNotFoundError(f"There is no saved policy at {path}.{hint}")
    found = None
    if (path / "saved_model.pb").is_file():
        with flat_files.opening(path):
            found = tf.saved_model.load(str(path))
    elif is_export(path):
        return FlatFile(path)
    elif path.suffix == ".keras":
        found = keras.saving.load_model(path)
    if not isinstance(found, Trained | Export):
        raise ValueError(
            f"{path} is neither an agent's `.keras` file nor its SavedModel, `.onnx` or `.tflite` "
            "export. Wrap any other model in a function from observation to action."
        )
    return found


class Members(Player):
    """A team from a policy for each agent or group. Each member has its own view and state."""

    def __init__(
        self, sources: Mapping[str, Playable], task: Task, masks: MaskRule, rng: np.random.Generator
    ) -> None:
        super().__init__(task)
        if not task.agents:
            raise TypeError("A dict of policies is for a PettingZoo env's agents. Pass one policy.")
        given, self._members = {str(name): each for name, each in sources.items()}, {}
        known = dict.fromkeys([*task.agents, *(group.key for group in groups_of(task))])
        refuse_unknown(given, known, "This env", "agent or group")
        for agent, group in _group_by_agent(task).items():
            if (source := given.get(agent, given.get(group.key))) is None:
                raise ValueError(
                    f"There is no policy for {agent!r}. Give one, or one for its group."
                )
            if isinstance(source, Trained):
                raise TypeError(
                    "In a dict by agent, give an agent's `player()` or export, not the agent."
                )
            self._members[agent] = as_policy(source, group.task, masks=masks, rng=rng)
        self._ends = np.cumsum([member.state_size for member in self._members.values()])

    def initial_state(self) -> Nest:
        return np.zeros(self._ends[-1], np.float32) if self._ends[-1] else None

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        assert isinstance(observation, Mapping) and isinstance(mask, Mapping)
        parts = np.split(np.zeros(0) if state is None else np.asarray(state), self._ends[:-1])
        states = dict(zip(self._members, parts, strict=True))
        actions: dict[Hashable, Nest] = {
            agent: self._members[str(agent)].act_from(states, str(agent), seen, mask.get(agent))
            for agent, seen in observation.items()
        }
        return actions, None if state is None else np.concatenate(list(states.values()))


def _group_by_agent(task: Task) -> dict[str, Group]:
    return {agent: group for group in groups_of(task) for agent in group.agents}
