"""A team's spaces. Like agents are stacked, so the work grows with groups and not with agents."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.spaces import tree
from kerasrl.spaces.actions import reshape_last
from kerasrl.spaces.columns import Arrays, Column, observation_leaves
from kerasrl.spaces.task import MASK_KEY, Task, packed_if_wide

STATE = "env_state"  # in a view, "state" is a policy's memory
POSITION = "position"  # the key of an agent's position in a Dict observation


@dataclasses.dataclass(frozen=True)
class Group:
    """Agents with the same spaces and settings. Its tensors are [n, B, ...]."""

    name: str
    key: str  # its entry in the `groups` setting, which agents with other spaces may share
    agents: tuple[str, ...]
    task: Task  # of one member
    learns: bool
    start: int = 0  # the position of its first member in the team
    action_start: int = 0  # and of that member's action in the joint action

    @property
    def size(self) -> int:
        return len(self.agents)

    @property
    def span(self) -> slice:
        """Where its members stand among the team's agents."""
        return slice(self.start, self.start + self.size)

    @property
    def fixed_action_name(self) -> str:
        return f"fixed_action/{self.name}"

    def of(self, per_agent: tf.Tensor) -> tf.Tensor:
        """The members' share [n, B] of a value for each agent, [B, N]."""
        return tf.transpose(per_agent[:, self.span])

    def actions_in(self, joint: tf.Tensor) -> tf.Tensor:
        """The members' actions [n, B, A] in a joint action, [B, J]."""
        size = self.task.action_size
        own = joint[:, self.action_start : self.action_start + self.size * size]
        return swap(tf.reshape(own, [-1, self.size, size]))


def _with_own_columns(groups: list[Group]) -> Iterator[Group]:
    """Renames a group "a/b" if another, "a", has the key "b", since both would name one column."""
    names, taken = {group.name for group in groups}, set[str]()
    for group in groups:
        name, task = group.name, group.task
        while taken & task.view_columns.keys() or (name != group.name and name in names):
            name += "_"
            task = Task(task.observation_space, task.action_space, task.mask_source, f"/{name}")
        names.add(name)
        taken |= task.view_columns.keys()
        yield dataclasses.replace(group, name=name, task=task)


def swap(tensor: tf.Tensor) -> tf.Tensor:
    """Between [B, n, ...], as stored, and [n, B, ...], as networks take it."""
    return tf.transpose(tensor, [1, 0, *range(2, len(tensor.shape))])


def side_by_side(per_member: tf.Tensor) -> tf.Tensor:
    """[n, B, F] as [B, n × F]."""
    return tf.reshape(swap(per_member), [-1, per_member.shape[0] * per_member.shape[2]])


@dataclasses.dataclass(frozen=True)
class JointActions:
    """Stands in for `Actions` where the collector stores what a wrapper executed."""

    groups: list[Group]

    @property
    def entries(self) -> int:
        return sum(group.size * group.task.actions.entries for group in self.groups)

    def encode(self, actions: dict[str, Any]) -> np.ndarray:
        """[B, J] from {agent: the env's actions}."""
        each = [g.task.actions.encode(actions[agent]) for g in self.groups for agent in g.agents]
        return np.concatenate(each, -1)

    def bounded_columns(self) -> np.ndarray:
        """[J], less those of agents that do not learn."""
        each = [g.task.actions.bounded_columns() & g.learns for g in self.groups for _ in g.agents]
        return np.concatenate(each)


