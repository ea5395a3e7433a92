"""Turns whatever `fit` is given into `Copies`."""

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

import gymnasium as gym

from kerasrl.base.settings import whole_number
from kerasrl.envs import ids
from kerasrl.envs.adapters.copies import Copies, PlainCopies
from kerasrl.envs.adapters.first_reset import Expected as Expected
from kerasrl.envs.adapters.games import GameCopies, is_game
from kerasrl.envs.adapters.labelled_rows import ROWS_PER_STEP, RowCopies, is_table
from kerasrl.envs.adapters.mask_method import method_of
from kerasrl.envs.adapters.tensor import TensorCopies, TensorEnv
from kerasrl.envs.adapters.vector import VectorCopies
from kerasrl.envs.simulators.subprocesses import sheltered
from kerasrl.spaces.masks import MASK_KEY

MOST_COPIES = 2**16  # that are made one by one
MOST_ROWS = 2**20  # of a table or a vector env, at each step


class Env(Protocol):
    """Gymnasium's, a vector of those, or PettingZoo's."""

    def reset(self, *args: Any, **kwargs: Any) -> object: ...
    def step(self, action: Any, /) -> object: ...


# What `fit` and `evaluate` take.
Source: TypeAlias = Env | TensorEnv | str | Callable[[], Env] | None
Adapt: TypeAlias = Callable[[list[Any], int | None, Expected], Copies]  # the int is `num_envs`


def is_instance(env: Any) -> bool:
    """Whether `env` is an env, and not a way to make one."""
    return not isinstance(env, type) and hasattr(env, "reset") and hasattr(env, "step")


def is_shared(env: object) -> bool:
    """Whether it has no state, so that one object serves any number of copies and runs."""
    return is_table(env) or isinstance(env, TensorEnv)


class Opener:
    """It knows which envs its owner has open. `adapt` wraps them."""

    def __init__(self, adapt: Adapt) -> None:
        self._adapt, self._in_use = adapt, set[int]()

    @contextlib.contextmanager
    def opened(self, env: Source, num_envs: int | None, expected: Expected) -> Iterator[Copies]:
        """Makes the envs, and afterwards closes those that it made."""
        count = 1 if num_envs is None else whole_number(num_envs, "num_envs")
        _require_at_most(MOST_ROWS, count)
        with contextlib.ExitStack() as made:
            envs: list[Any] = []
            for _ in range(count):
                envs.append(env if is_instance(env) else _make(env))
                if is_shared(envs[-1]):
                    break
                identity = id(getattr(envs[-1], "unwrapped", envs[-1]))
                if identity in self._in_use:
                    raise ValueError(
                        "This env object is already in use, and resetting it would corrupt those "
                        "episodes. Pass an id, or a function that makes a new env at each call."
                    )
                self._in_use.add(identity)
                made.callback(self._in_use.discard, identity)
                if envs[-1] is not env:
                    made.callback(getattr(envs[-1], "close", lambda: None))
                if envs[-1] is env or isinstance(envs[-1], gym.vector.VectorEnv):
                    made.enter_context(sheltered(envs[-1]))
                    break
                _require_at_most(
                    MOST_COPIES, count
                )  # only the first env tells that they are needed
            copies = self._adapt(envs, num_envs and count, expected)
            if num_envs is not None and copies.count != count:
                raise ValueError(
                    f"`num_envs` is {count}, but the env given has {copies.count}. For parallel "
                    "envs, pass an id or a function that makes an env; otherwise leave out "
                    "`num_envs`."
                )
            yield copies


@contextlib.contextmanager
def one_of(source: Source) -> Iterator[Env]:
    """The env itself, or a new one, which is closed afterwards."""
    env: Any = source if is_instance(source) else _make(source)
    try:
        yield env
    finally:
        if env is not source:
            getattr(env, "close", lambda: None)()


def _require_at_most(limit: int, count: int) -> None:
    if count > limit:
        raise ValueError(
            f"`num_envs` is {count:,}, but at most {MOST_COPIES:,} parallel envs are made, and at "
            f"most {MOST_ROWS:,} rows of a table or a tensor env are stepped at once. Use fewer."
        )


def as_copies(envs: list[Any], num_envs: int | None, expected: Expected) -> Copies:
    """For a single agent."""
    if is_table(envs[0]):
        return RowCopies(envs[0], num_envs or ROWS_PER_STEP)
    if isinstance(envs[0], TensorEnv):
        env = envs[0]
        if method_of(env) and expected.asks_for_masks(env.observation_space, env.action_space):
            raise ValueError(
                "A tensor env's `action_masks` method is not called. Put the mask in a Dict "
                f'observation, under "{MASK_KEY}".'
            )
        return TensorCopies(env, num_envs or 1, expected)
    if isinstance(envs[0], gym.vector.VectorEnv):
        return VectorCopies(envs[0], expected)
    if isinstance(envs[0], gym.Env) and not hasattr(envs[0], "possible_agents"):
        _require_complete(envs[0])
        return PlainCopies(envs, expected)
    if is_game(envs[0]):
        return GameCopies(envs, expected)
    if hasattr(envs[0], "possible_agents"):
        raise TypeError(
            "This is a parallel PettingZoo env, which needs a multi-agent algorithm, such as "
            "kerasrl.multiagent.MAPPO or QMIX. Single-agent algorithms take only turn-based "
            "PettingZoo envs."
        )
    if hasattr(envs[0], "step_async"):
        raise TypeError(
            "This is a vectorized env in the style of Stable-Baselines3 or the old Gym. Pass the "
            "function that makes one env, and `num_envs`."
        )
    raise TypeError(
        f"The class {type(envs[0]).__name__} is not a `gymnasium.Env`. Subclass that, or wrap an "
        "env of the old Gym with Shimmy's GymV21CompatibilityV0."
    )


def _require_complete(env: gym.Env) -> None:
    inner = type(env.unwrapped)
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise TypeError(
                f"The env {inner.__name__} has no `{name}`. Set `self.{name}` to a Gymnasium "
                "space in its `__init__`."
            )


def _make(env: Any) -> Any:
    if isinstance(env, str):
        return ids.make(env)
    if isinstance(env, types.ModuleType) and hasattr(env, "env"):
        name = env.__name__.rpartition(".")[2]
        raise TypeError(
            f"`{name}` is a module. Pass its function: `{name}.env` for a turn-based game, or "
            f"`{name}.parallel_env` for a multi-agent algorithm."
        )
    if isinstance(env, list | tuple) and env and (is_instance(env[0]) or callable(env[0])):
        raise TypeError(
            "Expected one env, but got several. For parallel envs, pass an id or a function that "
            "makes an env, and `num_envs`, or else a `gymnasium.vector.SyncVectorEnv`."
        )
    if isinstance(env, tuple) and env and hasattr(env[0], "shape"):
        raise TypeError(
            "Expected an env, but got arrays. For rows and their labels, use "
            "`kerasrl.envs.LabelledRows(x, y)`, and for offline data `kerasrl.data.Episodes`."
        )
    made = env() if callable(env) else None
    if not is_instance(made):
        raise TypeError(
            "Expected an env, an env id, a function that returns an env, or a vectorized env, but "
            f"got {env!r:.200}{f', which returned {made!r:.200}' if callable(env) else ''}."
        )
    return made
