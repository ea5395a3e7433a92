"""Freezes the names that a release's manual shows. It never replaces a file.

python -m tests.stored.make_names tests/stored/version_1_in_0.2/public_names.txt
"""

import inspect
import json
import re
import sys

import keras

import kerasrl
from kerasrl.base.settings import Settings
from tests.stored.names import exported, is_called, meaning_of, methods

HEADER = """\
# What this release made public. Never edit or regenerate this file.
# A name is followed by its arguments, if users call it.
# A default of ... must exist, but is not pinned: it is a setting or an object."""
# In no `__all__`, but named by the manual or by the installed script.
UNLISTED = (
    "kerasrl.__version__",
    "kerasrl.DDPG.table_defaults",
    "kerasrl.DQN.Config.game_defaults",
    "kerasrl.PPO.Config.game_defaults",
    "kerasrl_cli.__main__.main",
)
# Each command with nothing optional, for its defaults, and then with every flag.
COMMANDS = (
    "train ppo-hopper --out run",
    "--traceback train PPO CartPole-v1 --out run --steps 1e4 --seed 1 --set gamma=0.9 --set seed=2"
    " --num-envs 3 --workers 4 --checkpoint-every 5e2",
    "evaluate run CartPole-v1",
    "evaluate run CartPole-v1 --episodes 2 --seed 1 --explore --at-least 9.5",
    "record run CartPole-v1 --video play.mp4",
    "record run CartPole-v1 --minari mine/a-v0 --episodes 2 --seed 1 --explore",
    "export run policy.onnx",
    "presets",
    "compare CartPole-v1 auto",
    "compare CartPole-v1 PPO random --steps 1e4 --seeds 2 --episodes 3 --out runs --processes 1",
    "check",
    "train auto CartPole-v1 --out run --minutes 2 --validate --validation-episodes 3"
    " --baseline random --fail-if-worse --algorithm PPO --no-keep-best",
    "compare CartPole-v1 auto --minutes 2 --no-verify",
    "tune CartPole-v1 --out runs",
    "tune CartPole-v1 --out runs --steps 1e4 --minutes 2 --trials 3 --space gamma=0.9,0.99"
    " --episodes 2 --algorithm PPO --seed 1 --set n_epochs=2 --baseline random --keep-best"
    " --no-verify --processes 1",
)


def signature(value):
    tunable = inspect.isclass(value) and issubclass(value, Settings | kerasrl.Agent)
    parameters = []
    for p in inspect.signature(value).parameters.values():
        is_setting = tunable and p.default is not p.empty and p.name not in ("env", "name")
        parameters.append(p.replace(annotation=p.empty, default=... if is_setting else p.default))
    return re.sub("=(Ellipsis|<[^>]*>)", "=...", str(inspect.Signature(parameters)))


def lines():
    everything = exported() | {f"{k.__name__}.{name}": getattr(k, name) for k, name in methods()}
    for path, value in everything.items():
        yield "name", path, *([signature(value)] if is_called(value) else [])
    for path in UNLISTED:
        yield "name", path
    public = {value: path for path, value in exported().items() if inspect.isclass(value)}
    for name, kind in sorted(keras.saving.get_custom_objects().items()):
        if re.match("kerasrl>[^_]", name):
            yield "registered", name, *([public[kind]] if kind in public else [])
    for line in COMMANDS:
        yield "command", line, json.dumps(meaning_of(line))
    for name in kerasrl.presets.names():
        preset = kerasrl.presets.load(name)
        yield "preset", name, preset.algorithm.__name__, preset.env


if __name__ == "__main__":
    text = "\n".join([HEADER, *map(" | ".join, lines()), ""])
    with open(sys.argv[1], "x", encoding="utf-8") as file:
        file.write(text)
