"""A table saved as text. Arrow reads its rows, and `Delimited` finds the line of a fault."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kerasrl.data.delimited import (
    HEADER_WITHIN,
    LONGEST_LINE,
    SPACES,
    Delimited,
    Record,
    encoding_of,
)
from kerasrl.data.part import Part
from kerasrl.spaces import names

_NUMERIC = re.compile(r"[-+.,]*\d[-+.,\deE]*")


class CsvFile(Part):
    def __init__(self, path: Path, label: str, separator: str | None, encoding: str | None):
        self.path, self.title = path, str(path)
        opener = functools.partial(pa.input_stream, path)  # which also decompresses
        if not (encoding := encoding or encoding_of(opener)):
            raise ValueError(
                f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save the table as CSV or "
                "Parquet, or pass its `encoding`."
            )
        self.encoding, self._text = encoding, Delimited(self.title, opener, encoding)
        self._header = self._find_header(label, separator)
        self.point_is_decimal = self._header.separator == ","
        header = _trimmed(self._header)
        first = _trimmed(next(self._text.below(self._header), self._header))
        # Separators may trail the header, the rows or both.
        width = len(first) if not any(header[len(first) :] + first[len(header) :]) else len(header)
        self.require_narrow(width)
        self.names = (header + [""] * width)[:width]

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        # Without a name, a first column is a saved index, and any other must be empty.
        unnamed = [position for position, name in enumerate(self.names) if position and not name]
        rows, is_checked = 0, False
        for batch in self._parsed():
            cells = pc.ascii_trim(pa.concat_arrays(batch.columns), SPACES)
            lengths = pc.binary_length(cells).to_numpy().reshape(len(self.names), -1)  # [C, B]
            # A quote that is never closed swallows the rows below it, and Arrow allows that.
            text = b"".join(column.buffers()[2] or b"" for column in batch.columns)
            is_odd = b"\n" in text or b"\r" in text
            if (is_odd and not is_checked) or lengths.sum(0).max() + len(lengths) > LONGEST_LINE:
                self._check_records()
                is_checked = True
            filled = lengths.any(0)
            for row, column in np.argwhere(lengths[unnamed][:, filled].T)[:1]:
                raise ValueError(
                    f"{self.title}, {self.place(rows + row)}: column {unnamed[column] + 1} has a "
                    f"value, but no name on line {self._header.line}. Name it, or remove it."
                )
            columns = [cells.slice(at * len(batch), len(batch)) for at in positions]
            if filled.any():
                yield columns if filled.all() else [column.filter(filled) for column in columns]
            rows += int(filled.sum())

    def place(self, row: int) -> str:
        return f"line {next(itertools.islice(self._text.below(self._header), row, None)).line}"

    def _parsed(self) -> Iterator[Any]:
        """Arrow's batches, with every cell as text."""
        numbers = [str(position) for position in range(len(self.names))]
        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=4 * LONGEST_LINE,
            skip_rows=self._header.last_line,
            column_names=numbers,
            encoding=self.encoding.lower().removesuffix("-sig"),
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self._header.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if self._has_text(row.text) else "skip",
        )
        types = dict.fromkeys(numbers, pa.string())
        converting = pa.csv.ConvertOptions(check_utf8=False, column_types=types)
        try:
            with pa.csv.open_csv(self.path, reading, parsing, converting) as reader:
                yield from (batch for batch in reader if len(batch))
        except (pa.ArrowInvalid, UnicodeError) as error:
            if self._check_records():
                raise ValueError(
                    f"{self.title} cannot be read as {self.encoding} text with "
                    f"{self._header.separator!r} between cells ({str(error)!r:.200}). Pass the "
                    "right `encoding` and `separator`, or save it again as UTF-8 CSV."
                ) from error

    def _has_text(self, line: str) -> bool:
        return bool(line.strip(SPACES + self._header.separator))

    def _check_records(self) -> int:
        """Raises for the first malformed row. Returns how many rows there are."""
        count, width = 0, len(self.names)
        for line, _, cells, separator in self._text.below(self._header, strict=True):
            count += 1
            if len(cells) != width:
                raise ValueError(
                    f"{self.title}, line {line}: this row has {len(cells):,} cells, and the table "
                    f"{width:,} columns. Remove the row or correct it, with quotes around any cell "
                    f"that holds {separator!r}."
                )
        return count

    def _find_header(self, label: str, separator: str | None) -> Record:
        """Of the first lines that name the label, the one with the most words."""
        records = sorted(self._text.head(separator), key=_likeness_to_a_header, reverse=True)
        if not records:
            raise ValueError(f"{self.title} is empty. It needs a line of column names, then rows.")
        self.require_narrow(len(records[0].cells))
        headers = [record for record in records if record.has(label)]
        if not headers:
            owner = f"{self.title}, line {records[0].line},"
            raise ValueError(
                f"{names.missing(label, _trimmed(records[0]), owner)} `label` must be in a line of "
                f"column names, within the first {HEADER_WITHIN} lines."
            )
        header = headers[0]
        for other in headers[1:]:
            if other.line == header.line and len(other.cells) > 1:
                raise ValueError(
                    f"{self.title}, line {header.line}: both {header.separator!r} and "
                    f"{other.separator!r} could separate the columns. Say which with `separator`."
                )
        return header


def _trimmed(record: Record) -> list[str]:
    return [cell.strip(SPACES) for cell in record.cells]


def _likeness_to_a_header(record: Record) -> tuple[int, int]:
    """A title has fewer words, and so has a row, even one whose label is its column's name."""
    filled = {at: cell for at, cell in enumerate(_trimmed(record)) if cell}
    return sum(not _NUMERIC.fullmatch(cell) for cell in filled.values()), max(filled)
