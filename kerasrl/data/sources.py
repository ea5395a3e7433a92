"""Turns whatever `LabelledRows` is given into `Part`s."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from kerasrl.data.csv_file import CsvFile
from kerasrl.data.part import BATCH_CELLS, Part


class ParquetFile(Part):
    def __init__(self, path: Path) -> None:
        self.path, self.title = path, str(path)
        self._schema = pa.parquet.read_schema(path)
        self.require_narrow(len(self._schema))
        index = (self._schema.pandas_metadata or {}).get("index_columns", ())
        self.names = ["" if name in index else name for name in self._schema.names]

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        wanted = [self.names[position] for position in positions]
        with pa.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(max(BATCH_CELLS // len(wanted), 256), columns=wanted):
                yield [batch.column(name) for name in wanted]


class Frame(Part):
    """A table in memory, and perhaps labels that were given apart, as a last column."""

    def __init__(self, source: Any, labels: Any) -> None:
        self.title = "The DataFrame" if isinstance(source, pd.DataFrame) else "The table"
        self._has_positions = _is_arrow(source)
        if _is_arrow(source):
            table = _arrow_table(source)
            self.require_narrow(table.num_columns)
            columns = zip(table.column_names, table.columns, strict=True)
            self.label_copies = [name for name, cells in columns if _share_memory(cells, labels)]
            source = table.to_pandas(types_mapper=pd.ArrowDtype)
        if hasattr(labels, "name") and labels.name in getattr(source, "columns", ()):
            self.label_copies = [labels.name]
        self.is_named = isinstance(source, pd.DataFrame | Mapping)
        if not self.is_named and np.ndim(source) != 2:
            raise TypeError(
                f"{_EXPECTED}, but got a {type(source).__name__} of shape {np.shape(source)}."
            )
        self.require_narrow(len(source) if isinstance(source, Mapping) else np.shape(source)[1])
        frame = pd.DataFrame(source, copy=False)
        self.names = [str(name) for name in frame.columns]
        self._columns = [column for _, column in frame.items()]
        if labels is not None:
            if np.shape(labels) not in ((len(frame),), (len(frame), 1)):
                raise ValueError(
                    f"{self.title} has {len(frame):,} rows, but the labels have shape "
                    f"{np.shape(labels)}. Give one label for each row."
                )
            self.names.append(LABELS)
            self._columns.append(pd.Series(np.ravel(labels)))

    def named(self, column: object) -> object:
        """Arrow's columns also go by position."""
        width = len(self.names)
        if (
            self._has_positions
            and isinstance(column, int | np.integer)
            and -width <= column < width
        ):
            return self.names[column]
        return column

    def batches(self, positions: Sequence[int]) -> Iterator[list[Any]]:
        size = max(BATCH_CELLS // len(positions), 256)
        for start in range(0, len(self._columns[0]), size):
            yield [_arrow(self._columns[at].iloc[start : start + size]) for at in positions]

    def place(self, row: int) -> str:
        return f"row {row:,} (counted from 0)"


LABELS = "(label)"
_EXPECTED = (
    "Expected a path, a glob, a DataFrame, an Arrow table or an array of shape [rows, columns]"
)


def parts_of(
    source: Any, label: Any, separator: str | None, encoding: str | None
) -> tuple[Iterator[Part], Any]:
    """The parts, each opened in its turn, and the name of their label column."""
    listing = isinstance(source, list | tuple)
    patterns = source if listing else [source]
    if patterns and all(isinstance(each, str | os.PathLike) for each in patterns):
        if not isinstance(label, str):
            raise TypeError("For a file, `label` must be the name of its label column.")
        paths = [path for pattern in patterns for path in _matching(pattern)]
        return (_file(path, label, separator, encoding) for path in paths), label
    if label is None and listing and len(source) == 2:
        source, label = source
    if label is None:
        raise TypeError("Pass `label`: the name of the label column, or an array of labels.")
    if _is_arrow(label) and not hasattr(label, "__array__"):
        label = pa.chunked_array(label)
    frame = Frame(source, label if np.ndim(label) else None)
    label = frame.named(label)
    if not frame.is_named and isinstance(label, int) and label < 0:
        label += len(frame.names)
    return iter([frame]), LABELS if np.ndim(label) else label


def _matching(pattern: Any) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Pass a glob, such as '{path / '*.csv'}'.")
    found = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
    files = [each for each in found if not each.is_dir()]
    if not files:
        raise FileNotFoundError(f"No file matches {path}. The working folder is {Path.cwd()}.")
    return files


def _file(path: Path, label: str, separator: str | None, encoding: str | None) -> Part:
    with naming_damage(path):
        if path.suffix.lower() in (".parquet", ".pq"):
            return ParquetFile(path)
        return CsvFile(path, label, separator, encoding)


@contextlib.contextmanager
def naming_damage(title: Any) -> Iterator[None]:
    """Arrow's errors do not say which file they are about."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # the system's own, such as a missing permission
            raise
        raise ValueError(
            f"{title} is damaged, or of a form that cannot be read ({str(error)!r:.200}). Save "
            "the table again, with plain columns of numbers."
        ) from error


def _is_arrow(value: object) -> bool:
    """Whether it speaks Arrow's interface, as Polars does. Pandas does too, but is read itself."""
    speaks = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    return speaks and not isinstance(value, pd.DataFrame | pd.Series)


def _arrow_table(source: object) -> pa.Table:
    try:  # PyArrow 23 can crash as it passes its own table of string views through the interface
        return source if isinstance(source, pa.Table) else pa.table(source)
    except pa.ArrowInvalid as error:
        raise TypeError(f"{_EXPECTED}, but got a {type(source).__name__} ({error}).") from error


def _share_memory(column: pa.ChunkedArray, labels: object) -> bool:
    """`table["label"]` does not know its name, so it is known by where its values lie."""
    if not isinstance(labels, pa.Array | pa.ChunkedArray):
        return False
    pair = column, pa.chunked_array(labels)
    ours, theirs = ([b.address for c in each.chunks for b in c.buffers() if b] for each in pair)
    return ours == theirs and column.equals(pair[1])


def _arrow(column: Any) -> Any:
    if column.dtype == object:  # it may mix numbers and text
        column = column.astype("string")
    array = pa.array(column, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
