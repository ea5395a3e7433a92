"""What each feature costs, on a small and a large input, beside a yardstick.

    python -m benchmarks.features kerasrl             # or only some, as in: kerasrl masks logs
    .venv-peers/bin/python -m benchmarks.features peers
    python -m benchmarks.features table

Each case is run once to warm up, and then timed three times. Use an otherwise idle machine.
Results replace those in benchmarks/results/features.
"""

import importlib
import timeit
from collections.abc import Callable
from statistics import median

from benchmarks import keeping

# The unit, the small and the large size, what is sized, and the yardstick.
FEATURES = {
    "flat": ("step", 8, 512, "inputs", "SB3 PPO"),
    "memory": ("step", 8, 512, "inputs", "sb3-contrib RecurrentPPO"),
    "masks": ("step", 10, 1000, "options", "sb3-contrib MaskablePPO"),
    "images": ("step", 36, 84, "pixels a side", "SB3 PPO"),
    "sets": ("step", 8, 128, "items", "As many flat inputs"),
    "graphs": ("step", 8, 128, "nodes", "As many flat inputs"),
    "items": ("step", 8, 128, "items to pick", "As many flat inputs"),
    "games": ("step", 9, 42, "squares", "The bare env"),
    "teams": ("step", 3, 10, "agents", "The bare env"),
    "envpool": ("step", 16, 1024, "envs", "The bare env"),
    "logs": ("update", 10_000, 1_000_000, "rows", "d3rlpy IQL"),
    "reading logs": ("row", 10_000, 1_000_000, "rows", "d3rlpy MDPDataset"),
    "tables": ("row", 10_000, 300_000, "rows", "pandas read_csv"),
    "evaluate": ("step", 10, 300, "episodes", "SB3 evaluate_policy"),
    "compare": ("step", 10, 100, "episodes", "The bare env"),
    "checkpoints": ("row", 10_000, 300_000, "rows", "NumPy savez"),
    "act": ("call", 1, 1024, "rows", "SB3 predict"),
    "SavedModel": ("call", 1, 1024, "rows", "SB3 predict"),
    "ONNX": ("call", 1, 1024, "rows", "SB3 predict"),
}
Job = tuple[Callable[[], object], int]  # what to time, and the units that one call does


def measure(side: str, names: list[str]) -> None:
    module = importlib.import_module(f"benchmarks.features_{'ours' if side == 'kerasrl' else side}")
    for column, makers in module.JOBS.items():
        for name in (name for name in names if name in makers):
            for size in FEATURES[name][1:3]:
                job, units = makers[name](size)
                times = [1e6 * t / units for t in timeit.repeat(job, number=1, repeat=4)]
                run = {
                    "warm-up": float(f"{times[0]:.3g}"),
                    "µs": [float(f"{t:.3g}") for t in times[1:]],
                }
                keeping.record("features", f"{name}-{column}", {size: run})
                print(name, column, size, run, flush=True)


def table() -> str:
    lines = ["| Feature | Sizes | µs for each | Yardstick | Its µs |", "|---" * 5 + "|"]
    for name, (unit, *sizes, sized, yardstick) in FEATURES.items():
        ours, theirs = (
            ", ".join(
                f"{median(run['µs']):,g}" for run in keeping.recorded("features", file).values()
            )
            for file in (f"{name}-kerasrl", f"{name}-yardstick")
        )
        both = " and ".join(f"{size:,}" for size in sizes)
        lines.append(f"| {name} | {both} {sized} | {unit}: {ours} | {yardstick} | {theirs} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("side", choices=["kerasrl", "peers", "table"])
    parser.add_argument("features", nargs="*", default=list(FEATURES))
    options = parser.parse_args()
    print(table()) if options.side == "table" else measure(options.side, options.features)
