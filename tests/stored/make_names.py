"""Freezes the public names of a release. It never replaces a file.

python -m tests.stored.make_names tests/stored/version_1_in_0.2/public_names.txt
"""

import inspect
import json
import re
import sys

import keras

import kerasrl
from kerasrl.settings import Settings
from tests.stored.names import exported, is_called, meaning_of, methods

HEADER = """\
# What this release made public. Never edit or regenerate this file.
# A name's import paths are followed by its arguments, if users call it.
# A default of ... must exist, but is not pinned: it is a setting or an object."""
# In no `__all__`, but named by stored files, by the manual's code or by the installed script.
UNLISTED = (
    "kerasrl.flat_adam:FlatAdam",
    "kerasrl.multiagent.fixed:FixedPolicy",
    "kerasrl.settings:Settings",
    "kerasrl:__version__",
    "kerasrl_cli.__main__:main",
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
)


def signature(value):
    tunable = inspect.isclass(value) and issubclass(value, Settings | kerasrl.Agent)
    parameters = []
    for p in inspect.signature(value).parameters.values():
        is_setting = tunable and p.default is not p.empty and p.name not in ("env", "name")
        parameters.append(p.replace(annotation=p.empty, default=... if is_setting else p.default))
    return re.sub("=(Ellipsis|<[^>]*>)", "=...", str(inspect.Signature(parameters)))


def home(value):
    return f"{value.__module__}:{value.__qualname__}"


def lines():
    everything = {"kerasrl": kerasrl} | exported()
    pinned = {}
    for path, value in everything.items():
        if inspect.ismodule(value):
            yield "module", path
            yield "all", path, " ".join(value.__all__)
            continue
        paths = [":".join(path.rsplit(".", 1))]
        if inspect.isclass(value) or inspect.isfunction(value):
            paths.append(home(value))
            pinned[value] = paths[0]
        called = [signature(value)] if is_called(value) else []
        yield "name", " ".join(dict.fromkeys(paths)), *called
        if inspect.isclass(value) and issubclass(value, kerasrl.Agent):
            yield "name", f"{paths[0]}.Config"
    for kind, name in methods():
        yield "name", f"{home(kind)}.{name}", signature(getattr(kind, name))
    for path in UNLISTED:
        yield "name", path
    for name, kind in sorted(keras.saving.get_custom_objects().items()):
        if re.match("kerasrl>[^_]", name):
            yield "registered", name, *([pinned[kind]] if kind in pinned else [])
    for line in COMMANDS:
        yield "command", line, json.dumps(meaning_of(line))
    for name in kerasrl.presets.names():
        preset = kerasrl.presets.load(name)
        yield "preset", name, preset.algorithm.__name__, preset.env


if __name__ == "__main__":
    text = "\n".join([HEADER, *map(" | ".join, lines()), ""])
    with open(sys.argv[1], "x", encoding="utf-8") as file:
        file.write(text)
