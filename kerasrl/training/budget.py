"""How long a fit is, where its epochs end, and which span its schedules run over."""

import dataclasses
import math
from typing import ClassVar, Self

from kerasrl.base.progress import Progress
from kerasrl.base.settings import positive_number, whole_number
from kerasrl.base.types import State

EPOCHS = 20


@dataclasses.dataclass(frozen=True)
class Length:
    """Of training. With both, the first to run out ends it, and with neither it is false."""

    steps: int | None = None
    minutes: float | None = None

    @classmethod
    def checked(cls, steps: object, minutes: object) -> Self:
        return cls(
            None if steps is None else whole_number(steps, "steps"),
            None if minutes is None else positive_number(minutes, "minutes"),
        )

    def __bool__(self) -> bool:
        return (self.steps, self.minutes) != (None, None)

    def __str__(self) -> str:
        steps = [] if self.steps is None else [f"{self.steps:,} steps"]
        unit = "minute" + "s" * (self.minutes != 1)
        return " or ".join(steps + ([] if self.minutes is None else [f"{self.minutes:g} {unit}"]))

    @property
    def milliseconds(self) -> float:
        return math.inf if self.minutes is None else 60_000 * self.minutes

    def require_more_than(self, steps: int, milliseconds: int) -> None:
        """For an agent's budget, where a fit was given no length of its own."""
        if not self:
            raise ValueError(
                "Say how long to train: `fit(env, steps)` or `fit(env, minutes=...)`. Or make the "
                "agent with a `budget`."
            )
        if steps >= (self.steps or math.inf) or milliseconds >= self.milliseconds:
            raise ValueError(
                f"This agent has used all of its budget of {self}. To continue training, say for "
                "how long: `fit(env, steps)` or `fit(env, minutes=...)`."
            )


class Budget:
    """Positions are values of `progress.steps`. It alone sets `progress.total_steps`."""

    saved: ClassVar[tuple[str, ...]] = ("origin", "head_start", "reported_at", "stopped_short_of")

    def __init__(
        self, progress: Progress, asked: Length, whole: Length, epochs: int | None
    ) -> None:
        """`whole` is the agent's own budget. A fit that is `asked` for nothing takes the rest."""
        self.epochs = EPOCHS if epochs is None else whole_number(epochs, "epochs")
        self._progress, self._asked, self._whole = progress, asked, whole
        self.origin = progress.steps  # where the steps asked for are counted from
        self.head_start = 0  # those of them that were taken before the fit
        self.reported_at = progress.steps  # the planned end of the last finished epoch
        self.stopped_short_of = 0  # the end that a callback stopped the run before
        self.epoch_numbers = range(0)
        self._ends: dict[int, int] = {}  # of the epochs to come, by number

    @property
    def end(self) -> int:
        asked = self._asked.steps
        return (self._whole.steps or 0) if asked is None else self.origin + asked

    @property
    def length(self) -> int:
        """The steps that the epochs share."""
        return self.end - self.origin - self.head_start

    @property
    def steps_done(self) -> int:
        return max(self.reported_at, self.stopped_short_of) - self.origin

    @property
    def is_finished(self) -> bool:
        return self.origin + self.steps_done >= self.end

    def is_out_of_time(self) -> bool:
        return False

    def time(self) -> tuple[float, float] | None:
        """The seconds that are spent and allowed, if the fit has a time."""
        return None

    def start(self) -> None:
        """For a fit that resumes nothing."""
        steps, ahead = self._progress.steps, self._progress.uncounted
        self.head_start = ahead if ahead < (self._asked.steps or math.inf) else 0
        self.origin, self.reported_at = steps - self.head_start, steps

    def split(self, first_epoch: int) -> None:
        """Lays out the epochs that remain."""
        self._span_schedules()
        first, self.epochs = self.end - self.length, min(self.epochs, self.length)
        ends = (first + self.length * (i + 1) // self.epochs for i in range(self.epochs))
        self._ends = dict(enumerate((end for end in ends if end > self.reported_at), first_epoch))
        self.epoch_numbers = range(first_epoch, first_epoch + len(self._ends))

    def cycles(self, stride: int) -> int:
        """The batches that Keras sees in an epoch, given the steps between rounds of updates."""
        return -(-self.length // (self.epochs * stride))

    def begin(self, epoch: int) -> None:
        if epoch - 1 in self._ends:  # BackupAndRestore skipped it
            shift = self._progress.steps - self._ends[epoch - 1]
            self._ends = {i: end + shift for i, end in self._ends.items() if i >= epoch}
            if not self._asked:
                self._ends = {i: min(end, self.end) for i, end in self._ends.items()}
                self._ends[max(self._ends)] = self.end
            self.origin += shift
            self._span_schedules()
        self._progress.uncounted, self._epoch_end = 0, self._ends[epoch]

    def goal(self, within: float, soonest: float) -> int:
        """The end of the batch that is this far `within` its epoch, and would end at `soonest`."""
        return int(min(self._epoch_end, soonest if within < 1 else math.inf))

    def keep_up(self) -> None:
        """Called whenever steps were taken."""

    def close_epoch(self, epoch: int) -> None:
        self.reported_at = min(self._ends.pop(epoch), self._progress.steps)

    def finish(self, is_early: bool) -> None:
        """The next part makes up for an overshoot, so that the parts add up to the whole."""
        if is_early:
            self.stopped_short_of = self.end
        if self.end < self._whole_end:
            self._progress.uncounted = max(self._progress.steps - self.end, 0)

    def get_state(self) -> State:
        return {name: getattr(self, name) for name in self.saved}

    def set_state(self, state: State) -> None:
        vars(self).update({name: state[name] for name in self.saved if name in state})

    @property
    def _whole_end(self) -> int:
        return self._whole.steps or 0

    @property
    def _is_part(self) -> bool:
        """A fit that lies mostly beyond the whole would have next to no learning rate left."""
        return self.end - self._whole_end < self._whole_end - self.origin

    def _span_schedules(self) -> None:
        progress, end = self._progress, self.end
        progress.total_steps = max(end, self._whole_end, progress.steps)
        progress.fit_began_at, progress.stops_at = 0 if self._is_part else self.origin, end
