"""What can be told of an env without playing it."""

import copy
import dataclasses
from collections.abc import Sequence, Sized
from typing import Any, cast

import gymnasium as gym
import numpy as np

from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.games import is_game
from kerasrl.envs.adapters.labelled_rows import is_table
from kerasrl.envs.adapters.tensor import TensorEnv
from kerasrl.spaces.task import Task


@dataclasses.dataclass(frozen=True)
class EnvInfo:
    task: Task | None  # None for a team's env
    copies: int | None  # None if as many can be made as are wanted
    is_table: bool = False
    rewards_any_goal: bool = False
    is_game: bool = False
    members: Sequence[tuple[gym.Space, gym.Space]] = ()  # a team's observation and action spaces


def is_for_a_team(env: Any) -> bool:
    """Whether its agents act at once. Only a step shows if a Tuple has a reward for each part."""
    if hasattr(env, "possible_agents"):
        return not is_game(env) or is_parallelizable(env)
    if not has_space_per_agent(env):
        return False
    env.reset(seed=0)
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    return np.shape(env.step(space.sample())[1]) == (len(space),)


def is_parallelizable(game: object) -> bool:
    return (getattr(game, "metadata", None) or {}).get("is_parallelizable", False)


def has_space_per_agent(env: object) -> bool:
    if not isinstance(env, gym.Env):
        return False
    seen, taken = env.observation_space, env.action_space
    are_tuples = isinstance(seen, gym.spaces.Tuple) and isinstance(taken, gym.spaces.Tuple)
    return are_tuples and len(cast(Sized, seen)) == len(cast(Sized, taken)) > 1


def _spaces_by_agent(env: Any) -> list[tuple[gym.Space, gym.Space]]:
    if has_space_per_agent(env):
        return list(zip(env.observation_space, env.action_space, strict=True))
    return [(env.observation_space(name), env.action_space(name)) for name in env.possible_agents]


def describe(source: opening.Source) -> EnvInfo:
    with opening.one_of(source) as env:
        is_fixed = env is source or isinstance(env, gym.vector.VectorEnv) or is_table(env)
        is_fixed &= not isinstance(env, TensorEnv)
        if is_for_a_team(env):
            return EnvInfo(None, 1 if is_fixed else None, members=_spaces_by_agent(env))
        copies = opening.as_copies([env], None, opening.Expected(masks=False))
        first = getattr(getattr(env, "unwrapped", env), "envs", [env])[0]
        has_reward = isinstance(first, gym.Env) and first.has_wrapper_attr("compute_reward")
        count = copies.count if is_fixed else None
        return EnvInfo(
            copies.task, count, is_table(env) or copies.shows_rows, has_reward, is_game(env)
        )
