"""Small decisions with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

ITEM = spaces.Box(-9, 9, (2,))


class Pick(gym.Env):
    """One step. The item with the highest first value is worth 1, or the lowest if `wish` is −1."""

    def __init__(self, form="sequence", counts=(3, 6), most=12):
        self.form, self.counts, self.action_space = form, counts, spaces.Discrete(most)
        jobs = {
            "sequence": spaces.Sequence(ITEM, stack=True),
            "box": spaces.Box(-9, 9, (most, 2)),
            "graph": spaces.Graph(ITEM, None),
        }
        self.observation_space = spaces.Dict(jobs=jobs[form], wish=spaces.Box(-1, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(self.counts[0], self.counts[1] + 1)
        self.items = np.float32(self.np_random.uniform(1, 5, (count, 2)))
        self.wish = np.float32([self.np_random.choice([-1, 1])])
        return self.shown(self.items)

    def shown(self, items):
        mask, jobs = np.arange(self.action_space.n) < len(items), items
        if self.form == "box":
            jobs = np.pad(items, [(0, len(mask) - len(items)), (0, 0)])
        elif self.form == "graph":
            jobs = spaces.GraphInstance(items, None, None)
        return {"jobs": jobs, "wish": self.wish}, {"action_mask": mask}

    def step(self, action):
        seen, info = self.shown(self.items)
        return seen, float(action == np.argmax(self.wish * self.items[:, 0])), True, False, info

    @staticmethod
    def rule(observation):
        return int(np.argmax(observation["wish"] * observation["jobs"][:, 0]))


class Tempting(gym.Env):
    """One step. Action 0 earns 1 and costs 1, and action 1 does neither."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    seen = np.float32([1])

    def __init__(self, steps=1):
        self.steps = steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.steps
        return self.seen, {}

    def step(self, action):
        self.left -= 1
        return (
            self.seen,
            float(action == 0),
            not self.left,
            False,
            {"cost": 1} if not action else {},
        )


class Aim(gym.Env):
    """One step. It earns `prize`, less the miss of a shown target, plus noise."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = np.float32(self.np_random.uniform(-0.8, 0.8, 1))
        return self.target, {}

    def step(self, action):
        miss = float(abs(action - self.target)[0]) + self.np_random.normal()
        return self.target, self.prize * (1 - miss), True, False, {}
