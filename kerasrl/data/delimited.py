"""Finds the header and the records of a CSV file, be it a table or a log. It needs no extra."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import charset_normalizer

from kerasrl.spaces import names

LONGEST_LINE = 1_000_000
HEADER_WITHIN = 100  # lines
SPACES = " \t\n\r\v\f"
EITHER_WAY = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # a number such as 1,234
_SAMPLE = 200_000  # bytes


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]
    separator: str

    def has(self, name: str) -> bool:
        return names.key(name) in map(names.key, self.cells)


class Delimited:
    def __init__(self, title: str, opener: Callable[[], BinaryIO], encoding: str) -> None:
        self._title, self._open, self._encoding = title, opener, encoding

    def head(self, separators: str | None = None) -> list[Record]:
        """The first lines, as each separator would split them. One of them is the header.

        `csv.Sniffer` gives up on a title or an empty row, and may split at decimal commas.
        """
        lines = list(itertools.islice(self.lines(), HEADER_WITHIN))
        # Below a header, more than the longest line's worth of text tells nothing new.
        sizes = itertools.accumulate(map(len, lines), initial=0)
        lines = [line for line, before in zip(lines, sizes, strict=False) if before < LONGEST_LINE]
        return [record for each in separators or ",;\t|" for record in self._records(lines, each)]

    def below(self, header: Record, strict: bool = False) -> Iterator[Record]:
        lines = itertools.islice(self.lines(), header.last_line, None)
        return self._records(lines, header.separator, header.last_line, strict)

    def lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), self._encoding, "replace", newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 2), ""), 1):
                if len(line.rstrip("\r\n")) > LONGEST_LINE:
                    raise ValueError(
                        f"{self._title}, line {number}: the limit for a line is {LONGEST_LINE:,} "
                        "characters. Save the file with one row on each line, or fewer columns."
                    )
                yield line

    def _records(
        self, lines: Iterable[str], separator: str, above: int = 0, strict: bool = False
    ) -> Iterator[Record]:
        """Those that are not empty. `above` lines of the file come before `lines`."""
        reader, first = csv.reader(lines, delimiter=separator, strict=strict), above + 1
        limit = csv.field_size_limit(LONGEST_LINE)  # it is global, and below ours
        try:
            for cells in reader:
                if "".join(cells).strip(SPACES):
                    yield Record(first, above + reader.line_num, cells, separator)
                first = above + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self._title}, line {first}: a quoted cell does not end properly ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            ) from None
        finally:
            csv.field_size_limit(limit)


def encoding_of(opener: Callable[[], BinaryIO]) -> str | None:
    """UTF-8, UTF-16 or Windows-1252. Given all code pages, the detector misreads short files."""
    with opener() as file:
        start = file.read(_SAMPLE)
    if len(start) == _SAMPLE:  # it must not end within a character
        start = b"".join(re.findall(rb"(?s)\A(?:..)*[\0-\x7f]{2}", start))
    wide = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in start else []  # a comma has one there
    matches = charset_normalizer.from_bytes(
        start, cp_isolation=["utf_8", "cp1252", *wide], threshold=1
    )
    if not (found := [match.encoding for match in matches]):
        return None
    # UTF-8 is never valid by chance, and always looks like some Windows-1252.
    best = "utf_8" if found[0] == "cp1252" and "utf_8" in found else found[0]
    return "utf-8-sig" if best == "utf_8" else best.replace("_", "-")
