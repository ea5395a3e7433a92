"""dQ/da for the logs, read off the actor's own backward pass."""

import contextvars
from collections.abc import Callable
from typing import Self

import tensorflow as tf

from kerasrl.base import internals

_current: contextvars.ContextVar["Slope | None"] = contextvars.ContextVar("slope", default=None)


class Slope:
    """Enter it beside the actor's tape. Once that has been minimised, `logs` has `dq_da`."""

    def __init__(self) -> None:
        self.gradients: dict[str, tf.Tensor] = {}

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def logs(self) -> dict[str, tf.Tensor]:
        """The mean size of dQ/da. As a ratio of two gradients, it is free of the loss's scale."""
        if len(self.gradients) < 2:
            return {}
        sizes = {name: tf.reduce_mean(tf.abs(each)) for name, each in self.gradients.items()}
        return {"dq_da": tf.math.divide_no_nan(sizes["action"], sizes["q"])}

    def tapped(self, name: str, values: tf.Tensor) -> tf.Tensor:
        return internals.tapped(values, lambda gradient: self.gradients.update({name: gradient}))


def judged(q: Callable[[tf.Tensor], tf.Tensor], action: tf.Tensor) -> tf.Tensor:
    """`q(action)`, one value for each row, which a `Slope` then knows of."""
    if (slope := _current.get()) is None:
        return q(action)
    return slope.tapped("q", q(slope.tapped("action", action)))
