"""The fit cycle on a tensor env: collecting, storing and updating, in one compiled call."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerasrl.base.devices import is_mirrored
from kerasrl.base.types import Tensors
from kerasrl.replay import Replay, Rollout
from kerasrl.replay.between import MOST_STEPS
from kerasrl.replay.device_rows import DeviceStore
from kerasrl.replay.feeds import Feed, ReplayFeed, RolloutFeed
from kerasrl.rollouts.endings import Endings
from kerasrl.rollouts.step_checks import PolicyDiverged
from kerasrl.spaces.columns import Arrays
from kerasrl.training.device.collector import GraphCollector
from kerasrl.training.env_loop import EnvLoop
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.training.judging.rewards import NewRows, no_products, products_of_tensors
from kerasrl.training.learner import Learner
from kerasrl.updates.programs import Program
from kerasrl.updates.rewards import RUNNING_RETURN
from kerasrl.updates.update import HEADER, Outcome, flat

_WINDOW = 256  # the fewest rows that the statistics take in at once


def needs_host(learner: Learner, copies: int) -> str | None:
    """What keeps an agent's store and updates off the device, if anything does."""
    model, store, name = learner.model, learner.store, type(learner.model).__name__
    steps_between = store.n_step - 1 if isinstance(store, Replay) and store.steps_between else 0
    reasons = {f"`{option}`": True for option in learner.config.options()} | {
        "`items`": getattr(learner.config, "items", False),
        "`run_eagerly`": model.run_eagerly,
        "a strategy with replicas": is_mirrored(model.distribute_strategy),
        f"{name}'s own way of storing or sampling transitions": not learner.is_plain,
        "a `buffer_size` under twice `num_envs`": store.capacity < 2 * copies,
        f"this agent's `n_step` above {MOST_STEPS + 1}": steps_between > MOST_STEPS,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


class DeviceLoop(EnvLoop):
    """The host still says when updates are due and draws their slots, exactly as for any env.

    Rows never leave the device, unless the store is asked for or the fit ends.
    """

    collector: GraphCollector
    feed: ReplayFeed | RolloutFeed
    _rows: DeviceStore | None = None

    def prepare(self, feed: Feed) -> int:
        self.learner.fetch_rows = self._hand_back
        self.collector.use(feed.mode()[0])
        return super().prepare(feed)

    def close(self) -> None:
        """The agent's store then has every row."""
        self.learner.fetch_rows = None
        with DeferredInterrupt():
            self._hand_back()
        if self._rows is not None:
            self._rows.rows.release()

    def _hand_back(self) -> None:
        if self._rows is not None:
            self._rows.hand_back(self.collector.open_episodes())

    def _trace(self) -> None:
        feed, store, copies = self.feed, self.store, self.collector.count
        if isinstance(store, Rollout):
            store.keep_only_ticks(copies, feed.period)
            size, self._window = feed.period, feed.period
        else:  # few distinct sizes, since each is compiled anew
            if self.budget.time():  # its steps are not known
                store.reserve(store.capacity)
            size = min(2 ** math.ceil(math.log2(len(store.successor))), store.capacity)
            self._window = max(_WINDOW, copies)
        self._rows = DeviceStore(store, copies, size)
        self._peak = tf.Variable(self._inputs.scaled.new_peak(store), trainable=False)
        if len(store):
            self._diagnostics.take_in(store, store.latest(0))
        self._update = self.learner.updates.get(
            feed.example, feed.slots_length, self._hooks, for_host=False
        )
        shape = (self._update.length, len(feed.example["weight"]))
        self._draws = {"slot": np.zeros(shape, np.int32), "weight": np.zeros(shape, np.float32)}
        specs = [tf.TensorSpec(9 + HEADER, tf.float64), tf.TensorSpec(shape, tf.int32)]
        specs += [
            tf.TensorSpec(shape),
            *map(tf.TensorSpec.from_tensor, self.collector.carried.values()),
        ]
        self._program = Program(self._cycle, specs, self.learner.tools, self._update.table)
        self.means.expect(self._update.log_names)

    def _play(self, count: int) -> list[Endings]:
        assert self._rows is not None
        progress, feed, copies = self.progress, self.feed, self.collector.count
        ticks, added = -(-count // copies), self.store.added
        # The slots are drawn among rows that are yet to be written, so those count already.
        self._rows.count(ticks * copies)
        progress.steps += ticks * copies
        is_due, fresh = progress.steps >= feed.next_round(), 0
        if is_due and feed.statistics_due():
            fresh = min(progress.steps - progress.observed_at, len(self.store))
        blocks = feed.slots() if is_due else iter(())
        block = next(blocks, None)
        progress.steps -= ticks * copies
        played, endings, outcome = self._call(ticks, added, fresh, block)
        if played < ticks:
            self._rows.count((played - ticks) * copies)
            self._refuse_next_tick()
        elif block is not None:
            self.take(outcome, block)
            while not (outcome.halted or self.diverged) and (block := next(blocks, None)):
                outcome = self._call(0, self.store.added, 0, block)[2]
                self.take(outcome, block)
            feed.end_round()
            self.report_progress()
        return endings

    def _call(
        self, ticks: int, added: int, fresh: int, block: Arrays | None
    ) -> tuple[int, list[Endings], Outcome]:
        collector, progress = self.collector, self.progress
        updates = 0 if block is None else len(block["slot"])
        for name, array in (block or {}).items():
            self._draws[name][:updates] = array
        horizon = self.store.horizon if isinstance(self.store, Replay) else 1
        counts = [added, fresh, horizon, *self.learner.tools.seed_of_compute()]
        numbers = np.array([*collector.order(ticks), *counts, *self._update.header(updates)])
        given = map(tf.constant, (numbers, *self._draws.values()))
        learned, summary, *collected = self._program(*given, *collector.carried.values())
        played, endings = collector.accept(collected)
        progress.steps += played * collector.count
        if endings:
            self._count(endings)
        if fresh and played == ticks:
            self._diagnostics.note(NewRows.of_numbers(summary.numpy()))
            progress.observed_at = progress.steps
        return played, endings, self._update.outcome(learned.numpy())

    def _refuse_next_tick(self) -> None:
        try:
            self.collector.refuse_next_tick(self._program.uses_xla)
        except PolicyDiverged as error:
            self._on_diverged_policy(error)

    # In the graph.

    def _cycle(
        self, numbers: tf.Tensor, slots: tf.Tensor, weights: tf.Tensor, *carried: tf.Tensor
    ) -> list[tf.Tensor]:
        assert self._rows is not None
        rows, copies, scaled = self._rows, self.collector.count, self._inputs.scaled
        order, counts, header = tf.split(numbers, [4, 5, HEADER])
        added, fresh, horizon, *seed = tf.unstack(tf.cast(counts, tf.int64))

        def write(tick: tf.Tensor, row: Tensors, is_sound: tf.Tensor) -> None:
            rows.add(added + tick * copies, row, is_sound)
            if RUNNING_RETURN in self.store.columns and isinstance(self.store, Replay):
                peak = tf.where(is_sound, scaled.peak_of_tensors(row), 0.0)
                self._peak.assign(tf.maximum(self._peak, peak))

        collected = self.collector.play(order, carried, -(-self._stride // copies), write)
        played = collected[0]

        def learn() -> list[tf.Tensor]:
            with scaled.keeping_up(self._peak):
                summary = self._take_in(added + played * copies, fresh)
            if isinstance(self.store, Rollout):
                rollout = self._annotated(
                    rows.in_order(self.feed.period), tf.stack(seed), header[5]
                )

            def batch_at(number: tf.Tensor) -> Tensors:
                if isinstance(self.store, Rollout):
                    batch = {name: tf.gather(x, slots[number]) for name, x in rollout.items()}
                else:
                    batch = rows.transitions(tf.cast(slots[number], tf.int64), horizon)
                return batch | {"weight": batch.get("weight", 1.0) * weights[number]}

            found[:] = flat(self._update.repeat(tf.cast(header, tf.float32), batch_at)), summary
            return found

        found = list[tf.Tensor]()
        is_due = (header[0] > 0) & (played == tf.cast(order[0], tf.int64))
        return [*tf.cond(is_due, learn, lambda: _blank(found)), *collected]

    def _annotated(self, rollout: Tensors, seed: tf.Tensor, progress: tf.Tensor) -> Tensors:
        if self.learner.annotate is None:
            return rollout
        with self.learner.tools.clock.at(tf.cast(seed, tf.int32), 0, tf.cast(progress, tf.float32)):
            notes = self.learner.annotate(self._inputs.prepare(rollout))
        return {name: x for name, x in rollout.items() if not name.startswith("next_")} | notes

    def _take_in(self, added: tf.Tensor, fresh: tf.Tensor) -> tf.Tensor:
        """Moves the normalisers toward the newest rows. Returns the numbers of their `NewRows`."""
        assert self._rows is not None
        rows, window = self._rows.rows, tf.range(self._window, dtype=tf.int64)

        def take(
            done: tf.Tensor, largest: tf.Tensor, products: tf.Tensor, actions: tf.Tensor
        ) -> list[tf.Tensor]:
            is_real = done + window < fresh  # the rest repeat the newest row
            slots = (added - fresh + tf.minimum(done + window, fresh - 1)) % rows.size
            self._inputs.take_in_tensors(lambda name: rows.read(name, slots), is_real)
            reward, ends = rows.read("reward", slots), rows.read("terminated", slots)
            highs = [tf.reduce_max(x) for x in (-reward, reward, tf.cast(ends, tf.float32))]
            taken = tf.clip_by_value(rows.read("action", slots), -1, 1)
            actions += tf.reduce_sum(tf.where(is_real[:, None], taken, 0), 0)
            products += products_of_tensors(reward, taken, is_real)
            return [done + self._window, tf.maximum(largest, highs), products, actions]

        start = [
            tf.constant(0, tf.int64),
            tf.fill([3], -np.inf),
            tf.constant(no_products()),
            tf.zeros(self.copies.task.action_size),
        ]
        _, largest, products, actions = tf.while_loop(lambda done, *_: done < fresh, take, start)
        fields = largest * [-1, 1, 1], tf.reshape(products, [-1]), actions
        return tf.concat([tf.cast(each, tf.float64) for each in fields], 0)


def _blank(like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    return [tf.zeros(each.shape, each.dtype) for each in like]
