"""Turns the words of a command into envs, policies and settings."""

import ast
import dataclasses
import importlib
import sys
import warnings
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import kerasrl  # isort: skip  # first: it loads TensorFlow quietly
import gymnasium as gym
import keras

from kerasrl.base.settings import Settings, refuse_unknown
from kerasrl.policies.exported import is_export
from kerasrl.policies.sources import RANDOM, Playable

SAVED = "agent.keras"  # in a run's directory
REFUSALS = (TypeError, ValueError, OSError, ImportError, gym.error.Error)


def _public(*modules: Any, base: type) -> dict[str, Any]:
    """Leaves out the names that load on first use, which may need an extra."""
    found = {name: vars(module).get(name) for module in modules for name in module.__all__}
    return {k: v for k, v in found.items() if isinstance(v, type) and issubclass(v, base)}


def _algorithms() -> dict[str, Any]:
    kinds = _public(kerasrl, kerasrl.multiagent, base=kerasrl.Agent)
    kinds = {name.lower(): kind for name, kind in kinds.items() if name not in ("Agent", "Team")}
    return kinds | {"auto": kerasrl.auto}


def algorithm(name: str | None) -> type[kerasrl.Agent] | None:
    """For `--algorithm`."""
    if name is None:
        return None
    kinds = {key: kind for key, kind in _algorithms().items() if key != "auto"}
    refuse_unknown([name.lower()], kinds, "kerasrl", "algorithm")
    return kinds[name.lower()]


def preset(options: Namespace) -> kerasrl.presets.Preset:
    """What was named, with the arguments that were given in place of its own."""
    given = {name: getattr(options, name) for name in ("env", "steps", "num_envs")}
    given = {name: value for name, value in given.items() if value is not None}
    name, kinds = options.agent.lower(), _algorithms()
    refuse_unknown([name], [*kinds, *kerasrl.presets.names()], "kerasrl", "algorithm or preset")
    if name not in kinds:
        return dataclasses.replace(kerasrl.presets.load(name), **given)
    if "env" not in given or (options.steps, options.minutes) == (None, None):
        raise ValueError(
            f"Give an env and --steps or --minutes, as in: {options.agent} CartPole-v1 --steps 1e5"
        )
    given.setdefault("steps", 0)
    return kerasrl.presets.Preset(kinds[name], **given)


def env(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        raise ValueError(f"Name the module, not its file: {Path(module).stem}:{attribute}")
    if module and "" not in sys.path:
        sys.path.append("")  # the user's own file, as `python` would find it
    if not (module and attribute.isidentifier()):
        return name
    return getattr(importlib.import_module(module), attribute, name)


def settings(options: Namespace) -> dict[str, Any]:
    """Those of `--set`, and of the flags that stand for one."""
    flags = {"seed": options.seed, "keep_best": options.keep_best}
    given = [(name, value) for name, value in flags.items() if value is not None]
    pairs = [_named_value(text, "--set", "hidden_units=64,64") for text in options.set]
    return {"seed": 0} | _last_of_each([*given, *pairs])


def space(options: Namespace) -> dict[str, Any] | None:
    example = "gamma=0.9,0.999 or 'n_step=[1,3,5]'"
    return _last_of_each(_named_value(text, "--space", example) for text in options.space) or None


def _last_of_each(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in pairs:
        if found.get(name, value) != value:
            said = f"`{name}` is given twice, and {value!r} replaces {found[name]!r}."
            warnings.warn(said, stacklevel=1)
        found[name] = value
    return found


def _named_value(text: str, flag: str, example: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        return name.strip(), _value(ast.parse(value.strip() if equals else "", mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"Cannot read {flag} {text}: {error}. Write NAME=VALUE, such as {example}."
        ) from error


def _parsed(code: str, text: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"Cannot read {text}: {error.msg}.") from error


def _value(node: ast.expr) -> Any:
    """A literal, a bare word, a call of one of our settings classes, or a list. No code runs."""
    if isinstance(node, ast.List):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "none": None}.get(node.id.lower(), node.id)
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return ast.literal_eval(node)
    modules = kerasrl.schedules, kerasrl.exploration, kerasrl.heads, kerasrl.options, kerasrl.replay
    classes = _public(*modules, base=Settings)
    refuse_unknown([node.func.id], classes, "kerasrl", "settings class")
    named = {str(keyword.arg): _value(keyword.value) for keyword in node.keywords}
    return classes[node.func.id](*map(_value, node.args), **named)


def candidate(text: str) -> Any:
    """An algorithm to train, or a policy to score."""
    path, (name, _, rest) = Path(text).expanduser(), text.partition("(")
    kinds = _algorithms()
    if name.lower() in kinds:
        call = _parsed(f"f({rest}" if rest else "f()", text)
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError(
                f"Cannot read {text}. Give hyperparameters by name, as in 'PPO(gamma=0.98)'."
            )
        settings = {str(each.arg): _value(each.value) for each in call.keywords}
        if name.lower() == "auto" and settings:
            raise ValueError("On the command line, `compare` takes `auto` with no hyperparameters.")
        return kerasrl.auto if name.lower() == "auto" else kinds[name.lower()](**settings)
    if name.isidentifier() and not path.exists():
        refuse_unknown([name.lower()], [*kinds, RANDOM], "kerasrl", "algorithm, file or function")
    return policy(text)


def policy(text: str) -> Playable:
    """An export stays a path, which other processes can be sent."""
    path = Path(text).expanduser()
    if is_export(path):
        return path
    if path.exists() or not (text == RANDOM or ":" in text):
        return agent(text)
    if text != RANDOM and not callable(env(text)):
        raise ValueError(
            f"{text} is neither a file nor a function. For a rule, write module:function."
        )
    return env(text)


def agent(name: str) -> kerasrl.Agent:
    path = Path(name).expanduser()
    if is_export(path):
        raise ValueError(
            f"{path} is an export, and this command needs the agent. Give its .keras file, or the "
            "directory of its run."
        )
    path = path / SAVED if path.is_dir() else path
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. If its run was stopped, finish it first.")
    if path.is_file() and not _is_whole(path):
        raise ValueError(
            f"{path} is damaged, or is not a .keras file. Copy or save it again; for a run, the "
            "same train command writes it anew."
        )
    found = keras.saving.load_model(path)
    if not isinstance(found, kerasrl.Agent):
        raise TypeError(f"{path} holds a Keras model that is not a kerasrl agent.")
    return found


def _is_whole(path: Path) -> bool:
    """Keras would call a cut file "not found"."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "config.json" in archive.namelist() and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False
