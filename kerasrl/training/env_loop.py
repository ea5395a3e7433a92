"""The fit cycle on envs: collect, store, update."""

import itertools
import math
import time
import warnings
from collections.abc import Iterator

import numpy as np

from kerasrl.base.settings import warn_unused
from kerasrl.base.types import State, Tensors
from kerasrl.callbacks.base import Callback, Callbacks, in_order, overriding
from kerasrl.envs.adapters.metric_names import returns_of
from kerasrl.envs.signals import EPISODE_COST
from kerasrl.options.cost_limit import Price
from kerasrl.replay.feeds import Feed
from kerasrl.rollouts.collector import Collecting
from kerasrl.rollouts.endings import Endings, numbers_and_figures
from kerasrl.rollouts.means import warn_of_unseen
from kerasrl.rollouts.step_checks import PolicyDiverged
from kerasrl.spaces.columns import Arrays
from kerasrl.training.budget import Budget
from kerasrl.training.keeping.keeper import Keeper
from kerasrl.training.learner import Learner
from kerasrl.training.loop import Loop
from kerasrl.updates.update import CompiledUpdate, Outcome

_LONG_EPISODE = 2000


class EnvLoop(Loop):
    """One Keras batch is one cycle: the steps up to the next round of updates, and that round.

    Rounds fall at fixed step counts. Epochs, cycles and callback intervals only cut the
    collecting into pieces, so none of them changes what is learned. In a timed fit, a batch is a
    slice of the time.
    """

    budget: Budget  # set before it starts
    keeper: Keeper | None = None  # likewise

    def __init__(self, learner: Learner, callbacks: Callbacks, collector: Collecting) -> None:
        super().__init__(learner, callbacks)
        self.collector, self.copies, inputs = collector, collector.copies, learner.inputs
        self.means.expect(["return", "episode_length", *collector.info_keys])
        self.means.expect(returns_of(self.copies.task.agents, in_fit=True))
        self.means.expect([EPISODE_COST] * self.copies.counts_costs)
        for extension in inputs.extensions:
            extension.on_env(self.copies.sources, self.store)
            self.means.expect(extension.log_names)
        collector.report(self.means)
        self._inputs, self._diagnostics = inputs, learner.diagnostics
        self._diagnostics.on_env(self.copies)
        self._watch = learner.tools.watch
        self._watching_episodes = overriding(callbacks, "on_episode_end")
        self._periodic = in_order([c for c in overriding(callbacks, "on_interval") if _interval(c)])
        self._by_batch_size: dict[int, CompiledUpdate] = {}
        self._started = False  # whether the envs have been reset, or restored
        self._is_torn = False  # whether the envs were left in the middle of a step
        self._is_played_off = False  # whether a play-off has reset them

    def collector_state(self) -> State:
        if not (self._is_torn or self._is_played_off):
            return self.collector.get_state()
        rng, journals = self.progress.rng("collect"), [None] * self.collector.count
        state = {"rng": rng.bit_generator.state, "journals": journals}
        return state | {"is_played_off": self._is_played_off}

    def resume(self, collector_state: State) -> int:
        """Returns how many episodes could not go on."""
        self._started, self._is_played_off = True, collector_state.get("is_played_off", False)
        return 0 if self._is_played_off else self.collector.set_state(collector_state)

    def prepare(self, feed: Feed) -> int:
        """Traces the update. Returns the cycles in each epoch."""
        self.feed, self._stride = feed, max(feed.period, self.collector.count)
        self._cycles_per_epoch = self.budget.cycles(self._stride)
        for extension in self._inputs.extensions:
            extension.on_rounds(self._stride, feed.updates_per_round)
        self._trace()
        return self._cycles_per_epoch

    def _trace(self) -> None:
        self._policy_variables = self.collector.policy_variables
        self._compiled_for(self.feed.example)

    def on_train_begin(self, logs: object = None) -> None:
        super().on_train_begin()
        if self.progress.steps < self.budget.end:
            self.learner.kept.give_way()

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        super().on_epoch_begin(epoch)
        self.budget.begin(epoch)
        self._cycles = itertools.count(1)
        self._began = time.perf_counter(), self.progress.steps
        if self.keeper:
            self.keeper.begin(self.budget.end)
        if self.progress.steps < self.budget.end and not self._is_in_play_off():
            self._begin_episodes()
        self.report_progress()
        self.collector.use(self.feed.mode()[0], refresh=True)
        self._acting_stamp = self._watch.stamp()
        self._keep_up()

    def _begin_episodes(self) -> None:
        if self._is_played_off:  # and the run has been extended
            self.collector.set_state(self.collector_state())
        elif not self._started:
            self.collector.reset()
        self._started, self._is_played_off = True, False
        self.store.keep_open(self.collector.open_episodes())

    def _is_in_play_off(self) -> bool:
        return self.keeper is not None and self.keeper.is_playing

    def _keep_up(self) -> None:
        if self.keeper:
            self.keeper.keep_up(self.budget.end, is_warming_up=self.feed.mode()[0] == "random")

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.means.expect(self.copies.reported_figures)
        if self.copies.reports_success:
            self.means.expect(["success_rate"])
        elif math.isnan(self.means.values["return"]) and self.stock.fixes_columns:
            logs["success_rate"] = math.nan  # an env may tell of it only as an episode ends
        super().on_epoch_end(epoch, logs)

    def close_epoch(self, epoch: int) -> None:
        super().close_epoch(epoch)
        self.budget.close_epoch(epoch)
        if not self.diverged:
            self._diagnostics.check(self.means.values)

    def on_train_end(self, logs: object = None) -> None:
        if self.keeper:
            self.keeper.settle()
        self.budget.finish(is_early=self.model.stop_training and not self.diverged)
        if self.progress.steps >= self.progress.total_steps:
            for callback in self._following:
                callback.on_progress(1.0)
            if not self.progress.updates:
                warnings.warn(
                    f"Nothing has been learned yet: the first update is due at step "
                    f"{self.feed.next_round():,}, and {self.progress.steps:,} are done. Call `fit` "
                    "again, or for longer.",
                    stacklevel=2,
                )
            self._warn_of_missing_figures()

    def _warn_of_missing_figures(self) -> None:
        values = self.means.values
        each = (self.progress.steps - self.budget.origin) // self.collector.count
        for price in (x for x in self._inputs.extensions if isinstance(x, Price)):
            if self.progress.updates and not price.has_seen_costs():
                warn_unused("cost_limit", 'the env has given no `info["cost"]` but 0')
        if not math.isnan(values["return"]):
            warn_of_unseen([key for key in self.collector.info_keys if math.isnan(values[key])])
        elif each > _LONG_EPISODE:
            warnings.warn(
                f"No episode ended in {each:,} steps, so there is no `return`. If the task never "
                "ends, wrap the env in `gymnasium.wrappers.TimeLimit`.",
                stacklevel=2,
            )

    def train_function(self, iterator: Iterator[Tensors]) -> dict[str, float]:
        progress, within = self.progress, next(self._cycles) / self._cycles_per_epoch
        soonest = min(self.feed.next_round(), progress.steps + self._stride)
        while progress.steps < (goal := self.budget.goal(within, soonest)) and not self.diverged:
            self._advance(goal)
            if self.model.stop_training:
                break
        began, first_step = self._began
        speed = (progress.steps - first_step) / (time.perf_counter() - began)
        return self.batch_logs() | {"steps": progress.steps, "steps_per_second": speed}

    def _advance(self, goal: int) -> None:
        """Collects up to the next event, and deals with it."""
        before = self.progress.steps
        if self._is_in_play_off():
            self._play_off()
        else:
            self._train(goal)
        self.budget.keep_up()
        self._keep_up()
        for callback in self._periodic:
            if self.progress.steps // callback.interval > before // callback.interval:
                callback.on_interval(self.progress.steps)
        self.stop_if_interrupted()

    def _play_off(self) -> None:
        """A turn that Ctrl-C cuts short is lost, so that a resume plays what the run would have."""
        assert self.keeper is not None
        progress, self._is_played_off = self.progress, True
        try:
            steps = self.keeper.play_turn()
        except (Exception, KeyboardInterrupt):
            if self.interrupt.requested:
                return
            raise
        progress.steps += steps
        progress.observed_at += steps  # they left no rows, and no update is owed for them
        progress.learned_at = progress.steps
        self.report_progress()

    def _train(self, goal: int) -> None:
        before = self.progress.steps
        mode, mode_end = self.feed.mode()
        stop = min(goal, mode_end, self.feed.next_round(), before + self.collector.most_pending)
        if self.keeper:
            stop = min(stop, self.keeper.next_event)
        for callback in self._periodic:
            stop = min(stop, before + callback.interval - before % callback.interval)
        stamp = self._watch.stamp()  # a callback may have written weights
        self.collector.use(mode, refresh=stamp != self._acting_stamp)
        self._acting_stamp = stamp
        endings = self._play(int(stop) - before)
        for episode in (e for some in endings if self._watching_episodes for e in some.each()):
            for callback in self._watching_episodes:
                details = {
                    "steps": episode["steps"],
                    "copy": episode["copy"],
                    "info": episode["info"],
                }
                callback.on_episode_end(episode["number"], episode["figures"] | details)

    def _play(self, count: int) -> list[Endings]:
        endings = self._collect(count)
        if self.progress.steps >= self.feed.next_round():
            self._round()
        return endings

    def _collect(self, count: int, outlasts_interrupt: bool = False) -> list[Endings]:
        collector, endings = self.collector, []
        try:
            self.interrupt.is_waiting = True
            while collector.pending < count and (
                outlasts_interrupt or not self.interrupt.requested
            ):
                endings += collector.advance(count - collector.pending)
        except PolicyDiverged as error:
            self._on_diverged_policy(error)
        except (Exception, KeyboardInterrupt):
            if not self.interrupt.requested:
                raise
            self._is_torn = True  # by a second Ctrl-C, or because the first ended the env
        finally:  # the steps before an env's error are good
            self.interrupt.is_waiting = False
            if collector.pending:
                self.progress.steps += collector.pending
                self.store.add(collector.drain())
            if endings:
                numbers = self._count(endings).tolist()
                self.store.end_episode(*numbers, *(n for some in endings for n in some.lost))
            collector.report(self.means)
        return endings

    def _on_diverged_policy(self, error: PolicyDiverged) -> None:
        if not self.stock.stops_on_nan:
            raise error
        self.diverged = True
        self.means.add({"loss": (math.nan, 1)})

    def _count(self, endings: list[Endings]) -> np.ndarray:
        """Logs the episodes, and returns their numbers."""
        numbers, figures = numbers_and_figures(endings)
        self.means.add_each(figures)
        for reported in (each for some in endings for each in some.reported):
            self.means.add({name: (value, 1) for name, value in reported.items()})
        opponents = getattr(self.copies, "opponents", None)
        self._diagnostics.add(endings, is_self_play=getattr(opponents, "learn_too", False))
        if self.keeper:
            self.keeper.add(figures)
        return numbers

    def _round(self) -> None:
        progress = self.progress
        if self.feed.statistics_due():
            slots = self.store.latest(progress.steps - progress.observed_at)
            logs = self._inputs.take_in(self.store, slots)
            self._diagnostics.take_in(self.store, slots)
            self.means.add({name: (value, 1) for name, value in logs.items()})
            progress.observed_at = progress.steps
        self._inputs.scaled.keep_up(self.store)
        self._learn_round()
        self.feed.end_round()
        self.report_progress()

    def _learn_round(self) -> None:
        for blocks in self.feed.passes():
            for block in blocks:
                outcome = self.learn(self._update_for(block), block)
                if outcome.halted or self.diverged or self.budget.is_out_of_time():
                    break
        self._act_with(outcome)

    def _act_with(self, outcome: Outcome) -> None:
        self.collector.use("explore")  # whose weights these are, even during `random_steps`
        self.collector.load(outcome.weights)
        self._acting_stamp = self._watch.stamp()

    def _update_for(self, block: Arrays) -> CompiledUpdate:
        update = self._by_batch_size.get(block["weight"].shape[1])
        return update or self._compiled_for({name: rows[0] for name, rows in block.items()})

    def _compiled_for(self, example: Arrays) -> CompiledUpdate:
        length = self.feed.block_length(example)
        update = self.compiled(example, length, self._policy_variables, self.feed.step)
        return self._by_batch_size.setdefault(len(example["weight"]), update)


def _interval(callback: Callback) -> int | None:
    """None if the callback itself has set that, to switch the hook off."""
    if getattr(callback, "interval", None) is None and "interval" not in vars(callback):
        raise ValueError(
            f"{type(callback).__name__} defines `on_interval`, which would never be called. Give "
            "it an `interval`: the env steps between calls."
        )
    return callback.interval
