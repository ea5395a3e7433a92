"""Team members that do not learn."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

import keras

from kerasrl.agent import Agent
from kerasrl.base.types import Nest
from kerasrl.policies.policy import Player
from kerasrl.policies.sources import Playable, as_policy, loaded
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays


@keras.saving.register_keras_serializable("kerasrl")
class FixedPolicy:
    """A plain function, or a saved policy: a `.keras` agent or team, or one agent's export.

    A saved team keeps the path but not the function, since loading never runs code from a file.
    An export is code too, so it runs only if the user has named it.
    """

    def __init__(self, path: str | None = None) -> None:
        self.path = path
        self.function: Callable[..., Nest] | None = None
        self._policy: Player | None = None
        self._is_team = self.is_users_choice = False

    @classmethod
    def of(cls, source: object) -> Self:
        if isinstance(source, Agent):
            raise ValueError("To freeze a trained agent, save it and give the path.")
        if callable(source):
            policy = cls()
            policy.function = source
            return policy
        if not isinstance(source, str | os.PathLike):
            raise TypeError(
                f"A fixed policy is a function or the path of a saved one, not {source!r:.60}."
            )
        if not Path(source).expanduser().exists():
            raise FileNotFoundError(f"There is no saved policy at {source}.")
        policy = cls(os.fspath(source))
        policy.is_users_choice = True
        return policy

    def __call__(self, agent: str, observation: Nest, mask: Nest, memory: Arrays) -> Nest:
        """`mask` is None unless it came in the agent's info. Any state is kept in `memory`."""
        policy = self.policy(agent)
        if self.function is not None:
            return policy.act_from(memory, agent, observation, mask)
        try:
            if not self._is_team:
                return policy.act_from(memory, agent, observation, mask)
            actions = policy.act_from(memory, agent, {agent: observation}, {agent: mask})
            return tree.pick(actions, (agent,))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"The policy at {self.path} cannot play {agent}. Give one that trained on its "
                f"spaces, and if it is a team's export, `export(path, agent=...)`. {error!s:.300}"
            ) from error

    def policy(self, agent: str) -> Player:
        """It is loaded when it is first needed, so that a team opens without it."""
        if self._policy is None:
            source = self._load(agent) if self.function is None else self.function
            if isinstance(source, type):  # such as `int`, which is a function here
                source = functools.partial(source)
            self._policy = as_policy(source, masks="accepted")
        return self._policy

    def _load(self, agent: str) -> Playable:
        path = Path(self.path or "").expanduser()
        if self.path is None or not path.exists():
            raise RuntimeError(
                f"{agent} played {self.path or 'a plain function'}, which is not part of the "
                f"saved team. Give it again with `team.set_policy({agent!r}, ...)`."
            )
        if path.is_dir() and not self.is_users_choice:
            raise RuntimeError(
                f"A saved file says that the export at {self.path} plays {agent}. An export is "
                "executable code, so it is not run just because a file names it. If you trust it, "
                f"name it yourself: in `groups`, or with `team.set_policy({agent!r}, "
                f"{self.path!r})`."
            )
        saved = loaded(path)
        if any(each.actor.reads_observations for each in getattr(saved, "learners", ())):
            raise ValueError(
                f"The team at {path} communicates, and a fixed member sees only its own "
                "observation. Give one that does not."
            )
        self._is_team = hasattr(saved, "learners")
        return saved

    def get_config(self) -> dict[str, str | None]:
        return {"path": self.path}

    @classmethod
    def from_config(cls, config: dict[str, str | None]) -> Self:
        return cls(**config)
