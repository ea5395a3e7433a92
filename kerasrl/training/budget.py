"""How long a run is, and where its epochs end."""

from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.types import State

_EPOCHS = 20
_SAVED = ("origin", "reported_at", "stopped_short_of")


class Budget:
    """Positions are values of `progress.steps`. It alone sets `progress.total_steps`."""

    def __init__(self, progress: Progress, steps: int | None, epochs: int | None) -> None:
        if steps is None:
            raise ValueError("Say where and how long to train: `fit(env, steps)`.")
        self.steps, self._progress = whole_number(steps, "steps"), progress
        self.epochs = min(_EPOCHS if epochs is None else whole_number(epochs, "epochs"), self.steps)
        self.origin = progress.steps  # where the steps asked for are counted from
        self.reported_at = progress.steps  # the planned end of the last finished epoch
        self.stopped_short_of = 0  # the total that a callback ended the run before
        self.epoch_numbers = range(0)
        self._ends: dict[int, int] = {}  # of the epochs to come, by number

    @property
    def steps_done(self) -> int:
        return max(self.reported_at, self.stopped_short_of) - self.origin

    def split(self, first_epoch: int) -> None:
        """Lays out the epochs that remain."""
        self._progress.total_steps = max(self.origin + self.steps, self._progress.steps)
        self._progress.fit_began_at = self.origin
        ends = (self.origin + self.steps * (i + 1) // self.epochs for i in range(self.epochs))
        self._ends = dict(enumerate((end for end in ends if end > self.reported_at), first_epoch))
        self.epoch_numbers = range(first_epoch, first_epoch + len(self._ends))

    def begin(self, epoch: int) -> int:
        """Returns where the epoch ends."""
        if epoch - 1 in self._ends:  # BackupAndRestore skipped it
            shift = self._progress.steps - self._ends[epoch - 1]
            self._ends = {i: end + shift for i, end in self._ends.items() if i >= epoch}
            self._progress.total_steps = max(self._ends.values())
        return self._ends[epoch]

    def end(self, epoch: int) -> None:
        self.reported_at = min(self._ends.pop(epoch), self._progress.steps)

    def stop_early(self) -> None:
        self.stopped_short_of = self._progress.total_steps

    def get_state(self) -> State:
        return {name: getattr(self, name) for name in _SAVED}

    def set_state(self, state: State) -> None:
        vars(self).update({name: state[name] for name in _SAVED})
