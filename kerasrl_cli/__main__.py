"""Reads the command line, and turns errors into exit codes."""

import argparse
import sys
import traceback
from collections.abc import Sequence

_ENV = "a Gymnasium id, module:id for one that a package registers, or module:function"
_POLICY = (
    "a .keras, .onnx or .tflite file, the directory of a run or a SavedModel, module:function for "
    "a rule, or random"
)
_CODES = """exit codes:
  0    done
  1    the run or a check failed
  2    the command, a setting or a file is wrong
  3    evaluate: the return is below --at-least; train --fail-if-worse: the baseline won
  130  interrupted; the same train or tune command resumes"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "kerasrl",
        description="Reinforcement learning for Keras 3.",
        epilog=_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--traceback", action="store_true", help="show the traceback of an error")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    train = command("train", "Train an agent. The same command resumes a stopped run.")
    train.add_argument("agent", help="auto, an algorithm such as PPO, or a preset")
    train.add_argument("env", nargs="?", help=f"{_ENV}; a preset has its own")
    train.add_argument("--out", required=True, help="the directory of this run")
    train.add_argument(
        "--steps", type=float, help="the total env steps; a larger number extends the run"
    )
    train.add_argument(
        "--minutes",
        type=float,
        help="the total training time; with --steps too, the first to run out ends the run",
    )
    train.add_argument(
        "--num-envs", type=int, help="the number of parallel envs, per worker if there are workers"
    )
    train.add_argument("--workers", type=int, help="the number of Ray workers")
    train.add_argument(
        "--checkpoint-every", type=float, default=50_000, metavar="STEPS", help="default: 50000"
    )
    train.add_argument(
        "--validate",
        nargs="?",
        const=True,
        metavar="ENV",
        help="after each epoch, log the val_ metrics of this env; by default the training env",
    )
    train.add_argument("--validation-episodes", type=int, metavar="N", help="default: 10")
    train.add_argument(
        "--fail-if-worse",
        action="store_true",
        help="exit with 3 if the agent is worse than the baseline",
    )

    compare = command("compare", "Train or score several agents on each seed, and print a table.")
    compare.add_argument("env", help=_ENV)
    compare.add_argument(
        "candidates",
        nargs="+",
        metavar="CANDIDATE",
        help=f"to train: auto, PPO or 'PPO(gamma=0.98)'. To score: {_POLICY}",
    )
    compare.add_argument("--steps", type=float, help="env steps for each run")
    compare.add_argument("--minutes", type=float, help="training time for each run")
    compare.add_argument("--seeds", type=int, default=5, help="default: 5")
    compare.add_argument(
        "--episodes", type=int, default=20, help="evaluation episodes for each run; default: 20"
    )
    compare.add_argument("--out", help="a directory for the runs, so that the same command resumes")

    tune = command("tune", "Search around auto's hyperparameters. The same command continues.")
    tune.add_argument("env", help=_ENV)
    tune.add_argument("--out", required=True, help="the directory of this search")
    tune.add_argument("--steps", type=float, help="env steps for each run")
    tune.add_argument("--minutes", type=float, help="training time for each run")
    tune.add_argument(
        "--trials", type=int, default=20, help="default: 20; 17 more runs check the result"
    )
    tune.add_argument(
        "--space",
        action="append",
        default=[],
        metavar="NAME=RANGE",
        help=(
            "a hyperparameter to search, in place of the default ones: a range, such as "
            "gamma=0.9,0.999, or a list, such as 'n_step=[1,3,5]'; may be repeated"
        ),
    )
    tune.add_argument(
        "--episodes", type=int, default=20, help="evaluation episodes for each run; default: 20"
    )

    for each in (train, tune):
        _add_agent_flags(each)
    for each in (compare, tune):
        each.add_argument(
            "--no-verify",
            dest="verify",
            action="store_false",
            help="use stored runs and other processes without checking that the env is the same",
        )
        each.add_argument("--processes", type=int, help="default: one for each core")

    evaluate = command("evaluate", "Print the scores of an agent or an export, as JSON.")
    record = command("record", "Save an agent's play as a video or a Minari dataset.")
    export = command("export", "Write a saved agent's policy, for use without kerasrl.")
    evaluate.add_argument("agent", help=_POLICY)
    for each in (record, export):
        each.add_argument("agent", help="a .keras file, or the directory of a run")
    for each, episodes in ((evaluate, 10), (record, 1)):
        each.add_argument("env", help=_ENV)
        each.add_argument("--episodes", type=int, help=f"default: {episodes}")
        each.set_defaults(default_episodes=episodes)
        each.add_argument("--seed", type=int, default=0, help="the seed of the first episode")
        each.add_argument(
            "--explore",
            action="store_true",
            help="explore as in training, instead of acting deterministically",
        )
    evaluate.add_argument(
        "--at-least",
        type=float,
        metavar="RETURN",
        help="exit with 3 if the mean return is below this",
    )
    target = record.add_mutually_exclusive_group(required=True)
    target.add_argument("--video", metavar="FILE", help="an .mp4 or .gif file")
    target.add_argument("--minari", metavar="ID", help="a new local dataset, such as mine/a-v0")
    export.add_argument("path", help="a .tflite or .onnx file, or a directory for a SavedModel")
    command("presets", "List the presets.")
    command("check", "Print the versions and devices, and train briefly to test the installation.")
    return top


def _add_agent_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--algorithm", help="an algorithm such as SAC, in place of the one that auto chooses"
    )
    command.add_argument("--seed", type=int, help="default: 0")
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help=(
            "a hyperparameter, such as gamma=0.98 or 'learning_rate=Linear(3e-4, 0)'; may be "
            "repeated"
        ),
    )
    command.add_argument(
        "--baseline",
        metavar="POLICY",
        help=f"a policy to compare with, which auto also learns from: {_POLICY}",
    )
    command.add_argument(
        "--keep-best",
        action=argparse.BooleanOptionalAction,
        help="end with the best policy and not the last, as auto does by default",
    )


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        from kerasrl_cli import commands

        try:
            return getattr(commands, options.command)(options) or 0
        except Exception as error:
            if options.traceback:
                traceback.print_exc()
            is_usage = isinstance(error, commands.UsageError)
            kind = "" if is_usage else f"{type(error).__name__}: "
            print(f"kerasrl {options.command}: {kind}{error}", file=sys.stderr)
            if not (is_usage or options.traceback):
                print("To see where, run: kerasrl --traceback ...", file=sys.stderr)
            return 2 if is_usage else 1
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
