"""Test tasks of kinds that no package offers, in raw units, each with a rule that solves it.

Whoever tunes should not read this file.
"""

import functools
import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Hanoi(gym.Env):
    """The towers, with five disks and 70 moves where 31 are needed. Only the finished tower pays.
    An illegal move changes nothing.
    """

    DISKS, MOVES = 5, tuple(itertools.permutations(range(3), 2))

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(len(self.MOVES))
        self.observation_space = spaces.MultiDiscrete([3] * self.DISKS)  # pegs, smallest disk first

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.moves, self.pegs = 0, [0] * self.DISKS
        return np.array(self.pegs), {"action_mask": self.mask()}

    def step(self, action: int) -> tuple:
        if self.mask()[action]:
            source, target = self.MOVES[action]
            self.pegs[self.pegs.index(source)] = target
        self.moves += 1
        is_built, info = self.pegs == [2] * self.DISKS, {"action_mask": self.mask()}
        return np.array(self.pegs), float(is_built), is_built, self.moves == 70, info

    def mask(self) -> np.ndarray:
        tops = [[*self.pegs, peg].index(peg) for peg in range(3)]
        return np.int8([tops[source] < tops[target] for source, target in self.MOVES])

    @classmethod
    def rule(cls, observation: np.ndarray) -> int:
        """Optimal: each misplaced disk needs the smaller ones on the third peg."""
        target = 2
        for peg in reversed(observation):
            if peg != target:
                move, target = (peg, target), 3 - peg - target
        return cls.MOVES.index(move)


class Dam(gym.Env):
    """A year of a reservoir that holds 20 days' water and is seldom refilled. A day's release earns
    about $2,000, and three times that in the last 20 days. Rain on a full reservoir is lost.
    """

    DAYS, FULL, RAIN = 360, 20, 0.05
    MARKET = np.linspace(0.7, 1.3, 7)  # equally likely factors of the season's price

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Box(0, np.float32([self.DAYS, self.FULL, 8000]))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.day, self.water = 0, int(self.np_random.integers(10, self.FULL + 1))
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        released = min(int(action), self.water)
        income = float(released * self.price)
        self.water = min(self.water - released + (self.np_random.random() < self.RAIN), self.FULL)
        self.day += 1
        return self.observe(), income, self.day == self.DAYS, False, {}

    def observe(self) -> np.ndarray:
        self.price = self.season(self.day) * self.MARKET[self.np_random.integers(7)]
        return np.float32([self.day, self.water, self.price])

    @classmethod
    def season(cls, day: int) -> float:
        return 6000.0 if day >= cls.DAYS - 20 else 2000.0

    @classmethod
    @functools.cache
    def worth(cls) -> np.ndarray:
        """Of the water that a day's choice leaves, [day, water], by backward induction."""
        left, values = np.zeros((cls.DAYS, cls.FULL + 1)), np.zeros(cls.FULL + 1)
        for day in reversed(range(cls.DAYS)):
            left[day] = (1 - cls.RAIN) * values + cls.RAIN * np.append(values[1:], values[-1])
            released = np.append(-np.inf, left[day, :-1]) + cls.season(day) * cls.MARKET[:, None]
            values = np.maximum(left[day], released).mean(0)
        return left

    @classmethod
    def rule(cls, observation: np.ndarray) -> int:
        """Optimal."""
        worth, water = cls.worth()[int(observation[0])], int(observation[1])
        return int(water > 0 and observation[2] > worth[water] - worth[water - 1])


