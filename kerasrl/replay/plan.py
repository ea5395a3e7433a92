"""What an agent stores, where, and when it learns from it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from kerasrl.replay.buffer import Replay
from kerasrl.replay.feeds import Feed, Passes, ReplayFeed, RolloutFeed
from kerasrl.replay.rollout import Rollout
from kerasrl.spaces.columns import Arrays, Column

Store = Replay | Rollout


class RolloutHooks(NamedTuple):
    """What an on-policy algorithm has to say about its rollouts."""

    annotate: Callable[[Arrays], Arrays] | None
    passes: Passes
    whole: bool  # whether only episodes that have ended are learned from


@dataclasses.dataclass(frozen=True)
class StorePlan:
    """`Config.store_plan` makes one. An option, a hierarchy or a team returns a changed copy."""

    columns: Mapping[str, Column]
    store: Callable[..., Store]  # from the columns, the `options` and a `seed`
    options: Mapping[str, object]
    feed: Callable[..., Feed]  # from the store, the progress and the number of env copies
    on_policy: bool
    bootstrap_truncated: bool = True

    def with_floats(self, **shapes: tuple[int, ...]) -> Self:
        """With further float32 columns, each given by the shape of one row."""
        more = {name: Column(shape, np.dtype(np.float32)) for name, shape in shapes.items()}
        return dataclasses.replace(self, columns={**self.columns, **more})

    def with_steps_between(self) -> Self:
        """With the steps inside each n-step transition, which `Batch.with_bonus` needs."""
        return dataclasses.replace(self, options={**self.options, "steps_between": True})

    def stored_in(self, kind: type[Store], **options: object) -> Self:
        """With a subclass of the store, which takes further `options`."""
        return dataclasses.replace(self, store=kind, options={**self.options, **options})

    @property
    def is_plain(self) -> bool:
        """Whether it is a replay or a rollout of a fixed size, with the usual rounds of updates."""
        is_usual = getattr(self.feed, "func", None) in (ReplayFeed, RolloutFeed)
        return is_usual and self.store in (Replay, Rollout) and not self.options.get("whole")

    def make_store(self, seed: np.random.Generator) -> Store:
        store = self.store(dict(self.columns), seed=seed, **self.options)
        store.bootstrap_truncated = self.bootstrap_truncated
        return store
