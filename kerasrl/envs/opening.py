"""Turns whatever `fit` is given into `Copies`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

import gymnasium as gym

from kerasrl.base.settings import whole_number
from kerasrl.envs.copies import Copies, EnvList, old_interface, reset_checked
from kerasrl.envs.labelled_rows import ROWS_PER_STEP, RowCopies, is_table
from kerasrl.envs.vector import VectorCopies
from kerasrl.spaces.task import Task


class Env(Protocol):
    """Gymnasium's, a vector of those, or PettingZoo's."""

    def reset(self, *args: Any, **kwargs: Any) -> object: ...
    def step(self, action: Any, /) -> object: ...


Source: TypeAlias = Env | str | Callable[[], Env] | None  # what `fit` and `evaluate` take
Adapt: TypeAlias = Callable[[list[Any], int | None], Copies]  # from the envs, and `num_envs`


def in_subprocesses(env: str | Callable[[], gym.Env], num_envs: int) -> gym.vector.VectorEnv:
    """A vector env with each copy in a process of its own, for envs that are slow to step.

    The processes are spawned, since a fork of a process that runs TensorFlow can hang. A script
    therefore needs an `if __name__ == "__main__":` guard. Close the env when you are done.
    """
    make = functools.partial(gym.make, gym.spec(env)) if isinstance(env, str) else env
    if not callable(make):
        raise TypeError(f"Pass an env id or a function that makes an env, not {env!r}.")
    return gym.vector.AsyncVectorEnv(
        [make] * whole_number(num_envs, "num_envs"),
        context="spawn",
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )


def is_instance(env: Any) -> bool:
    """Whether `env` is an env, and not a way to make one."""
    return not isinstance(env, type) and hasattr(env, "reset") and hasattr(env, "step")


@contextlib.contextmanager
def opened(env: Source, num_envs: int | None, adapt: Adapt, in_use: set[int]) -> Iterator[Copies]:
    """Makes the envs, and afterwards closes those that it made. `adapt` wraps them."""
    count = 1 if num_envs is None else whole_number(num_envs, "num_envs")
    with contextlib.ExitStack() as made:
        envs: list[Any] = []
        for _ in range(count):
            envs.append(env if is_instance(env) else _make(env))
            if is_table(envs[-1]):  # it is only read, so any number of runs may share it
                break
            identity = id(getattr(envs[-1], "unwrapped", envs[-1]))
            if identity in in_use:
                raise ValueError(
                    "This env object is already in use, and resetting it would corrupt those "
                    "episodes. Pass an id, or a function that makes a new env at each call."
                )
            in_use.add(identity)
            made.callback(in_use.discard, identity)
            if envs[-1] is not env:
                made.callback(getattr(envs[-1], "close", lambda: None))
            if envs[-1] is env or isinstance(envs[-1], gym.vector.VectorEnv):
                break
        copies = adapt(envs, num_envs and count)
        if num_envs is not None and copies.count != count:
            raise ValueError(
                f"`num_envs` is {count}, but the env given has {copies.count}. For copies, pass an "
                "id or a function that makes an env; otherwise leave out `num_envs`."
            )
        yield copies


def as_copies(envs: list[Any], num_envs: int | None, masks: bool) -> Copies:
    """For a single agent: through the first adapter that knows this kind of env."""
    for adapter in _ADAPTERS:
        if copies := adapter(envs, num_envs, masks):
            return copies
    if hasattr(envs[0], "possible_agents"):
        raise TypeError(
            "This is a PettingZoo env, which needs a team, such as kerasrl.multiagent.MADDPG or "
            "MAPPO."
        )
    raise TypeError(old_interface(f"class {type(envs[0]).__name__} is no `gymnasium.Env`"))


def _table(envs: list[Any], num_envs: int | None, masks: bool) -> Copies | None:
    return RowCopies(envs[0], num_envs or ROWS_PER_STEP) if is_table(envs[0]) else None


def _vector(envs: list[Any], num_envs: int | None, masks: bool) -> Copies | None:
    if not isinstance(env := envs[0], gym.vector.VectorEnv):
        return None
    spaces = env.single_observation_space, env.single_action_space
    return VectorCopies(env, Task.detect(*spaces, lambda: env.reset()[1], masks))


def _plain(envs: list[Any], num_envs: int | None, masks: bool) -> Copies | None:
    if not isinstance(env := envs[0], gym.Env) or hasattr(env, "possible_agents"):
        return None
    spaces = env.observation_space, env.action_space
    return EnvList(envs, Task.detect(*spaces, lambda: reset_checked(env, None)[1], masks))


_ADAPTERS = (_table, _vector, _plain)


def _make(env: Any) -> Any:
    if isinstance(env, str):
        return gym.make(env)
    made = env() if callable(env) else None
    if not is_instance(made):
        raise TypeError(
            f"Expected an env, an env id, a function that returns an env, or a vector env, but got "
            f"{env!r:.200}{f', which returned {made!r:.200}' if callable(env) else ''}."
        )
    return made
