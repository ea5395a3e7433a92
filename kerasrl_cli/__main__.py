"""Reads the command line, and turns errors into exit codes."""

import argparse
import sys
import traceback
from collections.abc import Sequence

_ENV = "a Gymnasium id, or module:function for a function that makes an env"
_CODES = """exit codes:
  0    done
  1    the run or a check failed
  2    the command, a setting or a file is wrong
  3    evaluate: the return is below --at-least
  130  interrupted; the same train command resumes"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "kerasrl",
        description="Reinforcement learning for Keras 3.",
        epilog=_CODES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--traceback", action="store_true", help="show where an error was raised")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    train = command("train", "Train an agent. The same command resumes a stopped run.")
    train.add_argument("agent", help="auto, an algorithm such as PPO, or a preset")
    train.add_argument("env", nargs="?", help=f"{_ENV}; a preset has its own")
    train.add_argument("--out", required=True, help="the directory of this run")
    train.add_argument("--steps", type=float, help="in all; a larger number extends the run")
    train.add_argument("--minutes", type=float, help="likewise; with both, the first ends the run")
    train.add_argument("--seed", type=int, help="default: 0")
    train.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a setting, such as gamma=0.98 or 'learning_rate=Linear(3e-4, 0)'; may be repeated",
    )
    train.add_argument("--num-envs", type=int, help="copies of the env, in each worker if any")
    train.add_argument("--workers", type=int, help="Ray processes")
    train.add_argument(
        "--checkpoint-every", type=float, default=50_000, metavar="STEPS", help="default: 50000"
    )

    compare = command("compare", "Train or score several agents on each seed, and print a table.")
    compare.add_argument("env", help=_ENV)
    compare.add_argument(
        "candidates",
        nargs="+",
        metavar="CANDIDATE",
        help="to train: auto, PPO or 'PPO(gamma=0.98)'. To score: random, a .keras file, the "
        "directory of a run or an export, or module:function for a rule",
    )
    compare.add_argument("--steps", type=float, help="of each training")
    compare.add_argument("--minutes", type=float, help="of each training")
    compare.add_argument("--seeds", type=int, default=5, help="default: 5")
    compare.add_argument("--episodes", type=int, default=20, help="that score a run; default: 20")
    compare.add_argument("--out", help="a directory, so that the same command does what remains")
    compare.add_argument(
        "--no-verify",
        dest="verify",
        action="store_false",
        help="use stored runs and other processes without checking that the env is the same",
    )
    compare.add_argument("--processes", type=int, help="default: one for each core")

    evaluate = command("evaluate", "Print a saved agent's scores, as JSON.")
    record = command("record", "Save an agent's play as a video or a Minari dataset.")
    export = command("export", "Write a saved agent's policy, for use without kerasrl.")
    for each in (evaluate, record, export):
        each.add_argument("agent", help="a .keras file, or the directory of a run")
    for each, episodes in ((evaluate, 10), (record, 1)):
        each.add_argument("env", help=_ENV)
        each.add_argument("--episodes", type=int, help=f"default: {episodes}")
        each.set_defaults(default_episodes=episodes)
        each.add_argument("--seed", type=int, default=0, help="of the first episode")
        each.add_argument("--explore", action="store_true", help="act as in training")
    evaluate.add_argument("--at-least", type=float, metavar="RETURN", help="or exit with 3")
    target = record.add_mutually_exclusive_group(required=True)
    target.add_argument("--video", metavar="FILE", help="an .mp4 or .gif file")
    target.add_argument("--minari", metavar="ID", help="a new local dataset, such as mine/a-v0")
    export.add_argument("path", help="a .tflite or .onnx file, or a directory for a SavedModel")
    command("presets", "List the presets.")
    command("check", "Print the versions and devices, and train briefly on each path.")
    return top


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
