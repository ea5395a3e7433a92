"""Reads a `CSVLogger` file, also after a spreadsheet or a resumed run has written to it."""

import csv
import io
import math
import warnings
from pathlib import Path

from kerasrl.base.settings import refuse_unknown
from kerasrl.callbacks.csv_columns import name_of
from kerasrl.spaces import names

_BLANKS = ("", "na", "n/a", "#n/a")  # CSVLogger writes NA for a figure that an epoch lacks

Row = tuple[int, list[str]]  # its line and its cells


def read_log(path: Path, metric: str) -> dict[str, list[float]]:
    """The column of `metric`, and that of "steps" if there is one."""
    separator, header, rows = _table(path)
    wanted = {n: at for n in (metric, "steps") if (at := _position(n, header)) is not None}
    if metric not in wanted:
        refuse_unknown([metric], [name_of(cell) for cell in header], str(path), "figure")
    has_points = any("." in cells[at] for _, cells in rows for at in wanted.values())
    decimal = "." if separator == "," or has_points else ","

    def number(line: int, name: str, cell: str) -> float:
        cell = cell.strip().replace("−", "-")
        try:
            return math.nan if cell.lower() in _BLANKS else float(cell.replace(decimal, "."))
        except ValueError:
            raise ValueError(
                f"{path}, line {line}, column {name!r}: {names.quoted(cell)} is not a number as "
                f"plain as -1234{decimal}5. Correct it, or remove the line."
            ) from None

    return {n: [number(line, n, cells[at]) for line, cells in rows] for n, at in wanted.items()}


def _position(name: str, header: list[str]) -> int | None:
    """An exact match wins, since agents' names may differ only in case or spacing."""
    spellings = [name_of(cell) for cell in header], header
    exact = (cells.index(name) for cells in spellings if name in cells)
    loose = (
        at
        for cells in spellings
        for at, cell in enumerate(cells)
        if names.key(cell) == names.key(name)
    )
    return next(exact, next(loose, None))


def _table(path: Path) -> tuple[str, list[str], list[Row]]:
    """The separator, the first line that names "epoch", and the rows below it."""
    raw = path.expanduser().read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    for separator in ",;\t":
        rows = _rows(path, text, separator)
        at = next((i for i, (_, cells) in enumerate(rows) if _is_header(cells)), None)
        if at is not None:
            header = rows[at][1]
            rows = [(line, cells) for line, cells in rows[at:] if not _is_same(cells, header)]
            width = max(place for place, name in enumerate(header, 1) if name.strip())
            if rows and len(rows[-1][1]) < width and not text.endswith(("\n", "\r")):
                line = rows.pop()[0]
                warnings.warn(f"{path}, line {line} was cut short, and is left out.", stacklevel=1)
            for line, cells in rows:
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise ValueError(
                        f"{path}, line {line}: this row has {len(cells)} cells, and the log "
                        f"{width} columns. Correct it, or remove the line."
                    )
            return separator, header, rows
    raise ValueError(
        f"{path} has no line of column names with 'epoch' among them. Pass a file that "
        "`keras.callbacks.CSVLogger` has written at least one epoch to."
    )


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    try:
        rows = [(reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file ({error}). Pass a `CSVLogger`'s.") from None
    return [(line, cells) for line, cells in rows if "".join(cells).strip()]


def _is_same(cells: list[str], header: list[str]) -> bool:
    return [cell.strip() for cell in cells] == [cell.strip() for cell in header]


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and "epoch" in map(names.key, cells)
