"""The settings that `tune` tries, as Optuna's distributions."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import State
from kerasrl.config import Config

if TYPE_CHECKING:
    from optuna import Trial

Range = list[object] | tuple[float, float]  # the values to try, or the ends
_HORIZON = "1 - gamma"  # which is what varies by factors


def around(chosen: Config, given: Mapping[str, object]) -> dict[str, Range]:
    """Ranges about `auto`'s settings. `given` are the user's."""
    values, has = chosen.values(), chosen.docs().keys()
    idle = {name for _, names in chosen.unused() for name in names.split()}
    found: dict[str, Range] = {}

    def times(name: str, factor: float, most: float = math.inf) -> None:
        if isinstance(value := values.get(name), int | float) and value:
            low = max(value // factor, 1) if isinstance(value, int) else value / factor
            found[name] = low, min(value * factor, most)

    times("learning_rate", 5.0)
    times("tau", 5.0, 1.0)
    if not chosen.budget_minutes:  # or they follow the clock, and a second call would differ
        times("gradient_steps", 2)
        times("rollout_steps", 4)
    if 0 < chosen.gamma < 1:
        found[_HORIZON] = (1 - chosen.gamma) / 4, min((1 - chosen.gamma) * 4, 0.5)
        found |= {"n_step": [1, 3, 5, 10], "gae_lambda": [0.8, 0.9, 0.95, 0.98]}
    if isinstance(values.get("ent_coef"), float):
        found["ent_coef"] = [0.0, 0.003, 0.01, 0.03]
    found["hidden_units"] = [(width,) * len(chosen.hidden_units) for width in (64, 128, 256)]
    usable = (has - idle - {"n_step" if "hindsight" in chosen.options() else ""}) | {_HORIZON}
    # What is no plain number, such as a schedule, stays as it was given.
    fixed = {k for k, v in given.items() if not isinstance(v, int | float | tuple)}
    return {name: each for name, each in found.items() if name in usable - fixed}


def checked(space: Mapping[str, object], kind: type[Config]) -> dict[str, Range]:
    refuse_unknown(space, kind.defaults(), "This algorithm", "setting")
    found: dict[str, Range] = {}
    for name, each in space.items():
        are_ends = isinstance(each, tuple) and all(isinstance(end, int | float) for end in each)
        if (isinstance(each, list) and each) or (
            isinstance(each, tuple) and are_ends and len(each) == 2 and each[0] < each[1]
        ):
            is_count = isinstance(kind.defaults()[name], int | None) or isinstance(each, list)
            found[name] = each if is_count else (float(each[0]), float(each[1]))
        else:
            raise ValueError(
                f"`space[{name!r}]` must be a list of values to try, or a (low, high) tuple, but "
                f"is {each!r:.100}."
            )
        for value in found[name]:
            kind().changed({name: value})  # refuses it now, and not after hours
    if not found:
        raise ValueError("`space` is empty. Name a hyperparameter, or leave `space` out.")
    return found


def drawn(trial: "Trial", space: Mapping[str, Range]) -> State:
    """A range that spans a factor of four or more is drawn from by factors."""
    found: State = {}
    for name, each in space.items():
        if isinstance(each, list):  # by place, since Optuna stores only plain values
            found[name] = each[trial.suggest_categorical(name, range(len(each)))]
        elif all(isinstance(end, int) for end in each):
            low, high = map(int, each)
            found[name] = trial.suggest_int(name, low, high, log=0 < 4 * low <= high)
        else:
            value = trial.suggest_float(name, *each, log=0 < 4 * each[0] <= each[1])
            found[name] = min(max(float(f"{value:.3g}"), each[0]), each[1])
    if _HORIZON in found:
        found["gamma"] = round(1 - found.pop(_HORIZON), 6)
    return found
