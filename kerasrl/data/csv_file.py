"""A table saved as text. Arrow reads it, and `csv` finds its header and the line of a fault."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kerasrl.data.part import MOST_COLUMNS, Part
from kerasrl.spaces import names

LONGEST_LINE = 1_000_000
_HEADER_WITHIN = 100  # lines
_SEPARATORS = ",;\t|"
_ENCODINGS = {  # the detector's names, and those to read with
    "utf_8": "utf-8-sig",
    "utf_16": "utf-16",
    "utf_16_le": "utf-16-le",
    "utf_16_be": "utf-16-be",
    "cp1252": "cp1252",
}
_SAMPLE = 200_000  # bytes
_SPACES = " \t\n\r\v\f"
_NUMERIC = re.compile(r"[-+.,]*\d[-+.,\deE]*")

Record = tuple[int, int, list[str]]  # its first and last line, and its cells


class CsvFile(Part):
    """Of the first lines that name the label, the header is the one with the most words."""

    def __init__(self, path: Path, label: Any, separator: str | None, encoding: str | None):
        self.path, self.title = path, str(path)
        self.encoding = encoding or _encoding_of(path)
        with _long_cells():
            self.separator, (_, self._header_end, header) = self._find_header(label, separator)
            first = next(self._rows(), (0, 0, header))[2]
        self.point_is_decimal = self.separator == ","
        # Separators may trail the header, the rows or both.
        width = len(first) if not any(header[len(first) :] + first[len(header) :]) else len(header)
        self.require_narrow(width)
        self.names = (header + [""] * width)[:width]

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        # Without a name, a first column is a saved index, and any other must be empty.
        unnamed = [position for position, name in enumerate(self.names) if position and not name]
        rows, is_checked = 0, False
        for batch in self._parsed():
            cells = pc.ascii_trim(pa.concat_arrays(batch.columns), _SPACES)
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
                    f"value, but no name on line {self._header_end}. Name it, or remove it."
                )
            columns = [cells.slice(at * len(batch), len(batch)) for at in positions]
            if filled.any():
                yield columns if filled.all() else [column.filter(filled) for column in columns]
            rows += int(filled.sum())

    def place(self, row: int) -> str:
        with _long_cells():
            return f"line {next(itertools.islice(self._rows(), row, None))[0]}"

    def _parsed(self) -> Iterator[Any]:
        """Arrow's batches, with every cell as text."""
        numbers = [str(position) for position in range(len(self.names))]
        reading = pa.csv.ReadOptions(
            use_threads=False,
            block_size=4 * LONGEST_LINE,
            skip_rows=self._header_end,
            column_names=numbers,
            encoding=self.encoding.lower().removesuffix("-sig"),
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self.separator,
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
                    f"{self.separator!r} between cells ({str(error)!r:.200}). Pass the right "
                    "`encoding` and `separator`, or save it again as UTF-8 CSV."
                ) from error

    def _has_text(self, line: str) -> bool:
        return bool(line.strip(_SPACES + self.separator))

    def _check_records(self) -> int:
        """Raises for the first malformed row. Returns how many rows there are."""
        count, width = 0, len(self.names)
        with _long_cells():
            for line, _, cells in self._rows(strict=True):
                count += 1
                if len(cells) != width:
                    raise ValueError(
                        f"{self.title}, line {line}: this row has {len(cells):,} cells, and the "
                        f"table {width:,} columns. Remove the row or correct it, with quotes "
                        f"around any cell that holds {self.separator!r}."
                    )
        return count

    def _find_header(self, label: Any, given: str | None) -> tuple[str, Record]:
        head = list(itertools.islice(self._lines(), _HEADER_WITHIN))
        # Below a header, more than the longest line's worth of text tells nothing new.
        sizes = itertools.accumulate(map(len, head), initial=0)
        head = [line for line, before in zip(head, sizes, strict=False) if before < LONGEST_LINE]
        records = [
            (separator, record)
            for separator in given or _SEPARATORS
            for record in self._records(head, separator)
        ]
        if not records:
            raise ValueError(f"{self.title} is empty. It needs a line of column names, then rows.")
        records.sort(key=lambda pair: _likeness_to_a_header(pair[1][2]), reverse=True)
        likeliest = records[0][1]
        self.require_narrow(len(likeliest[2]))
        wanted = names.key(label)
        headers = [pair for pair in records if wanted in map(names.key, pair[1][2][:MOST_COLUMNS])]
        if not headers:
            owner = f"{self.title}, line {likeliest[0]},"
            raise ValueError(
                f"{names.missing(label, likeliest[2], owner)} `label` must be in a line of column "
                f"names, within the first {_HEADER_WITHIN} lines."
            )
        separator, header = headers[0]
        for other, record in headers:
            if record[0] == header[0] and other != separator and len(record[2]) > 1:
                raise ValueError(
                    f"{self.title}, line {header[0]}: both {separator!r} and {other!r} could "
                    "separate the columns. Say which with `separator`."
                )
        return separator, header

    def _rows(self, strict: bool = False) -> Iterator[Record]:
        lines = itertools.islice(self._lines(), self._header_end, None)
        return self._records(lines, self.separator, self._header_end, strict)

    def _records(
        self, lines: Iterable[str], separator: str, above: int = 0, strict: bool = False
    ) -> Iterator[Record]:
        """Those that are not empty. `above` lines of the file come before `lines`."""
        reader, first = csv.reader(lines, delimiter=separator, strict=strict), above + 1
        try:
            for record in reader:
                cells = [cell.strip(_SPACES) for cell in record]
                if any(cells):
                    yield first, above + reader.line_num, cells
                first = above + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.title}, line {first}: a quoted cell does not end properly ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            ) from None

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(pa.input_stream(self.path), self.encoding, "replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 2), ""), 1):
                if len(line.removesuffix("\n")) > LONGEST_LINE:
                    raise ValueError(
                        f"{self.title}, line {number}: the limit for a line is {LONGEST_LINE:,} "
                        "characters. Save the table with one row on each line, or as Parquet."
                    )
                yield line


def _encoding_of(path: Path) -> str:
    with pa.input_stream(path) as file:
        start = file.read(_SAMPLE)
    if len(start) == _SAMPLE:  # it must not end within a character
        start = b"".join(re.findall(rb"(?s)\A(?:..)*[\0-\x7f]{2}", start))
    matches = charset_normalizer.from_bytes(start, cp_isolation=[*_ENCODINGS], threshold=1)
    if not (found := [match.encoding for match in matches]):
        raise ValueError(f"{path} is not a text file. Save the table as CSV or Parquet.")
    # UTF-8 is never valid by chance, and always looks like some Windows-1252.
    return _ENCODINGS["utf_8" if found[0] == "cp1252" and "utf_8" in found else found[0]]


def _likeness_to_a_header(cells: list[str]) -> tuple[int, int]:
    """A title has fewer words, and so has a row, even one whose label is its column's name."""
    filled = [at for at, cell in enumerate(cells) if cell]
    return sum(not _NUMERIC.fullmatch(cells[at]) for at in filled), filled[-1]


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    """The limit of `csv` is global, and below ours."""
    before = csv.field_size_limit(LONGEST_LINE)
    try:
        yield
    finally:
        csv.field_size_limit(before)
