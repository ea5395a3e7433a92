"""Compares agents over many tasks, each scored 0 at random play and 1 at its reference.

    python -m benchmarks.suite discrete DQN PPO
    python -m benchmarks.suite continuous SAC TQC --tasks Pendulum Heating --seeds 5
    python -m benchmarks.suite discrete              # only the two ends of each scale

The same command goes on where it stopped. After editing kerasrl itself, give a new `--directory`.
For candidates with settings, call `run` with a dict as `kerasrl.compare` takes it.
"""

import argparse
import dataclasses
import functools
import re
from pathlib import Path

import numpy as np

import kerasrl
from benchmarks.everyday_envs import Fares, Heating, Inventory
from benchmarks.learning import env_named
from kerasrl.base.settings import refuse_unknown
from kerasrl.comparing import statistics

# The episodes behind a scale. A rule's lead over random play can be small beside their noise.
RANDOM_EPISODES, RULE_EPISODES = 30, 300


@dataclasses.dataclass(frozen=True)
class Task:
    env: object
    steps: int
    reference: float | None = None  # by default, the score of the env's rule of thumb

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """The scores that count as 0 and 1."""
        if self.reference is not None:
            return kerasrl.evaluate("random", self.env, RANDOM_EPISODES).mean, self.reference
        policies = ("random", self.env.rule)
        return tuple(kerasrl.evaluate(each, self.env, RULE_EPISODES).mean for each in policies)


SUITES = {
    "discrete": {
        "CartPole": Task("CartPole-v1", 30_000, 500),
        "Acrobot": Task("Acrobot-v1", 50_000, -80),
        "MountainCar": Task("MountainCar-v0", 120_000, -105),
        "LunarLander": Task("LunarLander-v3", 150_000, 240),
        "Taxi": Task("Taxi-v4", 50_000, 7.9),
        "DoorKey": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 0.96),
        "Breakout": Task(env_named("MinAtar-Breakout"), 500_000, 20),
        "Inventory": Task(Inventory, 50_000),
    },
    "continuous": {
        "Pendulum": Task("Pendulum-v1", 6000, -140),
        "InvertedPendulum": Task("InvertedPendulum-v5", 8000, 1000),
        "MountainCarContinuous": Task("MountainCarContinuous-v0", 30_000, 93),
        "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 30_000, 260),
        "Hopper": Task("Hopper-v5", 100_000, 2100),
        "HalfCheetah": Task("HalfCheetah-v5", 100_000, 7000),
        "BipedalWalker": Task("BipedalWalker-v3", 150_000, 300),
        "Heating": Task(Heating, 20_000),
        "Fares": Task(Fares, 20_000),
    },
}


def run(candidates: dict, tasks: dict[str, Task], directory: Path, seeds=3, **options) -> dict:
    """Each candidate's scaled scores, [tasks, seeds]. `options` go to `kerasrl.compare`."""
    random, reference = np.transpose([task.scale for task in tasks.values()])
    results = []
    for name, task in tasks.items():
        print(name, flush=True)
        place = Path(directory) / name
        results.append(
            kerasrl.compare(
                candidates, task.env, task.steps, seeds=seeds, directory=place, **options
            )
        )
    return {
        name: statistics.scaled(np.array([r.scores[name] for r in results]), random, reference)
        for name in results[0].scores
    }


def table(tasks: dict[str, Task], scores: dict) -> str:
    """Interquartile means with 95% intervals, in Markdown. The first candidate is the baseline."""
    names = [re.sub(r"([^\w ])", r"\\\1", " ".join(name.split())) for name in scores]
    rows = [["Task", "Steps", "Random", "Reference", *names], ["---"] * (4 + len(names))]
    for i, (name, task) in enumerate(tasks.items()):
        ends = (f"{end:,.5g}" for end in task.scale)
        rows.append([name, f"{task.steps:,}", *ends, *(_iqm(s[[i]]) for s in scores.values())])
    if scores:
        rows.append(["**All**", "", "", "", *map(_iqm, scores.values())])
    if len(scores) > 1:
        first, *others = scores.values()
        leads = (_worded(statistics.difference(each, first)) for each in others)
        wins = (f"{statistics.probability_of_beating(each, first):.0%}" for each in others)
        rows.append([f"Lead over {names[0]}", *[""] * 4, *leads])
        rows.append([f"Chance to beat {names[0]}", *[""] * 4, *wins])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _iqm(scores: np.ndarray) -> str:
    failed = np.isnan(scores).sum()
    return _worded(statistics.interquartile_mean(scores)) + f", {failed} failed" * bool(failed)


def _worded(estimate: statistics.Estimate) -> str:
    value, low, high = estimate
    return f"{value:.2f}" + ("" if np.isnan(low) else f" ({low:.2f} to {high:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("agents", nargs="*", help="such as DQN, each with its defaults")
    parser.add_argument("--tasks", nargs="+", help="by default all of the suite")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--directory", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    suite = SUITES[options.suite]
    refuse_unknown(options.tasks or (), suite, "This suite", "task")
    refuse_unknown(options.agents, kerasrl.__all__, "kerasrl", "agent")
    tasks = {name: suite[name] for name in options.tasks or suite}
    agents = {name: getattr(kerasrl, name) for name in options.agents}
    scores = agents and run(
        agents, tasks, options.directory, options.seeds, processes=options.processes
    )
    print(table(tasks, scores))


if __name__ == "__main__":
    main()
