"""Trains the presets, and sets their scores beside published ones.

    python -m benchmarks.published dqn-acrobot ppo-hopper    # what is missing of these
    python -m benchmarks.published --table                   # what has been recorded

A stopped run resumes from its checkpoint.
"""

from pathlib import Path
from statistics import mean

import kerasrl
from benchmarks import keeping
from kerasrl import presets

ZOO, CLEANRL, PAPER = "Zoo", "CleanRL", "its paper"
PUBLISHED = {
    "dqn-acrobot": (-77, ZOO),
    "dqn-mountaincar": (-101, ZOO),
    "ppo-lunarlander": (242, ZOO),
    "td3-mountaincarcontinuous": (93, ZOO),
    "ppo-hopper": (2383, CLEANRL),
    "ppo-halfcheetah": (1443, CLEANRL),
    "sac-halfcheetah": (9635, CLEANRL),
    "dqn-pong": (None, None),
    "td7-halfcheetah": (15031, PAPER),
    "td7-hopper": (2948, PAPER),
}
# A run takes an hour or more.
ONE_SEED = ("dqn-pong", "sac-halfcheetah", "td7-halfcheetah", "td7-hopper")


def record(name: str, seeds: list[int], checkpoints: Path) -> None:
    kept, preset = keeping.recorded("published", name), presets.load(name)
    if not (missing := [seed for seed in seeds if seed not in kept]):
        return
    checkpoints /= name
    terms = {"seeds": missing, "episodes": 50, "evaluation_seed": 10_000, "directory": checkpoints}
    compared = kerasrl.compare(
        {name: preset.agent},
        preset.env,
        preset.steps,
        num_envs=preset.num_envs,
        verify=False,
        **terms,
    )
    for (_, seed), run in compared.outcomes.items():
        if not run.error:
            result = {
                "cpu_seconds": round(run.cpu_seconds),
                "return": round(run.figures["return"], 1),
                "steps": run.steps,
                "training_returns": [round(v, 1) if v == v else None for v in run.training_returns],
            }
            keeping.record("published", name, {seed: result})


def recorded(name: str) -> list[dict]:
    """Seeds from 10 up are for tuning."""
    return [run for seed, run in keeping.recorded("published", name).items() if seed < 10]


def table() -> str:
    lines = [
        "| Preset | Task | Steps | Seeds | Mean (range) | Published | In training | CPU minutes |",
        "|---" * 8 + "|",
    ]
    for name, (score, source) in PUBLISHED.items():
        runs = recorded(name)
        if not runs:
            continue
        preset, scores = presets.load(name), [run["return"] for run in runs]
        spread = f" ({min(scores):,.0f} to {max(scores):,.0f})" * (len(runs) > 1)
        cells = [
            *(f"`{name}`", preset.env, f"{preset.steps:,}", str(len(runs))),
            *(f"{mean(scores):,.0f}{spread}", f"{score:,} ({source})" if source else ""),
            f"{mean(run['training_returns'][-1] for run in runs):,.0f}",
            f"{mean(run['cpu_seconds'] for run in runs) / 60:.1f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(name: str, target: str) -> None:
    curves = [{"steps": run["steps"], "return": run["training_returns"]} for run in recorded(name)]
    figure = kerasrl.plot({name: curves}).figure
    figure.set_size_inches(6, 3)
    figure.savefig(target, bbox_inches="tight")


if __name__ == "__main__":
    parser = keeping.parser_of(__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(PUBLISHED)}")
    parser.add_argument(
        "--seeds", nargs="+", type=int, help="default: 0 1 2, and 0 for SAC and TD7"
    )
    parser.add_argument("--checkpoints", type=Path, default=Path("runs"))
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--curve", nargs=2, metavar=("NAME", "PICTURE"), help="of recorded runs")
    options = parser.parse_args()
    if options.curve:
        draw(*options.curve)
    for name in () if options.table or options.curve else options.names or PUBLISHED:
        record(
            name, options.seeds or [0, 1, 2][: 1 if name in ONE_SEED else 3], options.checkpoints
        )
    print(table())
