"""Decisions from work, in raw units, each with a sound rule of thumb and a trivial policy.

A rule's constants are the best of a grid, on episodes that no result is reported on.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dispatching(gym.Env):
    """One machine, and a queue of jobs with a length in minutes, a due time and a fine per minute
    late. Changing to another family of jobs takes a setup of 15 minutes.
    """

    MOST, SETUP, SHIFT = 32, 15.0, 60  # jobs in the queue, minutes, and jobs in an episode

    def __init__(self, first_jobs: tuple[int, int] = (8, 32)) -> None:
        self.first_jobs, self.action_space = first_jobs, spaces.Discrete(self.MOST)
        job = spaces.Box(-np.inf, np.inf, (4,))  # minutes, until due, fine, needs a setup
        self.observation_space = spaces.Dict(
            jobs=spaces.Sequence(job, stack=True), left=spaces.Box(0, self.SHIFT, (1,))
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        count = self.np_random.integers(self.first_jobs[0], self.first_jobs[1] + 1)
        self.jobs, self.family, self.left = self.new_jobs(count), 0, self.SHIFT
        return self.observe()

    def new_jobs(self, count: int) -> np.ndarray:
        rng = self.np_random
        minutes, due = rng.uniform(5, 40, count), rng.uniform(20, 400, count)
        return np.stack([minutes, due, rng.uniform(1, 5, count), rng.integers(3, size=count)], 1)

    def step(self, action: int) -> tuple:
        minutes, _, _, family = self.jobs[action]
        minutes += self.SETUP * (family != self.family)
        self.jobs[:, 1] -= minutes
        fines = self.jobs[:, 2] @ np.clip(-self.jobs[:, 1], 0, minutes)
        self.jobs, self.family = np.delete(self.jobs, action, 0), family
        self.left -= 1
        if self.left > len(self.jobs) and self.np_random.random() < 0.6:
            self.jobs = np.concatenate([self.jobs, self.new_jobs(1)])
        observation, info = self.observe()
        return observation, -float(fines), not (self.left and len(self.jobs)), False, info

    def observe(self) -> tuple:
        jobs = np.float32(self.jobs)
        jobs[:, 3] = jobs[:, 3] != self.family
        mask = np.arange(self.MOST) < len(jobs)
        return {"jobs": jobs, "left": np.float32([self.left])}, {"action_mask": mask}

    @classmethod
    def rule(cls, observation: dict, ahead: float = 60, setup: float = 1.2) -> int:
        """Apparent tardiness cost with setups."""
        minutes, due, fine, needs_setup = observation["jobs"].T
        slack = np.maximum(due - minutes, 0)
        return int(np.argmax(np.log(fine / minutes) - slack / ahead - needs_setup * setup))

    @staticmethod
    def trivial(observation: dict) -> int:
        """First come, first served."""
        return 0


class Packing(gym.Env):
    """Parcels come one by one, and each goes into one of eight vans or is refused. A van has 500 kg
    and 4 m³. The last option refuses.
    """

    VANS, PARCELS, ROOM = 8, 80, np.float32([500, 4])

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(self.VANS + 1)
        self.observation_space = spaces.Dict(
            vans=spaces.Box(0, 500, (self.VANS, 2)), parcel=spaces.Box(0, 1000, (4,))
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.room, self.left = np.tile(self.ROOM, (self.VANS, 1)), self.PARCELS
        return self.observe()

    def step(self, action: int) -> tuple:
        fee = 0.0
        if action < self.VANS:
            self.room[action] -= self.size
            fee = self.fee
        self.left -= 1
        observation, info = self.observe()
        return observation, fee, not self.left, False, info

    def observe(self) -> tuple:
        shares = self.np_random.uniform(0.03, 0.4, 2)
        self.size = np.float32(shares * self.ROOM)
        self.fee = float(200 * shares.sum() * self.np_random.uniform(0.4, 1.6))
        parcel = np.float32([*self.size, self.fee, self.left])
        mask = np.append((self.room >= self.size).all(1), True)
        return {"vans": self.room.copy(), "parcel": parcel}, {"action_mask": mask}

    @classmethod
    def rule(cls, observation: dict, floor: float = 200, last: float = 12) -> int:
        """The most even fit, for a parcel that pays a floor price for its room."""
        size, (fee, left) = observation["parcel"][:2] / cls.ROOM, observation["parcel"][2:]
        spare = observation["vans"] / cls.ROOM - size
        fits = (observation["vans"] >= observation["parcel"][:2]).all(1)
        if not fits.any() or fee < floor * size.sum() * min(1.0, left / last):
            return cls.VANS
        return int(np.argmin(np.where(fits, abs(spare[:, 0] - spare[:, 1]), np.inf)))

    @classmethod
    def trivial(cls, observation: dict) -> int:
        """First fit."""
        fits = (observation["vans"] >= observation["parcel"][:2]).all(1)
        return int(np.append(fits, True).argmax())


class Ordering(gym.Env):
    """A year by the week. Order nothing, by ship, which takes three weeks, or by air, which takes
    one and costs more. Demand has a season.
    """

    WEEKS, MOST, PRICE, HOLDING = 52, 1500.0, 100.0, 1.5
    FIXED, UNIT, LEAD = (0.0, 3000.0, 1000.0), (0.0, 40.0, 65.0), (1, 3, 1)

    def __init__(self) -> None:
        self.action_space = spaces.Dict(
            mode=spaces.Discrete(3), units=spaces.Box(0, self.MOST, (1,))
        )
        # The stock, what arrives in one and in two weeks, the forecast, and the weeks left.
        self.observation_space = spaces.Box(0, np.inf, (5,))

    @staticmethod
    def forecast(week: float) -> float:
        return 250 + 120 * np.sin(2 * np.pi * week / 52)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.stock, self.coming, self.week = 600.0, np.zeros(3), 0
        return self.observe(), {}

    def step(self, action: dict) -> tuple:
        mode = int(action["mode"])
        units = float(action["units"][0]) * (mode > 0)
        self.coming[self.LEAD[mode] - 1] += units
        sold = min(self.stock, self.np_random.gamma(6, self.forecast(self.week) / 6))
        self.stock -= sold
        costs = self.FIXED[mode] + self.UNIT[mode] * units + self.HOLDING * self.stock
        self.stock, self.coming = self.stock + self.coming[0], np.append(self.coming[1:], 0)
        self.week += 1
        return self.observe(), self.PRICE * sold - costs, self.week == self.WEEKS, False, {}

    def observe(self) -> np.ndarray:
        ahead = self.forecast(self.week + 2), self.WEEKS - self.week
        return np.float32([self.stock, *self.coming[:2], *ahead])

    @classmethod
    def rule(
        cls, observation: np.ndarray, air: float = 0.5, low: float = 4.6, high: float = 9.0
    ) -> dict:
        """A reorder point and an order-up-to level in weeks of demand, and air when nearly out."""
        stock, soon, later, demand, left = observation
        position, mode, units = stock + soon + later, 0, 0.0
        if stock + soon < air * demand and left > 1:
            mode, units = 2, 2 * demand - stock - soon
        elif position < min(low, left - 1) * demand and left > 3:
            mode, units = 1, min(high, left) * demand - position
        return {"mode": mode, "units": np.float32([np.clip(units, 0, cls.MOST)])}

    @staticmethod
    def trivial(observation: np.ndarray) -> dict:
        return {"mode": 0, "units": np.float32([0])}


class Markdowns(gym.Env):
    """Three products to clear in twelve weeks. Each week, each gets one of five prices. A product
    sells more when the others are dear, and what is left over is worth nothing.
    """

    PRICES, WEEKS = np.array([120.0, 100.0, 80.0, 60.0, 40.0]), 12

    def __init__(self) -> None:
        self.action_space = spaces.MultiDiscrete([len(self.PRICES)] * 3)
        self.observation_space = spaces.Box(0, np.inf, (7,))  # stocks, appeals, weeks left

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.stock = self.np_random.integers(100, 700, 3).astype(float)
        self.appeal, self.left = self.np_random.uniform(20, 50, 3), self.WEEKS
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        prices = self.PRICES[action]
        rates = self.appeal * np.exp((80 - prices) / 45 + (prices.mean() - prices) / 60)
        sold = np.minimum(self.stock, self.np_random.poisson(rates))
        self.stock, self.left = self.stock - sold, self.left - 1
        return self.observe(), float(sold @ prices), not self.left, False, {}

    def observe(self) -> np.ndarray:
        return np.float32([*self.stock, *self.appeal, self.left])

    @classmethod
    def rule(cls, observation: np.ndarray, hope: float = 1.0) -> np.ndarray:
        """For each product alone, the price that earns most if it is kept to the end."""
        stock, appeal, left = observation[:3, None], observation[3:6, None], observation[6]
        demand = hope * left * appeal * np.exp((80 - cls.PRICES) / 45)
        return np.argmax(cls.PRICES * np.minimum(stock, demand), 1)

    @staticmethod
    def trivial(observation: np.ndarray) -> np.ndarray:
        """The full price."""
        return np.zeros(3, int)


class Overtime(gym.Env):
    """Twenty days, each of which shows what overtime would earn, from 0 to 1,000. A day of it costs
    8 hours of a budget, and the best policy takes the days above some level.
    """

    DAYS, HOURS, LIMIT = 20, 8.0, 40.0
    OPTIMUM = 5 * 875.0  # a quarter of the days, and so those above 750

    def __init__(self) -> None:
        self.action_space, self.observation_space = spaces.Discrete(2), spaces.Box(0, 1000, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.left = self.DAYS
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        earned, self.left = self.offer * int(action), self.left - 1
        return self.observe(), earned, not self.left, False, {"cost": self.HOURS * int(action)}

    def observe(self) -> np.ndarray:
        self.offer = float(self.np_random.uniform(0, 1000))
        return np.float32([self.offer, self.left])


RULED = {kind.__name__: kind for kind in (Dispatching, Packing, Ordering, Markdowns)}
