"""Finished runs on disk, each under the fingerprint of all that led to it."""

import dataclasses
import hashlib
import importlib.metadata
import json
import shutil
import warnings
from pathlib import Path

import gymnasium as gym

from kerasrl.agent import Agent
from kerasrl.base.types import State
from kerasrl.envs.adapters import opening
from kerasrl.evaluation.opening import opened
from kerasrl.experiments.fingerprint import fingerprint
from kerasrl.experiments.runs import Outcome, Run
from kerasrl.policies.players import RANDOM
from kerasrl.rollouts.playing import Trial, play
from kerasrl.saving import files, migrations
from kerasrl.spaces.columns import Arrays

_PROBE_STEPS = 50


def env_fingerprint(env: opening.Source) -> str:
    """Of its code and arguments, and of a little random play, which shows a changed data file."""
    (first, kind), (second, _) = _probe(env), _probe(env)
    return fingerprint([env, kind, first if fingerprint(first) == fingerprint(second) else None])


def _probe(env: opening.Source) -> tuple[list[Arrays], object]:
    with opened(RANDOM, env, None, 0) as (policy, envs):
        rows, left = list[Arrays](), _PROBE_STEPS
        while left > 0:
            trial = Trial(envs.count, len(rows), step_cap=left, warns_of_cap=False)
            played = play(policy, envs, trial, keep_rows=True)
            rows += [each.rows for each in played]
            left -= max(1, *(int(each.figures["episode_length"]) for each in played))
        made = envs.sources[0]
        spec = made.spec if isinstance(made, gym.Env) else None
        return rows, (type(getattr(made, "unwrapped", made)), spec)


def identity(run: Run, env: str, sample: Agent | None) -> dict[str, object]:
    """What must match for a stored run to stand. `sample` is an agent that the factory made."""
    installed = importlib.metadata.distributions(name="kerasrl")
    settings = None if sample is None else (type(sample), sample.config)
    return {
        "the env": env,
        "the candidate": fingerprint([run.candidate, settings]),
        "kerasrl's version": sorted({each.version for each in installed}),
        **json.loads(json.dumps(dataclasses.asdict(run.terms))),
    }


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where one run is kept. A name may be any text, so it is only hashed into the file's."""

    directory: Path
    name: str
    seed: int
    identity: dict[str, object]

    @property
    def scratch(self) -> Path:
        return self.directory / f"{self._prefix}-{_digest(self.identity)}"

    def read(self) -> Outcome | None:
        if self._path.exists():
            stored = _read(self._path)
            return Outcome(**stored["outcome"]) if stored else None
        others = filter(None, map(_read, self.directory.glob(f"{self._prefix}-*.json")))
        changes = [
            [key for key, value in self.identity.items() if other["identity"].get(key) != value]
            for other in others
        ]
        if changes:
            fewest = min(changes, key=len)
            warnings.warn(
                f"{self.directory} holds runs of {self.name!r} that differ in "
                f"{' and '.join(fewest)}. They are kept, and new ones are trained.",
                stacklevel=1,
            )
        return None

    def write(self, outcome: Outcome) -> None:
        stored = {"format_version": migrations.VERSION, "name": self.name, "seed": self.seed}
        stored |= {"identity": self.identity, "outcome": dataclasses.asdict(outcome)}
        with files.replacing(self._path) as draft:
            draft.write_text(json.dumps(stored) + "\n")
        shutil.rmtree(self.scratch, ignore_errors=True)

    @property
    def _prefix(self) -> str:
        return f"run-{_digest(self.name)}-{self.seed}"

    @property
    def _path(self) -> Path:
        return self.scratch.with_suffix(".json")


def _read(path: Path) -> State | None:
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
    except (ValueError, KeyError, TypeError):
        warnings.warn(f"{path} is damaged, and is not used.", stacklevel=1)
        return None
    migrations.require_readable(version, str(path))
    return stored


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]
