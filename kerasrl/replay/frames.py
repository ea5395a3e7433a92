"""Image storage that keeps each distinct frame of an episode once."""

import math
from typing import Any

import numpy as np

from kerasrl.saving import migrations
from kerasrl.spaces.columns import Column

_OVERHEAD = 48  # a bytes object's header and padding


class Frames:
    """The images before and after each transition, as references to shared 2-D frames.

    A frame is a `bytes` object, so Python frees it when the last row that shows it is replaced.
    """

    def __init__(self, column: Column) -> None:
        assert column.image_axes is not None
        self._column = column
        self._axes = column.image_axes
        self._frame_shape = tuple(column.shape[axis] for axis in self._axes)
        self._stack_shape = tuple(np.delete(column.shape, self._axes).tolist())
        self._frame_bytes = math.prod(self._frame_shape) * column.dtype.itemsize
        self.references = np.empty((0, 2, math.prod(self._stack_shape)), object)  # [R, 2, K]

    @property
    def least_row_bytes(self) -> int:
        """Assumes that the images are stacks with one new picture a step, unless they are RGB."""
        stack = self._stack_shape
        new_frames = 3 if stack == (3,) else math.prod(stack[1:])
        return new_frames * (self._frame_bytes + _OVERHEAD) + 16 * math.prod(stack)

    def write(self, slot: int, previous: int, before: np.ndarray, after: np.ndarray) -> None:
        """`previous` is the slot of the episode's last row, or -1."""
        known = {frame: frame for frame in self.references[previous, 1]} if previous >= 0 else {}
        for side, image in enumerate((before, after)):
            frames = np.moveaxis(image, self._axes, (-2, -1)).reshape(-1, *self._frame_shape)
            for position, frame in enumerate(frames):
                data = frame.tobytes()
                self.references[slot, side, position] = known.setdefault(data, data)

    def read(self, slots: np.ndarray, side: int) -> np.ndarray:
        data = b"".join(self.references[slots, side].ravel())
        shape = (*slots.shape, *self._stack_shape, *self._frame_shape)
        frames = np.frombuffer(data, self._column.dtype).reshape(shape)
        return np.moveaxis(frames, (-2, -1), self._axes)

    def get_state(self, rows: int) -> dict[str, Any]:
        used = self.references[:rows].ravel()
        identities = np.fromiter(map(id, used), np.int64, len(used))
        _, first, numbers = np.unique(identities, return_index=True, return_inverse=True)
        order = np.argsort(first)  # by first use, since addresses differ between runs
        return {"frames": used[first[order]], "numbers": np.argsort(order)[numbers]}

    def set_state(self, state: dict[str, Any]) -> None:
        frames = migrations.frames(state["frames"], self._frame_bytes)
        self.references.reshape(-1)[: len(state["numbers"])] = frames[state["numbers"]]
