"""Each command is a few calls of the public interface."""

import ast
import contextlib
import dataclasses
import importlib
import itertools
import json
import math
import os
import sys
import warnings
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kerasrl  # isort: skip  # first: it loads TensorFlow quietly
import gymnasium as gym
import keras

from kerasrl.base.settings import Settings, positive_number, refuse_unknown, whole_number
from kerasrl.envs.adapters.labelled_rows import RowCopies
from kerasrl.saving import files, identity
from kerasrl_cli import checking

_SAVED = "agent.keras"
_REFUSALS = (TypeError, ValueError, OSError, ImportError, gym.error.Error)


class UsageError(Exception):
    """The fault lies in what was asked for."""


@contextlib.contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        raise UsageError(error) from error


@contextlib.contextmanager
def _leaving_no_folder(path: Path) -> Iterator[bool]:
    """If the block fails, removes the folders down to `path` that it made and left empty.

    Yields whether `path` is new.
    """
    new = [folder for folder in (path, *path.parents) if not os.path.lexists(folder)]
    try:
        yield bool(new)
    except BaseException:
        for folder in new:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _remove_lock(directory: Path) -> None:
    """Unless another run has taken it meanwhile."""
    with contextlib.suppress(RuntimeError, OSError), files.locked(directory, "checkpoint"):
        for lock in directory.glob(".*.lock"):
            lock.unlink()


class _Claim(keras.callbacks.Callback):
    """Notes a run's env, once `fit` has accepted the run and holds the directory's lock.

    A checkpoint knows its env's spaces, but two envs may have the same.
    """

    def __init__(self, out: Path, env: str) -> None:
        super().__init__()
        self._note, self._env = out / "env.txt", env
        self.resumes = any(out.glob("checkpoints/*.zip"))
        self.began_at: tuple[int, int] | None = None  # the steps and updates
        names = [_SAVED] if (out / "checkpoints").is_dir() else [_SAVED, "log.csv", "env.txt"]
        if not self.resumes and (found := [name for name in names if (out / name).exists()]):
            raise FileExistsError(
                f"{out} holds {' and '.join(found)}, but no checkpoint to resume from. Use "
                "another --out, or move what is there."
            )
        is_known = self.resumes and self._note.exists()
        if is_known and (earlier := self._note.read_text("utf-8-sig").strip()) != env:
            raise ValueError(
                f"{out} holds a run on {earlier}. Use another --out, or to go on with {env}, "
                f"delete {self._note}."
            )

    def on_train_begin(self, logs: object = None) -> None:
        self.began_at = self.model.progress.steps, self.model.progress.updates
        with files.replacing(self._note) as draft:
            draft.write_text(f"{self._env}\n", "utf-8")


def train(options: Namespace) -> None:
    out = Path(options.out).expanduser()
    with _checking():
        preset = _preset(options)
        env, steps, minutes = _env(preset.env), None, options.minutes
        if minutes is None or options.steps is not None:
            steps = whole_number(preset.steps, "--steps")
        if minutes is not None:
            positive_number(minutes, "--minutes")
        for flag, count in (("--num-envs", preset.num_envs), ("--workers", options.workers)):
            if count is not None:
                whole_number(count, flag)
        every = whole_number(options.checkpoint_every, "--checkpoint-every")
        settings = _settings(options)
        if options.agent.lower() == "auto":
            asked = {"env": env, "steps": steps, "minutes": minutes}
            settings = {"num_envs": options.num_envs} | settings | asked
        agent = preset.agent(**settings)
        with agent.open(env):  # an env that does not fit is refused ahead of another run's
            checkpoint = kerasrl.callbacks.Checkpoint(out / "checkpoints", every)
    claim, log = _Claim(out, preset.env), keras.callbacks.CSVLogger(out / "log.csv", append=True)
    num_envs = options.num_envs or (None if agent.config.num_envs else preset.num_envs)
    how = {"num_envs": num_envs, "workers": options.workers, "minutes": minutes}
    with _leaving_no_folder(checkpoint.directory) as is_new:
        try:
            agent.fit(env, steps, callbacks=[log, claim, checkpoint], **how)
        except _REFUSALS as error:
            if claim.began_at or claim.resumes:  # the run failed, or the directory holds another
                raise
            if is_new:
                _remove_lock(checkpoint.directory)
            raise UsageError(error) from error
    saved = out / _SAVED
    if saved.exists() and not _is_earlier(saved, agent, claim.began_at):
        places = (out / f"agent-{number}.keras" for number in itertools.count(1))
        aside = saved.rename(next(place for place in places if not place.exists()))
        print(f"{saved} was not from this run, and is now {aside}")
    agent.save(saved)
    print(f"Saved {saved}")


