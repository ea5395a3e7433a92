"""Envs that are written as tensor functions, so that a fit can run them inside its graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from kerasrl.base import internals
from kerasrl.base.types import Nest
from kerasrl.envs.adapters.copies import PlainCopies
from kerasrl.envs.adapters.first_reset import Expected
from kerasrl.envs.adapters.tensor_calls import TensorCalls
from kerasrl.spaces import tree


class TensorEnv:
    """An env of three pure, batched functions. `fit` runs its parallel envs on the device.

    A subclass sets the two spaces, and `max_episode_steps` if there is a time limit. A state is
    any nest of tensors with `n` rows. A seed is for `tf.random.stateless_*`. For masks, put an
    `action_mask` in a Dict observation.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None = None

    def reset(self, n: int, seed: tf.Tensor) -> Nest:
        """The first states of `n` episodes."""
        raise NotImplementedError(f"{type(self).__name__} must define `reset(n, seed)`.")

    def observe(self, state: Nest) -> Nest:
        """`n` observations, nested as the space is."""
        raise NotImplementedError(f"{type(self).__name__} must define `observe(state)`.")

    def step(self, state: Nest, action: Nest, seed: tf.Tensor) -> tuple[Nest, tf.Tensor, tf.Tensor]:
        """The next state, `reward` [n] and `terminated` [n]. `action` has the space's form."""
        raise NotImplementedError(f"{type(self).__name__} must define `step(state, action, seed)`.")

    def as_gymnasium(self) -> gym.Env:
        """One copy, as an ordinary env with the same time limit."""
        return OneCopy(_OneRow(self))


class _OneRow:
    """An env's functions on flat lists of tensors with one row. Copies share the traces."""

    def __init__(self, env: TensorEnv) -> None:
        self.env, self.calls = env, TensorCalls(env, 1)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.env,)

    @functools.cached_property
    def reset(self) -> Callable[..., list[tf.Tensor]]:
        def reset(seed: tf.Tensor) -> list[tf.Tensor]:
            state = self.calls.reset(seed)
            return [*state, *self.calls.observe(state)]

        return _traced(reset, [])

    @functools.cached_property
    def step(self) -> Callable[..., list[tf.Tensor]]:
        calls, size = self.calls, len(self.calls.state_specs)

        def step(seed: tf.Tensor, *given: tf.Tensor) -> list[tf.Tensor]:
            state, reward, terminated = calls.step(given[:size], given[size:], seed)
            return [*state, *calls.observe(state), reward, terminated]

        actions = [tf.TensorSpec((1, *leaf.shape), leaf.dtype) for _, leaf in calls.action_leaves]
        return _traced(step, [*calls.state_specs, *actions])


def _traced(
    function: Callable[..., list[tf.Tensor]], specs: list[tf.TensorSpec]
) -> Callable[..., list[tf.Tensor]]:
    trace = tf.function(function, autograph=False).get_concrete_function
    traced = trace(tf.TensorSpec([2], tf.int32), *specs)
    return internals.unchecked(traced, traced.captured_inputs)


class OneCopy(gym.Env):
    """It also has the tensor env's other public attributes, such as a `compute_reward`."""

    def __init__(self, functions: _OneRow) -> None:
        self._functions, self._state, self._steps = functions, list[tf.Tensor](), 0
        self.observation_space = functions.env.observation_space
        self.action_space = functions.env.action_space

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._functions.env, name)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Nest, dict[str, Any]]:
        if options:
            raise ValueError(
                "A tensor env's `reset` takes no `options`. Pass them to its constructor."
            )
        super().reset(seed=seed)
        self._steps = 0
        return self._show(self._functions.reset(self._seed())), {}

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool, dict[str, Any]]:
        if not self._state:
            raise gym.error.ResetNeeded("Call `reset` before `step`.")
        calls = self._functions.calls
        leaves = [
            tf.constant(np.asarray(tree.pick(action, path), leaf.dtype).reshape(1, *leaf.shape))
            for path, leaf in calls.action_leaves
        ]
        *rest, reward, terminated = self._functions.step(self._seed(), *self._state, *leaves)
        self._steps += 1
        ends = bool(terminated.numpy()[0]), self._steps >= calls.time_limit
        return self._show(rest), float(reward.numpy()[0]), *ends, {}

    def _seed(self) -> tf.Tensor:
        return tf.constant(self.np_random.integers(2**31, size=2, dtype=np.int32))

    def _show(self, results: Sequence[tf.Tensor]) -> Nest:
        calls = self._functions.calls
        size = len(calls.state_specs)
        self._state, seen = list(results[:size]), calls.in_space(results[size:])
        return tree.assemble(self.observation_space, (leaf[0] for leaf in seen))


class TensorCopies(PlainCopies):
    """For whatever steps from Python, such as `evaluate`. A fit takes just the `env`."""

    can_count_costs = False

    def __init__(self, env: TensorEnv, count: int, expected: Expected) -> None:
        self.env, functions = env, _OneRow(env)
        super().__init__([OneCopy(functions) for _ in range(count)], expected)
