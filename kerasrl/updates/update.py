"""An agent's `train_step` with its callbacks' hooks, repeated over a block in one compiled call."""

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
import tensorflow as tf

from kerasrl.base import fast_paths, replicas
from kerasrl.base.types import Logs, Tensors
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.programs import Function, Program, SettingsTable
from kerasrl.updates.tools import UpdateTools

Step = Callable[[Tensors], Logs]  # one update, on stored columns
# The number of updates, the update count and the seed in two halves each, progress and annealing.
HEADER = 7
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


class CompiledUpdate:
    """`step` on batches shaped like `example`, up to `length` of them in one call.

    Call it on a block from the host. A graph that has its own batches gives a `header` to `repeat`,
    and what that returns to `outcome`.
    """

    def __init__(
        self,
        tools: UpdateTools,
        step: Step,
        example: Arrays,
        length: int,
        hooks: Sequence[Hook],
        reports_errors: bool,
    ) -> None:
        self.tools, self.length, self.log_names = tools, length, list[str]()
        self.specs = {name: tf.TensorSpec(a.shape, a.dtype) for name, a in example.items()}
        self._step, self._hooks, self._has_errors = step, hooks, reports_errors
        self._seed = divmod(int(np.random.default_rng(tools.progress.seed).integers(2**31)), _HALF)
        self._batch_size = len(example["weight"])
        self.table, self._traces = SettingsTable(tools.model.config), dict[bool, Function]()

    def for_host(self, policy_variables: Sequence[tf.Variable]) -> Self:
        """Traces the call, whose results then include the new values of `policy_variables`.

        A call costs more for each tensor that goes in or out, so all float32 inputs travel as one
        vector, and so do the results.
        """
        block = {name: (self.length, *spec.shape) for name, spec in self.specs.items()}
        self._others = [name for name, spec in self.specs.items() if spec.dtype != tf.float32]
        shapes = {name: shape for name, shape in block.items() if name not in self._others}
        sizes = [HEADER, *map(math.prod, shapes.values())]
        self._packed = fast_paths.aligned_zeros(sum(sizes))
        parts = zip(shapes.items(), np.split(self._packed, np.cumsum(sizes))[1:], strict=False)
        self._parts = {name: part.reshape(shape) for (name, shape), part in parts}
        self._policy_variables = policy_variables

        def run_block(packed: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
            header, *parts = tf.split(packed, sizes)
            block = dict(zip(self._others, others, strict=True))
            for (name, shape), part in zip(shapes.items(), parts, strict=True):
                block[name] = tf.reshape(part, shape)
            results = self.repeat(header, lambda at: {name: x[at] for name, x in block.items()})
            return flat([*results, *policy_variables])

        signature = [tf.TensorSpec(self._packed.shape)]
        signature += [tf.TensorSpec(block[name], self.specs[name].dtype) for name in self._others]
        is_eager = self.tools.model.run_eagerly
        self._program = None if is_eager else Program(run_block, signature, self.tools, self.table)
        return self

    def __call__(self, block: Arrays) -> Outcome:
        """Updates on each batch of `block`, whose arrays are [at most `length`, B, ...]."""
        if self._program is None:
            return self._run_eagerly(block)
        count = len(block["weight"])
        self._packed[:HEADER] = self.header(count)
        for name, part in self._parts.items():
            part[:count] = block[name]
        others = [tf.constant(_padded(block[name], self.length)) for name in self._others]
        (results,) = self._program(fast_paths.as_tensor(self._packed), *others)
        return self.outcome(fast_paths.as_array(results))

    def header(self, count: int) -> tuple[float, ...]:
        return count, *divmod(self.tools.progress.updates, _HALF), *self._seed, *self._moment()

    def _moment(self) -> tuple[float, float]:
        return self.tools.progress.fraction, self.tools.model.optimizer.annealing()

    def repeat(
        self, header: tf.Tensor, batch_at: Callable[[tf.Tensor], Tensors]
    ) -> list[tf.Tensor]:
        """In a graph: one update or more, until a halt."""
        traced = self._trace()  # here, since a loop's gradient must know if it is under XLA
        count, high, low = tf.unstack(tf.cast(header[:3], tf.int64))
        seed = tf.cast(header[3:5], tf.int64)

        def step(
            done: tf.Tensor, _: tf.Tensor, totals: tf.Tensor, errors: tf.Tensor
        ) -> list[tf.Tensor]:
            result = traced(batch_at(done), high * _HALF + low + done + 1, seed, header[5:])
            totals += tf.concat([result.logs[name] for name in self.log_names], 0)
            if self._has_errors:
                errors = tf.tensor_scatter_nd_update(errors, [[done]], [result.errors])
            return [done + 1, result.halt, totals, errors]

        state = [
            tf.constant(0, tf.int64),
            tf.constant(False),
            tf.zeros(2 * len(self.log_names)),
            tf.zeros([self.length * self._has_errors, self._batch_size]),
        ]
        if self.length == 1:
            return step(*state)
        # A loop to a variable count compiles once, whatever the block's length.
        return tf.while_loop(
            lambda done, halt, *_: (done < count) & ~halt, step, state, parallel_iterations=1
        )

    def outcome(self, results: np.ndarray) -> Outcome:
        """From the results of `repeat` and then any weights, all `flat`. It counts the updates."""
        self.tools.watch.touch()
        names = self.log_names
        at = 2 + 2 * len(names)
        done, halted, *totals = results[:at].tolist()
        logs = dict(zip(names, zip(totals[::2], totals[1::2], strict=True), strict=True))
        errors = None
        if self._has_errors:
            errors = results[at : at + int(done) * self._batch_size].reshape(-1, self._batch_size)
            at += self.length * self._batch_size
        self.tools.progress.updates += int(done)
        return Outcome(int(done), bool(halted), logs, errors, results[at:])

    def _run_eagerly(self, block: Arrays) -> Outcome:
        progress, halted, done = self.tools.progress, False, 0
        totals: Arrays = {}
        errors: list[tf.Tensor] = []
        while done < len(block["weight"]) and not halted:
            batch = {name: tf.constant(block[name][done]) for name in self.specs}
            number = tf.constant(progress.updates + 1, tf.int64)
            result = self._once(
                batch, number, tf.constant(self._seed, tf.int64), tf.constant(self._moment())
            )
            progress.updates += 1
            done, halted = done + 1, bool(result.halt)
            errors.append(result.errors)
            for name in self.log_names:
                totals[name] = totals.get(name, 0) + result.logs[name].numpy()
        logs = {name: (float(total), float(times)) for name, (total, times) in totals.items()}
        weights = flat([[], *self._policy_variables]).numpy()
        return Outcome(done, halted, logs, np.stack(errors) if self._has_errors else None, weights)

    def find_log_names(self) -> None:
        with contextlib.suppress(Exception):  # code that is being debugged may not trace
            self._trace()

    def _trace(self) -> Function:
        """Once with XLA and once without. A tensor env's graph asks again in each fit."""
        if (uses_xla := self.table.is_in_use) not in self._traces:
            scalars = tf.TensorSpec([], tf.int64), tf.TensorSpec([2], tf.int64), tf.TensorSpec([2])
            function = tf.function(self._once, autograph=False)
            self._traces[uses_xla] = function.get_concrete_function(self.specs, *scalars)
        return self._traces[uses_xla]

    def _once(
        self, columns: Tensors, number: tf.Tensor, halves: tf.Tensor, moment: tf.Tensor
    ) -> _Result:
        """Update number `number`, then the callbacks' `on_update_end`."""
        model, (progress, annealing) = self.tools.model, tf.unstack(moment)
        seed = tf.cast(tf.stack([halves[0] * _HALF + halves[1], number % 2**31]), tf.int32)
        with self.tools.clock.at(seed, number, progress):
            model.optimizer.follow_schedules(progress)
            with model.optimizer.annealed(annealing):
                shares = replicas.over_batch(model.distribute_strategy, self._result, columns)
            for extension in getattr(model, "extensions", ()):
                extension.after_update()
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


class UpdateCache:
    """Keeps an agent's last few, so that a further `fit` with like callbacks need not trace it."""

    def __init__(self, tools: UpdateTools, step: Step, reports_errors: bool) -> None:
        self.tools, self.step, self.reports_errors = tools, step, reports_errors
        self._kept: dict[Hashable, CompiledUpdate] = {}

    def get(
        self,
        example: Arrays,
        length: int,
        hooks: dict[Hashable, Hook],
        policy_variables: Sequence[tf.Variable] = (),
        step: Step | None = None,
        for_host: bool = True,
    ) -> CompiledUpdate:
        """Hooks with equal keys trace the same. `step` may stand in for the agent's update.

        One that is not `for_host` goes into a graph that has its own batches.
        """
        model = self.tools.model
        key = (
            tuple((name, array.shape, array.dtype) for name, array in example.items()),
            length,
            tuple(hooks),
            (for_host, *map(id, policy_variables)),
            (model.jit_compile, model.run_eagerly),
            tuple(weight.trainable for weight in model.weights),
        )
        if key not in self._kept:
            parts = step or self.step, example, length, [*hooks.values()], self.reports_errors
            new = CompiledUpdate(self.tools, *parts)
            self._kept[key] = new.for_host(policy_variables) if for_host else new
        self._kept[key] = self._kept.pop(key)  # now the newest
        if len(self._kept) > 8:
            del self._kept[next(iter(self._kept))]
        return self._kept[key]

    def clear(self) -> None:
        """They hold the optimizers and the seed."""
        self._kept.clear()


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    if len(array) == length:
        return array
    return np.concatenate([array, np.zeros((length - len(array), *array.shape[1:]), array.dtype)])


def flat(values: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tf.cast(value, tf.float32), [-1]) for value in values], 0)


def _priorities(errors: tf.Tensor | None, weight: tf.Tensor) -> tf.Tensor:
    """[B]. A window's is the mean over the steps that it learns from."""
    if errors is None:
        raise TypeError('For prioritized replay, `train_step` must return a "td_error".')
    sizes = tf.reshape(tf.abs(errors), [weight.shape[0], -1])
    counted = (tf.sign(weight) if weight.shape.rank > 1 else 1.0) * tf.ones_like(sizes)
    return tf.reduce_sum(sizes * counted, 1) / tf.reduce_sum(counted, 1)
