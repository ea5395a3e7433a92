"""What a task is: an env, a budget, and the returns that score 0 and 1."""

import dataclasses
import enum
import json
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from benchmarks import keeping

ENDS = keeping.RESULTS / "suite" / "ends"
FIRST_EPISODE = 10_000
HIGHEST_SCORE = 1.1


class Kind(enum.Enum):
    """What makes a task hard. Each part of the suite has every kind."""

    SHORT = "episodes of 1 to 5 steps"
    LONG = "episodes of 1,000 steps"
    DELAYED = "a reward that comes hundreds of steps after its cause"
    HIDDEN = "hidden state"
    EXPLORATION = "a reward that dithering never finds"
    NOISE = "noise that dwarfs the signal"
    DISTRACTORS = "inputs that mean nothing"
    HEAVY_TAILS = "heavy-tailed costs"
    SLIVER = "good actions in a sliver of wide bounds"
    MIXED = "mixed actions"
    CHOICES = "several choices"
    MASKS = "masks"
    FALLING = "a body that falls"
    IMAGES = "small images"


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    env: str | Callable[[], gym.Env]
    steps: int
    episodes: int  # that score a run
    reference: float | Callable  # a return, or a function of the observation that earns it
    source: str  # of the reference
    kinds: tuple[Kind, ...] = ()
    # The constant actions that count as trivial play. None stands for a grid over the space.
    constants: tuple | None = None
    zero: float | None = None  # the return that scores 0, in place of a measured one

    def make(self) -> gym.Env:
        return gym.make(self.env) if isinstance(self.env, str) else self.env()

    @property
    def seeds(self) -> range:
        """Of the episodes that score every policy. Sharing them cancels much of their luck."""
        return range(FIRST_EPISODE, FIRST_EPISODE + self.episodes)

    @property
    def ends(self) -> tuple[float, float]:
        """The returns that score 0 and 1."""
        if self.zero is not None:
            return self.zero, self.reference
        for path in ENDS.glob("*.json"):
            if found := json.loads(path.read_text()).get(self.name):
                return found["zero"], found["one"]
        raise LookupError(f"{self.name} has no ends. `python -m benchmarks.suite.ends` finds them.")

    def score(self, returns: float | list[float]) -> np.ndarray:
        """From 0 to 1.1, so that no one task carries a mean. A run that raised, NaN, scores 0."""
        zero, one = self.ends
        scaled = (np.asarray(returns, float) - zero) / (one - zero)
        return np.clip(np.nan_to_num(scaled), 0, HIGHEST_SCORE)


def by_name(*tasks: Task) -> dict[str, Task]:
    return {task.name: task for task in tasks}
