"""Keeps a `CSVLogger`'s file sound: its names stay text, and a resumed run fits its columns."""

import csv
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras

_FORMULA = re.compile(r"'*[-=+@\t\r\n]")  # apostrophes too, so that no two names share a cell


def cell_of(name: str) -> str:
    """An apostrophe in front keeps a spreadsheet from running `name` as a formula."""
    return f"'{name}" if _FORMULA.match(name) else name


def name_of(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


class CsvColumns(keras.callbacks.Callback):
    """An appending `CSVLogger` ignores the header, so one new figure would shift the others."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self._loggers = [c for c in callbacks if isinstance(c, keras.callbacks.CSVLogger)]
        # Before the loggers read their files: Keras fails on one that ends in half a character.
        self._headers = [_mend(Path(c.filename), c.sep) if c.append else [] for c in self._loggers]

    def on_train_begin(self, logs: object = None) -> None:
        for logger, header in zip(self._loggers, self._headers, strict=True):
            if header[:1] == ["epoch"]:
                logger.keys = [name_of(cell) for cell in header[1:]]
            logger.writer = _Writer(logger)


class _Writer:
    """Stands in for the logger's `csv.DictWriter`, which would write the names as they are."""

    def __init__(self, logger: keras.callbacks.CSVLogger) -> None:
        self._rows = csv.writer(logger.csv_file, delimiter=logger.sep)
        self._logger, self._needs_header = logger, logger.append_header

    def writerow(self, row: Mapping[str, object]) -> None:
        columns = ["epoch", *self._logger.keys]
        if self._needs_header:
            self._rows.writerow(map(cell_of, columns))
            self._needs_header = False
        self._rows.writerow(row.get(name, "") for name in columns)


def _mend(path: Path, separator: str) -> list[str]:
    """Removes a last row that was cut short, as by a full disk, and returns the header."""
    if not path.is_file():
        return []
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = file.readlines()
    rows, text = [row for row in csv.reader(lines, delimiter=separator) if row], "".join(lines)
    if not rows:
        return []
    is_ended, is_log = text.endswith("\n"), "epoch".startswith(rows[0][0])
    if is_log and len(rows) == 1 and (not is_ended or text.count('"') % 2):
        os.truncate(path, 0)
        return []
    if is_log and not is_ended and len(rows[-1]) < len(rows[0]):
        os.truncate(path, path.stat().st_size - len(lines[-1].encode(errors="surrogateescape")))
    elif not is_ended:
        with open(path, "ab") as log:
            log.write(b"\n")
    return rows[0]
