"""Saves a whole run, and resumes it."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

from kerasrl.base.settings import whole_number
from kerasrl.callbacks.base import Callback, Run
from kerasrl.saving import archive, files

_NAME = re.compile(r"checkpoint-(\d{12})\.zip")


class Checkpoint(Callback):
    """Saves everything that a run needs to resume. The same `fit` call then does what remains.

    With this callback, `steps` or `minutes` is the total for the directory.

    Args:
        directory: Where the checkpoints of this one run are kept.
        every: The env steps between checkpoints. One is also written at the end and on Ctrl-C.
        keep: How many of the newest to keep. With two, a damaged one has a fallback.
    """

    runs_last = True

    def __init__(self, directory: files.PathLike, every: int = 10_000, keep: int = 2) -> None:
        super().__init__()
        self.directory = Path(directory).expanduser()
        if self.directory.is_file():
            raise ValueError(
                f"`Checkpoint` takes a directory, but {directory} is a file. To continue from a "
                "saved agent, open it with `kerasrl.load`."
            )
        self.interval = whole_number(every, "every")
        self.keep = whole_number(keep, "keep")

    @contextlib.contextmanager
    def attached(self, run: Run) -> Iterator[None]:
        """Holds the directory for one fit, which goes on from its newest good checkpoint."""
        if not run.takes_steps:
            raise ValueError(
                "`Checkpoint` counts env steps, and a fit on a dataset or offline data takes none. "
                "Use Keras's `ModelCheckpoint` or `BackupAndRestore`."
            )
        with files.locked(self.directory, "checkpoint"):
            self._run, run.is_saved = run, True
            try:
                self._resume_newest()
                yield
            finally:
                del self._run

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
        if (state := self._run.get_state()) is None:
            warnings.warn("Training has diverged, so no checkpoint was written.", stacklevel=1)
            return
        archive.write(self.directory / f"checkpoint-{state['progress']['steps']:012d}.zip", state)
        for path in self._paths()[: -self.keep]:
            path.unlink()

    def _resume_newest(self) -> None:
        damaged = []
        for path in reversed(self._paths()):
            try:
                state = archive.read(path)
            except zipfile.BadZipFile as error:
                damaged.append((path, error))
                continue
            self._run.resume(state, str(path))
            for bad, cause in damaged:  # out of the way, or pruning would count it as good
                bad.replace(bad.with_suffix(".damaged"))
                warnings.warn(f"{bad} is damaged ({cause}). Resuming from {path}.", stacklevel=1)
            return
        if damaged:
            raise ValueError(
                f"Every checkpoint in {self.directory} is damaged ({damaged[0][1]}). Restore one "
                "from a backup, or use a new directory to start again."
            )
