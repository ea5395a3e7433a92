"""Notices when weights change, so that acting need not copy them out of TensorFlow at each step."""

from collections.abc import Iterable

import keras
import tensorflow as tf

from kerasrl.base import internals
from kerasrl.base.progress import Clock


class WeightWatch:
    """`stamp()` stays the same only while no weight can have changed.

    An eager write is counted as it happens, and the agent's own compiled calls `touch`. A write in
    anyone else's graph can run unseen at any time, so after one is traced, no stamp repeats.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self._writes, self._is_blind = clock, 0, False

    def follow(self, weights: Iterable[keras.Variable]) -> None:
        for weight in weights:
            for variable in tf.distribute.get_strategy().experimental_local_results(weight.value):
                internals.after_each_write(variable, self._on_write)

    def touch(self) -> None:
        self._writes += 1

    def stamp(self) -> int:
        self._writes += self._is_blind
        return self._writes

    def _on_write(self) -> None:
        self._is_blind |= not (tf.executing_eagerly() or self._clock.is_set)
        self.touch()
