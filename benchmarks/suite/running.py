"""Trains kerasrl's agents on tasks, and keeps each run as it ends."""

import dataclasses
import functools
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np

import kerasrl
from benchmarks import keeping
from benchmarks.suite.task import FIRST_EPISODE, Task
from kerasrl.base.seeding import seeded_globals


@dataclasses.dataclass(frozen=True)
class Units:
    """What a task's rewards and observations are multiplied by. Scores stay in its own units."""

    rewards: float = 1.0
    observations: float = 1.0

    def of(self, task: Task) -> str | Callable[[], gym.Env]:
        return task.env if self == Units() else functools.partial(self._wrapped, task)

    def label(self, name: str) -> str:
        return name + "".join(f"-{k}-x{v:g}" for k, v in vars(self).items() if v != 1)

    def _wrapped(self, task: Task) -> gym.Env:
        env = task.make()
        if (factor := self.observations) != 1:
            space = env.observation_space
            space = gym.spaces.Box(factor * space.low, factor * space.high, dtype=space.dtype)
            env = gym.wrappers.TransformObservation(env, lambda seen: factor * seen, space)
        return gym.wrappers.TransformReward(env, lambda reward: self.rewards * reward)


def one_run(make: Callable, task: Task, seed: int, units: Units) -> dict:
    """`make(env, steps, seed=seed)` gives the agent. Only TrainingWarnings are kept."""
    env, began, run = units.of(task), time.process_time(), {"return": np.nan}
    with warnings.catch_warnings(record=True) as caught, seeded_globals(seed):
        warnings.simplefilter("always", kerasrl.TrainingWarning)
        try:
            agent = make(env, task.steps, seed=seed)
            agent.fit(env, task.steps, verbose=0)
            run["cpu_seconds"] = round(time.process_time() - began)
            score = kerasrl.evaluate(agent, env, task.episodes, seed=FIRST_EPISODE)
            run["return"] = score.mean / units.rewards
        except Exception as error:  # the other runs go on
            traceback.print_exc()
            run["error"] = f"{type(error).__name__}: {error}"
    ours = (each for each in caught if issubclass(each.category, kerasrl.TrainingWarning))
    return run | {"warnings": [str(each.message) for each in ours]}


def train(
    make: Callable,
    tasks: dict[str, Task],
    seeds: Iterable[int],
    folder: Path,
    units: Units | None = None,
    processes: int = 1,
) -> None:
    """Adds to `folder` the runs that it lacks, and those that raised."""

    def job(task: Task, seed: int) -> tuple[Task, int, dict]:
        return task, seed, one_run(make, task, seed, units or Units())

    folder = folder.resolve()
    kept = {name: keeping.recorded(folder, name) for name in tasks}
    wanted = [(task, seed) for seed in seeds for task in tasks.values()]
    missing = [(t, s) for t, s in wanted if s not in kept[t.name] or "error" in kept[t.name][s]]
    print(f"{len(wanted) - len(missing)} of {len(wanted)} runs are in {folder}.", flush=True)
    parallel = joblib.Parallel(processes, return_as="generator_unordered", batch_size=1)
    for task, seed, run in parallel(joblib.delayed(job)(*each) for each in missing):
        keeping.record(folder, task.name, {seed: run})
        print(f"{task.name}, seed {seed}: {task.score(run['return']):.2f} {run}", flush=True)