def _is_earlier(path: Path, agent: kerasrl.Agent, began_at: tuple[int, int] | None) -> bool:
    """Whether the file holds this agent, as it was no later than the run's last resume."""
    try:
        other = _load(str(path))
    except _REFUSALS:
        return False
    steps, updates = began_at or (agent.progress.steps, agent.progress.updates)
    is_alike = not identity.differences(other.get_config(), agent.get_config())
    return is_alike and other.progress.steps <= steps and other.progress.updates <= updates


def compare(options: Namespace) -> int:
    names = "minutes", "seeds", "episodes", "processes", "verify"
    how = {name: getattr(options, name) for name in names}
    with _checking():
        if len(set(options.candidates)) < len(options.candidates):
            raise ValueError("A candidate is named twice. Name each once.")
        candidates = {text: _candidate(text) for text in options.candidates}
        env = _env(options.env)
        result = kerasrl.compare(candidates, env, options.steps, directory=options.out, **how)
    print(result)
    return 1 if result.failures() else 0


def _candidate(text: str) -> Any:
    path, (name, _, rest) = Path(text).expanduser(), text.partition("(")
    kinds = _algorithms()
    if name.lower() in kinds:
        call = _parsed(f"f({rest}" if rest else "f()", text)
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError(f"Cannot read {text}. Give settings by name, as in 'PPO(gamma=0.98)'.")
        settings = {str(each.arg): _value(each.value) for each in call.keywords}
        if name.lower() == "auto" and settings:
            raise ValueError("On the command line, `compare` takes `auto` with no settings.")
        return kerasrl.auto if name.lower() == "auto" else kinds[name.lower()](**settings)
    if path.exists():
        return path if (path / "saved_model.pb").exists() else _load(text)
    if text != "random" and not callable(_env(text)):
        refuse_unknown([name.lower()], [*kinds, "random"], "kerasrl", "algorithm, file or function")
    return _env(text)


def evaluate(options: Namespace) -> int:
    if options.at_least is not None and math.isnan(options.at_least):
        raise UsageError("`--at-least` must be a number, such as 400, but got nan.")
    agent, env, how = _player(options)
    scores = agent.evaluate(env, **how)
    print(json.dumps({name: v if math.isfinite(v) else None for name, v in scores.items()}))
    return 0 if options.at_least is None or scores["return"] >= options.at_least else 3


def record(options: Namespace) -> None:
    if options.video == "":
        raise UsageError("`--video` is empty. Name an .mp4 or .gif file.")
    agent, env, how = _player(options)
    with _checking():
        if options.video:
            with _leaving_no_folder(Path(options.video).expanduser()):
                kerasrl.watch(agent, env, options.video, **how)
        else:
            agent.record(env, options.minari, **how)
    print(f"Saved {options.video or options.minari}")


def export(options: Namespace) -> None:
    with _checking(), _leaving_no_folder(Path(options.path).expanduser()):
        _load(options.agent).export(options.path)
    print(f"Saved {options.path}")


def presets(options: Namespace) -> None:
    for name in kerasrl.presets.names():
        preset = kerasrl.presets.load(name)
        print(f"{name:28}{preset.algorithm.__name__:6}{preset.env:28}{preset.steps:>11,} steps")


