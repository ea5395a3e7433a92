"""Runs an agent's `train_step` over a block of batches, in one compiled call."""

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from kerasrl.base import internals, replicas
from kerasrl.base.types import Logs, Tensors
from kerasrl.learning import programs
from kerasrl.learning.tools import UpdateTools
from kerasrl.spaces.columns import Arrays

_HEADER = 6  # the block's length, the update count and the seed in two halves each, and progress
_HALF = 2**20  # float32 holds whole numbers exactly up to 2²⁴


class Outcome(NamedTuple):
    updates: int
    halted: bool
    logs: dict[str, tuple[float, float]]  # the sum, and how many updates reported it
    errors: np.ndarray | None  # [updates, B], for prioritized replay
    weights: np.ndarray  # of the policy, flattened


class Hook(Protocol):
    def on_update_end(self, update: tf.Tensor) -> None: ...


class _Result(NamedTuple):
    """Of one update."""

    halt: tf.Tensor
    logs: Tensors  # each [2]: the value, and whether it was measured
    errors: tf.Tensor | None


class Updater:
    """The compiled `step` for blocks of up to `length` batches shaped like `example`.

    A call costs more for each tensor that goes in or out, so all float32 inputs travel as one
    vector, and so do the results. These include the new values of `policy_variables`.
    """

    def __init__(
        self,
        tools: UpdateTools,
        step: Callable[[Tensors], Logs],
        example: Arrays,
        length: int,
        hooks: Sequence[Hook],
        policy_variables: Sequence[tf.Variable],
        reports_errors: bool,
    ) -> None:
        self.length, self.log_names = length, list[str]()
        self._tools, self._step, self._hooks = tools, step, hooks
        self._policy_variables, self._has_errors = policy_variables, reports_errors
        self._seed = divmod(int(np.random.default_rng(tools.progress.seed).integers(2**31)), _HALF)
        self._batch_size = len(example["weight"])
        self._specs = {name: tf.TensorSpec(a.shape, a.dtype) for name, a in example.items()}
        self._others = [name for name, array in example.items() if array.dtype != np.float32]
        self._shapes = {n: (length, *a.shape) for n, a in example.items() if n not in self._others}
        self._sizes = [_HEADER, *map(math.prod, self._shapes.values())]
        self._packed = _aligned_zeros(sum(self._sizes))
        parts = np.split(self._packed, np.cumsum(self._sizes))[1:]
        self._parts = {
            name: part.reshape(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=False)
        }
        self._function = None if tools.model.run_eagerly else self._compile()

    def __call__(self, block: Arrays) -> Outcome:
        """Updates on each batch of `block`, whose arrays are [at most `length`, B, ...]."""
        progress, count = self._tools.progress, len(block["weight"])
        if self._function is None:
            return self._run_eagerly(block, count)
        self._packed[:_HEADER] = (
            count,
            *divmod(progress.updates, _HALF),
            *self._seed,
            progress.fraction,
        )
        for name, part in self._parts.items():
            part[:count] = block[name]
        others = [tf.constant(_padded(block[name], self.length)) for name in self._others]
        packed = tf.experimental.dlpack.from_dlpack(self._packed.__dlpack__())  # without a copy
        results = np.asarray(memoryview(self._function(packed, *others)[0]))
        self._tools.watch.touch()
        names = self.log_names
        at = 2 + 2 * len(names)
        done, halted, *totals = results[:at].tolist()
        logs = dict(zip(names, zip(totals[::2], totals[1::2], strict=True), strict=True))
        errors = None
        if self._has_errors:
            errors = results[at : at + int(done) * self._batch_size].reshape(int(done), -1)
            at += self.length * self._batch_size
        progress.updates += int(done)
        return Outcome(int(done), bool(halted), logs, errors, results[at:])

    def _update(
        self, columns: Tensors, number: tf.Tensor, halves: tf.Tensor, progress: tf.Tensor
    ) -> _Result:
        """Update number `number`, then the callbacks' `on_update_end`."""
        model = self._tools.model
        seed = tf.cast(tf.stack([halves[0] * _HALF + halves[1], number % 2**31]), tf.int32)
        with self._tools.clock.at(seed, number, progress):
            model.optimizer.follow_schedules(progress)
            shares = replicas.over_batch(model.distribute_strategy, self._result, columns)
            for hook in self._hooks:
                hook.on_update_end(number)
        halts, logs, errors = zip(*shares, strict=True)
        self.log_names = sorted(logs[0], key=lambda name: name != "loss")
        means = tf.nest.map_structure(lambda *each: sum(each) / len(each), *logs)
        return _Result(halts[0], means, tf.concat(errors, 0) if self._has_errors else None)

    def _result(self, columns: Tensors) -> _Result:
        logs = self._step(columns)
        if not isinstance(logs, dict) or "loss" not in logs:
            raise TypeError(f'`train_step` must return a dict with a "loss", not {logs!r:.200}.')
        logs, figures = dict(logs), {}
        halt = tf.cast(tf.nest.flatten(logs.pop("halt", False))[0], tf.bool)
        errors = logs.pop("td_error", None)
        errors = _priorities(errors, columns["weight"]) if self._has_errors else None
        for name, entry in logs.items():
            value, happened = entry if isinstance(entry, tuple) else (entry, 1.0)
            figures[name] = tf.stack([tf.reduce_mean(tf.cast(value, tf.float32)), happened])
        return _Result(halt, figures, errors)

    def find_log_names(self) -> None:
        with contextlib.suppress(Exception):  # code that is being debugged may not trace
            self._trace()

    def _trace(self) -> tf.types.experimental.ConcreteFunction:
        scalars = tf.TensorSpec([], tf.int64), tf.TensorSpec([2], tf.int64), tf.TensorSpec([])
        traced = tf.function(self._update, autograph=False)
        return traced.get_concrete_function(self._specs, *scalars)

    def _compile(self) -> Callable[..., list[tf.Tensor]]:
        update = self._trace()

        def run_block(packed: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            header, *parts = tf.split(packed, self._sizes)
            block = dict(zip(self._others, others, strict=True))
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True):
                block[name] = tf.reshape(part, shape)
            count, high, low = tf.unstack(tf.cast(header[:3], tf.int64))
            seed = tf.cast(header[3:5], tf.int64)

            def step(
                done: tf.Tensor, _: tf.Tensor, totals: tf.Tensor, errors: tf.Tensor
            ) -> tuple[tf.Tensor, ...]:
                batch = {name: array[done] for name, array in block.items()}
                result = update(batch, high * _HALF + low + done + 1, seed, header[5])
                totals += tf.concat([result.logs[name] for name in self.log_names], 0)
                if self._has_errors:
                    errors = tf.tensor_scatter_nd_update(errors, [[done]], [result.errors])
                return done + 1, result.halt, totals, errors

            state: tuple[tf.Tensor, ...] = (
                tf.constant(0, tf.int64),
                tf.constant(False),
                tf.zeros(2 * len(self.log_names)),
                tf.zeros([self.length * self._has_errors, self._batch_size]),
            )
            if self.length == 1:
                state = step(*state)
            else:  # a loop to a variable count compiles once, whatever the block's length
                state = tf.while_loop(
                    lambda done, halt, *_: (done < count) & ~halt,
                    step,
                    state,
                    parallel_iterations=1,
                )
            return _flat([*state, *self._policy_variables])

        signature = [tf.TensorSpec(self._packed.shape)] + [
            tf.TensorSpec((self.length, *self._specs[name].shape), self._specs[name].dtype)
            for name in self._others
        ]
        function = tf.function(
            run_block, jit_compile=self._tools.model.jit_compile, autograph=False
        )
        traced = function.get_concrete_function(*signature)
        if self._tools.model.jit_compile:
            return programs.shared(traced)
        return internals.unchecked(traced, traced.captured_inputs)

    def _run_eagerly(self, block: Arrays, count: int) -> Outcome:
        progress, halted, done = self._tools.progress, False, 0
        totals: Arrays = {}
        errors: list[tf.Tensor] = []
        while done < count and not halted:
            batch = {name: tf.constant(block[name][done]) for name in self._specs}
            number = tf.constant(progress.updates + 1, tf.int64)
            result = self._update(
                batch, number, tf.constant(self._seed, tf.int64), tf.constant(progress.fraction)
            )
            progress.updates += 1
            done, halted = done + 1, bool(result.halt)
            errors.append(result.errors)
            for name in self.log_names:
                totals[name] = totals.get(name, 0) + result.logs[name].numpy()
        logs = {name: (float(total), float(times)) for name, (total, times) in totals.items()}
        weights = _flat([[], *self._policy_variables]).numpy()
        return Outcome(done, halted, logs, np.stack(errors) if self._has_errors else None, weights)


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
        self._kept[key] = kept or Updater(
            self.tools,
            step or self.step,
            example,
            length,
            list(hooks.values()),
            policy_variables,
            self._reports_errors,
        )
        if len(self._kept) > 8:
            del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def clear(self) -> None:
        """They hold the optimizers and the seed."""
        self._kept.clear()


def _priorities(errors: tf.Tensor | None, weight: tf.Tensor) -> tf.Tensor:
    """[B]. A window's is the mean over the steps that it learns from."""
    if errors is None:
        raise TypeError('For prioritized replay, `train_step` must return a "td_error".')
    sizes = tf.reshape(tf.abs(errors), [weight.shape[0], -1])
    counted = (tf.sign(weight) if weight.shape.rank > 1 else 1.0) * tf.ones_like(sizes)
    return tf.reduce_sum(sizes * counted, 1) / tf.reduce_sum(counted, 1)


def _flat(values: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tf.cast(value, tf.float32), [-1]) for value in values], 0)


def _aligned_zeros(size: int) -> np.ndarray:
    """TensorFlow can use memory in place only if it starts at a multiple of 64 bytes."""
    spare = np.zeros(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])
