"""What an env step and an update cost on this machine, and so how many steps fit into a time."""

import dataclasses
import itertools
import math
from typing import Self

import numpy as np
import tensorflow as tf

from kerasrl.base.stopwatch import Stopwatch
from kerasrl.envs.adapters.copies import Copies
from kerasrl.experiments.survey.probing import Probe
from kerasrl.spaces.task import Task

USUAL_WIDTH = 128
_GLANCE, _MOST_STEPS = 0.05, 200  # the seconds and steps in which an env is timed
_ROWS = 128  # of a batch
_PER_PIXEL = 1000  # multiplications, in the usual convolutions
_PASSES = 32  # one of SAC's updates costs as much as so many bare products of a network's size
ON_POLICY, GREEDY = 1 / 32, 1 / 3  # what PPO's updates cost a step, and one of DQN's, beside SAC's
_BESIDE_A_STEP = 2e-5  # seconds
AMPLE = 200_000  # steps, with which an on-policy agent learns most small tasks
_MOST_PROCESSES, _MOST_UPDATES = 16, 2
_SLOW = 1e-3  # seconds a step, from which a message to a subprocess costs little beside it


@dataclasses.dataclass(frozen=True)
class Costs:
    """In seconds."""

    step: float  # of one env copy
    multiplication: float  # within a product of matrices, on the device that trains
    cores: int
    steps_taken: int = 0  # in order to find out

    @classmethod
    def measured(cls, copies: Copies | None, rng: np.random.Generator) -> Self:
        """Without `copies`, a step is taken for as dear as a team's or a game's usually is."""
        from joblib import cpu_count

        step, taken = _step(copies, rng) if copies else (3e-4, 0)
        return cls(step, _multiplication(), cpu_count(), taken)

    @property
    def is_slow(self) -> bool:
        return self.step > _SLOW

    def update(self, task: Task | None, width: int = USUAL_WIDTH) -> float:
        """One of SAC's."""
        leaves = task.leaves if task else []
        pixels = sum(leaf.column.size for leaf in leaves if leaf.column.side >= 16)
        inputs = sum(leaf.column.size for leaf in leaves) - pixels + (0 if task else 100)
        each_row = (inputs + width) * width + pixels * _PER_PIXEL / 4
        return _PASSES * _ROWS * each_row * self.multiplication


@dataclasses.dataclass(frozen=True)
class Timing:
    """The time that `auto` was given, and what it buys."""

    minutes: float
    costs: Costs
    task: Task | None
    may_copy: bool  # whether the env is an id or a function, and the number of copies is free
    most_steps: int | None

    @property
    def processes(self) -> int:
        return min(self.costs.cores, _MOST_PROCESSES) if self.costs.is_slow and self.may_copy else 1

    @property
    def step(self) -> float:
        """The seconds of one, with the acting and storing."""
        return self.costs.step / self.processes + _BESIDE_A_STEP

    @property
    def is_cheap(self) -> bool:
        """Whether new steps come many times faster than a replay could learn from them."""
        is_ample = self.steps(ON_POLICY) >= AMPLE
        return is_ample and self.steps(ON_POLICY) > 4 * self.steps(1)

    @property
    def width(self) -> int:
        """A wider network costs little beside a slow env, but needs steps to be of use."""
        is_free = self.costs.update(self.task, 2 * USUAL_WIDTH) < self.step / 2
        return USUAL_WIDTH * (2 if is_free and self.steps(1) >= AMPLE / 10 else 1)

    def updates(self, usual: float, size: float) -> float:
        """For each step. Where the env is slow, they take up to a fifth of the time."""
        affordable = self.step / 4 / (size * self.costs.update(self.task, self.width))
        return float(np.clip(affordable, usual, _MOST_UPDATES))

    def steps(self, updates: float) -> int:
        """That fit into the time, with what costs as much as that many of SAC's updates each."""
        fitting = 60 * self.minutes / (self.step + updates * self.costs.update(self.task))
        return int(min(max(fitting, 1), self.most_steps or math.inf))


def _step(copies: Copies, rng: np.random.Generator) -> tuple[float, int]:
    """The median, since first steps and resets are often slow. Also the steps that it took."""
    probe, total, times = Probe(copies), Stopwatch(), list[float]()
    step = copies.step

    def timed(actions: list[np.ndarray]) -> object:
        stopwatch, result = Stopwatch(), step(actions)
        times.append(stopwatch.seconds)
        return result

    vars(copies)["step"], shape = timed, (copies.count, copies.task.action_size)
    wishes = (rng.uniform(-1, 1, shape) for _ in range(math.ceil(_MOST_STEPS / copies.count) + 2))
    try:
        for done, _ in zip(itertools.count(1), probe.steps_of(wishes, int(rng.integers(2**30)))):
            if done > 2 and total.seconds > _GLANCE:
                break
    finally:
        del vars(copies)["step"]
    return float(np.median(times)) / copies.count, probe.steps


def _multiplication() -> float:
    matrix, times = tf.ones([2 * USUAL_WIDTH] * 2), []
    for _ in range(6):
        stopwatch = Stopwatch()
        tf.matmul(matrix, matrix).numpy()
        times.append(stopwatch.seconds)
    return min(times) / (2 * USUAL_WIDTH) ** 3
