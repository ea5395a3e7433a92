"""Times `auto(env, minutes=5)` and tuned peers, from after the imports until a good score.

    python -m benchmarks.solve auto                  # seeds 0 to 2; others are not kept
    python -m benchmarks.solve peers --peers-python .venv-peers/bin/python
    python -m benchmarks.solve table

The score is the mean return of the last ten training episodes. Use an otherwise idle machine.
On the first seed all peers take turns, a second at a time, until one arrives. That one then runs
the other seeds, unless it took over ten minutes. Runs are kept in benchmarks/results/solve.
"""

import contextlib
import itertools
import json
import math
import select
import signal
import subprocess
import sys
import time
from statistics import geometric_mean, median

from benchmarks import keeping
from benchmarks.solvers import AIMS, peers_for

SEEDS, TURN, SLOW, LONGEST = (0, 1, 2), 1.0, 600, 3600
Run = dict[str, float | str]


def race(python: str, names: list[str], task: str, seed: int) -> Run:
    """The first to arrive. Only one process runs at a time, and each has its own clock."""
    with contextlib.ExitStack() as stack:
        runs, imports, spent = {}, {}, dict.fromkeys(names, 0.0)
        for name in names:
            command = [python, "-m", "benchmarks.solvers", name, task, str(seed)]
            began = time.perf_counter()
            runs[name] = run = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0)
            stack.callback(run.wait)
            stack.callback(run.kill)
            run.stdout.readline()  # it has imported, and stops itself
            imports[name] = round(time.perf_counter() - began, 1)
            time.sleep(0.1)
        for name in itertools.cycle(names):
            if min(spent.values()) >= LONGEST:
                return {"name": "none", "seconds": math.inf}
            if spent[name] >= LONGEST:
                continue
            run, began = runs[name], time.perf_counter()
            run.send_signal(signal.SIGCONT)
            has_ended = select.select([run.stdout], [], [], TURN if len(names) > 1 else LONGEST)[0]
            run.send_signal(signal.SIGSTOP)
            spent[name] += time.perf_counter() - began
            if has_ended and (line := run.stdout.readline()):
                times = {"seconds": round(spent[name], 1), "imports": imports[name]}
                return {"name": name} | times | json.loads(line)
            if has_ended:
                print(f"{name} ended short of the score after {spent[name]:.0f} s.", flush=True)
                spent[name] = LONGEST
    raise AssertionError


def measure(side: str, python: str, task: str, seeds: list[int]) -> None:
    names = ["auto"] if side == "auto" else peers_for(task)
    for seed in seeds:
        if not (run := keeping.recorded("solve", f"{task}-{side}").get(seed)):
            run = race(python, names, task, seed)
            if seed in SEEDS:
                keeping.record("solve", f"{task}-{side}", {seed: run})
        print(f"{task}, seed {seed}: {run}", flush=True)
        if side == "peers" and run["seconds"] > SLOW:
            break
        names = names if side == "auto" else [run["name"]]


def table() -> str:
    lines = [
        "| Task | Score | `auto` | Fastest peer | Its seconds | Times sooner |",
        "|---" * 6 + "|",
    ]
    ratios = []
    for task, aim in AIMS.items():
        ours, theirs = (keeping.recorded("solve", f"{task}-{side}") for side in ("auto", "peers"))
        if ours and theirs:
            times = [[run["seconds"] for run in runs.values()] for runs in (ours, theirs)]
            ratios.append(median(times[1]) / median(times[0]))
            each = [", ".join(f"{x:.3g}" if x < math.inf else "missed" for x in t) for t in times]
            cells = task, f"{aim:,}", each[0], theirs[0]["name"], each[1], f"{ratios[-1]:.1f}"
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, f"\nGeometric mean: {all(ratios) and geometric_mean(ratios):.1f}"])


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("side", choices=["auto", "peers", "table"])
    parser.add_argument("--peers-python", help="a Python that has the peers")
    parser.add_argument("--tasks", nargs="+", choices=AIMS, default=list(AIMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    if options.side == "table":
        sys.exit(print(table()))
    python = sys.executable if options.side == "auto" else options.peers_python
    for task in options.tasks:
        measure(
            options.side, python or parser.error("--peers-python is needed"), task, options.seeds
        )
