"""Saves a whole run, and resumes it."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import keras

from kerasrl.base.settings import whole_number
from kerasrl.base.types import State
from kerasrl.callbacks.base import Callback
from kerasrl.callbacks.monitors import monitoring
from kerasrl.saving import archive, files

_NAME = re.compile(r"checkpoint-(\d{12})\.zip")
# What EarlyStopping, ModelCheckpoint and ReduceLROnPlateau remember between epochs.
_MONITOR_STATE = ("best", "wait", "cooldown_counter", "best_epoch", "best_weights")


class Run(Protocol):
    def is_sound(self) -> bool: ...
    def get_state(self) -> State: ...
    def restore(self, state: State, source: str) -> None: ...


class Checkpoint(Callback):
    """Saves everything that a run needs to go on. The same `fit` call then does what remains.

    With this callback, `steps` is the total for the directory.

    Args:
        directory: Where the checkpoints of this one run are kept.
        every: The env steps between checkpoints. One is also written at the end and on Ctrl-C.
        keep: How many of the newest to keep. With two, a damaged one has a fallback.
    """

    def __init__(self, directory: files.PathLike, every: int = 10_000, keep: int = 2) -> None:
        super().__init__()
        self.directory = Path(directory).expanduser()
        self.interval = whole_number(every, "every")
        self.keep = whole_number(keep, "keep")
        self._monitors: State = {}

    @contextlib.contextmanager
    def attached(self, run: Run, others: Sequence[keras.callbacks.Callback]) -> Iterator[None]:
        """Holds the directory for one fit, after restoring its newest good checkpoint."""
        with files.locked(self.directory, "checkpoint"):
            self._run, self._monitors = run, {}
            self._monitoring = {f"{type(c).__name__} {c.monitor}": c for c in monitoring(others)}
            self._restore_newest()
            try:
                yield
            finally:
                del self._run, self._monitoring

    def on_train_begin(self, logs: object = None) -> None:
        for key, callback in self._monitoring.items():  # they have just reset themselves
            vars(callback).update(self._monitors.get(key, {}))

    def on_interval(self, steps: int) -> None:
        self._save()

    def on_interrupt(self) -> None:
        self._save()

    def on_train_end(self, logs: object = None) -> None:
        self._save()

    def _paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(path for path in self.directory.iterdir() if _NAME.fullmatch(path.name))

    def _save(self) -> None:
        if not self._run.is_sound():
            warnings.warn("Training has diverged, so no checkpoint was written.", stacklevel=1)
            return
        state = self._run.get_state()
        state["monitors"] = {
            key: {name: vars(callback)[name] for name in _MONITOR_STATE if name in vars(callback)}
            for key, callback in self._monitoring.items()
        }
        archive.write(self.directory / f"checkpoint-{state['progress']['steps']:012d}.zip", state)
        for path in self._paths()[: -self.keep]:
            path.unlink()

    def _restore_newest(self) -> None:
        damaged = []
        for path in reversed(self._paths()):
            try:
                state = archive.read(path)
            except zipfile.BadZipFile as error:
                damaged.append((path, error))
                continue
            self._run.restore(state, str(path))
            self._monitors = state["monitors"]
            for bad, cause in damaged:  # out of the way, or pruning would count it as good
                bad.replace(bad.with_suffix(".damaged"))
                warnings.warn(f"{bad} is damaged ({cause}). Resuming from {path}.", stacklevel=1)
            return
        if damaged:
            raise ValueError(
                f"Every checkpoint in {self.directory} is damaged ({damaged[0][1]}). Restore one "
                "from a backup, or use a new directory to start again."
            )
