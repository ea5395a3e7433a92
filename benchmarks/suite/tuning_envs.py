"""Tuning tasks of kinds that no package offers, in raw units, each with a rule that solves it."""

import functools

import gymnasium as gym
import numpy as np
import scipy.linalg
from gymnasium import spaces


class Vineyard(gym.Env):
    """A season of 300 days. A day's work costs $100. In the first 20 days it adds to the crop, the
    more the moister the soil, and later it does nothing. The crop is sold on the last day.
    """

    DAYS, SPRING, WAGE, PRICE, GROWTH = 300, 20, 100.0, 2.0, 200.0  # $/kg, and kg on wet soil

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(2)
        high = np.float32([self.DAYS, 1, self.SPRING * self.GROWTH])
        self.observation_space = spaces.Box(0 * high, high)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.day, self.crop = 0, 0.0
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        if action and self.day < self.SPRING:
            self.crop += self.GROWTH * self.moisture
        self.day += 1
        is_over = self.day == self.DAYS
        profit = self.PRICE * self.crop * is_over - self.WAGE * int(action)
        return self.observe(), profit, is_over, False, {}

    def observe(self) -> np.ndarray:
        self.moisture = self.np_random.random()
        return np.float32([self.day, self.moisture, self.crop])

    @classmethod
    def rule(cls, observation: np.ndarray) -> int:
        """Optimal: works on the days that repay the wage."""
        day, moisture, _ = observation
        return int(day < cls.SPRING and cls.PRICE * cls.GROWTH * moisture > cls.WAGE)


