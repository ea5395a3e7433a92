"""Each command is a few calls of the library."""

import contextlib
import json
import math
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kerasrl  # isort: skip  # first: it loads TensorFlow quietly
import keras

from kerasrl.base.settings import positive_number, whole_number
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.labelled_rows import RowCopies
from kerasrl.envs.adapters.opening import Source
from kerasrl.evaluation.opening import opened
from kerasrl.evaluation.scoring import scores
from kerasrl.policies.sources import RANDOM, as_policy, loaded
from kerasrl_cli import checking, directories, reading
from kerasrl_cli.directories import leaving_no_folder
from kerasrl_cli.reading import REFUSALS


class UsageError(Exception):
    """The fault lies in what was asked for."""


@contextlib.contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except REFUSALS as error:
        raise UsageError(error) from error


def train(options: Namespace) -> int:
    out, is_auto = Path(options.out).expanduser(), options.agent.lower() == "auto"
    with _checking():
        _refuse_idle_flags(options, is_auto)
        preset = reading.preset(options)
        env, steps, minutes = reading.env(preset.env), None, options.minutes
        if minutes is None or options.steps is not None:
            steps = whole_number(preset.steps, "--steps")
        if minutes is not None:
            positive_number(minutes, "--minutes")
        for flag, count in (("--num-envs", preset.num_envs), ("--workers", options.workers)):
            if count is not None:
                whole_number(count, flag)
        every = whole_number(options.checkpoint_every, "--checkpoint-every")
        baseline = None if options.baseline is None else loaded(reading.policy(options.baseline))
        settings, asked = reading.settings(options), dict[str, Any]()
        if is_auto:
            settings = {"num_envs": options.num_envs} | settings
            asked = {"env": env, "steps": steps, "minutes": minutes, "baseline": baseline}
            asked["algorithm"] = reading.algorithm(options.algorithm)
        agent = preset.agent(**settings, **{k: v for k, v in asked.items() if v is not None})
        with agent.open(env) as copies:  # what does not fit is refused ahead of another run's
            if baseline is not None:
                as_policy(baseline, copies.task)
        how = _validation(options, agent, env)
        checkpoint = kerasrl.callbacks.Checkpoint(out / "checkpoints", every)
    claim = directories.Claim(out, preset.env)
    log = keras.callbacks.CSVLogger(out / "log.csv", append=True)
    num_envs = options.num_envs or (None if agent.config.num_envs else preset.num_envs)
    how |= {"num_envs": num_envs, "workers": options.workers, "minutes": minutes}
    how |= {} if is_auto else {"baseline": baseline}
    with leaving_no_folder(checkpoint.directory) as is_new:
        try:
            verdict = agent.fit(env, steps, callbacks=[log, claim, checkpoint], **how).verdict
        except REFUSALS as error:
            if claim.began_at or claim.resumes:  # the run failed, or the directory holds another
                raise
            if is_new:
                directories.remove_lock(checkpoint.directory)
            raise UsageError(error) from error
    directories.save(agent, out, claim.began_at)
    is_worse = verdict is None or verdict.outcome == "worse"  # a diverged agent gets no verdict
    return 3 if options.fail_if_worse and is_worse else 0


def _refuse_idle_flags(options: Namespace, is_auto: bool) -> None:
    if options.validation_episodes is not None and options.validate is None:
        raise ValueError("`--validation-episodes` needs `--validate`. Add that, or leave it out.")
    if options.fail_if_worse and options.baseline is None:
        raise ValueError("`--fail-if-worse` needs a `--baseline`. Add one, or leave it out.")
    if options.algorithm is not None and not is_auto:
        raise ValueError(f"`--algorithm` is for `auto`. With {options.agent}, leave it out.")


def _validation(options: Namespace, agent: kerasrl.Agent, training_env: Source) -> dict[str, Any]:
    """As arguments of `fit`."""
    if options.validate is None:
        return {}
    env = training_env if options.validate is True else reading.env(options.validate)
    how: dict[str, Any] = {"validation_data": env}
    with agent.open(env) as copies:
        if (episodes := options.validation_episodes) is not None:
            how["validation_episodes"] = whole_number(episodes, "--validation-episodes")
            _warn_if_table(copies, "--validation-episodes")
    return how


