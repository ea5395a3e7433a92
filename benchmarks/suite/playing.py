"""Plays a task's scoring episodes without kerasrl, for the ends and the peers."""

from collections.abc import Callable, Iterable

import gymnasium as gym
import numpy as np


def mask_of(observation: object, info: dict) -> np.ndarray | None:
    holder = observation if isinstance(observation, dict) else {}
    return holder.get("action_mask", info.get("action_mask"))


def returns_of(policy: Callable, env: gym.Env, seeds: Iterable[int]) -> np.ndarray:
    """`policy` takes an observation and its mask, or None."""
    returns = []
    for seed in seeds:
        (observation, info), total, ends = env.reset(seed=seed), 0.0, ()
        while not any(ends):
            action = policy(observation, mask_of(observation, info))
            observation, reward, *ends, info = env.step(action)
            total += float(reward)
        returns.append(total)
    return np.array(returns)
