"""Reads a `CSVLogger` file, also after a spreadsheet or a resumed run has written to it."""

import csv
import io
import math
from pathlib import Path

from kerasrl.base.settings import refuse_unknown
from kerasrl.spaces import names

_BLANKS = ("", "na", "n/a", "#n/a")  # CSVLogger writes NA for a figure that an epoch lacks

Row = tuple[int, list[str]]  # its line and its cells


def read_log(path: Path, metric: str) -> dict[str, list[float]]:
    """The column of `metric`, and that of "steps" if there is one."""
    separator, header, rows = _table(path)
    keys = [names.key(name) for name in header]
    if names.key(metric) not in keys:
        refuse_unknown([metric], header, str(path), "figure")
    wanted = {n: keys.index(names.key(n)) for n in (metric, "steps") if names.key(n) in keys}
    has_points = any("." in cells[at] for _, cells in rows for at in wanted.values())
    decimal = "." if separator == "," or has_points else ","

    def number(line: int, name: str, cell: str) -> float:
        try:
            return math.nan if cell.lower() in _BLANKS else float(cell.replace(decimal, "."))
        except ValueError:
            raise ValueError(
                f"{path}, line {line}, column {name!r}: {names.quoted(cell)} is not a number as "
                f"plain as -1234{decimal}5. Correct it, or remove the line."
            ) from None

    return {n: [number(line, n, cells[at]) for line, cells in rows] for n, at in wanted.items()}


def _table(path: Path) -> tuple[str, list[str], list[Row]]:
    """The separator, the first line that names "epoch", and the rows below it."""
    raw = path.expanduser().read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    for separator in ",;\t":
        rows = _rows(path, text, separator)
        at = next((i for i, (_, cells) in enumerate(rows) if _is_header(cells)), None)
        if at is not None:
            header = rows[at][1]
            rows = [(line, cells) for line, cells in rows[at:] if cells != header]
            width = max(place for place, name in enumerate(header, 1) if name)
            for line, cells in rows:
                if len(cells) < width or any(cells[width:]):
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
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV file ({error}). Pass a `CSVLogger`'s.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and "epoch" in map(names.key, cells)
