"""Keeps the best few agents of a run."""

import contextlib
import math
import re
from pathlib import Path
from typing import Any

from kerasrl.base.settings import whole_number
from kerasrl.callbacks.base import Callback, Run
from kerasrl.callbacks.stock import direction
from kerasrl.saving import files


class BestCheckpoints(Callback):
    """Saves the agent as a `.keras` file whenever an epoch ranks among the best so far.

    Each file's name holds its score, so the ranking lasts across fits and resumes.

    Args:
        directory: Where the files are kept. It may be a `Checkpoint`'s directory too.
        keep: How many of the best to keep.
        monitor: The logged metric to rank by.
        mode: "max" or "min". "auto" knows returns, success and hit rates, and losses.
    """

    def __init__(
        self,
        directory: files.PathLike,
        keep: int = 5,
        monitor: str = "val_return",
        mode: str = "auto",
    ) -> None:
        super().__init__()
        self.directory = Path(directory).expanduser()
        self.keep = whole_number(keep, "keep")
        self.monitor = monitor
        self.mode = direction(monitor) if mode == "auto" else mode
        if self.mode not in ("max", "min"):
            raise ValueError(f'Say whether a high {monitor!r} is good: `mode="max"` or `"min"`.')
        self._label = re.sub(r"\W", "_", monitor)

    @property
    def paths(self) -> list[Path]:
        """The kept files, best first."""
        return [path for _, path in self._ranked()]

    def attached(self, run: Run) -> contextlib.AbstractContextManager[object]:
        sharing = (c for c in run.callbacks if isinstance(c, BestCheckpoints))
        first = next((c for c in sharing if c.directory == self.directory), self)
        return files.locked(self.directory, "best") if first is self else contextlib.nullcontext()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.monitor not in logs and not math.isnan(logs.get("return", 0.0)):
            raise ValueError(
                f"BestCheckpoints cannot monitor {self.monitor!r}. The logged metrics are "
                f"{list(logs)}."
            )
        score = float(logs.get(self.monitor, math.nan))
        if not math.isfinite(score) or not self.model.is_finite():
            return
        ranked, progress = self._ranked(), self.model.progress
        if len(ranked) >= self.keep and self._cost(score) >= ranked[self.keep - 1][0]:
            return
        moment = f"{progress.steps:012d}-{progress.updates}"
        self.model.save(self.directory / f"best-{moment}-{self._label}={score!r}.keras")
        for path in self.paths[self.keep :]:
            path.unlink()

    def _cost(self, score: float) -> float:
        return -score if self.mode == "max" else score

    def _ranked(self) -> list[tuple[float, Path]]:
        name = re.compile(rf"best-\d{{12}}-\d+-{self._label}=(-?\d+(\.\d+)?(e[+-]\d+)?)\.keras")
        matches = ((name.fullmatch(path.name), path) for path in self.directory.glob("best-*"))
        return sorted((self._cost(float(match[1])), path) for match, path in matches if match)