def tune(options: Namespace) -> None:
    out = Path(options.out).expanduser()
    with _checking():
        if out.is_file():
            raise ValueError(f"`--out` takes a directory, but {out} is a file.")
        if (options.steps, options.minutes) == (None, None):
            raise ValueError("Say how long each run trains, with --steps or --minutes.")
        env, settings = reading.env(options.env), reading.settings(options)
        asked = {name: getattr(options, name) for name in ("steps", "minutes", "episodes")}
        asked |= {
            "algorithm": reading.algorithm(options.algorithm),
            "space": reading.space(options),
        }
        how = {name: getattr(options, name) for name in ("trials", "processes", "verify")}
        if options.baseline is not None:
            how["baseline"] = reading.policy(options.baseline)
        with opened(how.get("baseline", RANDOM), env, None, 0):  # or every trial would fail
            pass
    named = {"env": options.env, "baseline": options.baseline}
    search = asked | named | {"algorithm": (options.algorithm or "auto").lower(), "set": settings}
    with directories.searching(out, search) as trials:
        with _checking():
            result = kerasrl.tune(env, directory=trials, **asked, **how, **settings)
        directories.save(result.agent, out)
        won = {k: v for k, v in result.settings.items() if k not in ("algorithm", "baseline")}
        found = {"algorithm": type(result.agent).__name__, "hyperparameters": won}
        directories.write_json(
            out / directories.WINNER, found | {"found_gain": bool(result.found_gain)}
        )
    print(f"Saved {out / directories.WINNER}")


def compare(options: Namespace) -> int:
    names = "minutes", "seeds", "episodes", "processes", "verify"
    how = {name: getattr(options, name) for name in names}
    with _checking():
        if len(set(options.candidates)) < len(options.candidates):
            raise ValueError("A candidate is named twice. Name each once.")
        candidates = {text: reading.candidate(text) for text in options.candidates}
        env = reading.env(options.env)
        result = kerasrl.compare(candidates, env, options.steps, directory=options.out, **how)
    print(result)
    return 1 if result.failures() else 0


def evaluate(options: Namespace) -> int:
    if options.at_least is not None and math.isnan(options.at_least):
        raise UsageError("`--at-least` must be a number, such as 400, but got nan.")
    with _checking():
        how, policy = _episodes(options), loaded(reading.policy(options.agent))
        if options.explore and not isinstance(policy, kerasrl.Agent):
            raise ValueError(
                f"`--explore` needs an agent, and {options.agent} cannot explore. Leave it out, or "
                "give a .keras file or the directory of a run."
            )
        env = reading.env(options.env)
        with opened(policy, env, None, how["seed"]) as (_, copies):
            if options.episodes is not None:
                _warn_if_table(copies, "--episodes")
    if isinstance(policy, kerasrl.Agent):
        found = policy.evaluate(env, deterministic=not options.explore, **how)
    else:
        found = scores(policy, env, **how)
    print(json.dumps({name: v if math.isfinite(v) else None for name, v in found.items()}))
    return 0 if options.at_least is None or found["return"] >= options.at_least else 3


def record(options: Namespace) -> None:
    if options.video == "":
        raise UsageError("`--video` is empty. Name an .mp4 or .gif file.")
    with _checking():
        how: dict[str, Any] = _episodes(options) | {"deterministic": not options.explore}
        agent, env = reading.agent(options.agent), reading.env(options.env)
        with agent.open(env):  # its errors for an env that is unknown say more than `watch`'s
            pass
        if options.video:
            with leaving_no_folder(Path(options.video).expanduser()):
                kerasrl.watch(agent, env, options.video, **how)
        else:
            agent.record(env, options.minari, **how)
    print(f"Saved {options.video or options.minari}")


def export(options: Namespace) -> None:
    with _checking(), leaving_no_folder(Path(options.path).expanduser()):
        reading.agent(options.agent).export(options.path)
    print(f"Saved {options.path}")


def presets(options: Namespace) -> None:
    for name in kerasrl.presets.names():
        preset = kerasrl.presets.load(name)
        print(f"{name:28}{preset.algorithm.__name__:6}{preset.env:28}{preset.steps:>11,} steps")


def check(options: Namespace) -> int:
    return 0 if checking.check(options.traceback) else 1


def _episodes(options: Namespace) -> dict[str, Any]:
    episodes = options.default_episodes if options.episodes is None else options.episodes
    return {
        "episodes": whole_number(episodes, "--episodes"),
        "seed": whole_number(options.seed, "--seed", low=0),
    }


def _warn_if_table(copies: Copies, flag: str) -> None:
    if isinstance(copies, RowCopies):
        said = f"`{flag}` has no effect on a table, which is scored on all of its rows."
        warnings.warn(said, stacklevel=1)
