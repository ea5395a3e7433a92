"""The traced step from a view to an action, with its noise and memory."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.base.progress import Clock
from kerasrl.base.types import Mask, Mode, Observation, Tensors
from kerasrl.exploration import Noise, Step, explore
from kerasrl.spaces.columns import LARGEST
from kerasrl.spaces.task import Task


class Choice(NamedTuple):
    action: tf.Tensor  # flat, [B, A]
    leaves: list[tf.Tensor]  # the same, as the env takes it
    carried: Tensors  # the next "state", and the noise's memory


class Chooser(Protocol):
    """A single agent's way of choosing, or a team's."""

    @property
    def noise(self) -> Noise | None: ...
    @property
    def state_size(self) -> int: ...
    def __call__(self, view: Tensors, mode: Mode) -> Choice: ...


@dataclasses.dataclass(frozen=True)
class SingleChooser:
    """With a `state_size` it asks `choose_with_state`, and otherwise `choose_action`."""

    task: Task
    clock: Clock
    noise: Noise | None
    observe: Callable[[Tensors], tuple[Observation, Mask]]
    choose_action: Callable[..., tf.Tensor]
    choose_with_state: Callable[[Tensors, Mode], tuple[tf.Tensor, tf.Tensor]]
    state_size: int
    remembers_action: bool = False  # whether the action that is played completes that state

    def __call__(self, view: Tensors, mode: Mode) -> Choice:
        actions, remembered = self.task.actions, Tensors()
        observation, mask = self.observe(view)

        def choose() -> tf.Tensor:
            if self.state_size:
                action, remembered["state"] = self.choose_with_state(view, mode)
            else:
                action = self.choose_action(observation, mask, explore=mode == "explore")
            if len(action.shape) != 2 or action.shape[-1] != actions.size:
                raise ValueError(
                    f"`choose_action` must return flat actions [batch, {actions.size}], with "
                    f"discrete actions one-hot, but returned shape {action.shape}."
                )
            return action

        if mode == "random" and self.state_size:  # the memory runs during the warm-up too
            choose()
        rows = [tf.shape(view[self.task.leaves[0].name])[0]]
        step = Step(actions, rows, mask, view, self.clock.next_seed)
        action, noise = explore(self.noise, mode, step, choose)
        if self.remembers_action:
            remembered["state"] = tf.concat([remembered["state"], self._as_played(action)], 1)
        return Choice(action, actions.decode(action), remembered | noise)

    def _as_played(self, action: tf.Tensor) -> tf.Tensor:
        """A policy that does not squash may sample beyond the bounds."""
        if not (bounded := self.task.actions.bounded_columns()).any():
            return action
        limit = np.where(bounded, 1, LARGEST).astype(np.float32)
        return tf.maximum(tf.minimum(action, limit), -limit)
