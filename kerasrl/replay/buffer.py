"""The replay buffer of an off-policy agent."""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import whole_number
from kerasrl.ops.batch import BETWEEN
from kerasrl.replay.between import chosen_steps
from kerasrl.replay.priorities import Priorities, Prioritized
from kerasrl.replay.storage import Storage
from kerasrl.saving import migrations
from kerasrl.spaces.columns import Arrays, Column

_SUMMED = ("bonus", "cost")  # over a transition's steps, as the reward is
_BOOKKEEPING = ("reward", "terminated", "truncated", "episode", "running_return", *_SUMMED)


class Replay(Storage):
    """A replay buffer, with uniform or prioritized batches of one-step or n-step transitions.

    A batch is a dict of arrays: the observation and the next one (an entry per leaf), `action`,
    `reward`, `discount`, `weight`, and each row's `slot`. `discount` is γⁿ, or zero after a true
    termination, so no loss has to know of time limits. With `steps_between`, it also has the views
    and discounts of the steps inside each n-step transition, as `between/...` [B, K, ...].
    """

    def __init__(
        self,
        columns: dict[str, Column],
        capacity: int,
        *,
        gamma: float,
        n_step: int = 1,
        n_step_decay: float | None = None,
        prioritized: bool | Prioritized = False,
        seed: Any = None,
        steps_between: bool = False,
    ) -> None:
        super().__init__(columns, capacity)
        self.gamma = gamma
        self.n_step = self.horizon = n_step  # the most steps of a transition, ever and now
        self._n_step_decay = n_step_decay
        self.steps_between = steps_between and n_step > 1
        settings = Prioritized() if prioritized is True else prioritized
        self.priorities = Priorities(settings) if settings else None
        self._rng, self._users_rng = np.random.default_rng(seed).spawn(2)
        self.token = secrets.randbits(62)  # tells this replay's slots from another's
        self._ranked = 0  # rows get their first priority in bulk, when it is needed
        self._at_end = [name for name in columns if name.startswith("next_")]
        self._at_start = [name for name in columns if name not in (*self._at_end, *_BOOKKEEPING)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrations.replay_attributes(state))

    def shorten_returns(self, progress: float, latest: float = 1.0) -> None:
        """A long return spreads a reward fast, but holds the mistakes of the play that followed.

        Only one-step returns lead to the best policy's values, so the run ends on those. They
        come late, since they leave a network smaller gaps between actions to tell apart.
        """
        if self._n_step_decay:
            left = max(1 - progress / min(self._n_step_decay, latest), 0.0)
            self.horizon = 1 + math.ceil((self.n_step - 1) * left)

    def sample(self, *shape: int) -> Arrays:
        """A batch, as `sample(256)`, or a block of batches, as `sample(8, 256)`."""
        batch = self._draw(shape, self._users_rng)
        return batch | {"replay": np.full_like(batch["slot"], self.token)}

    def training_block(self, batches: int, batch_size: int) -> Arrays:
        """`sample` from the random stream of `fit`, which nothing else disturbs."""
        return self._draw((batches, batch_size), self._rng)

    def training_slots(self, batches: int, batch_size: int) -> Arrays:
        """Just the `slot` and `weight` of a `training_block`."""
        slots, weight = self._slots((batches, batch_size), self._rng)
        return {"slot": slots, "weight": weight}

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Arrays:
        slots, weight = self._slots(self.batch_shape(shape), rng)
        return self.batch_at(slots, weight, rng) | {"slot": slots}

    def _slots(
        self, shape: tuple[int, ...], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if not len(self):
            raise ValueError("The replay buffer is empty. Call `fit(env, steps)` first.")
        if self.priorities is None:
            return (rng.random(shape) * len(self)).astype(np.int64), np.ones(shape, np.float32)
        self._rank_new_rows(self.priorities)
        return self.priorities.sample(shape, rng)

    @property
    def columns_at_start(self) -> list[str]:
        """Those that an n-step transition takes from its first row."""
        return self._at_start

    @property
    def columns_at_end(self) -> list[str]:
        return self._at_end

    def count_only(self, rows: int) -> None:
        super().count_only(rows)
        if self.priorities is not None and self._ranked > self.added:
            self.priorities.remove(np.arange(len(self), min(self._ranked, self.capacity)))
            self._ranked = self.added

    def batch_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many slots to draw for a batch of this shape."""
        return shape

    def batch_at(self, slots: np.ndarray, weight: np.ndarray, rng: np.random.Generator) -> Arrays:
        batch, lengths = self.n_steps(slots)
        return batch | self.between(slots, lengths, rng)[0] | {"weight": weight}

    def transitions(self, slots: np.ndarray) -> Arrays:
        """The n-step transitions that start at `slots`. One is shorter where its episode ends."""
        return self.n_steps(slots)[0]

    def outcome(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.read("reward", slots), self.read("terminated", slots)

    def n_steps(self, slots: np.ndarray, outcome: Any = None) -> tuple[Arrays, Any]:
        """`transitions`, and their lengths. `outcome` may stand in for the stored one."""
        outcome = outcome or self.outcome
        (reward, terminated), last = outcome(slots), slots
        sums = {name: self.read(name, slots) for name in _SUMMED if name in self.columns}
        per_row = (*slots.shape, *[1] * (reward.ndim - slots.ndim))  # a team has a reward each
        discount: Any = np.float32(self.gamma)
        going: Any = True
        lengths = 1
        for _ in range(self.horizon - 1):
            # A team's window also stops where any one member leaves.
            left = (terminated | self.read("truncated", last)).reshape(*slots.shape, -1).any(-1)
            going = going & (self.successor[last] >= 0) & ~left
            if not going.any():
                break
            last, lengths = np.where(going, self.successor[last], last), lengths + going
            further, terminated = outcome(last)
            share = going.reshape(per_row) * discount
            reward += share * further
            sums = {name: total + share * self.read(name, last) for name, total in sums.items()}
            discount = np.where(going.reshape(per_row), discount * self.gamma, discount)
        batch = {name: self.read(name, slots) for name in self._at_start}
        batch |= {name: self.read(name, last) for name in self._at_end}
        return batch | sums | {"reward": reward, "discount": discount * ~terminated}, lengths

    def between(
        self, slots: np.ndarray, lengths: np.ndarray | int, rng: np.random.Generator
    ) -> tuple[Arrays, np.ndarray | None]:
        """The steps inside these transitions, if they are asked for, and how far ahead each is."""
        if not self.steps_between:
            return {}, None
        lengths = np.broadcast_to(lengths, slots.shape)
        ahead, discount = chosen_steps(lengths, self.n_step, float(np.max(self.gamma)), rng)
        at = self.advance(slots[..., None], ahead)  # padding is a step that was acted in, too
        names = [name.removeprefix("next_") for name in self._at_end]
        columns = {name: self.read(name, at) for name in names} | {"discount": discount}
        return {BETWEEN + name: array for name, array in columns.items()}, ahead

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        if self.priorities is not None:
            self._rank_new_rows(self.priorities)
            self.priorities.update(np.ravel(slots), np.ravel(errors))

    def as_dataset(self, batch_size: int) -> tf.data.Dataset:
        """An endless dataset of batches. Fitting its agent on it also updates priorities."""
        batch_size = whole_number(batch_size, "batch_size")
        if not len(self):
            raise ValueError("The replay buffer is empty. Call `fit(env, steps)` first.")

        example = self.example(batch_size)
        numbers = np.zeros(len(example["weight"]), np.int64)

        def batches() -> Iterator[Arrays]:
            while True:
                yield self.sample(batch_size)

        dataset = dataset_of(batches, example | {"slot": numbers, "replay": numbers})
        return dataset.apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))

    def example(self, *shape: int) -> Arrays:
        """A blank batch."""
        slots = np.zeros(self.batch_shape(shape), np.int64)
        return self.blank().batch_at(
            slots, np.ones(slots.shape, np.float32), np.random.default_rng(0)
        )

    def get_state(self) -> dict[str, Any]:
        state = super().get_state() | {
            "rng": self._rng.bit_generator.state,
            "horizon": self.horizon,
        }
        if self.priorities is not None:
            state |= {"priorities": self.priorities.get_state(len(self)), "ranked": self._ranked}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._rng.bit_generator.state = state["rng"]
        self.horizon = min(state["horizon"], self.n_step)
        if self.priorities is not None:
            self.priorities.set_state(state["priorities"])
            self._ranked = state["ranked"]

    def clear(self) -> None:
        super().clear()
        self._ranked = 0
        if self.priorities is not None:
            self.priorities = Priorities(self.priorities.settings)

    def _rank_new_rows(self, priorities: Priorities) -> None:
        if self._ranked < self.added:
            priorities.reserve(len(self.successor))
            priorities.add(self.latest(self.added - self._ranked))
            self._ranked = self.added


def dataset_of(batches: Callable[[], Iterator[Arrays]], example: Arrays) -> tf.data.Dataset:
    signature = {name: tf.TensorSpec(array.shape, array.dtype) for name, array in example.items()}
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # it would read stale priorities
    options.autotune.enabled = False
    return tf.data.Dataset.from_generator(batches, output_signature=signature).with_options(options)
