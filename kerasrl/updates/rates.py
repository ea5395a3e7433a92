"""Decides between an agent's learning rates and those in a file."""

import dataclasses
import math
import warnings

Rates = dict[str, float]  # by role


@dataclasses.dataclass
class RateHistory:
    """Loaded weights leave the rates alone.

    A run that resumes takes the saved ones, which a callback may have lowered, unless the agent now
    starts at other rates than that run did.
    """

    resuming: bool = False
    at_start: Rates = dataclasses.field(default_factory=dict)  # of the latest run
    saved_at_start: Rates = dataclasses.field(default_factory=dict)  # where the file says

    def after_loading(self, ours: Rates, loaded: Rates) -> Rates:
        if not self.resuming:
            return ours
        chosen = dict(loaded)
        for role, rate in ours.items():
            began = self.saved_at_start.get(role, math.nan)
            if math.isnan(began) and rate != loaded[role]:
                warnings.warn(
                    f"The run continues at its saved learning rate for the {role}, "
                    f"{loaded[role]:.3g}, not {rate:.3g}. To change that, use a "
                    "`LearningRateScheduler`.",
                    stacklevel=1,
                )
            elif rate in (began, loaded[role]):
                self.at_start[role] = rate if math.isnan(began) else began
            else:
                chosen[role] = rate
        return chosen
