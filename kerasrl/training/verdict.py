"""Whether an agent beats a baseline."""

import dataclasses
import math
from typing import Literal

import numpy as np

from kerasrl.base import intervals
from kerasrl.envs.signals import EPISODE_COST
from kerasrl.options.cost_limit import is_over
from kerasrl.rollouts.playing import Played
from kerasrl.training.keeping.returns import error


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The agent's mean return less the baseline's, on the same episodes, with a 95% interval."""

    difference: float
    low: float
    high: float
    episodes: int
    agent_return: float
    baseline_return: float
    costs: tuple[float, float] | None = None  # the agent's and the baseline's, under a limit
    over_limit: tuple[bool, bool] = (False, False)  # likewise

    @property
    def outcome(self) -> Literal["better", "worse", "too close to tell"]:
        """If only one of them keeps to a cost limit, that one is the better."""
        if sum(self.over_limit) == 1:
            return "worse" if self.over_limit[0] else "better"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "too close to tell"

    def __str__(self) -> str:
        said = f"The agent is {self.outcome} than the baseline"
        if self.outcome == "too close to tell":
            said = "The agent and the baseline are too close to tell apart"
        costs = " Their mean costs are {:.4g} and {:.4g}.".format(*self.costs) if self.costs else ""
        if sum(self.over_limit) == 1:
            costs += (
                f" Only the {'baseline' if self.over_limit[0] else 'agent'} keeps to the limit."
            )
        return (
            f"{said}: {self.agent_return:.6g} against {self.baseline_return:.6g} on "
            f"{self.episodes} shared episodes. The difference is {self.difference:+.4g}, with a "
            f"95% interval of {self.low:+.4g} to {self.high:+.4g}.{costs}"
        )

    @classmethod
    def of(cls, ours: list[Played], theirs: list[Played], limit: float | None = None) -> "Verdict":
        def means(name: str) -> tuple[float, float]:
            own, other = (np.mean([x.figures[name] for x in each]) for each in (ours, theirs))
            return float(own), float(other)

        def exceeds(played: list[Played]) -> bool:
            costs = np.array([x.figures.get(EPISODE_COST, 0.0) for x in played])
            return limit is not None and is_over(limit, costs.mean(), error(costs))

        a, b = (np.array([x.figures["return"] for x in each]) for each in (ours, theirs))
        gaps = np.where(np.isclose(a, b, rtol=1e-6, atol=0), 0.0, a - b)  # rounding is no lead
        value, low, high = intervals.mean(gaps)
        if math.isnan(low):  # every episode shows the same
            low = high = value
        costs = means(EPISODE_COST) if EPISODE_COST in ours[0].figures else None
        own, other = means("return")
        return cls(value, low, high, len(gaps), own, other, costs, (exceeds(ours), exceeds(theirs)))
