"""When an agent updates, and on which batches."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from kerasrl.base.memory import require_room
from kerasrl.base.progress import Progress
from kerasrl.base.types import Logs, Mode, Tensors
from kerasrl.replay.buffer import Replay
from kerasrl.replay.rollout import Rollout
from kerasrl.spaces.columns import Arrays

_BLOCK_BYTES = 32 * 2**20
_LONGEST_BLOCK = 1024
DEFAULT_ROLLOUT = 1024

Passes = Callable[[Arrays], Iterator[tuple[Arrays, int]]]  # sets of rows, and the epochs over each


class Feed:
    """`period` is the steps between rounds of updates, and `example` the form of a batch."""

    progress: Progress
    period: int
    example: Arrays
    updates_per_round: int
    step: Callable[[Tensors], Logs] | None = None  # in place of the agent's update

    def block_length(self, example: Arrays) -> int:
        return block_length(example, self.updates_per_round)

    def next_round(self) -> int:
        """The step count at which updates are next due."""
        raise NotImplementedError

    def mode(self) -> tuple[Mode, float]:
        """How to act, and until which step count."""
        return "explore", float("inf")

    def statistics_due(self) -> bool:
        return True

    def passes(self) -> Iterator[Iterator[Arrays]]:
        """The round's blocks of batches, as arrays [length, B, ...]. A halt ends one pass."""
        raise NotImplementedError

    def end_round(self) -> None:
        self.progress.learned_at = self.progress.steps


