"""What an agent needs to know about an env."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable, Container, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.base.extras import require
from kerasrl.base.types import Nest, Tensors
from kerasrl.spaces import keys, masks, names, padding, precision, tree
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.columns import Arrays, Column, observation_leaves, read_observation, read_tensor
from kerasrl.spaces.masks import MASK_KEY

_WIDE = 1024  # bytes in a row. A narrower column is not worth the time that packing takes


@dataclasses.dataclass(frozen=True)
class Sparse(Column):
    """A column that stores keep packed. See `replay.packed`."""

    entries: int = 0  # of a usual row that are not 0, apart from flags
    has_flags: bool = False  # whether any number of them may be 1


def packed_if_wide(column: Column, entries: int = 0, has_flags: bool = False) -> Column:
    if column.image_axes or column.size * column.dtype.itemsize < max(_WIDE, 32 * entries):
        return column
    return Sparse(**vars(column), entries=entries, has_flags=has_flags)


class Task:
    """An env's spaces, and the named arrays that stand for them.

    A *view* is what a policy is given at one moment: an array per observation leaf, and a `mask`
    if actions are masked. `mask_source` is "info", "observation" or None.
    """

    agents: tuple[str, ...] = ()  # the names of a team's members
    is_padded = False  # whether the observation has a Sequence or a Graph

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        mask_source: str | None,
        suffix: str = "",
        columns: Sequence[str] | None = None,
    ) -> None:
        """`suffix` tells apart the arrays of a team's groups. `columns` are a table's features."""
        self.columns = columns and tuple(columns)
        self.observation_space = observation_space
        self.action_space = action_space
        self.mask_source = mask_source
        self.leaves = observation_leaves(observation_space, f"observation{suffix}")
        self.is_padded = bool(tree.padded_parts(observation_space))
        self.mask_name = f"mask{suffix}"
        self.actions = Actions(action_space)
        self.action_size = self.actions.size
        self._action_outline = tree.outline(action_space)
        self._casts_actions = False
        self._own_mask = masks.InObservation(self.actions, self.leaves)

    @classmethod
    def detect(
        cls, observation_space: Space, action_space: Space, info: Any, masks: bool, suffix: str = ""
    ) -> Self:
        """`info()` gives the info of a reset. It is called only if a mask could be there."""
        source = mask_source(observation_space, action_space, info, masks)
        return cls(observation_space, action_space, source, suffix)

    @functools.cached_property
    def view_columns(self) -> dict[str, Column]:
        columns = {leaf.name: leaf.column for leaf in self.leaves}
        if self.mask_source:
            columns[self.mask_name] = Column((self.actions.discrete_size,), np.dtype(bool))
        return columns

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return (len(self.agents),) if self.agents else ()

    @property
    def row_columns(self) -> dict[str, Column]:
        """The arrays of one transition."""
        view = self.stored_columns(self.view_columns)
        action = Column((self.action_size,), np.dtype(np.float32))
        return {
            **view,
            **{f"next_{name}": column for name, column in view.items()},
            "action": packed_if_wide(action, self.actions.entries),
            "reward": Column(self.reward_shape, np.dtype(np.float32)),
            "terminated": Column(self.reward_shape, np.dtype(bool)),
            "truncated": Column(self.reward_shape, np.dtype(bool)),
            "episode": Column((), np.dtype(np.int64)),
        }

    def stored_columns(self, view: dict[str, Column]) -> dict[str, Column]:
        """`view`, with this task's masks and other flags packed if they are many."""
        flags = {self.mask_name} | {
            leaf.name
            for leaf in self.leaves
            if leaf.path[:1] == (MASK_KEY,) or isinstance(leaf.space, spaces.MultiBinary)
        }
        return view | {n: packed_if_wide(view[n], has_flags=True) for n in view if n in flags}

    def find_mask(self, observation: Any, info: Any) -> Any:
        """The mask that came with `observation`. Envs may leave it out at an episode's end."""
        if self.mask_source == "observation":
            return self._own_mask.read(observation)
        mask = info.get(MASK_KEY)
        return False if mask is None else masks.read(self.actions, mask)

    def pad(self, observation: Nest) -> Nest:
        """One observation with each Sequence or Graph as an export takes it."""
        return (
            padding.padded(self.observation_space, observation) if self.is_padded else observation
        )

    def with_limits(self, limits: padding.Limits) -> "Task":
        """With each Sequence and Graph padded to other lengths."""
        if not self.is_padded:
            return self
        observation_space = padding.of_space(self.observation_space, limits)
        return Task(observation_space, self.action_space, self.mask_source)

    def stuck(self, view: Arrays) -> np.ndarray | None:
        """Which rows of `view` leave no legal action, or None without masks."""
        return self.actions.is_stuck(view[self.mask_name]) if self.mask_source else None

    def read_view(self, observation: Any, mask: Any) -> tuple[Arrays, bool]:
        """Checks a user's observation or batch. Returns a view, and whether it was a batch."""
        if self.columns and type(observation) is not np.ndarray:
            observation = by_name(observation, self.columns)
        view, batched = read_observation(self.leaves, self.pad(observation))
        if mask is not None and self.mask_source != "info":
            raise ValueError("This agent did not train with masks from `info`. Leave out `mask`.")
        self._require_mask(mask)
        if self.mask_source:
            shape = (len(view[self.leaves[0].name]), self.actions.discrete_size)
            legal = self.find_mask(observation, {MASK_KEY: mask})
            if legal.shape[:-1] not in ((), (1,), shape[:1]):
                raise ValueError(
                    f"The masks have shape {legal.shape}, for {shape[0]:,} observations. Pass one "
                    "mask, or one for each."
                )
            view[self.mask_name] = np.broadcast_to(legal, shape)
            if self.actions.is_stuck(view[self.mask_name]).any():
                raise ValueError("The action mask allows no action. Has the episode ended?")
        return view, batched

    def view_of_tensors(self, observation: Nest, mask: Nest, acts: bool = True) -> Tensors:
        """`read_view` for a batch of tensors, in an export or a call of the agent.

        There is no mask unless the agent `acts` on it.
        """
        view = precision.computable({x.name: read_tensor(x, observation) for x in self.leaves})
        if not acts:
            return view
        self._require_mask(mask)
        if self.mask_source == "observation":
            view[self.mask_name] = self._own_mask.read_tensors(view)
        elif self.mask_source:
            view[self.mask_name] = masks.read_tensors(self.actions, mask)
        return view

    def _require_mask(self, mask: Nest) -> None:
        if mask is None and self.mask_source == "info":
            raise ValueError(f'This agent trained with masks. Pass `mask=info["{MASK_KEY}"]`.')

    def signature(self, name: str = "") -> list[Any]:
        """What an export takes: a batch of raw observations, and a mask if `info` had one."""
        specs = [
            tf.TensorSpec(
                (None, *leaf.column.shape),
                leaf.space.dtype,
                re.sub(r"\W", "_", tree.joined((name or "observation", *leaf.path))),
            )
            for leaf in self.leaves
        ]
        mask = tf.TensorSpec(
            (None, self.actions.discrete_size), tf.int8, f"{name}_mask".lstrip("_")
        )
        return [
            keys.sortable(tree.assemble(self.observation_space, specs)),
            *[mask] * (self.mask_source == "info"),
        ]

    def nest_action(self, leaves: list[Any], row: int | None = None) -> Any:
        """Nests the leaves as the action space is. With a `row`, that one of a batch."""
        leaves = leaves if row is None else [leaf[row] for leaf in leaves]
        if self._casts_actions:
            pairs = zip(leaves, self.actions.leaves, strict=True)
            leaves = [leaf.astype(space.dtype) for leaf, (_, space) in pairs]
        outline = self._action_outline
        return leaves[0] if outline is self.action_space else tree.fill(outline, iter(leaves))

    def require_same(self, other: Any) -> None:
        """Refuses an env or logs of other spaces.

        The bounds of observations, the types of keys and the integer type of choices may differ.
        """
        self.require_alike(other, tree.as_logged)

    def bridge_to(self, agents: "Task") -> None:
        """From now on, makes views with the columns of `agents`, and takes its actions."""
        self.leaves = [
            dataclasses.replace(ours, name=theirs.name, column=theirs.column)
            for ours, theirs in zip(self.leaves, agents.leaves, strict=True)
        ]
        vars(self).pop("view_columns", None)
        pairs = zip(self.actions.leaves, agents.actions.leaves, strict=True)
        self._casts_actions = any(ours.dtype != theirs.dtype for (_, ours), (_, theirs) in pairs)

    def require_alike(self, other: "Task", described: Callable[[Space, bool], object]) -> None:
        if self.columns and other.columns:
            self._require_same_columns(self.columns, other.columns)
        pairs = {
            "observation space": (self.observation_space, other.observation_space, False),
            "action space": (self.action_space, other.action_space, True),
        }
        for name, (ours, theirs, bounds) in pairs.items():
            if described(ours, bounds) != described(theirs, bounds):
                raise ValueError(
                    f"The agent was built for the {name} {ours}, but this env has {theirs}. Give "
                    "the env the same wrappers, or make a new agent."
                )
        if self.mask_source != other.mask_source:
            ignoring = " To ignore them, load the agent with `action_masks=False`."
            raise ValueError(
                f"The agent reads action masks from {self.mask_source or 'nowhere'}, but this env "
                f"has them in {other.mask_source or 'neither info nor observation'}. Use the same "
                f"env, or make a new agent.{ignoring * (self.mask_source is None)}"
            )

    @staticmethod
    def _require_same_columns(ours: Sequence[str], theirs: Sequence[str]) -> None:
        for number, pair in enumerate(itertools.zip_longest(ours, theirs, fillvalue=""), 1):
            if names.key(pair[0]) != names.key(pair[1]):
                expected, found = (names.quoted(name) if name else "nothing" for name in pair)
                raise ValueError(
                    f"The agent's feature {number} is {expected}, but this table has {found} "
                    "there. Make the table with `columns=agent.task.columns`."
                )

    def to_json(self) -> dict[str, Any]:
        return {
            "observation": tree.to_json(self.observation_space),
            "action": tree.to_json(self.action_space),
            "mask_source": self.mask_source,
        } | ({"columns": list(self.columns)} if self.columns else {})

    def to_text(self) -> str:
        return json.dumps(self.to_json())

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls.from_json(json.loads(text))

    @classmethod
    def from_json(cls, found: dict[str, Any], suffix: str = "") -> Self:
        observation, action = (tree.from_json(found[key]) for key in ("observation", "action"))
        return cls(observation, action, found["mask_source"], suffix, found.get("columns"))


def mask_source(
    observation_space: Space, action_space: Space, info: Callable[[], Container[str]], masks: bool
) -> str | None:
    if not (masks and Actions(action_space).discrete_size):
        return None
    if isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces:
        return "observation"
    return "info" if MASK_KEY in info() else None


def by_name(table: Any, columns: Sequence[str]) -> object:
    """Just those columns, in order, of a table that has names. Anything else stays as it is."""
    if not hasattr(table, "iloc"):
        if not (hasattr(table, "__arrow_c_stream__") and hasattr(table, "columns")):
            return table
        table = require("pyarrow", "data").table(table).to_pandas(ignore_metadata=True)
    positions = names.find(columns, list(map(str, table.keys())), "The table")
    return table.take(positions, axis=table.ndim - 1)
