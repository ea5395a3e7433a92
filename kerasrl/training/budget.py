"""How long a fit is, where its epochs end, and which span its schedules run over."""

from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.types import State

_EPOCHS = 20
_SAVED = ("origin", "head_start", "reported_at", "stopped_short_of")


class Budget:
    """Positions are values of `progress.steps`. It alone sets `progress.total_steps`."""

    def __init__(self, progress: Progress, steps: int | None, epochs: int | None) -> None:
        self._asked = None if steps is None else whole_number(steps, "steps")
        self.epochs = _EPOCHS if epochs is None else whole_number(epochs, "epochs")
        self._progress, self._whole = progress, 0  # the agent's `budget` setting
        self.origin = progress.steps  # where the steps asked for are counted from
        self.head_start = 0  # those of them that were taken before the fit
        self.reported_at = progress.steps  # the planned end of the last finished epoch
        self.stopped_short_of = 0  # the end that a callback stopped the run before
        self.epoch_numbers = range(0)
        self._ends: dict[int, int] = {}  # of the epochs to come, by number

    @property
    def end(self) -> int:
        return self._whole if self._asked is None else self.origin + self._asked

    @property
    def length(self) -> int:
        """The steps that the epochs share."""
        return self.end - self.origin - self.head_start

    @property
    def steps_done(self) -> int:
        return max(self.reported_at, self.stopped_short_of) - self.origin

    def remember(self, whole: int | None, used: int) -> None:
        """`whole` is the agent's `budget`, of which `used` is gone."""
        self._whole = whole or 0
        if self._asked is None and whole is None:
            raise ValueError(
                "Say how long to train: `fit(env, steps)`. Or make the agent with a `budget`."
            )
        if self._asked is None and used >= self._whole:
            raise ValueError(
                f"This agent has used all of its budget of {whole:,} steps. To train on, say for "
                "how many more: `fit(env, steps)`."
            )

    def start(self) -> None:
        """For a fit that resumes nothing."""
        steps, ahead = self._progress.steps, self._progress.uncounted
        self.head_start = ahead if self._asked is None or ahead < self._asked else 0
        self.origin, self.reported_at = steps - self.head_start, steps

    def split(self, first_epoch: int) -> None:
        """Lays out the epochs that remain."""
        self._span_schedules()
        first, self.epochs = self.end - self.length, min(self.epochs, self.length)
        ends = (first + self.length * (i + 1) // self.epochs for i in range(self.epochs))
        self._ends = dict(enumerate((end for end in ends if end > self.reported_at), first_epoch))
        self.epoch_numbers = range(first_epoch, first_epoch + len(self._ends))

    def begin(self, epoch: int) -> int:
        """Returns where the epoch ends."""
        if epoch - 1 in self._ends:  # BackupAndRestore skipped it
            shift = self._progress.steps - self._ends[epoch - 1]
            self._ends = {i: end + shift for i, end in self._ends.items() if i >= epoch}
            if self._asked is None:
                self._ends = {i: min(end, self.end) for i, end in self._ends.items()}
                self._ends[max(self._ends)] = self.end
            self.origin += shift
            self._span_schedules()
        self._progress.uncounted = 0
        return self._ends[epoch]

    def close_epoch(self, epoch: int) -> None:
        self.reported_at = min(self._ends.pop(epoch), self._progress.steps)

    def finish(self, is_early: bool) -> None:
        """The next part makes up for an overshoot, so that the parts add up to the whole."""
        if is_early:
            self.stopped_short_of = self.end
        if self.end < self._whole:
            self._progress.uncounted = max(self._progress.steps - self.end, 0)

    def get_state(self) -> State:
        return {name: getattr(self, name) for name in _SAVED}

    def set_state(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _SAVED})

    def _span_schedules(self) -> None:
        """A fit that lies mostly beyond the whole would have next to no learning rate left."""
        progress, is_part = self._progress, self.end - self._whole < self._whole - self.origin
        progress.total_steps = max(self.end, self._whole, progress.steps)
        progress.fit_began_at, progress.stops_at = 0 if is_part else self.origin, self.end