class ReplayFeed(Feed):
    """`gradient_steps` updates for each multiple of `train_freq` steps, once replay has filled."""

    def __init__(
        self,
        store: Replay,
        progress: Progress,
        copies: int,
        *,
        batch_size: int,
        learning_starts: int,
        train_freq: int,
        gradient_steps: int,
        statistics_every: int,
        random_steps: int | None = None,
        settling_steps: int = 0,
    ) -> None:
        self.store, self.progress, self.period = store, progress, train_freq
        self.example = example_of(store, batch_size)
        self.updates_per_round = -(-copies // train_freq) * gradient_steps
        self._batch_size, self._gradient_steps = batch_size, gradient_steps
        self._warm_up, self._random_steps = learning_starts, random_steps
        self._settling_steps = settling_steps
        self._logs: Replay | None = None
        self._longest_wait = min(statistics_every, store.capacity // 2)
        self.slots_length = self.block_length(self.example)
        store.reserve(store.added + progress.total_steps - progress.steps + copies)

    def mix_in(self, logs: Replay, share: float) -> None:
        """That share of each batch is drawn from `logs`, which count toward the warm-up."""
        rows = len(self.example["weight"])
        self._logs, self._logged_rows = logs, min(max(round(share * rows), 1), rows)
        self._warm_up = max(self._warm_up - len(logs), min(self._warm_up, self._batch_size))

    def _rounds_done(self) -> int:
        # After a load the replay is empty, and fills as at the start.
        filled_at = self.progress.steps - self.store.added + self._warm_up
        return max(self.progress.learned_at, filled_at) // self.period

    def next_round(self) -> int:
        return (self._rounds_done() + 1) * self.period

    def mode(self) -> tuple[Mode, float]:
        if self._random_steps is None:  # which an agent that has learned from logs does without
            end = 0 if self.progress.updates else self._warm_up
        else:
            end = self._random_steps
        if end and self.progress.steps < (end := end + self.progress.warm_up_at):
            return "random", end
        return super().mode()

    def statistics_due(self) -> bool:
        """Statistics move slowly once there are many rows, and each change costs a call."""
        seen = self.progress.observed_at
        return self.progress.steps - seen >= min(seen // 20, self._longest_wait)

    def passes(self) -> Iterator[Iterator[Arrays]]:
        yield self._blocks(self.store.training_block if self._logs is None else self._mixed)

    def _mixed(self, batches: int, batch_size: int) -> Arrays:
        """Logged rows come last, and have no `slot`."""
        assert self._logs is not None
        own = batch_size - self._logged_rows
        block = self.store.training_block(batches, batch_size)
        rng = self.progress.rng(f"logs {self.progress.updates}")
        slots = rng.integers(len(self._logs), size=(batches, self._logged_rows))
        for name, rows in self._logs.batch_at(slots, np.ones(slots.shape, np.float32), rng).items():
            block[name][:, own:] = rows
        return block | {"slot": block["slot"][:, :own]}

    def slots(self) -> Iterator[Arrays]:
        """The `slot` and `weight` of the round's batches, up to `slots_length` at a time."""
        return self._blocks(self.store.training_slots)

    def _blocks(self, draw: Callable[[int, int], Arrays]) -> Iterator[Arrays]:
        run = max(self.progress.total_steps - self.progress.restarted_at, 1)
        for store in [self.store] if self._logs is None else [self.store, self._logs]:
            store.shorten_returns(self.progress.fraction, max(1 - self._settling_steps / run, 0.5))
        rounds = self.progress.steps // self.period - self._rounds_done()
        owed = rounds * self._gradient_steps
        for done in range(0, owed, self.slots_length):
            yield draw(min(self.slots_length, owed - done), self._batch_size)


class RolloutFeed(Feed):
    """`n_epochs` passes over each full rollout."""

    def __init__(
        self,
        store: Rollout,
        progress: Progress,
        copies: int,
        *,
        rollout_steps: int | None,
        batch_size: int | None,
        n_epochs: int,
        passes: Passes,
    ) -> None:
        self.store, self.progress, self._passes = store, progress, passes
        self.period = rollout_size(rollout_steps, copies)
        self._takes_all, self._n_epochs = batch_size is None, n_epochs
        store.reserve(self.period + copies)
        batch_size = min(batch_size or self.period, self.period)
        self.example = store.example(batch_size)
        self.slots_length = self.updates_per_round = -(-self.period // batch_size) * n_epochs

    def next_round(self) -> int:
        missing = self.period - len(self.store)
        if missing <= 0 and self.store.whole:  # the next episode may end at any step
            missing = int(len(self.store.ready()) < self.period)
        return self.progress.steps + missing

    def passes(self) -> Iterator[Iterator[Arrays]]:
        return itertools.starmap(self._blocks, self._passes(self.store.annotated()))

    def slots(self) -> Iterator[Arrays]:
        """The `slot` and `weight` of all the round's minibatches, in a full rollout in order."""
        drawn = self.store.shuffled(self.period, len(self.example["weight"]), self._n_epochs)
        yield dict(zip(("slot", "weight"), drawn, strict=True))

    def _blocks(self, rows: Arrays, epochs: int) -> Iterator[Arrays]:
        size, batch_size = len(rows["weight"]), len(self.example["weight"])
        while self._takes_all and batch_size < size:
            batch_size *= 2  # few distinct sizes, since each is compiled anew
        numbers, weights = self.store.shuffled(size, batch_size, epochs)
        length = self.block_length({name: array[numbers[0]] for name, array in rows.items()})
        for start in range(0, len(numbers), length):
            chosen = slice(start, start + length)
            yield self.store.minibatches(rows, numbers[chosen], weights[chosen])

    def end_round(self) -> None:
        super().end_round()
        self.store.drop_learned()


def example_of(store: Replay, batch_size: int) -> Arrays:
    row_bytes = sum(column.zeros().nbytes for column in store.columns.values())
    require_room(batch_size * row_bytes, f"A batch of {batch_size:,} rows", "`batch_size`")
    return store.example(batch_size)


def block_length(example: Arrays, wanted: int) -> int:
    """How many of `wanted` batches one compiled call takes."""
    fitting = _BLOCK_BYTES // sum(array.nbytes for array in example.values())
    return max(min(wanted, fitting, _LONGEST_BLOCK), 1)


def rollout_size(rollout_steps: int | None, copies: int) -> int:
    return copies * (rollout_steps or -(-DEFAULT_ROLLOUT // copies))