class Pumps(gym.Env):
    """A year of three pumps, by the week. Each is run gently, run hard or overhauled, which needs
    the crew to be there. A worn pump may burst, and the damage is log-normal: its mean is three
    times its median.
    """

    COUNT, WORST, CREW = 3, 7, 0.7
    # By option: gently, hard, overhaul
    INCOME, WEARING, HAZARD = np.array([[500, 1000, -1000], [0.3, 0.6, 0], [0.003, 0.005, 0]])
    DAMAGE, SPREAD = 10_000.0, 1.5  # the mean, and the deviation of its logarithm

    def __init__(self) -> None:
        self.action_space = spaces.MultiDiscrete([3] * self.COUNT)
        self.observation_space = spaces.Dict(
            wear=spaces.Box(0, self.WORST, (self.COUNT,), np.int64),
            action_mask=spaces.MultiBinary(3 * self.COUNT),
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.week, self.wear = 0, self.np_random.integers(0, 5, self.COUNT)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        action = np.where((np.asarray(action) == 2) & (not self.has_crew), 0, action)
        bursting, wearing = self.np_random.random((2, self.COUNT))
        damage = self.np_random.lognormal(-(self.SPREAD**2) / 2, self.SPREAD, self.COUNT)
        bursts = bursting < self.HAZARD[action] * self.wear**2
        worn = np.minimum(self.wear + (wearing < self.WEARING[action]), self.WORST)
        self.week, self.wear = self.week + 1, np.where(bursts | (action == 2), 0, worn)
        profit = self.INCOME[action].sum() - self.DAMAGE * damage @ bursts
        return self.observe(), float(profit), False, self.week == 52, {}

    def observe(self) -> dict:
        self.has_crew = self.np_random.random() < self.CREW
        return {"wear": self.wear, "action_mask": np.int8([1, 1, self.has_crew] * self.COUNT)}

    @classmethod
    @functools.cache
    def q_values(cls) -> np.ndarray:
        """One pump's, [wear, option], by value iteration. The pumps do not affect each other."""
        wear, values = np.arange(cls.WORST + 1), np.zeros(cls.WORST + 1)
        risk = cls.HAZARD * wear[:, None] ** 2
        for _ in range(500):
            worse = values[np.minimum(wear + 1, cls.WORST), None]
            intact = cls.WEARING * worse + (1 - cls.WEARING) * values[:, None]
            intact[:, 2] = values[0]
            q = cls.INCOME + risk * (values[0] - cls.DAMAGE) + (1 - risk) * intact
            values = cls.CREW * q.max(1) + (1 - cls.CREW) * q[:, :2].max(1)
        return q

    @classmethod
    def rule(cls, observation: dict) -> np.ndarray:
        """The best profit per week."""
        legal = observation["action_mask"].reshape(-1, 3)
        return np.where(legal, cls.q_values()[observation["wear"]], -np.inf).argmax(1)


class Antenna(gym.Env):
    """Ten seconds of holding a dish on its target in gusts, in degrees. The motor gives up to
    500 N·m either way, and about 10 are ever needed. The dish has stops at 30°.
    """

    MOTION, DRIVE = np.array([[1, 0.1], [0, 1]]), np.array([0.0025, 0.05])
    EFFORT, STOP = 0.02, 30.0

    def __init__(self) -> None:
        self.action_space = spaces.Box(-500, 500, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.time, self.state = 0, self.np_random.uniform([-2, -0.5], [2, 0.5])
        return np.float32(self.state), {}

    def step(self, action: np.ndarray) -> tuple:
        torque = min(max(float(action[0]), -500), 500)
        cost = self.state[0] ** 2 + self.EFFORT * torque**2
        self.state = self.MOTION @ self.state + self.DRIVE * (torque + self.np_random.normal())
        if abs(self.state[0]) > self.STOP:
            self.state = np.array([np.sign(self.state[0]) * self.STOP, 0])
        self.time += 1
        return np.float32(self.state), -float(cost), False, self.time == 100, {}

    @classmethod
    @functools.cache
    def gain(cls) -> np.ndarray:
        a, b = cls.MOTION, cls.DRIVE[:, None]
        cost = scipy.linalg.solve_discrete_are(a, b, np.diag([1, 0]), cls.EFFORT)
        return b.T @ cost @ a / (cls.EFFORT + b.T @ cost @ b)

    @classmethod
    def rule(cls, observation: np.ndarray) -> np.ndarray:
        """The linear-quadratic regulator."""
        return -cls.gain() @ observation


class Dosing(gym.Env):
    """Three daily doses of up to 4,000 mg. The drug helps only near 30 mg/L, which takes 400 to
    1,000 mg by the patient's weight and what is left from yesterday, and far more does harm.
    """

    TARGET, WINDOW, VOLUME = 30.0, 4.0, 0.35  # mg/L, mg/L and L/kg

    def __init__(self) -> None:
        self.action_space = spaces.Box(0, 4000, (1,))
        self.observation_space = spaces.Box(0, np.float32([150, 150, 500, 3]))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.weight, self.clearance = self.np_random.uniform([55, 60], [95, 120])  # kg, mL/min
        self.day, self.level = 0, 0.0
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        absorbed = min(max(float(action[0]), 0), 4000) * self.np_random.normal(1, 0.03)
        peak = self.level + absorbed / (self.VOLUME * self.weight)
        benefit = np.exp(-(((peak - self.TARGET) / self.WINDOW) ** 2))
        harm = 0.2 * max(peak / self.TARGET - 1.5, 0)
        self.day, self.level = self.day + 1, peak * np.exp(-self.clearance / 50)
        return self.observe(), float(benefit - harm), self.day == 3, False, {}

    def observe(self) -> np.ndarray:
        return np.float32([self.weight, self.clearance, self.level, self.day])

    @classmethod
    def rule(cls, observation: np.ndarray) -> np.ndarray:
        """Tops the level up to the target."""
        weight, _, level, _ = observation
        return np.array([(cls.TARGET - level) * cls.VOLUME * weight])


class Golf(gym.Env):
    """A hole of 100 to 300 m, at a cost of 1 a stroke for up to 12. A stroke is a club and a swing,
    and the longer clubs stray more. A ball within 3 m is conceded.
    """

    REACH, STRAY = np.array([25, 80, 200]), np.array([0.7, 4, 12])  # metres, by club

    def __init__(self) -> None:
        self.action_space = spaces.Dict(club=spaces.Discrete(3), swing=spaces.Box(0, 1, (1,)))
        self.observation_space = spaces.Box(np.float32([0, -10]), np.float32([400, 10]))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.strokes = 0
        self.distance, self.wind = self.np_random.uniform([100, -10], [300, 10])  # m and m/s
        return np.float32([self.distance, self.wind]), {}

    def step(self, action: dict) -> tuple:
        club, swing = int(action["club"]), min(max(float(action["swing"][0]), 0), 1)
        carry = swing * self.REACH[club] * (1 + self.wind / 100)
        along, across = self.np_random.normal(0, self.STRAY[club], 2)
        self.distance = min(np.hypot(self.distance - carry + along, across), 400)
        self.strokes += 1
        is_holed = bool(self.distance < 3)
        return np.float32([self.distance, self.wind]), -1.0, is_holed, self.strokes == 12, {}

    @classmethod
    def rule(cls, observation: np.ndarray) -> dict:
        """Aims at the hole, with the shortest club that nearly reaches it."""
        needed = observation[0] / (1 + observation[1] / 100)
        club = int(np.searchsorted(1.1 * cls.REACH[:2], needed))
        return {"club": club, "swing": np.float32([min(needed / cls.REACH[club], 1)])}


class Trading(gym.Env):
    """A hundred days of going short, staying out or going long. A day's move is about $1,000.
    One of twelve indicators foretells $120 of it, and a position costs $30.
    """

    INDICATORS, TELLING, EDGE, FEE = 12, 7, 120.0, 30.0

    def __init__(self) -> None:
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self.INDICATORS,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.day, self.indicators = 0, self.np_random.normal(size=self.INDICATORS)
        return np.float32(self.indicators), {}

    def step(self, action: int) -> tuple:
        position = int(action) - 1
        move = self.EDGE * self.indicators[self.TELLING] + self.np_random.normal(0, 1000)
        self.indicators = 0.8 * self.indicators + self.np_random.normal(0, 0.6, self.INDICATORS)
        self.day += 1
        profit = float(position * move - self.FEE * abs(position))
        return np.float32(self.indicators), profit, False, self.day == 100, {}

    @classmethod
    def rule(cls, observation: np.ndarray) -> int:
        """Optimal: follows the indicator where it covers the fee."""
        expected = cls.EDGE * float(observation[cls.TELLING])
        return 1 + (expected > cls.FEE) - (expected < -cls.FEE)


def basic_strategy(observation: tuple[int, int, int]) -> int:
    """Blackjack's optimal play without doubling or splitting. 1 hits."""
    total, dealer, is_soft = observation
    if is_soft:
        return int(total < (18 if 2 <= dealer <= 8 else 19))
    return int(total < (12 if 4 <= dealer <= 6 else 13 if dealer in (2, 3) else 17))
