"""Seconds from starting Python to a good score: `kerasrl.auto`, and the peers on their defaults.

A score is the mean of the last ten training episodes, from whichever copies of the env played them.
Peers run PPO on discrete tasks and SAC on continuous ones. Use an otherwise idle machine.
"""

import argparse
import collections
import importlib
import math
import os
import subprocess
import sys
import time
from statistics import geometric_mean, mean, median
from typing import NamedTuple

from workloads import PEERS

PATIENCE = 10  # a peer is stopped at this multiple of our time
LONGEST = 3600.0


class Task(NamedTuple):
    aim: float
    budget: int  # what `auto` is given. The peers' defaults do not depend on one
    peers_run: str


TASKS = {
    "CartPole-v1": Task(475, 50_000, "PPO"),
    "Acrobot-v1": Task(-100, 50_000, "PPO"),
    "LunarLander-v3": Task(200, 200_000, "PPO"),
    "Pendulum-v1": Task(-200, 6000, "SAC"),
    "LunarLanderContinuous-v3": Task(200, 500_000, "SAC"),
}


def train(library: str, name: str, seed: int) -> None:
    """Prints the steps taken, and exits, as soon as the score is reached."""
    module, task = importlib.import_module(library), TASKS[name]
    import gymnasium as gym

    returns = collections.deque(maxlen=10)

    class UntilReached(gym.Wrapper):
        steps, total = 0, 0.0

        def step(self, action):
            result = self.env.step(action)
            UntilReached.steps += 1
            self.total += result[1]
            if result[2] or result[3]:
                returns.append(self.total)
                self.total = 0.0
                if len(returns) == 10 and mean(returns) >= task.aim:
                    print(self.steps, flush=True)
                    os._exit(0)
            return result

    def env():
        return UntilReached(gym.make(name))

    if library == "kerasrl":
        module.auto(env, task.budget, seed=seed).fit(env, task.budget, verbose=0)
    else:
        getattr(module, task.peers_run)("MlpPolicy", env(), seed=seed).learn(10**8)


def timed(python: str, library: str, task: str, seed: int, limit: float) -> tuple[float, float]:
    """Seconds and steps, both infinite if the score was not reached within `limit` seconds."""
    command, began = [python, __file__, "--train", library, task, str(seed)], time.perf_counter()
    try:
        steps = subprocess.check_output(command, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        steps = ""
    return (time.perf_counter() - began, int(steps)) if steps else (math.inf,) * 2


def runs_of(
    python: str, library: str, task: str, seeds: list[int], limit: float
) -> list[tuple[float, float]]:
    """One for each seed, until so many have missed that the median has."""
    runs: list[tuple[float, float]] = []
    for seed in seeds:
        if sum(math.isinf(seconds) for seconds, _ in runs) <= len(seeds) // 2:
            runs.append(timed(python, library, task, seed, limit))
    return runs


def side_by_side(peers_python: str, task: str, seeds: list[int]) -> float:
    """Prints a row for each library. Returns the faster peer's median time over ours.

    That is infinite if both peers were stopped.
    """
    limit, medians = LONGEST, []
    for library in ("kerasrl", *reversed(PEERS)):
        python = peers_python if medians else sys.executable
        seconds, steps = zip(*runs_of(python, library, task, seeds, limit), strict=True)
        missed = f"over {limit:.0f}" if medians else "missed"  # ours ends with its budget
        each = ", ".join(f"{x:.0f}" if x <= limit else missed for x in seconds)
        taken = f"{median(steps):,.0f}" if math.isfinite(median(steps)) else ""
        print(f"| {task} | {library} | {each} | {taken} |", flush=True)
        medians.append(median(seconds))
        limit = min(limit, PATIENCE * medians[0], *medians[1:])  # only the faster peer counts
    return min(medians[1:]) / medians[0] if math.isfinite(medians[0]) else 0.0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", help="a Python that has the peers")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--train", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(*options.train[:2], int(options.train[2]))
    else:
        python = options.peers_python or parser.error("--peers-python is needed")
        print("| Task | Library | Seconds, by seed | Median steps |\n|---|---|---|---|")
        ratios = {task: side_by_side(python, task, options.seeds) for task in options.tasks}
        print("\nTimes sooner:", ", ".join(f"{task} {x:.1f}" for task, x in ratios.items()))
        measured = [x for x in ratios.values() if math.isfinite(x)]
        overall = geometric_mean(measured) if measured and all(measured) else 0
        print(f"Geometric mean of the {len(measured)} that a peer finished: {overall:.1f}")
