"""Keeps a resumed run from replacing `ModelCheckpoint`'s best file with a worse one."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import keras

from kerasrl.callbacks.checkpoint import Checkpoint
from kerasrl.saving import files


class BestScores(keras.callbacks.Callback):
    """Notes each best score beside the checkpoints, since its file may be newer than they are."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        folders = [c.directory for c in callbacks if isinstance(c, Checkpoint)]
        folders += [
            c.backup_dir for c in callbacks if isinstance(c, keras.callbacks.BackupAndRestore)
        ]
        self._notes = [Path(each, "best.json") for each in folders if "://" not in str(each)]
        self._savers = {
            f"{c.monitor} of {Path(c.filepath).name}": c
            for c in callbacks
            if isinstance(c, keras.callbacks.ModelCheckpoint) and c.save_best_only
        }
        self._noted: dict[str, float] | None = None

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        progress = self.model.progress
        if self._noted is None and (progress.steps or progress.updates):
            for note in filter(Path.is_file, self._notes):
                for key, best in json.loads(note.read_bytes()).items():
                    if key in self._savers:
                        self._savers[key].best = best
        self._noted = self._noted or {}

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        bests = {key: c.best for key, c in self._savers.items() if c.best is not None}
        scores = {key: float(best) for key, best in bests.items() if math.isfinite(best)}
        for note in self._notes if scores != self._noted else ():
            with files.replacing(note) as draft:
                draft.write_text(json.dumps(scores))
        self._noted = scores