def check(options: Namespace) -> int:
    return 0 if checking.check(options.traceback) else 1


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _public(*modules: Any, base: type) -> dict[str, Any]:
    """Leaves out the names that load on first use, which may need an extra."""
    found = {name: vars(module).get(name) for module in modules for name in module.__all__}
    return {k: v for k, v in found.items() if isinstance(v, type) and issubclass(v, base)}


def _algorithms() -> dict[str, Any]:
    kinds = _public(kerasrl, kerasrl.multiagent, base=kerasrl.Agent)
    kinds = {name.lower(): kind for name, kind in kinds.items() if name not in ("Agent", "Team")}
    return kinds | {"auto": kerasrl.auto}


def _preset(options: Namespace) -> kerasrl.presets.Preset:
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


def _env(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if module.endswith(".py"):
        raise ValueError(f"Name the module, not its file: {Path(module).stem}:{attribute}")
    if module and "" not in sys.path:
        sys.path.append("")  # the user's own file, as `python` would find it
    if not (module and attribute.isidentifier()):
        return name
    return getattr(importlib.import_module(module), attribute, name)


def _settings(options: Namespace) -> dict[str, object]:
    found: dict[str, object] = {} if options.seed is None else {"seed": options.seed}
    for name, value in map(_setting, options.set):
        if found.get(name, value) != value:
            _warn(f"`{name}` is given twice, and {value!r} replaces {found[name]!r}.")
        found[name] = value
    return {"seed": 0} | found


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    try:
        return name.strip(), _value(ast.parse(value.strip() if equals else "", mode="eval").body)
    except (SyntaxError, ValueError) as error:
        raise ValueError(
            f"Cannot read --set {text}: {error}. Write NAME=VALUE, such as hidden_units=64,64."
        ) from error


def _parsed(code: str, text: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"Cannot read {text}: {error.msg}.") from error


def _value(node: ast.expr) -> Any:
    """A literal, a bare word, or a call of one of our settings classes. No code runs."""
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "none": None}.get(node.id.lower(), node.id)
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return ast.literal_eval(node)
    modules = kerasrl.schedules, kerasrl.exploration, kerasrl.heads, kerasrl.options, kerasrl.replay
    classes = _public(*modules, base=Settings)
    refuse_unknown([node.func.id], classes, "kerasrl", "settings class")
    named = {str(keyword.arg): _value(keyword.value) for keyword in node.keywords}
    return classes[node.func.id](*map(_value, node.args), **named)


def _load(name: str) -> kerasrl.Agent:
    path = Path(name).expanduser()
    path = path / _SAVED if path.is_dir() else path
    if not path.exists():
        raise FileNotFoundError(f"There is no {path}. If its run was stopped, finish it first.")
    if path.is_file() and not _is_whole(path):
        raise ValueError(
            f"{path} is damaged, or is no .keras file. Copy or save it again; for a run, the same "
            "train command writes it anew."
        )
    agent = keras.saving.load_model(path)
    if not isinstance(agent, kerasrl.Agent):
        raise TypeError(f"{path} holds a Keras model that is not a kerasrl agent.")
    return agent


def _is_whole(path: Path) -> bool:
    """Keras would call a cut file "not found"."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "config.json" in archive.namelist() and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return False


def _player(options: Namespace) -> tuple[kerasrl.Agent, Any, dict[str, Any]]:
    with _checking():
        episodes = options.default_episodes if options.episodes is None else options.episodes
        how = {
            "episodes": whole_number(episodes, "--episodes"),
            "seed": whole_number(options.seed, "--seed", low=0),
        }
        agent, env = _load(options.agent), _env(options.env)
        with agent.open(env) as copies:
            scores_rows = options.command == "evaluate" and isinstance(copies, RowCopies)
    if scores_rows and options.episodes is not None:
        _warn("`--episodes` has no effect on a table, which is scored on all of its rows.")
    return agent, env, how | {"deterministic": not options.explore}
