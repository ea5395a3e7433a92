"""Anneals the importance-sampling exponent of prioritized replay."""

from kerasrl.callbacks.base import Callback, Trained
from kerasrl.replay import Prioritized
from kerasrl.replay.priorities import Priorities
from kerasrl.schedules import Schedule, value_at


class PriorityAnnealing(Callback):
    """Makes β follow a schedule, by default from 0.4 to 1, where the bias is fully corrected.

    Args:
        beta: A schedule or a number, in place of the `beta` of the agent's `Prioritized`.
    """

    def __init__(self, beta: Schedule | float | None = None) -> None:
        super().__init__()
        self.beta = beta if beta is None else Prioritized(beta=beta).beta

    def set_model(self, model: Trained) -> None:
        if model.replay.priorities is None:
            raise ValueError("PriorityAnnealing needs an agent made with `prioritized=True`.")
        self._replay = model.replay  # asking for it again would bring its rows from the device
        super().set_model(model)

    def on_progress(self, progress: float) -> None:
        priorities = self._priorities()
        beta = priorities.settings.beta if self.beta is None else self.beta
        priorities.beta = value_at(beta, progress)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs["priority_beta"] = self._priorities().beta

    def _priorities(self) -> Priorities:
        assert self._replay.priorities is not None
        return self._replay.priorities
