"""Imagined futures of an env, which leave the env itself as it is."""

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.spaces import tree

Actions = Mapping[Hashable, np.ndarray]  # these three are by agent
Observations = Mapping[Hashable, object]
Infos = Mapping[Hashable, Mapping[str, object]]
Outcome = tuple[Observations, Infos, list[Hashable]]  # the last holds the agents that go on
Future = Callable[[Actions], Outcome]
_USE_A_MODEL = (
    "Pass `model=`, a function from an observation and an action to the next observation."
)


class ModelForecast:
    """The model maps ({agent: observation}, {agent: action}) to the next {agent: observation}."""

    def __init__(self, model: Callable[..., object], spaces: Mapping[Hashable, gym.Space]) -> None:
        self.model, self._spaces = model, spaces
        self._leaves = {agent: tree.leaves(space) for agent, space in spaces.items()}

    def __call__(self, observations: Observations) -> Future:
        observations = copy.deepcopy(observations)  # a model may work in place

        def advance(actions: Actions) -> Outcome:
            nonlocal observations
            found = self.model(observations, {a: own.copy() for a, own in actions.items()})
            if not isinstance(found, dict) or not found.keys() <= self._leaves.keys():
                raise ValueError(f"`model` must return {{agent: observation}}, not {found!r:.200}.")
            for agent, observation in found.items():
                self._check(agent, observation)
            observations = found
            return found, {}, list(found)

        return advance

    def _check(self, agent: Hashable, observation: object) -> None:
        """NaN fails every comparison, so it would pass for safe."""
        try:
            for path, leaf in self._leaves[agent]:
                value = np.asarray(tree.pick(observation, path))
                if value.shape != leaf.shape or not np.isfinite(value).all():
                    raise ValueError
        except (KeyError, IndexError, TypeError, ValueError):
            raise ValueError(
                f"`model` must return one finite observation shaped like {self._spaces[agent]}, "
                f"but returned {observation!r:.200}."
            ) from None


class CopyForecast:
    def __init__(self, env: object, step: Callable[..., Outcome]) -> None:
        _require_copyable(env)
        self.env, self._step = env, step

    def __call__(self, observations: Observations) -> Future:
        env = _copy(self.env)
        return lambda actions: self._step(env, {a: own.copy() for a, own in actions.items()})


def _is_particle_env(core: Any) -> bool:
    return any(kind.__module__.startswith("mpe2.") for kind in type(core).__mro__)


def _require_copyable(env: Any) -> None:
    core = env.unwrapped
    rebuilt = getattr(type(core), "__setstate__", None) is gym.utils.EzPickle.__setstate__
    if rebuilt and not hasattr(core, "__deepcopy__") and not _is_particle_env(core):
        raise TypeError(
            f"A copy of {type(core).__name__} is a new env, without this one's state, so it cannot "
            f"be used to look ahead. {_USE_A_MODEL}"
        )
    _copy(env)


def _copy(env: Any) -> Any:
    core, made = env.unwrapped, dict[int, Any]()
    try:
        if _is_particle_env(core):  # its state is plain Python, but for what it draws with
            drawing = [v for v in vars(core).values() if type(v).__module__.startswith("pygame")]
            made = {id(value): value for value in drawing} | {id(core): object.__new__(type(core))}
            vars(made[id(core)]).update(copy.deepcopy(vars(core), made), render_mode=None)
        return copy.deepcopy(env, made)
    except Exception as error:
        raise TypeError(f"{env} cannot be copied ({error}). {_USE_A_MODEL}") from error
