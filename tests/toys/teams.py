"""Small PettingZoo envs whose answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.toys.spaces import vector


class Toy(ParallelEnv):
    """Random observations and rewards for `length` steps. It notes and checks every action."""

    metadata = {"name": "toy", "is_parallelizable": True}
    render_mode = None
    length = 5

    def __init__(self, **agents):
        """Each agent is given as (observation space, action space)."""
        self.spaces = agents or dict.fromkeys(["a_0", "a_1", "a_2"], (vector(3), vector(2)))
        self.possible_agents, self.played = list(self.spaces), []
        self.np_random = np.random.default_rng(0)

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.time = 0
        self.agents = self.playing()
        return self.seen(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(a) for agent, a in actions.items()), actions
        self.played.append(actions)
        rewards = {agent: self.reward(agent, actions) for agent in actions}
        self.time += 1
        self.agents = self.playing() if self.time < self.length else []
        everyone = list(dict.fromkeys([*actions, *self.agents]))
        ended = {agent: self.terminates(agent) for agent in everyone}
        cut_off = {agent: agent not in self.agents and not ended[agent] for agent in everyone}
        observations, infos = self.seen(everyone)
        return observations, rewards, ended, cut_off, infos

    def seen(self, agents):
        return {a: self.observe(a) for a in agents}, {a: self.info(a) for a in agents}

    def playing(self):
        return list(self.possible_agents)

    def observe(self, agent):
        space = self.observation_space(agent)
        if isinstance(space, spaces.Discrete):
            return int(self.np_random.integers(space.n))
        return self.np_random.uniform(space.low, space.high).astype(space.dtype)

    def info(self, agent):
        return {}

    def reward(self, agent, actions):
        return float(self.np_random.normal())

    def terminates(self, agent):
        return False


def like(count, action_space):
    return Toy(**{f"a_{i}": (vector(3), action_space) for i in range(count)})


def two_kinds():
    """Two agents that move and one that chooses, with different observations."""
    return Toy(
        a_0=(vector(3), vector(2)), a_1=(vector(3), vector(2)), b_0=(vector(4), spaces.Discrete(3))
    )


class Shifts(Toy):
    """`early` terminates after 2 steps, `late` joins after 3, and time is up after 6.

    An agent sees the time, and earns 100 × its position in the list, plus the time after the step.
    """

    length = 6

    def __init__(self, choices_only=False):
        super().__init__(
            steady=(vector(1, 9), spaces.Discrete(2)),
            early=(vector(2, 9), spaces.Discrete(4) if choices_only else vector(2)),
            late=(vector(3, 9), spaces.Discrete(3)),
        )

    def playing(self):
        return ["steady", *["early"] * (self.time < 2), *["late"] * (self.time >= 3)]

    def terminates(self, agent):
        return agent == "early" and self.time == 2

    def observe(self, agent):
        return np.full(self.observation_space(agent).shape, self.time, np.float32)

    def reward(self, agent, actions):
        return 100 * self.possible_agents.index(agent) + self.time + 1


class Masked(Toy):
    """Two of five actions are legal, and none once time is up. An illegal one fails the test."""

    def __init__(self, source):
        self.source, self.masks = source, {}
        seen = spaces.Dict(observation=vector(2), action_mask=spaces.MultiBinary(5))
        both = (seen if source == "observation" else vector(2), spaces.Discrete(5))
        super().__init__(a_0=both, a_1=both)

    def observe(self, agent):
        legal = (self.np_random.permutation(5) < 2) & (self.time < self.length)
        self.masks[agent] = mask = legal.astype(np.int8)
        values = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return values if self.source == "info" else {"observation": values, "action_mask": mask}

    def info(self, agent):
        return {"action_mask": self.masks[agent]} if self.source == "info" else {}

    def reward(self, agent, actions):
        assert self.masks[agent][actions[agent]], "an illegal action"
        return float(actions[agent])


class Secret(Toy):
    """One step, whose reward of ±1 only `state()` foretells."""

    length, state_space = 1, vector(1)

    def reset(self, seed=None, options=None):
        found = super().reset(seed)
        self.secret = self.np_random.choice([-1.0, 1.0])
        return found

    def state(self):
        return np.float32([self.secret])

    def reward(self, agent, actions):
        return self.secret

    def terminates(self, agent):
        return True


class Landmarks(Toy):
    """One step. Both see which of two landmarks is `partner`'s cue, and earn 1 by splitting up."""

    length = 1

    def __init__(self):
        both = (spaces.Discrete(2), spaces.Discrete(2))
        super().__init__(learner=both, partner=both)

    def seen(self, agents):
        return dict.fromkeys(agents, int(self.np_random.integers(2))), {a: {} for a in agents}

    def reward(self, agent, actions):
        return float(actions["learner"] != actions["partner"])

    def terminates(self, agent):
        return True


class Apart(ParallelEnv):
    """Each agent is in a single-agent env of its own. Their episodes must end together."""

    metadata = {"name": "apart"}

    def __init__(self, envs):
        self.envs, self.possible_agents, self.agents = envs, list(envs), []

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None if seed is None else seed + i for i in range(len(self.envs))]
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


class Pair(Apart):
    def __init__(self, make):
        super().__init__({"agent_0": make(), "agent_1": make()})
