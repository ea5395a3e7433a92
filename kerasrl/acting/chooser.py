"""The traced step from a view to an action, with its noise and memory."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import tensorflow as tf

from kerasrl.base.progress import Clock
from kerasrl.base.types import Mask, Mode, Observation, Tensors
from kerasrl.exploration import Noise
from kerasrl.spaces.task import Task


class Choice(NamedTuple):
    action: tf.Tensor  # flat, [B, A]
    leaves: list[tf.Tensor]  # the same, as the env takes it
    carried: Tensors  # the next "state" and "noise", where there are any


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

    def __call__(self, view: Tensors, mode: Mode) -> Choice:
        actions, carried = self.task.actions, {}
        observation, mask = self.observe(view)
        if self.state_size:  # the memory runs during the warm-up too
            action, carried["state"] = self.choose_with_state(view, mode)
        elif mode != "random":
            action = self.choose_action(observation, mask, explore=mode == "explore")
        if mode == "random":
            rows = tf.shape(view[self.task.leaves[0].name])[:1]
            action = actions.uniform(rows, mask, self.clock.next_seed())
        if len(action.shape) != 2 or action.shape[-1] != actions.size:
            raise ValueError(
                f"`choose_action` must return flat actions [batch, {actions.size}], with choices "
                f"one-hot, but returned shape {action.shape}."
            )
        if mode == "explore" and self.noise is not None:
            action, noise = self.noise.perturb(actions, action, mask, view, self.clock.next_seed())
            carried |= noise
        return Choice(action, actions.decode(action), carried)
