"""An agent's values and probabilities, on raw observations and in the env's units."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Mask, Nest, Observation
from kerasrl.networks import ActionDistribution
from kerasrl.networks.as_tfp import in_env_units
from kerasrl.policies.traced import TracedPolicy
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.inputs import Inputs
from kerasrl.updates.tools import UpdateTools


class Hooks(Protocol):
    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor | None: ...
    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor | None: ...
    def distribution_of(
        self, observation: Observation, mask: Mask
    ) -> ActionDistribution | None: ...


@dataclasses.dataclass
class Inspection:
    """Of one observation or a batch."""

    agent: Hooks
    policy: TracedPolicy
    inputs: Inputs
    tools: UpdateTools
    observation: Nest
    state: Nest
    mask: Nest

    def __post_init__(self) -> None:
        if self.policy.task.agents:
            raise TypeError(
                "Values and probabilities are not available for a multi-agent team. Use `act` to "
                "see its members' actions."
            )
        self._view, self._batched, _ = self.policy.question(self.observation, self.state, self.mask)
        self._actions, self._rows = self.policy.task.actions, len(next(iter(self._view.values())))

    def value(self) -> np.ndarray:
        found = self._run(self.agent.value_of, self._view, "estimate of a state's value")
        return self._shaped(found / self.inputs.scaled(1.0))

    def q_values(self, action: Nest) -> np.ndarray:
        if action is not None:
            return self._shaped(self._q(self._view, self._flat(action)))
        if not self._actions.single_choice:
            self._q(self._view, np.zeros((self._rows, self._actions.size)))  # if it has any
            raise ValueError(
                f"The actions of {self._actions.space} cannot be listed. Say which with `action=`."
            )
        size = self._actions.size
        repeated = {name: np.repeat(rows, size, 0) for name, rows in self._view.items()}
        q = self._q(repeated, np.tile(np.eye(size), (self._rows, 1))).reshape(-1, size)
        return self._shaped(np.where(self._view.get("mask", True), q, -np.inf))

    def action_probabilities(self) -> np.ndarray:
        if not self._actions.discrete_size:
            raise TypeError(
                "Continuous actions have densities, not probabilities. Use "
                "`agent.distribution(obs)`."
            )
        return self._shaped(self._distribution().probabilities())

    def distribution(self) -> Any:
        found = self._distribution()
        if self._actions.continuous_size and found.std is None:
            raise TypeError(self._lacks("distribution: its actor is deterministic"))
        return in_env_units(found, self._batched)

    def _distribution(self) -> ActionDistribution:
        what = "distribution over actions. If it acts greedily on Q-values, see `q_values`"
        return self._run(self.agent.distribution_of, self._view, what)

    def _q(self, view: Arrays, action: np.ndarray) -> np.ndarray:
        def q(observation: Observation, _: Mask) -> tf.Tensor | None:
            return self.agent.q_of(observation, tf.constant(action, tf.float32))

        found = self._run(q, view, "estimate of an action's value")
        return np.asarray(found / self.inputs.scaled(1.0))

    def _flat(self, action: Nest) -> np.ndarray:
        actions, lead = self._actions, (self._rows,) * self._batched
        for path, leaf in actions.leaves:
            if np.shape(tree.pick(action, path)) not in (leaf.shape, (*lead, *leaf.shape)):
                raise ValueError(
                    f"`action` must be one of {actions.space}, or one for each observation, but "
                    f"got {action!r:.100}."
                )
        flat = actions.encode(action)
        if not (np.isfinite(flat) & ((abs(flat) <= 1 + 1e-5) | ~actions.bounded_columns())).all():
            raise ValueError(f"The action {action!r:.100} is outside its space {actions.space}.")
        return np.broadcast_to(flat, (self._rows, actions.size))

    def _run(self, hook: Callable[[Observation, Mask], Any], view: Arrays, what: str) -> Any:
        tensors = {name: tf.constant(rows) for name, rows in view.items()}
        with self.tools.clock.at(tf.constant([0, 0]), progress=self.tools.progress.fraction):
            observation, mask = self.inputs.observe(tensors)
            for extension in self.inputs.extensions:
                observation = extension.while_acting(observation, tensors)
            if (found := hook(observation, mask)) is None:
                raise TypeError(self._lacks(what))
        return found

    def _lacks(self, what: str) -> str:
        return f"This {type(self.agent).__name__} has no {what}."

    def _shaped(self, rows: tf.Tensor) -> np.ndarray:
        return np.asarray(rows) if self._batched else np.asarray(rows)[0]
