"""Moves what an env's `action_masks()` returns, as sb3-contrib has it, into the env's `info`.

Subprocesses get this module by value. It imports nothing of kerasrl, which would load TensorFlow.
"""

import contextlib
import copy
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

METHOD, _KEY = "action_masks", "action_mask"
Info: TypeAlias = dict[Any, Any]


def method_of(env: object) -> Callable[..., Any] | None:
    """The outermost. PettingZoo's wrappers pass attributes on by themselves."""
    if callable(method := getattr(env, METHOD, None)):
        return method
    return method_of(env.env) if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else None


def with_masks(env: Any) -> Any:
    """A Gymnasium env: itself, unless it has the method."""
    return MasksInInfo(env) if isinstance(env, gym.Env) and method_of(env) else env


def _completed(info: Info, ask: Callable[[], object], terminated: bool, truncated: bool) -> Info:
    """A mask that is in `info` already stays."""
    if terminated or info.get(_KEY) is not None:
        return info
    # A target needs the mask where an episode is cut off, but the env may not expect the question.
    with contextlib.suppress(*[Exception] * bool(truncated)):
        if (mask := ask()) is not None:
            return {**info, _KEY: copy.deepcopy(mask)}
    return info


class MasksInInfo(gym.Wrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def reset(self, **options: Any) -> Any:
        return self._with_mask(self.env.reset(**options), 2)

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action), 5)

    def _with_mask(self, result: Any, length: int) -> Any:
        """Whoever reads a result of another form says what is wrong with it."""
        if not isinstance(result, tuple | list) or len(result) != length:
            return result
        *rest, info = result
        method = method_of(self.env)
        if method is None or not isinstance(info, Mapping):
            return result
        terminated, truncated = map(np.all, rest[2:] or (False, False))  # a team's are lists
        return *rest, _completed(dict(info), method, bool(terminated), bool(truncated))


class _OfAgents:
    """Stands for a PettingZoo env. Its method takes an agent, or returns a dict by agent."""

    action_masks = None  # so that no env around this one asks again

    def __init__(self, env: Any, method: Callable[..., Any]) -> None:
        self._env, self._method = env, method
        self._takes_agent = bool(inspect.signature(method).parameters)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)


class MasksOfTurns(_OfAgents):
    """In a game, the method may also return just the mask of the player to move."""

    def last(self) -> tuple[Any, ...]:
        *rest, terminated, truncated, info = self._env.last()
        return *rest, terminated, truncated, _completed(info, self._ask, terminated, truncated)

    def _ask(self) -> object:
        agent = self._env.agent_selection
        if self._takes_agent:
            return self._method(agent)
        masks = self._method()
        return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks


class MasksOfTeam(_OfAgents):
    def reset(self, *args: Any, **options: Any) -> Any:
        result = self._env.reset(*args, **options)
        if not (isinstance(result, tuple) and len(result) == 2):
            return result
        return result[0], self._infos(result[1], {}, {})

    def step(self, actions: Mapping[Hashable, object]) -> tuple[Any, ...]:
        *rest, terminations, truncations, infos = self._env.step(actions)
        return *rest, terminations, truncations, self._infos(infos, terminations, truncations)

    def _infos(self, infos: Info, terminations: Info, truncations: Info) -> Info:
        of_all: list[object] = []  # asked for once, if at all

        def complete(agent: Hashable) -> Info:
            def ask() -> object:
                if self._takes_agent:
                    return self._method(agent)
                of_all[:] = of_all or [self._method()]
                if not isinstance(of_all[0], Mapping) or agent not in of_all[0]:
                    raise ValueError(
                        f"The env's `{METHOD}()` has no mask for {agent!r}. In a multi-agent env, "
                        "make it return a dict by agent, or take the agent as an argument."
                    )
                return of_all[0][agent]

            ends = (flags.get(agent, False) for flags in (terminations, truncations))
            return _completed(infos.get(agent) or {}, ask, *ends)

        agents = [*self._env.agents, *(agent for agent, cut in truncations.items() if cut)]
        return {**infos, **{agent: complete(agent) for agent in dict.fromkeys(agents)}}