class TeamTask(Task):
    """A view has each group's arrays, who is `present`, and perhaps the env's state.

    It also has the actions of agents that do not learn, so a critic's target knows their next ones.
    """

    unused_state: Space | None = None  # the env's, in case loaded weights turn out to need it

    def __init__(self, groups: list[Group], state_space: Space | None, position: Any = None):
        """`position` is where each observation holds one: `POSITION`, a list of entries or None."""
        self.position = position
        self.groups: list[Group] = []
        start = self.action_size = 0
        for group in _with_own_columns(groups):
            self.groups.append(
                dataclasses.replace(group, start=start, action_start=self.action_size)
            )
            start += group.size
            self.action_size += group.size * group.task.action_size
        self.agents = tuple(agent for group in groups for agent in group.agents)
        self.places = {a: (g, i) for g in self.groups for i, a in enumerate(g.agents)}
        sizes = [group.task.action_size for group, _ in self.places.values()]
        self.action_owners = np.repeat(np.arange(len(sizes)), sizes)  # [J]: the agents' numbers
        self.state_space = state_space
        self.leaves = [] if state_space is None else observation_leaves(state_space, STATE)
        self.action_space = spaces.Tuple([group.task.action_space for group in groups])
        self.actions: Any = JointActions(self.groups)
        self.mask_source = None  # each group has its own
        self._masked = [group for group in self.groups if group.task.mask_source]

    @functools.cached_property
    def view_columns(self) -> dict[str, Column]:
        columns = {"present": Column((len(self.agents),), np.dtype(bool))}
        for group in self.groups:
            own = dict(group.task.view_columns)
            if not group.learns:
                own[group.fixed_action_name] = Column(
                    (group.task.action_size,), np.dtype("float32")
                )
            for name, column in own.items():
                columns[name] = dataclasses.replace(column, shape=(group.size, *column.shape))
        return columns | {leaf.name: leaf.column for leaf in self.leaves}

    def stored_columns(self, view: dict[str, Column]) -> dict[str, Column]:
        for group in self.groups:
            view, name = group.task.stored_columns(view), group.fixed_action_name
            if not group.learns:
                view[name] = packed_if_wide(view[name], group.size * group.task.actions.entries)
        return view

    def stuck(self, view: Arrays) -> np.ndarray | None:
        found = [
            group.task.actions.is_stuck(view[group.task.mask_name]) & view["present"][:, group.span]
            for group in self._masked
        ]
        return np.asarray(np.concatenate(found, 1).any(1)) if found else None

    def continuous_columns(self) -> np.ndarray:
        """[J]: true where the joint action holds a continuous value."""
        each = [self.places[agent][0].task.actions for agent in self.agents]
        return np.concatenate([np.arange(own.size) < own.continuous_size for own in each])

    def acting(self, present: tf.Tensor) -> tf.Tensor:
        """[B, J]: 1 where the joint action holds a present agent's, from `present` [B, N]."""
        return tf.gather(present, self.action_owners, axis=1)

    def by_agent(self, joint: tf.Tensor) -> list[tf.Tensor]:
        """[..., J] as [..., n, A] for each group."""
        blocks = tf.split(joint, [g.size * g.task.action_size for g in self.groups], -1)
        pairs = zip(self.groups, blocks, strict=True)
        return [reshape_last(block, 1, [g.size, g.task.action_size]) for g, block in pairs]

    def place(self, agent: str) -> tuple[Group, int]:
        if agent not in self.places:
            raise ValueError(f"The team has no agent {agent!r}. It has: {', '.join(self.agents)}.")
        return self.places[agent]

    def read_view(self, observation: Any, mask: Any) -> tuple[Arrays, bool]:
        if not isinstance(observation, Mapping) or not observation:
            raise ValueError(
                "A team takes {agent: observation}. If this is what `env.reset()` returned, unpack "
                "it first: `observations, infos = env.reset()`."
            )
        if not isinstance(mask, Mapping | None):
            raise ValueError('A team takes `mask={agent: infos[agent]["action_mask"], ...}`.')
        parts = {
            agent: self.place(str(agent))[0].task.read_view(value, (mask or {}).get(agent))
            for agent, value in observation.items()
        }
        sizes = {(len(next(iter(part.values()))), batched) for part, batched in parts.values()}
        if len(sizes) > 1:
            raise ValueError("The agents' observations differ in batch size.")
        rows, batched = sizes.pop()
        view = {name: column.zeros(rows) for name, column in self.view_columns.items()}
        for agent, (part, _) in parts.items():
            group, member = self.places[str(agent)]
            view["present"][:, group.start + member] = True
            for name, array in part.items():
                view[name][:, member] = array
        return view, batched

    def masks_from(self, agents: Any, infos: Any) -> dict[str, Any]:
        """What `act` needs of imagined infos. A model gives none, and then everything is legal."""
        masks = {}
        for agent in agents:
            task = self.place(str(agent))[0].task
            if task.mask_source == "info":
                everything = np.ones(task.actions.discrete_size, np.int8)
                masks[agent] = (infos.get(agent) or {}).get(MASK_KEY, everything)
        return masks

    def by_group(self, leaves: list[Any]) -> list[list[Any]]:
        """Splits the leaves of a team's action."""
        remaining = iter(leaves)
        return [[next(remaining) for _ in group.task.actions.leaves] for group in self.groups]

    def nest_action(self, leaves: list[Any], row: int | None = None) -> Any:
        """{agent: actions}, from leaves [B, n, ...]."""
        return {
            agent: group.task.nest_action([leaf[:, member] for leaf in own], row)
            for group, own in zip(self.groups, self.by_group(leaves), strict=True)
            for member, agent in enumerate(group.agents)
        }

    def require_same(self, other: Any) -> None:
        if self.agents != other.agents:
            raise ValueError(
                f"The team was built for the agents {self.agents}, but the env has {other.agents}. "
                "Use the same env, or make a new team."
            )
        for agent, (group, _) in self.places.items():
            group.task.require_alike(other.places[agent][0].task, tree.to_json)
        if [leaf.column for leaf in self.leaves] != [leaf.column for leaf in other.leaves]:
            raise ValueError(f"The team was built for the state space {self.state_space}.")

    def bridge_to(self, agents: Task) -> None:
        """A team's spaces must match exactly, so there is nothing to bridge."""

    def to_json(self) -> dict[str, Any]:
        groups = [[g.name, g.key, list(g.agents), g.task.to_json(), g.learns] for g in self.groups]
        state = None if self.state_space is None else tree.to_json(self.state_space)
        position = {"position": self.position} if self.position else {}
        return {"groups": groups, "state": state} | position

    @classmethod
    def from_json(cls, found: dict[str, Any], suffix: str = "") -> Self:
        groups = [
            Group(name, key, tuple(agents), Task.from_json(task, f"/{name}"), learns)
            for name, key, agents, task, learns in found["groups"]
        ]
        return cls(groups, found["state"] and tree.from_json(found["state"]), found.get("position"))
