"""Runs kerasrl, Stable-Baselines3 and SBX in turn, each in a process of its own.

Use an otherwise idle machine. `make benchmark` installs the peers and runs this.
Runs replace those in benchmarks/results/speed. Without `--peers-python`, it prints those.
"""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median
from subprocess import PIPE

from benchmarks import keeping
from benchmarks.workloads import FIRST_FIVE, LAPS, WORKLOADS


def measure(commands: dict[str, list[str]], lap: int) -> dict[str, tuple[float, float, float]]:
    """For each library: steps per second, seconds to the first update, and peak megabytes.

    The libraries take turns lap by lap, so that a slow spell of the machine hits all alike.
    """
    runs, reports = {}, {}
    with contextlib.ExitStack() as stack:
        for turn in range(LAPS + 2):
            for library, command in commands.items():
                if turn == 0:
                    run = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
                    runs[library] = stack.enter_context(run)
                else:
                    time.sleep(0.05)  # lets the last library's threads go idle
                    print(file=runs[library].stdin, flush=True)
                line = runs[library].stdout.readline() or sys.exit(f"{library} failed.")
                reports.setdefault(library, []).append(json.loads(line))
    steps = LAPS * lap
    return {
        library: (
            round(steps / sum(report["seconds"] for report in laps), 1),
            round(first["seconds"], 2),
            round(laps[-1]["megabytes"]),
        )
        for library, (first, _, *laps) in reports.items()
    }


def record(workload: str, peers_python: str, repeats: int) -> None:
    script, work = str(Path(__file__).with_name("workloads.py")), WORKLOADS[workload]
    commands = {"kerasrl": [sys.executable, script, "kerasrl", workload]}
    commands |= {peer: [peers_python, script, peer, workload] for peer in work.peers}
    if work.prioritized:  # no peer has it
        commands["kerasrl, uniform"] = [sys.executable, script, "kerasrl", "dqn"]
    for repeat in range(repeats):
        keeping.record("speed", workload, {repeat: measure(commands, work.lap)})


def table() -> str:
    heads = "Workload", "Steps/s", "Fastest other", "Its steps/s", "Ratio", "First update, s", "MB"
    lines, ratios = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"], {}
    for workload in WORKLOADS:
        if not (runs := list(keeping.recorded("speed", workload).values())):
            continue
        medians = {
            name: [median(each) for each in zip(*(run[name] for run in runs), strict=True)]
            for name in runs[0]
        }
        ours, best = medians.pop("kerasrl"), max(medians, key=medians.__getitem__)
        theirs, ratios[workload] = medians[best], ours[0] / medians[best][0]
        lines.append(
            f"| {workload} | {ours[0]:,.0f} | {best} | {theirs[0]:,.0f} | {ratios[workload]:.2f} | "
            f"{ours[1]:.1f} and {theirs[1]:.1f} | {ours[2]:,.0f} and {theirs[2]:,.0f} |"
        )
    if set(FIRST_FIVE) <= set(ratios):
        mean = geometric_mean(ratios[workload] for workload in FIRST_FIVE)
        lines.append(f"\nGeometric mean of the first five: {mean:.2f}")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("--peers-python", help="a Python that has the peers")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    for workload in options.workloads if options.peers_python else ():
        record(workload, options.peers_python, options.repeats)
    print(table())
