"""Envs on any spaces, and tasks whose values are known exactly."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.toys.known import box


class Sampler(gym.Env):
    """Random observations and rewards on any spaces. It refuses an action outside its space.

    Episodes last five steps, and end in a termination and a truncation in turn.
    """

    def __init__(self, observation_space, action_space):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.t, self.steps = self.t + 1, self.steps + 1
        over, odd = self.t == 5, self.steps % 2 == 1
        reward = float(self.np_random.normal())
        return self.observation_space.sample(), reward, over and odd, over and not odd, {}


class Pair(ParallelEnv):
    """Two agents, each in a single-agent env of its own. Their episodes must end together."""

    metadata = {"name": "pair"}
    possible_agents = ["agent_0", "agent_1"]

    def __init__(self, make):
        self.envs = {agent: make() for agent in self.possible_agents}
        self.agents = []

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 1]
        pairs = zip(self.envs.values(), seeds, strict=True)
        return self._by_agent([env.reset(seed=own) for env, own in pairs])

    def step(self, actions):
        outcome = self._by_agent([env.step(actions[agent]) for agent, env in self.envs.items()])
        if any(outcome[2].values()) or any(outcome[3].values()):
            self.agents = []
        return outcome

    def _by_agent(self, results):
        columns = zip(*results, strict=True)
        return tuple(dict(zip(self.possible_agents, column, strict=True)) for column in columns)


class Recurring(gym.Env):
    """One state and two actions, which pay `rewards`. With `bandit`, each step is an episode."""

    observation_space, action_space = box(), spaces.Discrete(2)
    state = np.ones(1, np.float32)

    def __init__(self, rewards=(1.0, 0.0), bandit=False):
        self.rewards, self.bandit = rewards, bandit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.state, {}

    def step(self, action):
        return self.state, self.rewards[action], self.bandit, False, {}


class Chain(gym.Env):
    """Action 1 moves on, and the fourth move pays 1 and ends the episode.

    Action 0 ends it with nothing. With `forced`, both actions move on.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def __init__(self, forced=False):
        self.forced = forced

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        moves = bool(action == 1 or self.forced)
        self.place += moves
        return self.place, float(self.place == 4), self.place == 4 or not moves, False, {}
