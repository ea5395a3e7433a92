"""Scores agents over many tasks, each from 0 at trivial play to 1 at its reference.

    python -m benchmarks.suite quick auto --seeds 10             # tune on seeds from 10 up
    python -m benchmarks.suite tuning SAC TQC --tasks Pendulum Heating --seeds 10 11
    python -m benchmarks.suite tuning trials:wide --tasks Golf   # wide(env, steps, seed) -> agent
    python -m benchmarks.suite tuning auto --tasks CartPole --rewards 1000    # in other units
    python -m benchmarks.suite test auto --record      # keeps the runs in benchmarks/results/suite
    python -m benchmarks.suite test auto --recorded    # the report of those, with no training

The same command goes on where it stopped. Without `--record`, an edit to kerasrl, the suite or your
function's file starts anew. With it, delete the runs that you want to replace.
"""

import hashlib
import inspect
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path

import kerasrl
from benchmarks import keeping
from benchmarks.suite.parts import PARTS
from benchmarks.suite.report import EARLIER, PEERS, RECORDS, report, runs_in
from benchmarks.suite.running import Units, train
from kerasrl.base.settings import refuse_unknown

THREADS = ("TF_NUM_INTRAOP", "TF_NUM_INTEROP", "OMP_NUM", "OPENBLAS_NUM")


def maker(name: str) -> Callable:
    if ":" in name:
        return pkgutil.resolve_name(name)
    refuse_unknown([name], kerasrl.__all__, "kerasrl", "agent")
    kind = getattr(kerasrl, name)
    return kind if name == "auto" else lambda env, steps, seed: kind(seed=seed)


def digest(make: Callable) -> str:
    """Of the code that a run depends on."""
    folders = Path(kerasrl.__file__).parent, Path(__file__).parents[1]
    paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    paths.append(Path(inspect.getfile(getattr(make, "func", make))))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def main() -> None:
    parser = keeping.parser_of(__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("agents", nargs="+", help="auto, such as DQN, or module:function")
    parser.add_argument("--tasks", nargs="+", help="by default all of the part")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    for name in ("--rewards", "--observations"):
        parser.add_argument(name, type=float, default=1.0, help="multiplies them")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--record", action="store_true")
    either.add_argument("--recorded", action="store_true")
    either.add_argument("--directory", type=Path, default=Path("runs/suite"))
    parser.add_argument("--processes", type=int, default=-1, help="by default one for each core")
    options = parser.parse_args()
    os.environ.update({f"{name}_THREADS": "1" for name in THREADS})

    part, units = PARTS[options.part], Units(options.rewards, options.observations)
    refuse_unknown(options.tasks or (), part, "This part", "task")
    tasks = {name: part[name] for name in options.tasks or part}
    peers = {label: runs_in(RECORDS / label, tasks) for label in PEERS}
    for name in options.agents:
        label = units.label(name.replace(":", "-"))
        folder = RECORDS / label
        if not options.recorded:
            make = maker(name)
            if not options.record:
                folder = options.directory / f"{label}-{digest(make)}"
            train(make, tasks, options.seeds, folder, units, options.processes)
        runs = runs_in(folder, tasks, options.seeds)
        print(f"\n## {label}\n\n{report(tasks, runs, peers, runs_in(RECORDS / EARLIER, tasks))}")


if __name__ == "__main__":
    main()
