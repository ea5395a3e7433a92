"""A table's rows once they are numbers, in order or shuffled, in bounded memory."""

import tempfile
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from kerasrl.spaces.precision import FloatChoice

_KEPT_IN_MEMORY = 64 * 2**20
_BUFFER_CELLS = 2**23
_BLOCKS_PER_BUFFER = 1024


class Rows:
    """float64 rows, each its features and then its label.

    A large table goes to a temporary file, so that text is parsed once and any row can be reached.
    """

    def __init__(self, features: int) -> None:
        self.features, self.row_bytes = features, 8 * (features + 1)
        self.floats = FloatChoice()
        self.count = self.positives = 0
        self._file = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, features: np.ndarray, labels: np.ndarray) -> None:
        try:
            self._file.write(np.column_stack([features, labels.astype(np.float64)]).tobytes())
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The table's rows could not be written to {tempfile.gettempdir()} ({error}). They "
                "take 8 bytes a cell. Make room there, or set TMPDIR to a folder that has it."
            ) from error
        self.floats.see(features)
        self.count += len(labels)
        self.positives += int(labels.sum())

    def read(self, start: int, count: int, dtype: DTypeLike) -> np.ndarray:
        """[count, features + 1], or fewer rows at the end."""
        rows = np.empty((min(count, self.count - start), self.features + 1), np.float64)
        with self._lock:
            self._file.seek(start * self.row_bytes)
            self._file.readinto(rows.data)
        return rows.astype(dtype, copy=False)


class Shuffled:
    """Endless passes over the rows, each in a new order that follows from the seed alone.

    The buffer is filled with short runs of rows from all over the table, so a file that is sorted
    by label or by time comes out mixed too.
    """

    def __init__(self, rows: Rows, buffer_rows: int | None, seed: int, dtype: DTypeLike) -> None:
        self._rows, self.seed = rows, seed
        self._buffer_rows = buffer_rows or max(_BUFFER_CELLS // (rows.features + 1), 1)
        fits = rows.count <= self._buffer_rows
        self._run = rows.count if fits else -(-self._buffer_rows // _BLOCKS_PER_BUFFER)
        self._pass = self._buffer_start = -1
        self._buffer = np.empty((0, rows.features + 1), dtype)

    def read(self, position: int, count: int) -> np.ndarray:
        """The `count` rows from `position` on, counted over all passes."""
        parts = []
        while count:
            if not 0 <= position - self._buffer_start < len(self._buffer):
                self._fill(position)
            parts.append(self._buffer[position - self._buffer_start :][:count])
            position, count = position + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _fill(self, position: int) -> None:
        total = self._rows.count
        number, offset = divmod(position, total)
        if number != self._pass:
            rng = np.random.default_rng([self.seed, number])
            starts = rng.permutation(np.arange(0, total, self._run))
            self._fills = np.array_split(starts, -(-total // self._buffer_rows))
            sizes = [np.minimum(self._run, total - each).sum() for each in self._fills]
            self._pass, self._bounds = number, np.cumsum([0, *sizes])
        fill = int(np.searchsorted(self._bounds, offset, "right")) - 1
        starts, dtype = np.sort(self._fills[fill]), self._buffer.dtype
        rows = np.concatenate([self._rows.read(at, self._run, dtype) for at in starts])
        order = np.random.default_rng([self.seed, number, fill + 1]).permutation(len(rows))
        self._buffer, self._buffer_start = rows[order], number * total + int(self._bounds[fill])
