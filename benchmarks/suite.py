"""Compares agents over many tasks, each scored 0 at random play and 1 at its reference.

    python -m benchmarks.suite discrete auto DQN PPO
    python -m benchmarks.suite continuous SAC TQC --tasks Pendulum Heating --seeds 5
    python -m benchmarks.suite discrete auto --tasks CartPole --rewards 1000    # in other units
    python -m benchmarks.suite all auto --record      # keeps the runs in benchmarks/results/suite
    python -m benchmarks.suite all auto SBX --recorded    # the table of those, with no training

The same command goes on where it stopped. After editing a task, give a new `--directory`.
For candidates with settings, call `run` with a dict as `kerasrl.compare` takes it.
"""

import dataclasses
import functools
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

import kerasrl
from benchmarks import keeping
from benchmarks.suite_tasks import SUITES, Task
from kerasrl.base.settings import refuse_unknown
from kerasrl.evaluation import statistics

# The episodes behind a scale. A rule's lead over random play can be small beside their noise.
RANDOM_EPISODES, RULE_EPISODES = 30, 300


@functools.cache
def scale(task: Task) -> tuple[float, float]:
    """The scores that count as 0 and 1."""
    if task.reference is not None:
        return kerasrl.evaluate("random", task.env, RANDOM_EPISODES).mean, task.reference
    policies = ("random", task.env.rule)
    return tuple(kerasrl.evaluate(each, task.env, RULE_EPISODES).mean for each in policies)


@dataclasses.dataclass(frozen=True)
class Units:
    """What a task's rewards and observations are multiplied by. Scores stay in its own units."""

    rewards: float = 1.0
    observations: float = 1.0

    def of(self, env):
        return env if self == Units() else functools.partial(self._wrapped, env)

    def label(self, name: str) -> str:
        return name + "".join(f", {k} x{v:g}" for k, v in vars(self).items() if v != 1)

    def _wrapped(self, env) -> gym.Env:
        env = gym.make(env) if isinstance(env, str) else env()
        if (factor := self.observations) != 1:
            space = env.observation_space
            space = gym.spaces.Box(factor * space.low, factor * space.high, dtype=space.dtype)
            env = gym.wrappers.TransformObservation(env, lambda seen: factor * seen, space)
        return gym.wrappers.TransformReward(env, lambda reward: self.rewards * reward)


def run(
    candidates: dict,
    tasks: dict[str, Task],
    directory: Path,
    seeds=3,
    units=None,
    record=False,
    **options,
) -> dict:
    """Each candidate's scaled scores, [tasks, seeds]. `options` go to `kerasrl.compare`."""
    units, returns = units or Units(), {}
    for name, task in tasks.items():
        print(label := units.label(name), flush=True)
        options = (
            {"verify": False} | options | {"seeds": seeds, "directory": Path(directory) / label}
        )
        result = kerasrl.compare(candidates, units.of(task.env), task.steps, **options)
        for candidate, scores in result.scores.items():
            returns.setdefault(candidate, []).append(scores / units.rewards)
        for (candidate, seed), outcome in result.outcomes.items() if record else ():
            kept = {
                "return": outcome.figures.get("return", np.nan) / units.rewards,
                "cpu_seconds": round(outcome.cpu_seconds),
                "warnings": outcome.warnings,
            }
            keeping.record(_folder(units.label(candidate)), name, {seed: kept})
    return {name: _scaled(tasks, found) for name, found in returns.items()}


def recorded(label: str, tasks: dict[str, Task]) -> np.ndarray:
    found = {task: list(keeping.recorded(_folder(label), task).values()) for task in tasks}
    if len(set(map(len, found.values()))) > 1 or not all(found.values()):
        counts = ", ".join(f"{task} {len(runs)}" for task, runs in found.items())
        sys.exit(f"Each task needs as many runs of {label} as the others, but has: {counts}.")
    minutes = sum(np.mean([run["cpu_seconds"] for run in runs]) for runs in found.values()) / 60
    print(f"One seed of {label} took {minutes:.0f} CPU minutes.")
    return _scaled(tasks, [[run["return"] for run in runs] for runs in found.values()])


def _folder(label: str) -> str:
    return f"suite/{re.sub(',? ', '-', label)}"


def _scaled(tasks: dict[str, Task], returns: list) -> np.ndarray:
    return statistics.scaled(np.array(returns), *np.transpose([scale(t) for t in tasks.values()]))


def table(tasks: dict[str, Task], scores: dict) -> str:
    """Interquartile means with 95% intervals, in Markdown. The first candidate is the baseline."""
    names = [re.sub(r"([^\w ])", r"\\\1", " ".join(name.split())) for name in scores]
    rows = [["Task", "Steps", "Random", "Reference", *names], ["---"] * (4 + len(names))]
    for i, (name, task) in enumerate(tasks.items()):
        ends = (f"{end:,.5g}" for end in scale(task))
        rows.append([name, f"{task.steps:,}", *ends, *(_iqm(s[[i]]) for s in scores.values())])
    if scores:
        rows.append(["**All**", "", "", "", *map(_iqm, scores.values())])
    if len(scores) > 1:
        first, *others = scores.values()
        shared = min(each.shape[1] for each in scores.values())  # a lead pairs the seeds
        ours, *theirs = (_counted(each)[:, :shared] for each in scores.values())
        leads = (_worded(statistics.difference(each, ours)) for each in theirs)
        wins = (f"{statistics.probability_of_beating(each, first):.0%}" for each in others)
        rows.append([f"Lead over {names[0]}", *[""] * 4, *leads])
        rows.append([f"Chance to beat {names[0]}", *[""] * 4, *wins])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _counted(scores: np.ndarray) -> np.ndarray:
    """A run that failed counts as random play, or as the task's lowest run if that is lower."""
    return np.where(np.isnan(scores), np.fmin.reduce(scores, 1, keepdims=True, initial=0), scores)


def _iqm(scores: np.ndarray) -> str:
    failed = np.isnan(scores).sum()
    return _worded(statistics.interquartile_mean(_counted(scores))) + f", {failed} failed" * bool(
        failed
    )


def _worded(estimate: statistics.Estimate) -> str:
    value, low, high = estimate
    return f"{value:.2f}" + ("" if np.isnan(low) else f" ({low:.2f} to {high:.2f})")


def main() -> None:
    parser = keeping.parser_of(__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("agents", nargs="*", help="auto, or such as DQN, each with its defaults")
    parser.add_argument("--tasks", nargs="+", help="by default all of the suite")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0, help="tune on 10 and up")
    for name in ("--rewards", "--observations"):
        parser.add_argument(name, type=float, default=1.0, help="multiplies them")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--record", action="store_true")
    either.add_argument("--recorded", action="store_true")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--directory", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    suite = SUITES[options.suite]
    refuse_unknown(options.tasks or (), suite, "This suite", "task")
    tasks = {name: suite[name] for name in options.tasks or suite}
    units = Units(options.rewards, options.observations)
    if options.recorded:
        scores = {name: recorded(name, tasks) for name in map(units.label, options.agents)}
    else:
        refuse_unknown(options.agents, kerasrl.__all__, "kerasrl", "agent")
        agents = {name: getattr(kerasrl, name) for name in options.agents}
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        how = options.directory, seeds, units, options.record
        scores = agents and run(agents, tasks, *how, processes=options.processes)
    print(table(tasks, scores))


if __name__ == "__main__":
    main()
