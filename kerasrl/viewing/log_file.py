"""Reads a `CSVLogger` file, also after a spreadsheet or a resumed run has written to it."""

import contextlib
import functools
import io
import math
import re
import warnings
from pathlib import Path

from kerasrl.base.settings import refuse_unknown
from kerasrl.callbacks.csv_columns import name_of
from kerasrl.data.delimited import EITHER_WAY, Delimited, Record, encoding_of
from kerasrl.spaces import names

_BLANKS = ("", "na", "n/a", "#n/a")  # CSVLogger writes NA for a figure that an epoch lacks
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")


def read_log(path: Path, metric: str) -> dict[str, list[float]]:
    """The column of `metric`, and that of "steps" if there is one."""
    header, rows = _table(path)
    wanted = {n: at for n in (metric, "steps") if (at := _position(n, header.cells)) is not None}
    if metric not in wanted:
        refuse_unknown([metric], map(name_of, header.cells), str(path), "figure")
    # 1,250 is a fraction only if the other numbers, such as 0,5, show that mark and no other.
    cells = (_plain(cell) for row in rows for cell in row.cells)
    fractions = (_FRACTION.fullmatch(cell) for cell in cells if not re.match(EITHER_WAY, cell))
    marks = {found[1] for found in fractions if found}
    if header.separator == ",":
        marks.add(".")
    decimal = "," if marks == {","} else "."

    def number(line: int, name: str, cell: str) -> float:
        is_sure = marks == {decimal} and decimal in cell and name != "steps"  # which are whole
        if is_sure or not re.match(EITHER_WAY, cell):
            with contextlib.suppress(ValueError):
                return math.nan if cell.lower() in _BLANKS else float(cell.replace(",", "."))
        raise ValueError(
            f"{path}, line {line}, column {name!r}: {names.quoted(cell)} is not a number as plain "
            f"as -1234{decimal}5. Correct it, with no thousands separators, or remove the line."
        )

    return {n: [number(r.line, n, _plain(r.cells[at])) for r in rows] for n, at in wanted.items()}


def _plain(cell: str) -> str:
    return cell.strip().replace("−", "-")


def _position(name: str, header: list[str]) -> int | None:
    """An exact match wins, since agents' names may differ only in case or spacing."""
    spellings = [*enumerate(map(name_of, header)), *enumerate(header)]
    exact = (at for at, cell in spellings if cell == name)
    loose = (at for at, cell in spellings if names.key(cell) == names.key(name))
    return next(exact, next(loose, None))


def _table(path: Path) -> tuple[Record, list[Record]]:
    """The first line that names "epoch", and the rows below it."""
    opener = functools.partial(io.FileIO, path.expanduser())
    text = Delimited(str(path), opener, encoding_of(opener) or "utf-8-sig")
    header = next((each for each in text.head() if len(each.cells) > 1 and each.has("epoch")), None)
    if header is None:
        raise ValueError(
            f"{path} has no line of column names with 'epoch' among them. Pass a file that "
            "`keras.callbacks.CSVLogger` has written at least one epoch to."
        )
    columns = list(map(str.strip, header.cells))
    rows = [row for row in text.below(header) if list(map(str.strip, row.cells)) != columns]
    width = max(place for place, name in enumerate(columns, 1) if name)
    if rows and len(rows[-1].cells) < width and [*text.lines()][-1][-1] not in "\r\n":
        line = rows.pop().line
        warnings.warn(f"{path}, line {line} was cut short, and is left out.", stacklevel=1)
    for line, _, cells, _ in rows:
        if len(cells) < width or "".join(cells[width:]).strip():
            raise ValueError(
                f"{path}, line {line}: this row has {len(cells)} cells, and the log {width} "
                "columns. Correct it, or remove the line."
            )
    return header, rows
