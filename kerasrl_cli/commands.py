"""Each command is a few calls of the public interface."""

import ast
import contextlib
import dataclasses
import importlib
import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kerasrl  # isort: skip  # first: it loads TensorFlow quietly
import gymnasium as gym
import keras

from kerasrl.base.settings import Settings, refuse_unknown, whole_number

_SAVED = "agent.keras"


class UsageError(Exception):
    """The fault lies in what was asked for."""


@contextlib.contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OSError, ImportError, gym.error.Error) as error:
        raise UsageError(error) from error


def train(options: Namespace) -> None:
    out = Path(options.out).expanduser()
    with _checking():
        preset = _preset(options)
        env, steps = _env(preset.env), whole_number(preset.steps, "--steps")
        agent = preset.agent(**{"seed": options.seed} | dict(map(_setting, options.set)))
        checkpoint = kerasrl.callbacks.Checkpoint(out / "checkpoints", options.checkpoint_every)
        with agent.open(env):
            out.mkdir(parents=True, exist_ok=True)
    _claim(out, preset.env)
    agent.fit(
        env,
        steps,
        num_envs=preset.num_envs,
        workers=options.workers,
        callbacks=[checkpoint, keras.callbacks.CSVLogger(out / "log.csv", append=True)],
    )
    agent.save(out / _SAVED)
    print(f"Saved {out / _SAVED}")


def evaluate(options: Namespace) -> int:
    agent, env, how = _player(options)
    scores = agent.evaluate(env, **how)
    print(json.dumps({name: v if math.isfinite(v) else None for name, v in scores.items()}))
    return 3 if options.at_least is not None and scores["return"] < options.at_least else 0


def record(options: Namespace) -> None:
    agent, env, how = _player(options)
    with _checking():
        if options.video:
            kerasrl.watch(agent, env, options.video, **how)
        else:
            agent.record(env, options.minari, **how)
    print(f"Saved {options.video or options.minari}")


def export(options: Namespace) -> None:
    with _checking():
        _load(options.agent).export(options.path)
    print(f"Saved {options.path}")


def presets(options: Namespace) -> None:
    for name in kerasrl.presets.names():
        preset = kerasrl.presets.load(name)
        print(f"{name:28}{preset.algorithm.__name__:6}{preset.env:28}{preset.steps:>11,} steps")


def _claim(out: Path, env: str) -> None:
    """A checkpoint knows its env's spaces, but two envs may have the same."""
    note = out / "env.txt"
    has_run = note.exists() and any(out.glob("checkpoints/*.zip"))
    if has_run and (earlier := note.read_text("utf-8-sig").strip()) != env:
        raise ValueError(
            f"{out} holds a run on {earlier}. Use another --out, or to go on with {env}, delete "
            f"{note}."
        )
    note.write_text(f"{env}\n", "utf-8")


def _public(*modules: Any, base: type) -> dict[str, Any]:
    """Leaves out the names that load on first use, which may need an extra."""
    found = {name: vars(module).get(name) for module in modules for name in module.__all__}
    return {k: v for k, v in found.items() if isinstance(v, type) and issubclass(v, base)}


def _preset(options: Namespace) -> kerasrl.presets.Preset:
    """What was named, with the arguments that were given in place of its own."""
    given = {name: getattr(options, name) for name in ("env", "steps", "num_envs")}
    given = {name: value for name, value in given.items() if value is not None}
    kinds = _public(kerasrl, kerasrl.multiagent, base=kerasrl.Agent)
    kinds = {name.lower(): kind for name, kind in kinds.items() if name not in ("Agent", "Team")}
    name = options.agent.lower()
    refuse_unknown([name], [*kinds, *kerasrl.presets.names()], "kerasrl", "algorithm or preset")
    if name not in kinds:
        return dataclasses.replace(kerasrl.presets.load(name), **given)
    if not {"env", "steps"} <= set(given):
        raise ValueError(f"Give an env and --steps, as in: {options.agent} CartPole-v1 --steps 1e5")
    return kerasrl.presets.Preset(kinds[name], **given)


def _env(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        raise ValueError(f"Name the module, not its file: {Path(module).stem}:{attribute}")
    if module and "" not in sys.path:
        sys.path.append("")  # the user's own file, as `python` would find it
    if not (module and attribute.isidentifier()):
        return name
    return getattr(importlib.import_module(module), attribute, name)


def _setting(text: str) -> tuple[str, Any]:
    """A value is a literal, a bare word, or a call of one of our settings classes. No code runs."""
    name, equals, value = text.partition("=")
    modules = kerasrl.schedules, kerasrl.exploration, kerasrl.heads, kerasrl.options, kerasrl.replay
    classes = _public(*modules, base=Settings)

    def read(node: Any) -> Any:
        if isinstance(node, ast.Name):
            return {"true": True, "false": False, "none": None}.get(node.id.lower(), node.id)
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
            return ast.literal_eval(node)
        refuse_unknown([node.func.id], classes, "kerasrl", "settings class")
        named = {str(keyword.arg): read(keyword.value) for keyword in node.keywords}
        return classes[node.func.id](*map(read, node.args), **named)

    try:
        return name.strip(), read(ast.parse(value.strip() if equals else "", mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"Cannot read --set {text}: {error}. Write NAME=VALUE, such as hidden_units=64,64."
        ) from error


def _load(name: str) -> kerasrl.Agent:
    path = Path(name).expanduser()
    path = path / _SAVED if path.is_dir() else path
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. If its run was stopped, finish it first.")
    agent = keras.saving.load_model(path)
    if not isinstance(agent, kerasrl.Agent):
        raise TypeError(f"{path} holds a Keras model that is not a kerasrl agent.")
    return agent


def _player(options: Namespace) -> tuple[kerasrl.Agent, Any, dict[str, Any]]:
    with _checking():
        agent, env = _load(options.agent), _env(options.env)
        with agent.open(env):
            how = {
                "episodes": whole_number(options.episodes, "--episodes"),
                "seed": whole_number(options.seed, "--seed", low=0),
            }
    return agent, env, how | {"deterministic": not options.explore}
