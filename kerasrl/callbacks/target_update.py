"""Moves target networks, inside the compiled update."""

import functools
from collections.abc import Hashable

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import Settings, setting
from kerasrl.callbacks.base import Callback, Trained
from kerasrl.networks import Target


class _Rule(Settings):
    tau: float | None = setting(None, "", above=0, high=1)
    every: int | None = setting(None, "", low=1)
    growth: float | None = setting(None, "", low=1.001)


class TargetUpdate(Callback):
    """Updates the target networks. With no arguments it follows the agent's hyperparameters.

    Args:
        tau: The soft (Polyak) update coefficient. Alone, it gives a soft update at each step of the
            policy, which for TD3 is every `policy_delay`-th update.
        every: The updates between target updates. Alone, it gives a periodic copy.
        growth: Multiplies the interval after each target update, such as 1.05.
    """

    def __init__(
        self, tau: float | None = None, every: int | None = None, growth: float | None = None
    ) -> None:
        super().__init__()
        self.rule = _Rule(tau, every, growth)

    def set_model(self, model: Trained) -> None:
        if not model.targets:
            raise ValueError(f"{type(model).__name__} has no target network. Drop TargetUpdate.")
        super().set_model(model)

    def trace_key(self) -> Hashable | None:
        return self.rule if type(self) is TargetUpdate else None

    def on_update_end(self, update: tf.Tensor) -> None:
        rule = self.rule
        moves: dict[int, list[tuple[Target, float]]] = {}  # by interval, since a branch has a cost
        for target in reversed(self.model.targets):  # one that copies another takes its old weights
            tau, every = target.tau, target.every
            if rule.tau or rule.every:
                tau, every = rule.tau or 1.0, rule.every or target.delay
            moves.setdefault(every, []).append((target, tau))
        for every, pairs in moves.items():
            move = functools.partial(_move, pairs)
            if rule.growth:
                tf.cond(
                    tf.reduce_any(update == growing_times(every, rule.growth)), move, lambda: None
                )
            elif every > 1:
                tf.cond(update % every == 0, move, lambda: None)
            else:
                move()


def _move(pairs: list[tuple[Target, float]]) -> None:
    for target, tau in pairs:
        target.move(tau)


def growing_times(interval: float, growth: float) -> np.ndarray:
    """The updates at which a copy falls due. As a table, the schedule has no state to lose."""
    times = [int(interval)]
    while times[-1] < 2**36:
        interval *= growth
        times.append(times[-1] + int(interval + 1e-9))
    return np.array(times, np.int64)
