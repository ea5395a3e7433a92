"""Replay and rollouts in `windows`, for a single agent with memory."""

from typing import Any

import numpy as np

from kerasrl.replay import windows
from kerasrl.replay.buffer import Replay
from kerasrl.replay.rollout import Rollout
from kerasrl.replay.storage import Storage
from kerasrl.spaces.columns import Arrays

PLAYED = "played"  # each step's action, for a memory whose state ends with it


def _with_sequences(store: Storage, rows: Arrays, steps: np.ndarray) -> Arrays:
    """They take the place of the rows' own observations and states."""
    rest = {name: array for name, array in rows.items() if "observation" not in name}
    played = {PLAYED: store.read(PLAYED, steps)} if PLAYED in store.columns else {}
    return rest | windows.sequences(store, steps) | played


class _KeepsPlayed(Storage):
    def add(self, rows: Arrays) -> None:
        """`action` may be unclipped, or one that an env put in its place."""
        if PLAYED in self.columns and PLAYED not in rows:
            rows = rows | {PLAYED: rows["next_state"][:, -self.columns[PLAYED].size :]}
        super().add(rows)


class SequenceReplay(_KeepsPlayed, Replay):
    def __init__(self, *args: Any, length: int, burn_in: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.length, self.burn_in = length, burn_in
        whole = "state", PLAYED
        self._at_start = [n for n in self._at_start if n not in whole and "observation" not in n]
        self._at_end = [name for name in self._at_end if "observation" not in name]

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return windows.Window(self.burn_in, self.length).batch_shape(shape)

    def batch_at(self, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> Arrays:
        # A minGRU is so cheap that heads on the burn-in's rows would cost more than it does.
        window = windows.Window(self.burn_in, self.length, PLAYED not in self.columns)
        return _with_sequences(self, *window.draw(self, slots, weight, rng))


class SequenceRollout(_KeepsPlayed, Rollout):
    """The stored states are the current policy's own, so every step of a window is learned from."""

    def __init__(self, *args: Any, length: int, burn_in: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.window = length + burn_in

    def rows_at(self, slots: np.ndarray) -> Arrays:
        episode = self.read("episode", slots)
        offset = np.arange(len(slots)) - np.searchsorted(episode, episode)
        steps, real = self.follow(slots[offset % self.window == 0], self.window)
        rows = super().rows_at(steps)
        rows["continues"] = (rows["continues"].T * real.T).T  # a team's has a further axis
        rows["weight"] = (real / real.mean()).astype(np.float32)
        return self.with_sequences(
            rows | windows.next_positions(np.indices(real.shape)[1], 1), steps
        )

    def with_sequences(self, rows: Arrays, steps: np.ndarray) -> Arrays:
        return _with_sequences(self, rows, steps)
