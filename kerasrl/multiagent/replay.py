"""A team's replay, with whatever its parts ask for beside the transitions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Tensors
from kerasrl.multiagent.site import Site
from kerasrl.replay import Replay, windows
from kerasrl.replay.plan import StorePlan
from kerasrl.replay.sequences import SequenceRollout
from kerasrl.replay.storage import Storage
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.tools import UpdateTools

SEQUENCE, LATEST = "sequence/", "latest_"


def latest_prefix(count: int) -> str:
    return f"{LATEST}{count}/"


class TeamReplay(Replay):
    """A row also has the policy's `next_state`, and the notes that `annotate` makes of it.

    With a `window` of (burn-in, length), a batch is one of `windows`. For each count in `latest`,
    it has as many rows again from that many newest.
    """

    def __init__(
        self,
        *args: Any,
        annotate: Callable[[Arrays], Arrays] | None,
        window: tuple[int, int] | None,
        latest: Sequence[int],
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.annotate, self.window, self.latest_counts = annotate, window, latest

    def add(self, rows: Arrays) -> None:
        super().add(rows | self.annotate(rows) if self.annotate else rows)

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return windows.Window(*self.window).batch_shape(shape) if self.window else shape

    def batch_at(self, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> Arrays:
        if self.window:
            batch = _with_sequences(
                self, *windows.Window(*self.window).draw(self, slots, weight, rng)
            )
        else:
            batch = super().batch_at(slots, weight, rng)
        for count in self.latest_counts:
            rows = self.transitions(rng.choice(self.latest(count), slots.shape))
            rows["weight"] = np.ones(slots.shape, np.float32)
            now = {name: array for name, array in rows.items() if not name.startswith("next_")}
            batch |= {latest_prefix(count) + name: array for name, array in now.items()}
        return batch


class TeamRollout(SequenceRollout):
    def with_sequences(self, rows: Arrays, steps: np.ndarray) -> Arrays:
        return _with_sequences(self, rows, steps)


def _with_sequences(store: Storage, rows: Arrays, steps: np.ndarray) -> Arrays:
    """They go beside the rows' own views, which every stage but the memory reads."""
    found = windows.sequences(store, steps, "present")
    found["action"] = store.read("action", np.append(steps, steps[..., -1:], -1))
    return rows | {SEQUENCE + name: array for name, array in found.items()}


def plan_for_memory(plan: StorePlan, sites: Sequence[Site]) -> StorePlan:
    """For an on-policy team."""
    if not (size := sum(site.state_size for site in sites)):
        return plan
    burn_in, length = sites[0].parts["memory"].window()
    return plan.with_floats(state=(size,)).stored_in(TeamRollout, length=length, burn_in=burn_in)


def annotated(rows: Arrays, sites: Sequence[Site], tools: UpdateTools) -> Arrays:
    """What the parts note of new rows."""
    names = [prefix + name for name in sites[0].task.view_columns for prefix in ("", "next_")]
    views = {name: rows[name] for name in names}
    return tools.compute(functools.partial(_notes_on, sites), views, key=_notes_on)


def _notes_on(sites: Sequence[Site], rows: Tensors) -> Tensors:
    found = {}
    for prefix in ("", "next_"):
        view = {name: rows[prefix + name] for name in sites[0].task.view_columns}
        for site in (site for site in sites if site.group.learns):
            for part in site.parts.values():
                found[prefix + site.note_name(part)] = part.note(site, view)
    return {name: note for name, note in found.items() if note is not None}


def plan_for_parts(
    plan: StorePlan, sites: Sequence[Site], annotate: Callable[[Arrays], Arrays]
) -> StorePlan:
    """With the columns and batches that the groups' parts ask for."""
    learning = [site for site in sites if site.group.learns]
    notes = _notes_on(sites, {name: tf.constant(c.zeros(2)) for name, c in plan.columns.items()})
    plan = plan.with_floats(**{name: tuple(note.shape[1:]) for name, note in notes.items()})
    if size := sum(site.state_size for site in sites):
        plan = plan.with_floats(state=(size,), next_state=(size,))
    window = next(filter(None, (p.window() for site in sites for p in site.parts.values())), None)
    latest = sorted({part.latest() for site in learning for part in site.parts.values()} - {None})
    plan = plan.with_floats(time=()) if window else plan
    if any(part._needs_steps_between() for site in learning for part in site.parts.values()):
        plan = plan.with_steps_between()
    return plan.stored_in(
        TeamReplay, annotate=annotate if notes else None, window=window, latest=latest
    )
