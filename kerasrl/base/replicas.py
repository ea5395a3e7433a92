"""What an update needs under `tf.distribute`. On one device, each of these is the plain thing."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasrl.base.devices import is_mirrored


def count() -> int:
    """How many replicas run the code that asks."""
    context = tf.distribute.get_replica_context()
    return context.num_replicas_in_sync if context else 1


def _is_in_replica() -> bool:
    context = tf.distribute.get_replica_context()
    return context is not None and is_mirrored(context.strategy)


def number() -> int:
    """Which of them this is."""
    if count() == 1:
        return 0
    return int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group))


def total(values: Any) -> Any:
    if count() == 1:
        return values
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def mean(values: Any) -> Any:
    if count() == 1:
        return values
    return tf.nest.map_structure(lambda value: value / count(), total(values))


def gathered(rows: tf.Tensor) -> tf.Tensor:
    """Those of every replica."""
    return rows if count() == 1 else tf.distribute.get_replica_context().all_gather(rows, 0)


def cond(due: tf.Tensor, step: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`tf.cond` for a `step` that trains: replicas can meet only in a branch that they share."""
    if not _is_in_replica():
        return tf.cond(due, step, otherwise)

    def together(strategy: Any, due: Any, *branches: Any) -> Any:
        def each(branch: Any) -> Callable[[], Any]:
            run = strategy.extended.call_for_each_replica
            return lambda: strategy.experimental_local_results(run(lambda f: f(), (branch,)))

        return [tf.cond(strategy.experimental_local_results(due)[0], *map(each, branches))]

    context = tf.distribute.get_replica_context()
    return context.merge_call(together, (due, step, otherwise))[0][number()]


def repeat(step: Callable[[], tf.Tensor], most: int) -> tf.Tensor:
    """Runs a `step` that trains until it returns False, at most `most` times. Counts the runs."""

    def loop(once: Callable[[], tf.Tensor]) -> tf.Tensor:
        return tf.while_loop(
            lambda runs, again: again & (runs < most),
            lambda runs, _: (runs + 1, once()),
            (tf.constant(0.0), tf.constant(True)),
            parallel_iterations=1,
        )[0]

    def together(strategy: Any, step: Any) -> tf.Tensor:
        run = strategy.extended.call_for_each_replica
        return loop(lambda: strategy.experimental_local_results(run(lambda f: f(), (step,)))[0])

    if not _is_in_replica():
        return loop(step)
    return tf.distribute.get_replica_context().merge_call(together, (step,))


def read_by(function: Any, weights: Sequence[keras.Variable]) -> list[keras.Variable]:
    """The Keras weights that a concrete function reads, from whichever replica."""
    copies_of = tf.distribute.get_strategy().experimental_local_results
    read = {id(handle) for handle in function.captured_inputs}
    return [w for w in weights if any(id(copy.handle) in read for copy in copies_of(w.value))]


def over_batch(strategy: Any, step: Callable[[Any], Any], columns: dict[str, Any]) -> list[Any]:
    """Runs `step` on an equal share of the rows in each replica, and lists the results."""
    replicas, rows = strategy.num_replicas_in_sync, columns["weight"].shape[0]
    if not is_mirrored(strategy):
        return [step(columns)]
    if rows % replicas:
        raise ValueError(
            f"A batch of {rows} cannot be split evenly over {replicas} replicas. Choose a "
            "`batch_size` that can."
        )

    def share() -> Any:
        return step({name: tf.split(rows, replicas)[number()] for name, rows in columns.items()})

    return list(strategy.experimental_local_results(strategy.run(share)))
