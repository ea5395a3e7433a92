"""A Gymnasium env with a Tuple of spaces and a list of rewards, as a parallel PettingZoo env."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.base.types import Nest
from kerasrl.envs.adapters.reading import reset_checked, step_checked
from kerasrl.spaces.task import MASK_KEY

ByAgent = dict[str, Any]


def agent_names(count: int) -> list[str]:
    return [f"agent_{number}" for number in range(count)]


class TupleTeam:
    """Every agent gets the env's `info`, with its own mask if there is one for each.

    One that has ended goes on sending its last action, since the env needs one from everybody.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self.possible_agents = agent_names(len(self._env.action_space))
        self.agents, self._actions = list[str](), dict[str, Nest]()

    def __getattr__(self, name: str) -> Any:
        """Such as `render`, `metadata`, and any `state`."""
        return self._env.get_wrapper_attr(name)

    def observation_space(self, agent: str) -> gym.Space:
        return self._env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> gym.Space:
        return self._env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, info = reset_checked(self._env, seed, options)
        self.agents = list(self.possible_agents)
        return self._by_agent(observations), self._infos(info)

    def step(self, actions: Mapping[str, Nest]) -> tuple[ByAgent, ...]:
        self._actions |= actions
        joint = tuple(self._actions[agent] for agent in self.possible_agents)
        observations, rewards, *flags, info = step_checked(self._env, joint)
        if np.shape(rewards)[:1] != (len(joint),):
            raise TypeError(
                f"A multi-agent algorithm needs a reward for each of its {len(joint)} agents, but "
                f"the env gave {rewards!r:.100}. For one reward, use a single agent such as "
                "kerasrl.PPO."
            )
        ended, cut = (self._by_agent(np.broadcast_to(flag, len(joint))) for flag in flags)
        result = (
            self._by_agent(observations),
            self._by_agent(rewards),
            ended,
            cut,
            self._infos(info),
        )
        self.agents = [agent for agent in self.agents if not (ended[agent] or cut[agent])]
        return result

    def _by_agent(self, values: Any) -> ByAgent:
        pairs = zip(self.possible_agents, values, strict=True)
        return {agent: value for agent, value in pairs if agent in self.agents}

    def _infos(self, info: dict[str, Any]) -> ByAgent:
        if MASK_KEY not in info:
            return dict.fromkeys(self.agents, info)
        return {a: info | {MASK_KEY: mask} for a, mask in self._by_agent(info[MASK_KEY]).items()}
