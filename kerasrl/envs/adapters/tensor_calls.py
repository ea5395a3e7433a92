"""Calls a tensor env, and checks the form of what it returns as that is traced.

Each method goes through `tf.function`, whose AutoGraph allows `len(x)` and loops over tensors.
"""

import functools
from collections.abc import Sequence
from typing import Protocol

import gymnasium as gym
import numpy as np
import tensorflow as tf

from kerasrl.base.settings import whole_number
from kerasrl.base.types import Nest
from kerasrl.envs.adapters.snapshots import cast_error, cast_loss
from kerasrl.spaces import tree

Flat = Sequence[tf.Tensor]
_NO_LIMIT = 2**62


class Functions(Protocol):
    """A `TensorEnv`."""

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None

    def reset(self, n: int, seed: tf.Tensor) -> Nest: ...
    def observe(self, state: Nest) -> Nest: ...
    def step(
        self, state: Nest, action: Nest, seed: tf.Tensor
    ) -> tuple[Nest, tf.Tensor, tf.Tensor]: ...


class TensorCalls:
    """For `rows` copies. States, actions and observations are flat lists of tensors."""

    def __init__(self, env: Functions, rows: int) -> None:
        self._env, self._rows, self._name = env, rows, type(env).__name__
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), gym.Space):
                raise TypeError(f"{self._name} needs an `{name}`, from `gymnasium.spaces`.")
        limit = env.max_episode_steps
        self.time_limit = _NO_LIMIT if limit is None else whole_number(limit, "max_episode_steps")
        self.action_leaves = tree.leaves(env.action_space)
        self._leaves = tree.leaves(env.observation_space)

    @functools.cached_property
    def _reset(self) -> tf.types.experimental.ConcreteFunction:
        def reset(seed: tf.Tensor) -> Nest:
            state = tf.function(self._env.reset)(self._rows, seed)
            return tf.nest.map_structure(self._with_rows, state)

        return tf.function(reset, autograph=False).get_concrete_function(tf.TensorSpec(2, tf.int32))

    @functools.cached_property
    def state_specs(self) -> list[tf.TensorSpec]:
        return list(map(tf.TensorSpec.from_tensor, tf.nest.flatten(self._reset.structured_outputs)))

    def reset(self, seed: tf.Tensor) -> Flat:
        return tf.nest.flatten(self._reset(seed))

    def observe(self, state: Flat) -> Flat:
        """Integers keep the env's type, so that the caller can refuse those that do not fit."""
        observation = tf.function(self._env.observe)(self._nested(state))
        space, found = self._env.observation_space, []
        for path, leaf in self._leaves:
            name = tree.joined(("observation", *path))
            try:
                value = tf.convert_to_tensor(tree.pick(observation, path))
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise ValueError(
                    f"{self._name}.observe gave no tensor for `{name}`. Nest its result as the "
                    f"space is: {space!s:.200}."
                ) from error
            if value.dtype.is_floating and leaf.dtype.kind != "f":
                raise TypeError(
                    f"{self._name}.observe gave floats for `{name}`, which its space {leaf} cannot "
                    "hold. Cast them, or give the space a float dtype."
                )
            value = self._shaped(value, leaf.shape, f"`{name}`")
            found.append(tf.cast(value, leaf.dtype) if leaf.dtype.kind == "f" else value)
        return found

    def fits(self, observation: Flat) -> tf.Tensor:
        """In a graph: whether `in_space` would take it."""
        tests = [True]
        for (_, leaf), value in zip(self._leaves, observation, strict=True):
            if value.dtype != leaf.dtype:
                kept = tf.cast(tf.cast(value, leaf.dtype), tf.int64)
                tests.append(tf.reduce_all(kept == tf.cast(value, tf.int64)))
        return tf.reduce_all(tests)

    def in_space(self, observation: Flat) -> list[np.ndarray]:
        """As arrays of the space's types."""
        found = []
        for (path, leaf), value in zip(self._leaves, observation, strict=True):
            if loss := cast_loss(array := value.numpy(), leaf.dtype):
                raise cast_error(tree.joined(("observation", *path)), leaf, loss)
            found.append(array.astype(leaf.dtype, copy=False))
        return found

    def step(self, state: Flat, action: Flat, seed: tf.Tensor) -> tuple[Flat, tf.Tensor, tf.Tensor]:
        """The reward is float64, and `terminated` boolean."""
        nested = tree.assemble(self._env.action_space, action)
        result = tf.function(self._env.step)(self._nested(state), nested, seed)
        if not isinstance(result, tuple | list) or len(result) != 3:
            raise TypeError(
                f"{self._name}.step must return (state, reward, terminated). There is no "
                "`truncated` or `info`: for a time limit, set `max_episode_steps`."
            )
        following, reward, terminated = result
        reward = tf.cast(self._shaped(reward, (), "`reward`"), tf.float64)
        terminated = tf.cast(self._shaped(terminated, (), "`terminated`"), tf.bool)
        return self._like_first(following), reward, terminated

    def _nested(self, state: Flat) -> Nest:
        return tf.nest.pack_sequence_as(self._reset.structured_outputs, list(state))

    def _with_rows(self, part: tf.Tensor) -> tf.Tensor:
        part = tf.convert_to_tensor(part)
        if not part.shape.rank or not part.shape[1:].is_fully_defined():
            raise ValueError(
                f"Each part of {self._name}'s state needs `n` rows and a fixed shape, but one has "
                f"shape {part.shape}. Keep what all parallel envs share as an attribute."
            )
        return self._shaped(part, part.shape[1:], "a part of its state")

    def _like_first(self, state: Nest) -> Flat:
        first = self._reset.structured_outputs
        try:
            tf.nest.assert_same_structure(first, state, check_types=False)
            pairs = zip(tf.nest.flatten(state), self.state_specs, strict=True)
            return [tf.ensure_shape(tf.convert_to_tensor(x, s.dtype), s.shape) for x, s in pairs]
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self._name}.step must return a state of the same nesting, shapes and dtypes as "
                f"`reset` does: {first!s:.300}, not {state!s:.300}."
            ) from error

    def _shaped(self, value: tf.Tensor, row: Sequence[int], what: str) -> tf.Tensor:
        value, shape = tf.convert_to_tensor(value), [self._rows, *row]
        if not value.shape.is_compatible_with(shape):
            raise ValueError(
                f"{self._name} gave {what} the shape {value.shape}. For n = {self._rows:,} "
                f"parallel envs it must be {tuple(shape)}, a row for each."
            )
        return tf.ensure_shape(value, shape)
