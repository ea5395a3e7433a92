"""The names under which an env's own numbers are logged. They never replace a built-in figure."""

import warnings
from collections.abc import Hashable, Iterable
from typing import Self

BASELINE = "baseline_return"
# What a fit logs or tells callbacks besides episodes' figures, whatever the algorithm.
OF_EVERY_FIT = frozenset(
    {"loss", "steps", "steps_per_second", "epoch", "copy", "info"}
    | {"noise_scale", "priority_beta", "policy_lag", "worker_restarts", BASELINE}
)
OF_EPISODES = frozenset({"return", "return_std", "episode_length"})
_VALIDATED = (*OF_EPISODES, "success_rate", "hit_rate")


class Reported(str):
    """The name of a figure that an env gave under `key`, which may be no string."""

    key: Hashable

    def __new__(cls, key: Hashable, name: str | None = None) -> Self:
        made = super().__new__(cls, _text(key) if name is None else name)
        made.key = key
        return made


class MetricNames:
    """Gives each key its own text as a name, with "info_" in front for as long as that is taken."""

    def __init__(self, built_in: Iterable[str], in_fit: bool) -> None:
        self.built_in = {*built_in, *OF_EPISODES, *(OF_EVERY_FIT if in_fit else ())}
        self.given: dict[Hashable, Reported] = {}
        self._in_fit = in_fit

    def of(self, key: Hashable) -> Reported:
        if key not in self.given or self.given[key] in self.built_in:
            name = _text(key)
            while self._is_taken(name):
                name = f"info_{name}"
            if name != _text(key):
                warn_of_renaming(f"The env's metric {key!r}", _text(key), name)
            self.given[key] = Reported(key, name)
        return self.given[key]

    def _is_taken(self, name: str) -> bool:
        is_validated = self._in_fit and name.startswith("val_") and name.endswith(_VALIDATED)
        return is_validated or name in self.built_in or name in self.given.values()


def returns_of(agents: Iterable[str], in_fit: bool) -> list[str]:
    """Each agent's figure. That of an agent named "val" would pass for validation's."""
    names = [f"{agent}_return" for agent in agents]
    validated = {f"val_{name}" for name in ("return", *names)} if in_fit else set()
    for place, name in enumerate(names):
        if name in validated:
            while names[place] in validated or names.count(names[place]) > 1:
                names[place] = f"agent_{names[place]}"
            warn_of_renaming("An agent's return", name, names[place])
    return names


def warn_of_renaming(what: str, taken: str, name: str) -> None:
    warnings.warn(
        f"{what} is logged as {name!r}, since {taken!r} is the name of another metric.",
        stacklevel=1,
    )


def _text(key: Hashable) -> str:
    return str.__str__(key) if isinstance(key, str) else str(key)  # a string enum by its value
