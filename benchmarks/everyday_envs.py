"""Envs as users write them: raw units, noisy rewards, and a rule of thumb to beat."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Inventory(gym.Env):
    """Eight weeks of a shop. Pallets arrive two nights after the day of the order, and unmet
    demand is lost. A day's profit is some thousands of dollars.
    """

    DEMAND = np.array([30, 25, 25, 35, 50, 80, 60])  # units, from Monday
    PALLET, ROOM = 20, 400
    PRICE, COST, HOLDING, DELIVERY = 120, 70, 4, 150

    def __init__(self):
        self.action_space = spaces.Discrete(7)  # pallets
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, self.ROOM, (1,)),
            arriving=spaces.Box(0, 6 * self.PALLET, (1,)),
            weekday=spaces.Discrete(7),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.arriving = 0, int(self.np_random.integers(40, 120)), 0
        return self.observe(), {}

    def step(self, action):
        ordered = int(action) * self.PALLET
        demand = self.np_random.poisson(
            self.DEMAND[self.day % 7] * self.np_random.gamma(16, 1 / 16)
        )
        sold = min(demand, self.stock)
        profit = self.PRICE * sold - self.HOLDING * (self.stock - sold)
        profit -= self.COST * ordered + self.DELIVERY * (ordered > 0)
        self.stock, self.arriving = min(self.stock - sold + self.arriving, self.ROOM), ordered
        self.day += 1
        return self.observe(), float(profit), False, self.day == 56, {}

    def observe(self):
        amounts = {"stock": np.float32([self.stock]), "arriving": np.float32([self.arriving])}
        return amounts | {"weekday": self.day % 7}

    @classmethod
    def rule(cls, observation):
        """Orders up to three days' expected demand, and a fifth more."""
        wanted = 1.2 * cls.DEMAND[(observation["weekday"] + np.arange(3)) % 7].sum()
        short = wanted - observation["stock"][0] - observation["arriving"][0]
        return int(np.clip(round(short / cls.PALLET), 0, 6))


class Heating(gym.Env):
    """Three days of a room, by the hour, in kelvin and watts. Power is dear in the evening, and
    straying from 294 K has a price too. Money is in thousands of dollars, so an hour costs about
    a thousandth.
    """

    COMFORT, LEAK, CAPACITY = 294.0, 150.0, 2000.0  # K, W/K and Wh/K

    def __init__(self):
        self.action_space = spaces.Box(0, 6000, (1,))
        low, high = np.array([240, 240, 0, 0]), np.array([340, 320, 23, 1])
        self.observation_space = spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.inside = 0, self.np_random.uniform(290, 296)
        self.weather = self.np_random.uniform(270, 285)
        return self.observe(), {}

    def step(self, action):
        _, outside, _, tariff = self.observe()
        watts = float(np.clip(action[0], 0, 6000))
        self.inside += (watts - self.LEAK * (self.inside - outside)) / self.CAPACITY
        self.inside += self.np_random.normal(0, 0.2)
        self.weather += self.np_random.normal(0, 0.3)
        bill = tariff * watts / 1000 * self.np_random.uniform(0.8, 1.2)
        dollars = bill + 0.15 * (self.inside - self.COMFORT) ** 2
        self.hour += 1
        return self.observe(), -float(dollars) / 1000, False, self.hour == 72, {}

    def observe(self):
        hour = self.hour % 24
        outside = self.weather - 4 * np.cos(2 * np.pi * (hour - 3) / 24)
        return np.array([self.inside, outside, hour, 0.5 if 16 <= hour < 21 else 0.2])

    @classmethod
    def rule(cls, observation):
        """A thermostat: makes up for the leak, and closes the gap within the hour."""
        inside, outside, *_ = observation
        watts = cls.LEAK * (inside - outside) + cls.CAPACITY * (cls.COMFORT - inside)
        return np.clip([watts], 0, 6000)


class Fares(gym.Env):
    """Thirty days to sell a flight's seats, at one fare a day. Fewer buy as the fare rises, and
    an empty seat earns nothing. A day brings in about a thousand dollars.
    """

    DAYS, WILLING = 30, 150.0  # a shopper's mean limit, in dollars

    def __init__(self):
        self.action_space = spaces.Box(50, 800, (1,))
        self.observation_space = spaces.Dict(
            seats=spaces.Box(0, 180, (1,), np.int64),
            days_left=spaces.Box(0, self.DAYS, (1,), np.int64),
            shoppers=spaces.Box(0, 40, (1,)),  # expected each day
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seats, self.days_left = int(self.np_random.integers(100, 181)), self.DAYS
        self.shoppers = self.np_random.uniform(15, 30)
        return self.observe(), {}

    def step(self, action):
        fare = float(np.clip(action[0], 50, 800))
        buyers = self.np_random.poisson(self.shoppers * np.exp(-fare / self.WILLING))
        sold = min(buyers, self.seats)
        self.seats, self.days_left = self.seats - sold, self.days_left - 1
        return self.observe(), fare * sold, not (self.seats and self.days_left), False, {}

    def observe(self):
        counts = {"seats": np.array([self.seats]), "days_left": np.array([self.days_left])}
        return counts | {"shoppers": np.float32([self.shoppers])}

    @classmethod
    def rule(cls, observation):
        """The fare that would just sell out, but never one below the best for endless seats."""
        per_seat = observation["shoppers"] * observation["days_left"] / observation["seats"]
        return np.clip(cls.WILLING * np.log(per_seat), cls.WILLING, 800)
