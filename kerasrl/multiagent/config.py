"""A team's settings, and those of each group."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import keras

from kerasrl.agent import Agent
from kerasrl.base.settings import refuse_unknown
from kerasrl.config import CriticConfig, setting
from kerasrl.exploration import Noise
from kerasrl.multiagent.fixed import FixedPolicy

# The options of single agents, which a team's signature and help leave out.
_REFUSED = {
    "recurrent": "Use `RecurrentMADDPG`, or `parts=[parts.Recurrence()]`",
    **dict.fromkeys(("hindsight", "curiosity", "inheritance"), "It is for single agents"),
}


class TeamConfig(CriticConfig):
    """Settings of every team."""

    # The groups share one stream of experience, so these cannot differ between them.
    whole_team: ClassVar[tuple[str, ...]] = (
        *("seed", "num_envs", "batch_size", "normalize_rewards", "action_masks"),
        *("budget", "budget_minutes", "subprocesses", "keep_best", "bootstrap_truncated"),
        *(
            "buffer_size",
            "learning_starts",
            "train_freq",
            "gradient_steps",
            "overlap",
            "n_step",
            "n_step_decay",
            "anneal",
            "prioritized",
            "random_steps",
        ),
        *(
            "exploration",
            "rollout_steps",
            "n_epochs",
            "groups",
            "members",
            "use_state",
            "recurrent",
        ),
    )
    takes_options: ClassVar[tuple[str, ...]] = ()

    gamma: float = 0.95
    share_parameters: bool = setting(
        False, "Parameter sharing: the agents of a group use one actor and one critic.", shapes=True
    )
    use_state: bool | None = setting(
        False,
        "Centralised critics see `env.state()`, not every observation. None: if there is one.",
        shapes=True,
    )
    groups: dict[str, Any] | None = setting(
        None,
        "By group or agent name: a dict of settings, another algorithm such as `IDDPG()`, a "
        "function from observation to action, or the path of a saved policy.",
        shapes=True,
    )
    members: dict[str, Any] | None = setting(
        None,
        "The agents of each group, where names such as `adversary_0` do not tell.",
        shapes=True,
    )

    @classmethod
    def docs(cls) -> dict[str, str]:
        return {name: doc for name, doc in super().docs().items() if cls._takes(name)}

    @classmethod
    def _takes(cls, name: str) -> bool:
        return name not in _REFUSED or name in cls.takes_options

    @property
    def is_central(self) -> bool:
        """Whether something besides the critics reads the whole team's features."""
        return False

    def check(self) -> None:
        for name in itertools.filterfalse(self._takes, self.options()):
            raise ValueError(f"This team cannot use `{name}`. {_REFUSED[name]}.")
        if self.groups:
            groups = {str(name): self._checked(name, given) for name, given in self.groups.items()}
            object.__setattr__(self, "groups", groups)

    def unused(self) -> Iterator[tuple[str, str]]:
        yield from super().unused()
        yield "it is for single agents", "squash log_share"

    def slots(self) -> dict[str, Any]:
        """The parts of the update by slot, where it has parts."""
        return {}

    def with_groups(self) -> list["TeamConfig"]:
        """The team's settings, and each group's."""
        return [self, *map(self.for_group, self.groups or ())]

    def every_part(self) -> list[Any]:
        return [part for config in self.with_groups() for part in config.slots().values()]

    def family(self) -> str:
        """Algorithms of one family can train side by side."""
        raise NotImplementedError

    def for_group(self, name: str) -> Any:
        """The settings that a group trains with. A group that does not learn gets the team's."""
        given = (self.groups or {}).get(name)
        if isinstance(given, TeamConfig):
            return given
        changes = given if isinstance(given, Mapping) else {}
        return self.changed({**changes, "groups": None}, {*self.given, *changes})

    def gamma_for(self, name: str) -> float:
        """The team's, unless the group was given another."""
        own = self.for_group(name)
        return own.gamma if "gamma" in own.given else self.gamma

    def noise_for(self, name: str) -> Noise | None:
        """The team's. An algorithm that needs noise brings its own to a team that has none."""
        noise, own = (getattr(each, "exploration", None) for each in (self, self.for_group(name)))
        return noise or (own if self.defaults().get("exploration") is None else None)

    def _checked(self, name: str, given: Any) -> Any:
        if isinstance(given, type) and issubclass(given, Agent):
            given = given()
        if isinstance(given, Agent):
            if given.built:
                raise ValueError(
                    f"To freeze a trained agent as {name!r}, save it and give the path. To choose "
                    f"the group's algorithm, give a new one, such as `{type(given).__name__}()`."
                )
            given = given.config
        if isinstance(given, FixedPolicy):
            return given
        if isinstance(given, str | os.PathLike) or callable(given):
            return FixedPolicy.of(given)
        if isinstance(given, Mapping):
            refuse_unknown(given, self.defaults(), f"The group {name!r}", "setting")
            self._refuse_team_settings(name, given)
            self.changed({**given, "groups": None})
            return dict(given)
        if not isinstance(given, TeamConfig) or given.family() != self.family():
            raise ValueError(
                f"The group {name!r} cannot train with {given!r:.60}: this team learns "
                f"{self.family()}. Give a team algorithm of that kind, a dict of settings, a "
                "function or a saved policy."
            )
        self._refuse_team_settings(name, given.chosen())
        return given

    def _refuse_team_settings(self, name: str, changed: Mapping[str, Any]) -> None:
        for key in self.whole_team:
            if key in changed and (key == "groups" or changed[key] != getattr(self, key)):
                raise ValueError(
                    f"`{key}` applies to the whole team. Set it there, not on {name!r}."
                )

    def write(self, name: str) -> Any:
        """Names go in lists, where Keras cannot take one such as "config" for its own."""
        if name not in ("groups", "members") or not getattr(self, name):
            return super().write(name)
        pairs = []
        for key, own in getattr(self, name).items():
            if isinstance(own, TeamConfig):
                own = own.changed({"gamma": self.gamma_for(key)})
            pairs.append([key, keras.saving.serialize_keras_object(own)])
        return pairs

    @classmethod
    def read(cls, name: str, stored: Any) -> Any:
        value = super().read(name, stored)
        if name not in ("groups", "members") or not value:
            return value
        return {key: _as_given(own, cls.whole_team) for key, own in value}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        team = super().from_config(config)
        for key, own in (team.groups or {}).items():
            if isinstance(own, TeamConfig) and own.gamma == team.gamma and team.groups:
                team.groups[key] = _as_given(own, ["gamma"])
        return team


def _as_given(group: object, inherited: Iterable[str]) -> object:
    """A file lists all of a group's settings, but nobody gave it those that are the team's."""
    if not isinstance(group, TeamConfig):
        return group
    return group.changed({}, set(group.given) - set(inherited))
