"""Sets the size of the exploration noise."""

from gymnasium import spaces

from kerasrl.base.settings import warn_unused
from kerasrl.callbacks.base import Callback, Trained
from kerasrl.schedules import Schedule, value_at
from kerasrl.spaces import tree


class NoiseDecay(Callback):
    """Makes the scale of the agent's `exploration` (σ or ε) follow a schedule.

    Args:
        schedule: A schedule or a number, in place of the noise's own `scale`.
    """

    def __init__(self, schedule: Schedule | float | None = None) -> None:
        super().__init__()
        self.schedule = schedule

    def set_model(self, model: Trained) -> None:
        noise = model.policy.noise
        if noise is None:
            raise ValueError(
                f"This {type(model).__name__} adds no exploration noise, so NoiseDecay has nothing "
                "to decay. Drop it, or give an off-policy agent an `exploration` setting."
            )
        leaves = tree.leaves(model.policy.task.action_space)
        has_values = any(isinstance(space, spaces.Box) for _, space in leaves)
        if self.schedule is not None and not (noise.changes_choices or has_values):
            warn_unused(
                "NoiseDecay", f"{type(noise).__name__} noise cannot change a discrete action"
            )
        own = 1.0 if isinstance(noise.scale, tuple) else noise.scale  # a scale per dimension
        self._scale = own if self.schedule is None else self.schedule
        type(noise)(**noise.values() | {"scale": self._scale})  # checks its type and range
        self._progress = model.progress
        super().set_model(model)

    def on_progress(self, progress: float) -> None:
        self._progress.noise_scale = value_at(self._scale, progress)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs["noise_scale"] = self._progress.noise_scale
