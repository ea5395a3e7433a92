"""What an agent needs to know about an env."""

import functools
import itertools
import json
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.spaces import names, tree
from kerasrl.spaces.actions import Actions, concat
from kerasrl.spaces.columns import Arrays, Column, observation_leaves, read_observation

MASK_KEY = "action_mask"


class Task:
    """An env's spaces, and the named arrays that stand for them.

    A *view* is what a policy is given at one moment: an array per observation leaf, and a `mask`
    if actions are masked. `mask_source` is "info", "observation" or None.
    """

    agents: tuple[str, ...] = ()  # the names of a team's members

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
        self.mask_name = f"mask{suffix}"
        self.actions = Actions(action_space)
        self.action_size = self.actions.size
        self._is_plain = not isinstance(action_space, spaces.Dict | spaces.Tuple)

    @classmethod
    def detect(
        cls, observation_space: Space, action_space: Space, info: Any, masks: bool, suffix: str = ""
    ) -> Self:
        """`info()` gives the info of a reset. It is called only if a mask could be there."""
        source = None
        if masks and Actions(action_space).discrete_size:
            if isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces:
                source = "observation"
            elif MASK_KEY in info():
                source = "info"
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
        return {
            **self.view_columns,
            **{f"next_{name}": column for name, column in self.view_columns.items()},
            "action": Column((self.action_size,), np.dtype(np.float32)),
            "reward": Column(self.reward_shape, np.dtype(np.float32)),
            "terminated": Column(self.reward_shape, np.dtype(bool)),
            "truncated": Column(self.reward_shape, np.dtype(bool)),
            "episode": Column((), np.dtype(np.int64)),
        }

    def find_mask(self, observation: Any, info: Any) -> Any:
        """The mask that came with `observation`. Envs may leave it out at an episode's end."""
        mask = observation[MASK_KEY] if self.mask_source == "observation" else info.get(MASK_KEY)
        return False if mask is None else self.actions.read_mask(mask)

    def stuck(self, view: Arrays) -> np.ndarray | None:
        """Which rows of `view` leave no legal action, or None without masks."""
        return self.actions.is_stuck(view[self.mask_name]) if self.mask_source else None

    def read_view(self, observation: Any, mask: Any) -> tuple[Arrays, bool]:
        """Checks a user's observation or batch. Returns a view, and whether it was a batch."""
        if self.columns and hasattr(observation, "iloc"):  # pandas has names, so go by them
            given = list(map(str, observation.keys()))
            positions = names.find(self.columns, given, "The table")
            observation = observation.take(positions, axis=observation.ndim - 1)
        view, batched = read_observation(self.leaves, observation)
        if mask is not None and self.mask_source != "info":
            raise ValueError("This agent did not train with masks from `info`. Leave out `mask`.")
        if mask is None and self.mask_source == "info":
            raise ValueError(f'This agent trained with masks. Pass `mask=info["{MASK_KEY}"]`.')
        if self.mask_source:
            shape = (len(view[self.leaves[0].name]), self.actions.discrete_size)
            view[self.mask_name] = np.broadcast_to(
                self.find_mask(observation, {MASK_KEY: mask}), shape
            )
            if self.actions.is_stuck(view[self.mask_name]).any():
                raise ValueError("The action mask allows no action. Has the episode ended?")
        return view, batched

    def view_of_tensors(self, observation: Any, mask: Any) -> dict[str, Any]:
        """`read_view` for a batch of tensors, in an export."""
        view = {
            x.name: tf.cast(tree.pick(observation, x.path), x.column.dtype) for x in self.leaves
        }
        if self.mask_source == "observation":
            mask = concat(
                [tf.cast(part, tf.bool) for part in tf.nest.flatten(observation[MASK_KEY])]
            )
        return view | ({self.mask_name: mask} if self.mask_source else {})

    def signature(self, name: str = "") -> list[Any]:
        """What an export takes: a batch of raw observations, and a mask if `info` had one."""
        specs = [
            tf.TensorSpec(
                (None, *leaf.column.shape),
                leaf.space.dtype,
                re.sub(r"\W", "_", "_".join(map(str, [name or "observation", *leaf.path]))),
            )
            for leaf in self.leaves
        ]
        mask = tf.TensorSpec(
            (None, self.actions.discrete_size), tf.int8, f"{name}_mask".lstrip("_")
        )
        return [
            tree.assemble(self.observation_space, specs),
            *[mask] * (self.mask_source == "info"),
        ]

    def nest_action(self, leaves: list[Any], row: int | None = None) -> Any:
        """Nests the leaves as the action space is. With a `row`, that one of a batch."""
        leaves = leaves if row is None else [leaf[row] for leaf in leaves]
        return leaves[0] if self._is_plain else tree.assemble(self.action_space, leaves)

    def require_same(self, other: Any) -> None:
        """Refuses an env that differs in more than the bounds of its observations."""
        if self.columns and other.columns:
            self._require_same_columns(self.columns, other.columns)
        pairs = {
            "observation space": (self.observation_space, other.observation_space, False),
            "action space": (self.action_space, other.action_space, True),
        }
        for name, (ours, theirs, bounds) in pairs.items():
            if tree.to_json(ours, bounds) != tree.to_json(theirs, bounds):
                raise ValueError(
                    f"The agent was built for the {name} {ours}, but this env has {theirs}. Give "
                    "the env the same wrappers, or make a new agent."
                )
        if self.mask_source != other.mask_source:
            raise ValueError(
                f"The agent reads action masks from {self.mask_source or 'nowhere'}, but this env "
                f"has them in {other.mask_source or 'neither info nor observation'}. Use the same "
                "env, or make a new agent."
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
