"""A ring of transitions, each linked to the next one of its episode."""

import copy
import itertools
import math
from typing import Any, Self

import numpy as np
import psutil

from kerasrl.replay.frames import Frames
from kerasrl.replay.packed import Packed
from kerasrl.spaces.columns import Arrays, Column
from kerasrl.spaces.task import Sparse

LONGEST_SPAN = 10_000  # of a setting that `follow` pads to, however short the episodes are
_FEW_ROWS = 64  # up to here, a loop costs less than NumPy's calls


class Storage:
    """Keeps the latest `capacity` rows, in order of arrival from any number of envs.

    `successor[slot]` is the slot of the episode's next row, or -1. The oldest row is replaced
    first, so a link never leads to a replaced row, across an episode's end or past the newest row.
    """

    bootstrap_truncated = True  # else a row that the env truncated is stored as terminated

    def __init__(self, columns: dict[str, Column], capacity: int) -> None:
        self.columns = columns
        self.capacity = capacity
        self.added = 0
        self.successor = np.zeros(0, np.int64)
        self._predecessor = np.zeros(0, np.int64)  # true only where `successor` agrees
        self._last_row: dict[int, int] = {}  # for each open episode, counted as `added` is
        self._images = {
            name: Frames(column)
            for name, column in columns.items()
            if column.image_axes and not name.startswith("next_")
        }
        self._arrays: dict[str, np.ndarray | Packed] = {
            name: Packed(column) if isinstance(column, Sparse) else column.zeros(0)
            for name, column in columns.items()
            if not column.image_axes
        }

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def reserve(self, rows: int) -> None:
        """Makes room for `rows` rows in all, or refuses if memory cannot hold them."""
        rows = min(rows, self.capacity)
        if rows <= len(self.successor):
            return
        row_bytes = 16 + sum(frames.least_row_bytes for frames in self._images.values())
        held = (a.data if isinstance(a, Packed) else a for a in self._arrays.values())
        row_bytes += sum(array.itemsize * math.prod(array.shape[1:]) for array in held)
        free = psutil.virtual_memory().available + len(self) * row_bytes
        if rows * row_bytes > free:
            raise MemoryError(
                f"Storing {rows:,} transitions needs {rows * row_bytes:,} bytes, but {free:,} are "
                f"free. Set `buffer_size` (or the rollout's size) to {free // 2 // row_bytes:,}, "
                "which takes half of that."
            )
        self.successor = grown(self.successor, rows)
        self._predecessor = grown(self._predecessor, rows)
        for name, array in self._arrays.items():
            if isinstance(array, Packed):
                array.data = grown(array.data, rows)
            else:
                self._arrays[name] = grown(array, rows)
        for frames in self._images.values():
            frames.references = grown(frames.references, rows)

    def add(self, rows: Arrays) -> None:
        """Appends rows, given as an array per column. Rows of one episode must be in order."""
        count, done = len(rows["episode"]), 0
        if not self.bootstrap_truncated:
            rows = rows | {"terminated": rows["terminated"] | rows["truncated"]}
        if self.added + count > len(self.successor):
            self.reserve(max(self.added + count, len(self.successor) * 5 // 4))
        while done < count:
            start = self.added % self.capacity
            size = min(count - done, self.capacity - start)
            for name, array in self._arrays.items():
                array[start : start + size] = rows[name][done : done + size] if name in rows else 0
            self.successor[start : start + size] = -1
            episodes = rows["episode"][done : done + size]
            link = self._link_in_bulk if size > _FEW_ROWS else self._link_one_by_one
            previous = link(episodes, start, max(self.added + size - self.capacity, 0))
            for name, frames in self._images.items():
                before, after = rows[name][done:], rows[f"next_{name}"][done:]
                for offset in range(size):
                    frames.write(start + offset, previous[offset], before[offset], after[offset])
            self.added += size
            done += size

    # Each links the new rows from slot `start` on, and returns the slots before them, or -1.
    # Rows from before number `oldest` have been replaced.

    def _link_one_by_one(self, episodes: np.ndarray, start: int, oldest: int) -> list[int]:
        found = []
        for offset, episode in enumerate(episodes.tolist()):
            last = self._last_row.get(episode, -1)
            found.append(previous := last % self.capacity if last >= oldest else -1)
            if previous >= 0:
                self.successor[previous] = start + offset
                self._predecessor[start + offset] = previous
            self._last_row[episode] = self.added + offset
        return found

    def _link_in_bulk(self, episodes: np.ndarray, start: int, oldest: int) -> np.ndarray:
        order = np.argsort(episodes, kind="stable")
        is_first = np.append(True, np.diff(episodes[order]) != 0)
        firsts, lasts = order[is_first], order[np.roll(is_first, -1)]
        last = np.empty(len(order), np.int64)
        last[order[1:]] = self.added + order[:-1]
        last[firsts] = list(
            map(self._last_row.get, episodes[firsts].tolist(), itertools.repeat(-1))
        )
        previous, (linked,) = (
            np.where(last >= oldest, last % self.capacity, -1),
            np.nonzero(last >= oldest),
        )
        self.successor[previous[linked]] = start + linked
        self._predecessor[start + linked] = previous[linked]
        lasts = lasts[np.argsort(firsts)]  # a checkpoint lists episodes as they arrived
        self._last_row.update(
            zip(episodes[lasts].tolist(), (self.added + lasts).tolist(), strict=True)
        )
        return previous

    def count_only(self, rows: int) -> None:
        """For a `DeviceStore`, which holds these rows for now."""
        self.added += rows

    def end_episode(self, *episodes: int) -> None:
        """An episode that ends with neither flag, as when its last step is discarded, was cut."""
        last = np.fromiter(map(self._last_row.pop, episodes, itertools.repeat(-1)), np.int64)
        slots, flags = last[last >= self.added - len(self)] % self.capacity, self._arrays
        is_flagged = flags["terminated"].take(slots, 0) | flags["truncated"].take(slots, 0)
        flags["truncated"][slots[~is_flagged.any(tuple(range(1, is_flagged.ndim)))]] = True

    def keep_open(self, episodes: list[int]) -> None:
        """Ends every other episode. One that was cut short then counts as truncated."""
        kept = set(episodes)
        self._last_row = {e: row for e, row in self._last_row.items() if e in kept}

    def read(self, name: str, slots: np.ndarray) -> np.ndarray:
        if name in self._arrays:
            return self._arrays[name].take(slots, axis=0)
        return self._images[name.removeprefix("next_")].read(slots, int(name.startswith("next_")))

    def write(self, name: str, slots: np.ndarray, values: np.ndarray) -> None:
        self._arrays[name][slots] = values

    def follow(self, first: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The slots [..., length] from `first` on, and which are real. The last one pads."""
        slots, real = [first], [np.ones(first.shape, bool)]
        for _ in range(length - 1):
            following = self.successor[slots[-1]]
            real.append(following >= 0)
            slots.append(np.where(real[-1], following, slots[-1]))
        return np.stack(slots, -1), np.stack(real, -1)

    def rewind(self, slots: np.ndarray, steps: Any) -> tuple[np.ndarray, np.ndarray]:
        """Goes back `steps` rows, or as far as the episode is stored. Also returns how far."""
        back = np.zeros(slots.shape, np.int64)
        for _ in range(int(np.max(steps))):
            previous = self._predecessor[slots]
            moves = (self.successor[previous] == slots) & (back < steps)
            if not moves.any():
                break
            slots, back = np.where(moves, previous, slots), back + moves
        return slots, back

    def advance(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The slots that are `steps` rows later in their episodes, which must be stored."""
        slots = np.broadcast_to(slots, steps.shape)
        for step in range(steps.max()):
            slots = np.where(step < steps, self.successor[slots], slots)
        return slots

    def blank(self) -> Self:
        """A copy that holds one row of zeros, from which the form of a batch can be read."""
        blank = copy.copy(self)
        Storage.__init__(blank, self.columns, 1)
        Storage.add(blank, {name: column.zeros(1) for name, column in self.columns.items()})
        return blank

    def latest(self, count: int) -> np.ndarray:
        """The slots of the newest `count` rows, oldest first."""
        return np.arange(self.added - min(count, len(self)), self.added) % self.capacity

    def clear(self) -> None:
        self.added = 0
        self._last_row.clear()

    def get_state(self) -> dict[str, Any]:
        size = len(self)
        return {
            "added": self.added,
            "successor": self.successor[:size],
            "last_row": [list(pair) for pair in self._last_row.items()],
            "arrays": {
                name: {"packed": array.data[:size]} if isinstance(array, Packed) else array[:size]
                for name, array in self._arrays.items()
            },
            "images": {name: frames.get_state(size) for name, frames in self._images.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        size = len(state["successor"])
        self.reserve(size)
        self.added = state["added"]
        self.successor[:size] = state["successor"]
        linked = np.flatnonzero(state["successor"] >= 0)
        self._predecessor[state["successor"][linked]] = linked
        self._last_row = dict(state["last_row"])
        for name, array in self._arrays.items():
            saved = state["arrays"][name]
            if isinstance(array, Packed) and isinstance(saved, dict):
                array.put(slice(size), saved["packed"])
            else:
                array[:size] = saved
        for name, frames in self._images.items():
            frames.set_state(state["images"][name])


def grown(array: np.ndarray, rows: int) -> np.ndarray:
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
