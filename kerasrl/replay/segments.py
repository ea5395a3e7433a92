"""Replay for a hierarchy: single steps for the worker, and whole segments for the manager."""

from typing import Any, NamedTuple

import numpy as np

from kerasrl.replay.buffer import Replay
from kerasrl.spaces.columns import Arrays


class Sizes(NamedTuple):
    """Where they are not the replay's own."""

    latest_steps: int | None = None  # that single steps are drawn from
    latest_for_segments: int | None = None
    segments: int | None = None  # in a batch


class SegmentReplay(Replay):
    """Adds `segment/...` arrays [B, c, ...] to a batch, each from one decision to the next.

    The last entry of a row's `carried` state is the number of steps left in its segment.
    """

    sizes = Sizes()  # for a pickled replay that lacks them

    def __init__(self, *args: Any, length: int, sizes: Sizes = sizes, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.length, self.sizes = length, sizes

    def add(self, rows: Arrays) -> None:
        """The goal that a step was played for is in the state after it."""
        super().add(rows | {"carried": rows["next_state"]} if "next_state" in rows else rows)

    def _slots(
        self, shape: tuple[int, ...], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        slots, weight = super()._slots(shape, rng)
        latest = self.sizes.latest_steps
        return slots if latest is None else self._among(latest, shape, rng), weight

    def _among(
        self, latest: int | None, shape: tuple[int, ...], rng: np.random.Generator
    ) -> np.ndarray:
        drawn = (rng.random(shape) * min(latest or self.capacity, max(len(self), 1))).astype(
            np.int64
        )
        return drawn if latest is None else (self.added - 1 - drawn) % self.capacity

    def batch_at(self, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> Arrays:
        shape = (*slots.shape[:-1], self.sizes.segments or slots.shape[-1])
        anchors = self._among(self.sizes.latest_for_segments, shape, rng)
        done = self.length - 1 - self.read("carried", anchors)[..., -1].astype(np.int64)
        first, back = self.rewind(anchors, done)
        steps, real = self.follow(first, self.length)
        last = steps[..., -1]
        # Without its start, or while it is still being played, a segment tells nothing.
        ended = self.read("terminated", last) | self.read("truncated", last)
        whole = (back == done) & (real[..., -1] | ended)
        names = [name for name in ("observation", "action", "mask") if name in self.columns]
        segment = {name: self.read(name, steps) for name in names} | {
            "real": real.astype(np.float32),
            "carried": self.read("carried", first),
            "end": self.read("next_observation", last),
            "discount": np.float32(self.gamma) ** real.sum(-1, dtype=np.float32)
            * ~self.read("terminated", last),
            # Drawing by step favours long segments, and this undoes it.
            "weight": (whole * self.length / real.sum(-1)).astype(np.float32),
        }
        for name in ("reward", "bonus"):
            if name in self.columns:
                segment[name] = (self.read(name, steps) * real).sum(-1)
        return super().batch_at(slots, weight, rng) | {
            f"segment/{k}": v for k, v in segment.items()
        }
