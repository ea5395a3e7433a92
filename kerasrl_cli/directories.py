"""Keeps a run's directory to that run, and leaves none behind for a command that is refused."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import kerasrl  # isort: skip  # first: it loads TensorFlow quietly
import keras

from kerasrl.saving import files, identity
from kerasrl_cli import reading
from kerasrl_cli.reading import REFUSALS, SAVED

WINNER = "hyperparameters.json"


@contextlib.contextmanager
def leaving_no_folder(path: Path) -> Iterator[bool]:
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


def remove_lock(directory: Path) -> None:
    """Unless another run has taken it meanwhile."""
    with contextlib.suppress(RuntimeError, OSError), files.locked(directory, "checkpoint"):
        for lock in directory.glob(".*.lock"):
            lock.unlink()


class Claim(keras.callbacks.Callback):
    """Notes a run's env, once `fit` has accepted the run and holds the directory's lock.

    A checkpoint knows its env's spaces, but two envs may have the same.
    """

    def __init__(self, out: Path, env: str) -> None:
        super().__init__()
        self._note, self._env = out / "env.txt", env
        self.resumes = any(out.glob("checkpoints/*.zip"))
        self.began_at: tuple[int, int] | None = None  # the steps and updates
        names = [SAVED] if (out / "checkpoints").is_dir() else [SAVED, "log.csv", "env.txt"]
        if not self.resumes:
            _require_none(out, names, "checkpoint")
        is_known = self.resumes and self._note.exists()
        if is_known and (earlier := self._note.read_text("utf-8-sig").strip()) != env:
            raise ValueError(
                f"{out} holds a run on {earlier}. Use another --out, or to continue with {env}, "
                f"delete {self._note}."
            )

    def on_train_begin(self, logs: object = None) -> None:
        self.began_at = self.model.progress.steps, self.model.progress.updates
        with files.replacing(self._note) as draft:
            draft.write_text(f"{self._env}\n", "utf-8")


@contextlib.contextmanager
def searching(out: Path, asked: Mapping[str, object]) -> Iterator[Path]:
    """Holds `out` for one search, and yields the directory of its trainings.

    `asked` must match the stored search, since `--no-verify` would take any env's runs for its own.
    """
    trials = out / "trials"
    note, ours = trials / "search.json", json.loads(json.dumps(asked, default=repr))

    def has_runs() -> bool:
        return any(trials.rglob("*.zip"))

    if not (note.exists() and has_runs()):
        _require_none(out, [SAVED, WINNER, "checkpoints"], "search")
    with leaving_no_folder(trials) as is_new, files.locked(trials, note.name):
        if not (note.exists() and has_runs()):
            write_json(note, ours)
        elif changes := identity.differences(json.loads(note.read_bytes()), ours):
            raise ValueError(
                f"{out} holds another search: {'; '.join(changes.values())}. Use the same command "
                "to continue it, or another --out."
            )
        try:
            yield trials
        except Exception:
            if is_new and not has_runs():
                shutil.rmtree(trials)
            raise


def _require_none(out: Path, names: Sequence[str], source: str) -> None:
    if found := [name for name in names if (out / name).exists()]:
        raise FileExistsError(
            f"{out} holds {' and '.join(found)}, but no {source} to resume from. Use another "
            "--out, or move what is there."
        )


def write_json(path: Path, content: Mapping[str, object]) -> None:
    """A schedule or an option is written as the call that `--set` reads."""
    with files.replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, default=repr) + "\n", "utf-8")


def save(agent: kerasrl.Agent, out: Path, began_at: tuple[int, int] | None = None) -> None:
    """It replaces only an earlier state of the same agent. Any other is kept beside it."""
    saved = out / SAVED
    if saved.exists() and not _is_earlier(saved, agent, began_at):
        places = (out / f"agent-{number}.keras" for number in itertools.count(1))
        aside = saved.rename(next(place for place in places if not place.exists()))
        print(f"{saved} was not from this run, and is now {aside}")
    agent.save(saved)
    print(f"Saved {saved}")


def _is_earlier(path: Path, agent: kerasrl.Agent, began_at: tuple[int, int] | None) -> bool:
    """Whether the file holds this agent, as it was no later than the run's last resume."""
    try:
        other = reading.agent(str(path))
    except REFUSALS:
        return False
    steps, updates = began_at or (agent.progress.steps, agent.progress.updates)
    is_alike = not identity.differences(other.get_config(), agent.get_config())
    return is_alike and other.progress.steps <= steps and other.progress.updates <= updates
