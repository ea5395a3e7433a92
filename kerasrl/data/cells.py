"""Turns cells into numbers and labels, and refuses any that could mean two things."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kerasrl.data.delimited import EITHER_WAY
from kerasrl.data.part import Part
from kerasrl.spaces.names import listed, quoted

_YES, _NO = ("true", "yes", "t", "y"), ("false", "no", "f", "n")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none")
_NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
_GROUPING = {".": "[, '’\u00a0\u202f]", ",": "[. '’\u00a0\u202f]"}  # by decimal mark
_DECIMAL_FIX = 'Pass `decimal="."` or `decimal=","`; the other mark may then group thousands.'

Cell = tuple[int, int, str]  # its row, its column's position and its text


class Numbers:
    """Reads the feature columns of one part, batch by batch. Call `finish` after the last."""

    def __init__(self, part: Part, positions: Sequence[int], decimal: str | None) -> None:
        self._part, self._positions, self._decimal = part, positions, decimal
        self._rows = 0
        self._first_with: dict[str, Cell] = {}  # by mark
        self._is_settled = decimal is not None

    def read(self, columns: list[Any]) -> np.ndarray:
        """float64 [B, C]."""
        columns = [_plain(column) for column in columns]
        values = np.empty((len(columns), len(columns[0])))
        texts = [at for at, column in enumerate(columns) if column.type == pa.string()]
        for at in sorted(set(range(len(columns))) - set(texts)):
            values[at] = self._typed(columns[at], self._positions[at])
        if texts:
            values[texts] = self._parsed([columns[at] for at in texts], texts)
        for row, at in np.argwhere(~(np.abs(values.T) <= np.finfo(np.float32).max))[:1]:
            problem = _problem(
                _text(columns[at], row), np.isfinite(values[at]).any(), self._decimal
            )
            raise self._part.error(self._rows + row, self._positions[at], problem)
        self._rows += values.shape[1]
        return values.T

    def finish(self) -> None:
        for mark, (row, position, text) in self._first_with.items():
            if not self._is_settled and (mark == "," or not self._part.point_is_decimal):
                readings = f"{text.replace(mark, '.')} or {text.replace(mark, '')}"
                problem = f"{quoted(text)} could be {readings}. {_DECIMAL_FIX}"
                raise self._part.error(row, position, problem)

    def _typed(self, column: Any, position: int) -> np.ndarray:
        kinds = pa.types
        numeric = kinds.is_integer, kinds.is_floating, kinds.is_boolean, kinds.is_decimal
        if not any(test(column.type) for test in (*numeric, kinds.is_null)):
            problem = f"it holds {column.type} values, not numbers. {_TEXT_FIX}"
            raise self._part.error(self._rows, position, problem)
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _parsed(self, columns: list[Any], at: list[int]) -> np.ndarray:
        """[C, B], with NaN for what is no number. All the columns go through Arrow as one."""
        written = cells = pc.ascii_trim_whitespace(pa.concat_arrays(columns))
        if self._decimal:
            cells = _ungrouped(cells, self._decimal)
        if self._decimal != "." and _holds(cells, ","):
            cells = pc.replace_substring(cells, ",", ".")
        try:
            values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(len(at), -1)
        except pa.ArrowInvalid:
            values = _leniently(cells, len(at))
        if self._decimal is None:
            self._note_marks(written, np.isfinite(values), at)
        return values

    def _note_marks(self, cells: Any, is_number: np.ndarray, at: list[int]) -> None:
        """A part has one decimal mark, and some cell such as 0,5 or 12,25 must show that it is."""
        for mark in ".,":
            if (mark in self._first_with and self._is_settled) or not _holds(cells, mark):
                continue
            marked = _flags(pc.match_substring(cells, mark)) & is_number.ravel()
            for row, column in np.argwhere(marked.reshape(is_number.shape).T)[:1]:
                text = _text(cells, column * is_number.shape[1] + row)
                cell = self._rows + row, self._positions[at[column]], text
                self._first_with.setdefault(mark, cell)
            doubtful = _flags(pc.match_substring_regex(cells, EITHER_WAY))
            self._is_settled |= bool((marked & ~doubtful).any())
        if len(self._first_with) > 1:
            (row, _, text), later = sorted(self._first_with.values())
            problem = (
                f"{quoted(later[2])} has a different decimal mark from {quoted(text)} on "
                f"{self._part.place(row)}. {_DECIMAL_FIX}"
            )
            raise self._part.error(*later[:2], problem)


class Labels:
    """Reads the label column of all parts. A table has exactly two classes."""

    def __init__(self, positive: Any) -> None:
        self._given = positive
        self._positive = 1.0 if positive is None else _meaning(str(positive))
        self._classes: dict[Any, str] = {}  # each as it was first written

    def read(self, column: Any, part: Part, position: int, first_row: int) -> np.ndarray:
        """Whether each row is positive."""
        column = _plain(column)
        if pa.types.is_nested(column.type):
            raise part.error(first_row, position, "it holds lists. Give each row one label.")
        encoded = column.cast(pa.string()).dictionary_encode(null_encoding="encode")
        codes, positive = encoded.indices.to_numpy(), []
        for code in range(len(encoded.dictionary)):  # in order of appearance
            text = _text(encoded.dictionary, code)
            meaning = _meaning(text)
            problem = self._problem(text, meaning)
            if problem:
                raise part.error(first_row + int(np.argmax(codes == code)), position, problem)
            self._classes.setdefault(meaning, text)
            positive.append(meaning == self._positive)
        return np.array(positive, bool)[codes]

    def finish(self, owner: str, name: str) -> None:
        written = listed(list(self._classes.values()))
        if len(self._classes) < 2:
            raise ValueError(
                f"{owner}, column {quoted(name)}: every label is {written}. Training needs rows of "
                "two classes: add some of the other, or choose another `label`."
            )
        if self._positive not in self._classes:
            raise ValueError(
                f"{owner}, column {quoted(name)}: the labels are {written}, and neither is "
                f"{quoted(1 if self._given is None else self._given)}. Say which is to score high "
                "with `positive`."
            )

    def _problem(self, text: str, meaning: Any) -> str | None:
        if meaning in _MISSING and meaning != self._positive:
            return "the label is missing. Fill it in, or remove the row."
        if meaning not in self._classes and len(self._classes) == 2:
            return (
                f"{quoted(text)} is a third class, after {listed(list(self._classes.values()))}. "
                "Correct it, or remove the row."
            )
        if self._given is None and meaning not in (1, 0, -1):
            return (
                f"{quoted(text)} is not a label such as 1 and 0, true and false, or yes and no. "
                "Correct it, or name the class that is to score high with `positive`."
            )
        return None


_TEXT_FIX = "Leave the column out with `drop`, or turn it into numbers first."


def _meaning(label: str) -> Any:
    """The same for "TRUE", "yes", "1" and "1,0"."""
    label = label.strip().casefold()
    if label in _YES + _NO:
        return float(label in _YES)
    number = label.replace(",", ".").replace("−", "-")
    return float(number) if re.match(_NUMBER, number) else label


def _problem(text: str, has_numbers: bool, decimal: str | None) -> str:
    meaning = _meaning(text)
    if meaning in _MISSING:
        shown = f" ({quoted(text)})" if text.strip() else ""
        return f"the value is missing{shown}. Fill it in, remove the row, or `drop` the column."
    if re.fullmatch("[+-]?inf(inity)?", str(meaning)) or (
        isinstance(meaning, float) and math.fabs(meaning) > 1e38
    ):
        return f"{quoted(text)} is beyond the range of float32. Correct it, or rescale the column."
    if re.fullmatch(r"[+-]?\d+([.,'’\s]\d{3})+([.,]\d+)?", text) and decimal is None:
        return f"{quoted(text)} has thousands separators. {_DECIMAL_FIX}"
    form = f"-1234{decimal or '.'}5"
    fix = f"Write it as plainly as {form}, or remove the row." if has_numbers else _TEXT_FIX
    return f"{quoted(text)} is not a number. {fix}"


def _ungrouped(cells: Any, decimal: str) -> Any:
    """Takes the marks out of 1,234,567.5. Any other cell with such a mark stays no number."""
    marks = _GROUPING[decimal]
    whole = rf"^[+-]?[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+([{decimal}][0-9]*)?$"
    grouped = pc.match_substring_regex(cells, whole)
    return pc.if_else(
        grouped,
        pc.replace_substring_regex(cells, marks, ""),
        pc.replace_substring_regex(cells, marks, "?"),
    )


def _leniently(cells: Any, columns: int) -> np.ndarray:
    """Also reads the typographic minus, and columns of yes and no."""
    cells = pc.ascii_lower(pc.replace_substring(cells, "−", "-"))
    numbers = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
    values = numbers.cast(pa.float64()).to_numpy(zero_copy_only=False).reshape(columns, -1)
    # Beside amounts, a "no" is a fault and not a zero.
    is_flag = (np.isnan(values) | (values == 0) | (values == 1)).all(1, keepdims=True)
    for words, value in ((_YES, 1.0), (_NO, 0.0)):
        found = _flags(pc.is_in(cells, pa.array(words))).reshape(values.shape)
        values = np.where(found & is_flag, value, values)
    return values


def _plain(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_text else column


def _holds(cells: Any, mark: str) -> bool:
    """A quick look at the bytes. It may be true in vain, but is never false in error."""
    return mark.encode() in bytes(cells.buffers()[2] or b"")


def _flags(booleans: Any) -> np.ndarray:
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def _text(column: Any, row: Any) -> str:
    cell = column[int(row)]
    if not cell.is_valid:
        return ""
    return bytes(cell.as_buffer()).decode(errors="replace") if cell.type == "string" else str(cell)
