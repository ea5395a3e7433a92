"""Storage for a wide column of which little is not 0: one-hot codes, or a mask's flags."""

import numpy as np

from kerasrl.spaces.task import Sparse


class Packed:
    """Stands for an array [R, *shape], and gives back exactly what it was given.

    A row of `data` is a bit for each 1, if the column holds flags, and then the place and value of
    every other entry that is not 0. Rows are widened if one needs more of those.
    """

    def __init__(self, column: Sparse) -> None:
        self._column = column
        self._entry = np.dtype([("place", np.int32), ("value", column.dtype)])  # 0 is no place
        self._flag_bytes = -(-column.size // 8) * column.has_flags
        self.data = np.zeros(
            (0, self._flag_bytes + column.entries * self._entry.itemsize), np.uint8
        )

    def __setitem__(self, slots: slice | np.ndarray, values: np.ndarray | int) -> None:
        column = self._column
        rows = np.broadcast_to(values, (len(self.data[slots]), *column.shape))
        rows = rows.astype(column.dtype, copy=False).reshape(len(rows), column.size)
        flags, others = np.zeros((len(rows), 0), np.uint8), rows != 0
        if column.has_flags:
            flags, others = np.packbits(ones := rows == 1, axis=1), others & ~ones
        row, place = np.divmod(np.flatnonzero(others), column.size)
        rank = np.arange(len(row)) - np.searchsorted(row, row)
        entries = np.zeros((len(rows), rank.max(initial=-1) + 1), self._entry)
        entries["place"][row, rank], entries["value"][row, rank] = place + 1, rows[row, place]
        self.put(slots, np.concatenate([flags, entries.view(np.uint8)], 1))

    def put(self, slots: slice | np.ndarray, data: np.ndarray) -> None:
        """Takes rows that are packed already."""
        width = data.shape[1]
        if width > self.data.shape[1]:
            self.data = np.pad(self.data, [(0, 0), (0, width - self.data.shape[1])])
        self.data[slots, :width], self.data[slots, width:] = data, 0

    def take(self, slots: np.ndarray, axis: int = 0) -> np.ndarray:
        column, data = self._column, self.data.take(np.ravel(slots), axis)
        if column.has_flags:
            rows = np.unpackbits(data[:, : self._flag_bytes], 1, column.size).astype(column.dtype)
        else:
            rows = np.zeros((len(data), column.size), column.dtype)
        entries = data[:, self._flag_bytes :].copy().view(self._entry)
        row, rank = np.nonzero(entries["place"])
        rows[row, entries["place"][row, rank] - 1] = entries["value"][row, rank]
        return rows.reshape(*np.shape(slots), *column.shape)
