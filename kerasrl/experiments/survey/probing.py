"""Plays actions that are given beforehand."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from kerasrl.base.progress import Progress
from kerasrl.base.types import Mode, Tensors
from kerasrl.envs.adapters.copies import Copies
from kerasrl.policies import runners
from kerasrl.policies.policy import Player, Run, View
from kerasrl.rollouts.collector import Collector, joined
from kerasrl.spaces.columns import Arrays


class Probe(Player):
    """A wish [E, A] holds continuous values in [-1, 1], then a score for each option of each
    choice. The legal option with the highest score is played."""

    def __init__(self, copies: Copies) -> None:
        super().__init__(task := copies.task)
        self.copies, self.actions, self.steps = copies, task.actions, 0
        columns = {"wish": tf.TensorSpec([copies.count, task.action_size])}
        if task.mask_source:
            columns["mask"] = tf.TensorSpec([copies.count, task.actions.discrete_size], tf.bool)
        signature = columns | {"seed": tf.TensorSpec([2], tf.int32)}
        function = tf.function(self._granted, autograph=False).get_concrete_function(signature)
        self._graph, self._wish = runners.fastest(function), np.zeros(0)

    def _granted(self, inputs: Tensors) -> Tensors:
        actions, (values, scores) = self.actions, self.actions.split(inputs["wish"])
        mask = actions.legal(inputs["mask"]) if "mask" in inputs else None
        action = actions.join(
            values, None if scores is None else actions.best_choices(scores, mask)
        )
        leaves = {f"env/{i:09}": leaf for i, leaf in enumerate(actions.decode(action))}
        return leaves | {"action": action}

    def runner(self, mode: Mode, rows: int | None) -> Run:
        def run(view: View, rng: np.random.Generator) -> Arrays:
            return dict(sorted(self._graph({**view, "wish": self._wish}, rng).items()))

        return run

    def steps_of(self, wishes: Iterable[np.ndarray], seed: int) -> Iterator[Arrays]:
        """The rows of each step, from a reset with `seed`."""
        rng = np.random.default_rng(seed)
        collector = Collector(self, self.copies, Progress(seed), rng)
        collector.use("best")
        collector.reset(seed)
        for wish in wishes:
            self._wish = wish.astype(np.float32)
            collector.advance(1)
            self.steps += collector.pending
            yield collector.drain()

    def play(self, wishes: Iterable[np.ndarray], seed: int) -> Arrays:
        return joined(list(self.steps_of(wishes, seed)))
