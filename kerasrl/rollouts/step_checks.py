"""Refuses a step whose numbers would spoil what is learned, and says which."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Tensors
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays, check_values
from kerasrl.spaces.task import Task

_LARGEST = np.finfo(np.float32).max


class PolicyDiverged(FloatingPointError):
    """The policy chose an action that is not finite."""


class StepChecks:
    """`steps_before` counts the steps of the run before the one that is checked."""

    def __init__(self, task: Task, steps_before: Callable[[], int]) -> None:
        self._task, self._steps_before = task, steps_before
        self._floats = [name for name, c in task.view_columns.items() if c.dtype.kind == "f"]
        self._coded = [leaf for leaf in task.leaves if leaf.is_coded]

    def action(self, action: np.ndarray) -> None:
        if not _is_finite(action):
            raise PolicyDiverged(
                f"The policy chose a NaN or infinite action at step {self._steps_before() + 1:,}: "
                "its weights have diverged. Lower `learning_rate`, or set `max_grad_norm`."
            )

    def reward(self, reward: np.ndarray) -> None:
        if not _is_finite(reward):
            self._refuse_non_finite("reward", reward)

    def view(self, view: Arrays) -> None:
        """One that is to be acted on."""
        self.values(view)
        stuck = self._task.stuck(view)
        if stuck is not None and stuck.any():
            raise ValueError(
                f"The action mask of parallel env {stuck.argmax()} is missing or allows no action, "
                f"near step {self._steps_before() + 1:,}. End the episode there, or allow one."
            )

    def values(self, view: Arrays) -> None:
        for name in self._floats:
            if not _is_finite(view[name]):
                self._refuse_non_finite(name, view[name])
        for leaf in self._coded:
            check_values(leaf, view[leaf.name])

    def row(self, row: Arrays) -> None:
        """All of the above, on a transition of each copy."""
        self.view(row)
        self.action(row["action"])
        self.reward(row["reward"])
        self.values({name: row[f"next_{name}"] for name in self._task.view_columns})

    def is_sound(self, row: Tensors) -> tf.Tensor:
        """In a graph: whether `row` would pass."""
        floats = ["action", "reward", *(side + n for n in self._floats for side in ("", "next_"))]
        tests = [tf.abs(row[name]) <= _LARGEST for name in floats]
        for leaf in self._coded:
            sizes, starts = (a.reshape(leaf.column.shape) for a in tree.choices(leaf.space))
            for side in ("", "next_"):
                offsets = tf.cast(row[side + leaf.name], tf.int64) - starts
                tests.append((offsets >= 0) & (offsets < sizes))
        if self._task.mask_source:
            tests += [tf.reduce_any(b, -1) for b in self._task.actions.by_choice(row["mask"])]
        return tf.reduce_all(tf.concat([tf.reshape(test, [-1]) for test in tests], 0))

    def _refuse_non_finite(self, name: str, values: np.ndarray) -> None:
        bad = ~(np.abs(values) <= _LARGEST).reshape(len(values), -1).all(axis=1)
        if bad.any():
            copy = int(bad.argmax())
            raise ValueError(
                f"Parallel env {copy} returned NaN or infinity in `{name}` at step "
                f"{self._steps_before() + copy + 1:,} ({values[copy]!s:.100}). That step was not "
                "stored. Correct the env, or clip the value in a wrapper."
            )


def _is_finite(values: np.ndarray) -> np.bool_:
    """A quick first look, which may also flag values that are merely huge."""
    return np.vdot(values, values) < 1e38
