"""`as_policy`, and the `Player` that it makes of each kind of policy that a user may give."""

import functools
import inspect
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, runtime_checkable

import keras
import numpy as np
import tensorflow as tf
from gymnasium import registry, spaces

from kerasrl.base.progress import Progress
from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import Mode, Nest
from kerasrl.policies import export, flat_files
from kerasrl.policies.flat_files import FlatFile, Nested
from kerasrl.policies.policy import Group, Player, Run, groups_of
from kerasrl.policies.traced import TracedPolicy
from kerasrl.saving.files import PathLike
from kerasrl.spaces import keys, padding, tree
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.spaces.task import Task

RANDOM = "random"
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


@runtime_checkable
class Export(Protocol):
    """What `tf.saved_model.load` makes of `agent.export`'s directory."""

    serve: tf.types.experimental.PolymorphicFunction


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


def is_export(path: Path) -> bool:
    is_flat = path.is_file() and path.suffix.lower() in export.BY_SUFFIX
    return is_flat or (path / "saved_model.pb").is_file()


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


def _group_by_agent(task: Task) -> dict[str, Group]:
    return {agent: group for group in groups_of(task) for agent in group.agents}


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


class ExportPlayer(Player):
    def __init__(self, source: Export | FlatFile, task: Task | None) -> None:
        super().__init__(task)
        self._serve, specs, self._size, action_types = _nested(source, task)
        self._seen, self._masks = specs[0], specs[2 if self._size else 1 :]
        if task is not None:
            self._padded = task.with_limits(padding.limits_of(self._seen))
            self._require_fitting(self._padded, action_types)

    def _require_fitting(self, task: Task, action_types: list[tf.DType]) -> None:
        offered = export.inputs_of(task)
        needs, has = _shapes([self._seen, *self._masks]), _shapes(offered[: 1 + len(self._masks)])
        if needs != has:
            raise ValueError(
                f"The export takes {needs}, but this env gives {has}. {export.how_to_fit(task)}"
            )
        taken = [spec.dtype for spec in tf.nest.flatten(export.actions_of(task))]
        if [each.is_floating for each in action_types] != [each.is_floating for each in taken]:
            raise ValueError(
                f"The export's actions are {', '.join(each.name for each in action_types)}, but "
                f"this env takes {task.action_space}. {export.how_to_fit(task)}"
            )

    def initial_state(self) -> Nest:
        return np.zeros(self._size, np.float32) if self._size else None

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        if self.task is None:
            if mask is not None and not self._masks:
                raise ValueError("The export takes no mask.")
        elif self.task.agents:
            observation = _of_all(self._seen, observation, 0)
            mask = _of_all(self._masks[0], mask, 1) if self._masks else None
        else:
            observation = self._padded.pad(observation)
        inputs = [_batch_of_one(self._seen, observation)]
        inputs += [np.asarray(state)[None]] if self._size else []
        inputs += [_batch_of_one(spec, mask) for spec in self._masks]
        served = tf.nest.map_structure(lambda part: np.asarray(part)[0], self._serve(*inputs))
        return (served["action"], served["state"]) if self._size else (served, None)


def _nested(source: Export | FlatFile, task: Task | None) -> Nested:
    if isinstance(source, FlatFile):
        if task is None:
            raise ValueError(
                f"{source.path} can be scored or be a baseline, but cannot play here. Give the "
                "agent's `.keras` file or its SavedModel export."
            )
        return source.nested(task)
    size = source.initial_state(1).shape[1] if hasattr(source, "initial_state") else 0
    results = source.serve.get_concrete_function().structured_outputs
    types = [part.dtype for part in tf.nest.flatten(results["action"] if size else results)]
    # The lambda keeps the loaded object alive, and with it any variables.
    return Nested(lambda *inputs: source.serve(*inputs), source.serve.input_signature, size, types)


def _shapes(specs: Sequence[Nest]) -> Nest:
    return tf.nest.map_structure(lambda s: str(s.shape[1:]), keys.with_text_keys(tuple(specs)))


def _of_all(specs: Nest, present: Nest, fill: int) -> Nest:
    """A team's export takes every member, present or not."""
    assert isinstance(specs, Mapping) and isinstance(present, Mapping)
    blank = tf.nest.map_structure(lambda spec: np.full(spec.shape[1:], fill), specs)
    return blank | {str(agent): own for agent, own in present.items() if str(agent) in specs}


def _batch_of_one(spec: Nest, value: Nest) -> Nest:
    """One observation or mask as an export takes it: with its keys and types, and no text."""
    if isinstance(spec, Mapping):
        return {key: _batch_of_one(part, tree.pick(value, (key,))) for key, part in spec.items()}
    if isinstance(spec, tuple | list):
        return tuple(_batch_of_one(part, tree.pick(value, (i,))) for i, part in enumerate(spec))
    return np.asarray(value, tf.as_dtype(spec.dtype).as_numpy_dtype)[None]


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
