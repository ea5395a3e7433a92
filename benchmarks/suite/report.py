"""Words an agent's runs on the suite, in Markdown."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks import keeping
from benchmarks.suite.task import Task

RECORDS = keeping.RESULTS / "suite"
PEERS, EARLIER = ("SB3-PPO", "SB3-DQN", "SBX"), "auto-0.2"
Runs = dict[str, list[dict]]  # by task


def runs_in(folder: Path, tasks: dict[str, Task], seeds: Iterable[int] | None = None) -> Runs:
    """Of the tasks that have any."""
    kept = {name: keeping.recorded(folder.resolve(), name) for name in tasks}
    runs = {n: [each[s] for s in seeds or each if s in each] for n, each in kept.items()}
    return {name: each for name, each in runs.items() if each}


def scores_of(tasks: dict[str, Task], runs: Runs) -> dict[str, np.ndarray]:
    return {n: tasks[n].score([run["return"] for run in each]) for n, each in runs.items()}


def report(tasks: dict[str, Task], runs: Runs, peers: dict[str, Runs], earlier: Runs) -> str:
    """The headline figures, and then a row for each task. Every task weighs the same in a mean."""
    if not runs:
        return "There are no runs of these tasks."
    scores = scores_of(tasks, runs)
    lines = _headline(runs, scores)
    if absent := [name for name in tasks if name not in runs]:
        lines.append(f"Left out for want of runs: {', '.join(absent)}.")
    columns = _own_columns(tasks, runs, scores)

    best = {}  # by task: a score, and whose it is
    for label, theirs in peers.items():
        for name, each in scores_of(tasks, theirs).items():
            if name in runs and (name not in best or each.mean() > best[name][0]):
                best[name] = each.mean(), label
    if best:
        both = np.array([(scores[name].mean(), score) for name, (score, _) in best.items()])
        ours, theirs = np.maximum(1 - both, 0).mean(0)
        lines.append(
            f"Mean shortfall from 1 on {len(best)} tasks: {ours:.2f}, "
            f"and the best peer's {theirs:.2f}."
        )
        columns["Best peer"] = {n: f"{score:.2f} ({label})" for n, (score, label) in best.items()}

    before = scores_of(tasks, earlier)
    if changes := {n: scores[n].mean() - before[n].mean() for n in runs if n in before}:
        fallen = ", ".join(name for name, change in changes.items() if change < -0.1)
        lines.append(f"Over 0.1 below {EARLIER}: {fallen or 'none'} of {len(changes)} tasks.")
        columns[f"Change from {EARLIER}"] = {n: f"{change:+.2f}" for n, change in changes.items()}

    rows = [["Task", *columns], ["---"] * (1 + len(columns))]
    rows += [[name, *(column.get(name, "") for column in columns.values())] for name in runs]
    return "\n".join(
        [*(f"- {line}" for line in lines), "", *(f"| {' | '.join(r)} |" for r in rows)]
    )


def _headline(runs: Runs, scores: dict[str, np.ndarray]) -> list[str]:
    every = [run for each in runs.values() for run in each]
    score = np.concatenate(list(scores.values()))
    warned = np.array([bool(run.get("warnings")) for run in every])
    mean = np.mean([each.mean() for each in scores.values()])
    lines = [
        f"Mean score on {len(runs)} tasks: **{mean:.2f}**. Runs under 0.5: {_share(score < 0.5)}.",
        f"Runs with a TrainingWarning: {_share(warned[score < 0.3])} under 0.3, "
        f"and {_share(warned[score > 0.8])} over 0.8.",
        f"One seed trains for {sum(map(_seconds, runs.values())) / 60:.0f} CPU minutes.",
    ]
    if raised := sum("error" in run for run in every):
        lines.append(f"Runs that raised, and score 0: {raised}.")
    return lines


def _own_columns(
    tasks: dict[str, Task], runs: Runs, scores: dict[str, np.ndarray]
) -> dict[str, dict[str, str]]:
    cells = {
        "Steps": lambda n: f"{tasks[n].steps:,}",
        "0 and 1": lambda n: " and ".join(map(_number, tasks[n].ends)),
        "Returns": lambda n: "; ".join(_number(run["return"]) for run in runs[n]),
        "Score": lambda n: f"{scores[n].mean():.2f}",
        "Lowest": lambda n: f"{scores[n].min():.2f}",
        "Warned": lambda n: str(sum(bool(run.get("warnings")) for run in runs[n])),
        "CPU seconds": lambda n: f"{_seconds(runs[n]):.0f}",
    }
    return {title: {name: cell(name) for name in runs} for title, cell in cells.items()}


def _seconds(runs: list[dict]) -> float:
    return np.mean([run["cpu_seconds"] for run in runs if "cpu_seconds" in run] or [0])


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _share(flags: np.ndarray) -> str:
    return f"{flags.sum()} of {flags.size}" + (f" ({flags.mean():.0%})" if flags.size else "")
