"""Keeps a `CSVLogger`'s file sound: its names stay text, and a run that goes on keeps its rows."""

import contextlib
import csv
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import keras

from kerasrl.saving import files

_FORMULA = re.compile(r"'*[-=+@\t\r\n]")  # apostrophes too, so that no two names share a cell
_BLANK = "NA"  # as Keras writes it
_COUNTERS = ("steps", "updates")


def cell_of(name: str) -> str:
    """An apostrophe in front keeps a spreadsheet from running `name` as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


def name_of(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


class CsvColumns(keras.callbacks.Callback):
    """Stands in for the logger's `csv.DictWriter`, which neither reads a header nor widens it."""

    def __init__(self, logger: keras.callbacks.CSVLogger) -> None:
        super().__init__()
        self._logger, self._name, self._appends = logger, logger.filename, logger.append
        self._path = Path(self._name)
        self._is_pending = self._path.is_file()
        self._columns: list[str] = []

    @contextlib.contextmanager
    def guarding(self, has_trained: bool) -> Iterator[None]:
        """The logger would empty the file before `BackupAndRestore` shows that the run goes on."""
        logger = self._logger
        logger.filename = os.devnull if self._is_pending else self._name
        logger.append, logger.append_header = self._appends or has_trained, True
        try:
            yield
        finally:
            logger.filename, logger.append = self._name, self._appends

    def on_train_begin(self, logs: object = None) -> None:
        self._logger.writer, self._needs_header = self, self._logger.append_header
        self._logger.filename = self._name

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        if not self._is_pending:
            return
        _mend(self._path, self._logger.sep)
        rows = self._read()
        header = [name_of(cell) for cell in rows[0]] if rows else []
        records = [dict(zip(header, row, strict=False)) for row in rows[1:]]
        if not (self._appends or epoch or (records and self._is_past(records[-1]))):
            self._write(rows := [])
        elif redone := self._redone(records):
            self._write(rows[:-redone])
        self._columns = header if rows and header[0] == "epoch" else []
        self._is_pending, self._needs_header = False, not rows
        self._reopen()

    def writerow(self, row: Mapping[str, object]) -> None:
        self._columns = self._columns or list(row)
        new = [name for name in row if name not in self._columns and str(row[name]) != _BLANK]
        if new and self._path.is_file() and (rows := self._read())[0][0] == "epoch":
            self._columns += new
            blanks = [_BLANK] * len(new)
            self._write([[*rows[0], *map(cell_of, new)], *(old + blanks for old in rows[1:])])
            self._reopen()
        writer = csv.writer(self._logger.csv_file, delimiter=self._logger.sep)
        if self._needs_header:
            writer.writerow(map(cell_of, self._columns))
        writer.writerow(row.get(name, _BLANK) for name in self._columns)
        self._needs_header, self._logger.keys = False, None  # so that it passes on a late figure

    def _is_past(self, record: Mapping[str, str]) -> bool:
        """Whether the agent has come at least as far as this row."""
        counts = [(_number(record, n), getattr(self.model.progress, n)) for n in _COUNTERS]
        return any(ours for _, ours in counts) and not any(n > ours for n, ours in counts)

    def _redone(self, records: list[dict[str, str]]) -> int:
        """How many of the last rows this run wrote after the checkpoint that it resumes from."""
        speeds = self.model.history.history.get("steps_per_second", [])  # as good as a signature
        for count, record in enumerate(reversed(records)):
            if speeds and _number(record, "steps_per_second") == speeds[-1]:
                return count
            if _number(record, "epoch") < len(speeds) or self._is_past(record):
                break
        return 0

    def _read(self) -> list[list[str]]:
        with open(self._path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            return [row for row in csv.reader(file, delimiter=self._logger.sep) if row]

    def _write(self, rows: list[list[str]]) -> None:
        self._logger.csv_file.close()
        with (
            files.replacing(self._path) as draft,
            open(draft, "w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            csv.writer(file, delimiter=self._logger.sep).writerows(rows)

    def _reopen(self) -> None:
        self._logger.csv_file.close()
        self._logger.csv_file = open(self._path, "a", encoding="utf-8", newline="")  # noqa: SIM115


def _number(record: Mapping[str, str], name: str) -> float:
    try:
        return float(record[name])
    except (KeyError, ValueError):
        return math.nan


def _mend(path: Path, separator: str) -> None:
    """Removes a last row that was cut short, as by a full disk."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = file.readlines()
    rows, text = [row for row in csv.reader(lines, delimiter=separator) if row], "".join(lines)
    if not rows:
        return
    is_ended, is_log = text.endswith("\n"), "epoch".startswith(rows[0][0])
    if is_log and len(rows) == 1 and (not is_ended or text.count('"') % 2):
        os.truncate(path, 0)
    elif is_log and not is_ended and len(rows[-1]) < len(rows[0]):
        os.truncate(path, path.stat().st_size - len(lines[-1].encode(errors="surrogateescape")))
    elif not is_ended:
        with open(path, "ab") as log:
            log.write(b"\n")
