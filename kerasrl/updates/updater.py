"""Runs an agent's `train_step` over a block of batches, in one compiled call."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import tensorflow as tf

from kerasrl.base import fast_paths
from kerasrl.base.types import Logs, Tensors
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.programs import Program
from kerasrl.updates.tools import UpdateTools
from kerasrl.updates.update import HEADER, Hook, Outcome, Update, flat


class Updater:
    """The compiled `update`, for blocks of batches that come from the host.

    A call costs more for each tensor that goes in or out, so all float32 inputs travel as one
    vector, and so do the results. These include the new values of `policy_variables`.
    """

    def __init__(self, update: Update, policy_variables: Sequence[tf.Variable]) -> None:
        self.update, self._policy_variables = update, policy_variables
        self._others = [name for name, spec in update.specs.items() if spec.dtype != tf.float32]
        self._shapes = {
            name: (update.length, *spec.shape)
            for name, spec in update.specs.items()
            if name not in self._others
        }
        self._sizes = [HEADER, *map(math.prod, self._shapes.values())]
        self._packed = fast_paths.aligned_zeros(sum(self._sizes))
        parts = np.split(self._packed, np.cumsum(self._sizes))[1:]
        self._parts = {
            name: part.reshape(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=False)
        }
        self._function = None if update.tools.model.run_eagerly else self._compile()

    def __call__(self, block: Arrays) -> Outcome:
        """Updates on each batch of `block`, whose arrays are [at most `length`, B, ...]."""
        update, count = self.update, len(block["weight"])
        if self._function is None:
            return update.run_eagerly(block, self._policy_variables)
        self._packed[:HEADER] = update.header(count)
        for name, part in self._parts.items():
            part[:count] = block[name]
        others = [tf.constant(_padded(block[name], update.length)) for name in self._others]
        (results,) = self._function(fast_paths.as_tensor(self._packed), *others)
        return update.outcome(fast_paths.as_array(results))

    def _compile(self) -> Callable[..., list[tf.Tensor]]:
        update = self.update

        def run_block(packed: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            header, *parts = tf.split(packed, self._sizes)
            block = dict(zip(self._others, others, strict=True))
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True):
                block[name] = tf.reshape(part, shape)
            results = update.repeat(header, lambda at: {name: x[at] for name, x in block.items()})
            return flat([*results, *self._policy_variables])

        signature = [tf.TensorSpec(self._packed.shape)] + [
            tf.TensorSpec((update.length, *update.specs[name].shape), update.specs[name].dtype)
            for name in self._others
        ]
        return Program(run_block, signature, update.tools)


class Updaters:
    """Keeps an agent's last few, so that a further `fit` with like callbacks traces nothing."""

    def __init__(
        self, tools: UpdateTools, step: Callable[[Tensors], Logs], reports_errors: bool
    ) -> None:
        self.tools, self.step, self._reports_errors = tools, step, reports_errors
        self._kept: dict[Hashable, Updater] = {}

    def get(
        self,
        example: Arrays,
        length: int,
        hooks: dict[Hashable, Hook],
        policy_variables: Sequence[tf.Variable] = (),
        step: Callable[[Tensors], Logs] | None = None,
    ) -> Updater:
        """Hooks with equal keys trace the same. `step` may stand in for the agent's update."""
        key = (
            tuple((name, array.shape, array.dtype) for name, array in example.items()),
            length,
            tuple(hooks),
            tuple(map(id, policy_variables)),
            (self.tools.model.jit_compile, self.tools.model.run_eagerly),
            tuple(weight.trainable for weight in self.tools.model.weights),
        )
        kept = self._kept.pop(key, None)
        self._kept[key] = kept or Updater(self.one(example, length, hooks, step), policy_variables)
        if len(self._kept) > 8:
            del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def one(
        self,
        example: Arrays,
        length: int,
        hooks: dict[Hashable, Hook],
        step: Callable[[Tensors], Logs] | None = None,
    ) -> Update:
        given = list(hooks.values())
        return Update(self.tools, step or self.step, example, length, given, self._reports_errors)

    def clear(self) -> None:
        """They hold the optimizers and the seed."""
        self._kept.clear()


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
