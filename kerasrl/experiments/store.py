"""Runs on disk, each with its tape, by which a later call tells whether it still stands."""

import contextlib
import dataclasses
import functools
import json
import shutil
import uuid
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kerasrl.base.types import State
from kerasrl.experiments.origin import digest
from kerasrl.experiments.runs import Outcome, Terms
from kerasrl.saving import archive, files, migrations

_VERSION = "kerasrl's version"
Stands = Callable[[Callable[[], list[State]]], bool]  # is given a way to read a tape


def identity(candidate: str, terms: Terms) -> dict[str, object]:
    """What must match, besides the env, for a stored run to stand."""
    found = {"the candidate": candidate, _VERSION: _own_code()}
    return found | json.loads(json.dumps(dataclasses.asdict(terms)))


@functools.cache
def _own_code() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([np.frombuffer(path.read_bytes(), np.uint8) for path in paths])


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where one run's attempts are kept. A name may be any text, so it is only hashed."""

    directory: Path
    name: str
    seed: int
    identity: dict[str, object]

    def finished(self, stands: Stands) -> tuple[Outcome | None, str | None]:
        """The newest that stands. Without one, what the nearest of the others differs in."""
        changes = []
        paths = self.directory.glob(f"{self._prefix}-*.json")
        for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
            if stored := _read(path):
                changes.append(
                    [k for k, v in self.identity.items() if stored["identity"].get(k) != v]
                )
                if not changes[-1] and stands(functools.partial(_tape, path.with_suffix(".zip"))):
                    return Outcome(**stored["outcome"]), None
        changes.sort(key=len)
        return None, (" and ".join(changes[0]) or "the env") if changes else None

    def scratch(self, stands: Stands) -> Path:
        """The directory of the furthest unfinished attempt that stands, or else a new one."""
        stem = f"{self._prefix}-{digest(self.identity)}"
        found = self.directory.glob(f"{stem}-*/checkpoint-*.zip")
        for path in sorted(found, key=lambda path: path.name, reverse=True):
            if stands(functools.partial(_tape, path)):
                return path.parent
        return self.directory / f"{stem}-{uuid.uuid4().hex[:8]}"

    def write(self, scratch: Path, outcome: Outcome) -> None:
        archive.write(scratch.with_suffix(".zip"), {"segments": outcome.tape})
        kept: State = vars(outcome) | {"tape": []}
        stored = {"name": self.name, "seed": self.seed, "identity": self.identity, "outcome": kept}
        stored |= {"format_version": migrations.VERSION, "checksum": digest(kept)}
        with files.replacing(scratch.with_suffix(".json")) as draft:
            draft.write_text(json.dumps(stored) + "\n")
        shutil.rmtree(scratch, ignore_errors=True)

    @property
    def _prefix(self) -> str:
        return f"run-{digest(self.name)}-{self.seed}"


def discard(scratch: Path) -> None:
    for suffix in (".json", ".zip"):
        scratch.with_suffix(suffix).unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)


def _tape(path: Path) -> list[State]:
    """From a finished run's file or a checkpoint. It is empty if that is damaged."""
    with contextlib.suppress(zipfile.BadZipFile, FileNotFoundError):
        state = archive.read(path)
        return state.get("callbacks", {}).get("Tape", state)["segments"]
    warnings.warn(f"{path} is damaged, and is not used.", stacklevel=1)
    return []


def _read(path: Path) -> State | None:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        is_ours = stored["identity"][_VERSION] == _own_code()
        if not is_ours or stored["checksum"] == digest(stored["outcome"]):
            return stored
    warnings.warn(f"{path} is damaged, and is not used.", stacklevel=1)
    return None