class Underwriting(gym.Env):
    """Five buildings to insure or decline, each at the broker's premium. Most bring no claim, and
    a claim's size has a Pareto tail. Taking all of them just breaks even.
    """

    TAIL = 2.5

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(2)
        # Value, age, whether it is by a river, premium, and three that say nothing of the risk
        self.observation_space = spaces.Box(0, np.inf, (7,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        chance, size = self.risk(self.offer)
        claim = size * (self.TAIL - 1) * self.np_random.pareto(self.TAIL)
        profit = self.offer[3] - claim * (self.np_random.random() < chance)
        self.count += 1
        return self.observe(), float(profit) * int(action), self.count == 5, False, {}

    def observe(self) -> np.ndarray:
        self.offer = self.np_random.random(7) * [4e5, 80, 1, 0, 9999, 30, 12]
        self.offer[0] += 2e5
        self.offer[2] = self.offer[2] < 0.3
        chance, size = self.risk(self.offer)
        self.offer[3] = chance * size * self.np_random.lognormal(-0.32, 0.8)
        return np.float32(self.offer)

    @staticmethod
    def risk(offer: np.ndarray) -> tuple[float, float]:
        """The chance of a claim, and its mean size."""
        return 0.1 + offer[1] / 400 + 0.2 * offer[2], offer[0] / 100

    @classmethod
    def rule(cls, observation: np.ndarray) -> int:
        """Optimal: takes a premium above the expected claim."""
        chance, size = cls.risk(observation)
        return int(observation[3] > chance * size)


class Auctions(gym.Env):
    """Forty visitors, each with three advertising slots. One slot may be bid for, and each has a
    bid of its own. The winner pays its bid, and the best rival's is uniform up to a known ceiling.
    """

    def __init__(self) -> None:
        self.action_space = spaces.Dict(slot=spaces.Discrete(3), bids=spaces.Box(0, 100, (3,)))
        self.observation_space = spaces.Dict(  # in cents
            values=spaces.Box(0, 100, (3,)), ceilings=spaces.Box(10, 80, (3,))
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action: dict) -> tuple:
        slot = int(action["slot"])
        bid = min(max(float(action["bids"][slot]), 0), 100)
        has_won = bid > self.ceilings[slot] * self.np_random.random()
        profit = float(has_won * (self.values[slot] - bid))
        self.count += 1
        return self.observe(), profit, False, self.count == 40, {}

    def observe(self) -> dict:
        self.values = np.float32(self.np_random.uniform(0, 100, 3))
        self.ceilings = np.float32(self.np_random.uniform(10, 80, 3))
        return {"values": self.values, "ceilings": self.ceilings}

    @classmethod
    def rule(cls, observation: dict) -> dict:
        """Optimal: half the value or the ceiling, for the slot where that earns most."""
        values, ceilings = observation["values"], observation["ceilings"]
        bids = np.minimum(values / 2, ceilings)
        return {"slot": int(((values - bids) * bids / ceilings).argmax()), "bids": bids}


class Generators(gym.Env):
    """A day of five generators, by the hour, each on or off. Starting and idling cost money, the
    cheapest that are on carry the load, and the rest is bought at $150 a MWh.
    """

    CAPACITY = np.array([200, 150, 100, 80, 50])  # MW
    FUEL, IDLING, STARTING = np.array(
        [[20, 25, 35, 45, 60], [4000, 3500, 2500, 1800, 1000], [6000, 4000, 2000, 1000, 300]]
    )
    PEAKS = (300, 400, 500, 600)
    PLANS = np.array(list(itertools.product((0, 1), repeat=5)))

    def __init__(self) -> None:
        self.action_space = spaces.MultiDiscrete([2] * 5)
        self.observation_space = spaces.Dict(
            day=spaces.Box(0, np.float32([24, 600, 600])),  # hour, peak and expected load
            running=spaces.MultiBinary(5),
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.hour, self.peak = 0, self.PEAKS[self.np_random.integers(4)]
        self.running = self.PLANS[self.np_random.integers(32)]
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        load = self.load(self.hour, self.peak) * self.np_random.normal(1, 0.02)
        plan = np.array(action)
        cost = self.cost(plan, load) + (plan > self.running) @ self.STARTING
        self.hour, self.running = self.hour + 1, plan
        return self.observe(), -float(cost), self.hour == 24, False, {}

    def observe(self) -> dict:
        day = np.float32([self.hour, self.peak, self.load(self.hour, self.peak)])
        return {"day": day, "running": np.int8(self.running)}

    @staticmethod
    def load(hour: int, peak: float) -> float:
        return peak * (0.6 - 0.4 * np.cos(2 * np.pi * (hour - 3) / 24))

    @classmethod
    def cost(cls, plans: np.ndarray, load: float) -> np.ndarray:
        room = plans * cls.CAPACITY
        output = np.clip(load - (room.cumsum(-1) - room), 0, room)
        return output @ cls.FUEL + plans @ cls.IDLING + 150 * (load - output.sum(-1))

    @classmethod
    @functools.cache
    def schedule(cls, peak: int) -> np.ndarray:
        """The best plan, [hour, the last plan], by backward induction."""
        starting = (cls.PLANS[None] > cls.PLANS[:, None]) @ cls.STARTING
        best, later = np.zeros((24, 32), int), np.zeros(32)
        for hour in reversed(range(24)):
            total = starting + cls.cost(cls.PLANS, cls.load(hour, peak)) + later
            best[hour], later = total.argmin(1), total.min(1)
        return best

    @classmethod
    def rule(cls, observation: dict) -> np.ndarray:
        """Optimal for the expected load."""
        hour, peak, _ = map(int, observation["day"])
        last = np.ravel_multi_index(observation["running"], [2] * 5)
        return cls.PLANS[cls.schedule(peak)[hour, last]]


class Neutralizing(gym.Env):
    """Thirty minutes of keeping waste water at pH 7. The pump adds up to 1,000 mL of acid or base a
    minute, and about 40 are needed. The pH is steep near 7 and flat far from it.
    """

    KEPT, BUFFER = 0.6, 15.0  # of the tank after a minute, and mL

    def __init__(self) -> None:
        self.action_space = spaces.Box(-1000, 1000, (1,))
        self.observation_space = spaces.Box(np.float32([0, -np.inf]), np.float32([14, np.inf]))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.minute = 0
        self.excess, self.inflow = self.np_random.normal(0, 40, 2)  # as mL of base
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        added = min(max(float(action[0]), -1000), 1000)
        self.excess = self.KEPT * self.excess + self.inflow + added + self.np_random.normal(0, 5)
        self.inflow = 0.9 * self.inflow + self.np_random.normal(0, 17)
        self.minute += 1
        observation = self.observe()
        return observation, -abs(float(observation[0]) - 7), False, self.minute == 30, {}

    def observe(self) -> np.ndarray:
        return np.float32([7 + np.arcsinh(self.excess / self.BUFFER), self.inflow])

    @classmethod
    def rule(cls, observation: np.ndarray) -> np.ndarray:
        """Optimal: cancels what stays in the tank and what flows in."""
        ph, inflow = observation
        return np.array([-cls.KEPT * cls.BUFFER * np.sinh(ph - 7) - inflow])
