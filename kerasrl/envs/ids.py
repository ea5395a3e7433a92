"""Makes envs from Gymnasium ids, here or in another process."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id


def make(env_id: str, **options: Any) -> gym.Env:
    with _hinting(env_id):
        return gym.make(env_id, **options)


def maker_of(env_id: str) -> Callable[[], gym.Env]:
    """`gym.make(env_id)` for another process, which has not run this one's `gym.register` calls."""
    if ":" in env_id:  # that process imports the module
        return functools.partial(gym.make, env_id)
    namespace, name, version = parse_env_id(env_id)
    version = find_highest_version(namespace, name) if version is None else version
    with _hinting(env_id):
        return functools.partial(gym.make, gym.spec(get_env_id(namespace, name, version)))


@contextlib.contextmanager
def _hinting(env_id: str) -> Iterator[None]:
    try:
        yield
    except (gym.error.NameNotFound, gym.error.NamespaceNotFound) as error:
        if ":" in env_id:
            raise
        raise type(error)(
            f"{error} If another package registers this env, name its module first, as "
            f"`module:{env_id}`. For example: `minigrid:MiniGrid-Empty-5x5-v0`."
        ) from None
