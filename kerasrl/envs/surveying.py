"""What can be told of an env without playing it."""

import dataclasses

import gymnasium as gym

from kerasrl.envs import opening
from kerasrl.envs.labelled_rows import is_table
from kerasrl.envs.tensor import TensorEnv
from kerasrl.spaces.task import Task


@dataclasses.dataclass(frozen=True)
class Survey:
    task: Task | None  # None for a team's env
    copies: int | None  # None if as many can be made as are wanted
    is_table: bool = False
    rewards_any_goal: bool = False


def survey(source: opening.Source) -> Survey:
    with opening.one_of(source) as env:
        is_fixed = env is source or isinstance(env, gym.vector.VectorEnv) or is_table(env)
        is_fixed &= not isinstance(env, TensorEnv)
        if hasattr(env, "possible_agents"):
            return Survey(None, 1 if is_fixed else None)
        copies = opening.as_copies([env], None, opening.Expected(masks=False))
        first = getattr(getattr(env, "unwrapped", env), "envs", [env])[0]
        has_reward = isinstance(first, gym.Env) and first.has_wrapper_attr("compute_reward")
        count = copies.count if is_fixed else None
        return Survey(copies.task, count, is_table(env) or copies.shows_rows, has_reward)
