"""A fit that follows the clock."""

import math

from kerasrl.base.progress import Progress
from kerasrl.base.stopwatch import Stopwatch
from kerasrl.base.types import State
from kerasrl.training.budget import Budget, Length

SLICE = 0.1  # seconds of a timed fit that Keras sees as one batch
_FIRST_GUESS = 10_000  # steps, until one has been timed


class TimedBudget(Budget):
    """To the rest of a fit, this is a number of steps that is estimated anew after each piece.

    The steps so far are to that estimate as the time so far is to the whole time. So whatever
    falls at a share of the steps, as schedules and snapshots do, falls at that share of the time.
    Times are values of `progress.milliseconds`.
    """

    saved = (*Budget.saved, "timed_from", "stopped_before")

    def __init__(
        self,
        progress: Progress,
        asked: Length,
        whole: Length,
        epochs: int | None,
        stopwatch: Stopwatch,
    ) -> None:
        super().__init__(progress, asked, whole, epochs)
        self._stopwatch, self._counted = stopwatch, 0
        self.timed_from = [progress.steps, progress.milliseconds]
        self.stopped_before = 0.0  # the deadline that a callback stopped the run before
        self._shares: dict[int, float] = {}  # at which the epochs to come end, by number

    @property
    def end(self) -> int:
        return min(self._last_step, self._reach(self._deadline))

    @property
    def is_finished(self) -> bool:
        is_stopped = self.stopped_before >= self._deadline or self.stopped_short_of >= self.end
        return is_stopped or self.reported_at >= self.end

    def is_out_of_time(self) -> bool:
        now = self._progress.milliseconds + 1000 * self._stopwatch.seconds - self._counted
        return now >= self._deadline

    def time(self) -> tuple[float, float] | None:
        began = self.timed_from[1]
        spent, allowed = self._progress.milliseconds - began, self._deadline - began
        return (spent / 1000, allowed / 1000) if allowed < math.inf else None

    def start(self) -> None:
        super().start()
        self.timed_from = [self._progress.steps, self._progress.milliseconds]

    def split(self, first_epoch: int) -> None:
        self._span_schedules()
        shares = ((i + 1) / self.epochs for i in range(self.epochs))
        ahead = [share for share in shares if self._place(share) > self._progress.steps] or [1.0]
        self._shares = dict(enumerate(ahead, first_epoch))
        self.epoch_numbers = range(first_epoch, first_epoch + len(ahead))

    def cycles(self, stride: int) -> int:
        if time := self.time():
            return math.ceil(time[1] / self.epochs / SLICE)
        return super().cycles(stride)

    def begin(self, epoch: int) -> None:
        self._share, self._progress.uncounted = self._shares[epoch], 0
        self.keep_up()

    def goal(self, within: float, soonest: float) -> int:
        steps, place = self._progress.steps, self._place(self._share - (1 - within) / self.epochs)
        return min(place, steps + 1) if steps == self.timed_from[0] else place

    def keep_up(self) -> None:
        counted, self._counted = self._counted, int(1000 * self._stopwatch.seconds)
        self._progress.milliseconds += self._counted - counted
        self._span_schedules()

    def set_state(self, state: State) -> None:
        self.timed_from = [self._progress.steps, self._progress.milliseconds]  # if it was in steps
        super().set_state(state)

    def close_epoch(self, epoch: int) -> None:
        self.reported_at = self._progress.steps

    def finish(self, is_early: bool) -> None:
        if is_early and self._deadline < math.inf:
            self.stopped_before = self._deadline
        elif is_early:
            self.stopped_short_of = self.end

    @property
    def _deadline(self) -> float:
        if self._asked:
            return self.timed_from[1] + self._asked.milliseconds
        return self._whole.milliseconds

    @property
    def _last_step(self) -> int:
        is_limited = (self._asked or self._whole).steps is not None
        return super().end if is_limited else 2**62

    @property
    def _whole_end(self) -> int:
        if self._whole.minutes is None:
            return super()._whole_end
        return min(self._whole.steps or 2**62, self._reach(self._whole.milliseconds))

    @property
    def _is_part(self) -> bool:
        left = self._whole.milliseconds - self.timed_from[1]
        has_steps = self._whole.steps is None or self.origin < self._whole.steps
        if self._whole.minutes is None:
            return self._whole.steps is not None and has_steps
        return has_steps and left > (self._asked.milliseconds / 2 if self._asked.minutes else 0)

    def _place(self, share: float) -> int:
        """The step at which that share of the steps or of the time is gone, whichever is sooner."""
        first, began = self.origin + self.head_start, self.timed_from[1]
        by_steps = self._last_step - int((self._last_step - first) * (1 - share))
        return min(by_steps, self._reach(began + (self._deadline - began) * share))

    def _reach(self, time: float) -> int:
        """The step at that time, at the pace so far. It is further on only if the time is."""
        steps, now = self._progress.steps, self._progress.milliseconds
        first, began = (0, 0) if self._whole.minutes and self._is_part else self.timed_from
        if now >= time or time == math.inf:
            return steps if now >= time else 2**62
        if steps == first:
            return steps + _FIRST_GUESS
        return steps + math.ceil((steps - first) * (time - now) / max(now - began, 1))
