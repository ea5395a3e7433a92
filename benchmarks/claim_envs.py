"""The smallest tasks on which each method should matter. See `claims.py`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(size=1, bound=1.0):
    return spaces.Box(-bound, bound, (size,))


class Noise(gym.Env):
    """Observations and rewards are standard normal whatever is done, so every value is 0."""

    observation_space = box(4, np.inf)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.normal(size=4).astype(np.float32), {}

    def step(self, action):
        self.time += 1
        seen = self.np_random.normal(size=4).astype(np.float32)
        return seen, self.np_random.normal(), False, self.time == 100, {}


class Path(gym.Env):
    """`length` places in a row, with a reward of 1 past the last.

    One action leads on: the first, or if `shuffled`, another in each place. With `falls`, a wrong
    one ends the episode. Otherwise the next in order leads back, and any further ones do nothing.
    """

    def __init__(self, length, actions=2, falls=False, shuffled=False, limit=2):
        self.observation_space = spaces.Discrete(length + 1)
        self.action_space = spaces.Discrete(actions)
        self.length, self.falls, self.limit = length, falls, limit * length
        self.way = np.random.default_rng(0).integers(actions, size=length) * shuffled

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        turn = (action - self.way[self.place]) % self.action_space.n
        self.place, self.time = max(self.place + int(turn == 0) - int(turn == 1), 0), self.time + 1
        arrived = self.place == self.length
        ended = arrived or bool(self.falls and turn)
        return self.place, float(arrived), ended, self.time == self.limit, {}

    def slipping_at(self, last, place):
        """A policy that is right everywhere but in the place `last`."""
        return (self.way[place] + (place == last)) % self.action_space.n

    def best_q(self, gamma):
        places = np.arange(self.length)[:, None]
        turn = (np.arange(self.action_space.n) - self.way[:, None]) % self.action_space.n
        then = np.maximum(places + (turn == 0) - (turn == 1), 0)
        return gamma ** (self.length - then) * ((turn == 0) | (not self.falls))


class Markets(gym.Env):
    """One step, in one of 20 markets. The market sets the reward, and the first action adds 0.1."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(200)
    rewards = np.linspace(-1, 1, 20)[:, None] + 0.1 * (np.arange(200) == 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.market = self.np_random.integers(20)
        return self.market, {}

    def step(self, action):
        return self.market, self.rewards[self.market, action], True, False, {}


class Haystack(gym.Env):
    """One of 200 inputs adds ±10 to a noisy reward. The action that matches its sign adds 0.1."""

    observation_space, action_space = box(200, np.inf), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.normal(size=200).astype(np.float32)
        self.seen[0] = np.sign(self.seen[0])
        return self.seen, {}

    def step(self, action):
        is_right = bool(action == (self.seen[0] > 0))
        reward = 10 * self.seen[0] + 0.1 * is_right + self.np_random.normal()
        return self.seen, reward, True, False, {"is_success": is_right}


class Maze(gym.Env):
    """A point passes round a wall across an 8 by 8 room, for 1 in the corner behind it.

    Like a body with legs, it goes nowhere on a held action: its controls are turned by a new
    angle in each step, which it sees.
    """

    observation_space = spaces.Box(np.float32([0, 0, -1, -1]), np.float32([8, 8, 1, 1]))
    action_space = box(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = 1 + self.np_random.uniform(-0.5, 0.5, 2), 0
        return self.observe(), {}

    def step(self, action):
        push = 0.3 * self.turn * complex(*np.clip(action, -1, 1))
        for move in ([push.real, 0], [0, push.imag]):  # one at a time, to slide along a wall
            x, y = moved = self.position + move
            if 0 <= x <= 8 and 0 <= y <= 8 and not (abs(y - 4) < 0.3 and x < 5):
                self.position = moved
        self.time += 1
        arrived = bool(self.position[1] > 4 and self.position[0] < 2)
        return self.observe(), float(arrived), arrived, self.time == 400, {"is_success": arrived}

    def observe(self):
        self.turn = np.exp(2j * np.pi * self.np_random.random())
        return np.float32([*self.position, self.turn.real, self.turn.imag])


class Room(gym.Env):
    """A point starts anywhere in an 8 by 8 room, and earns what it comes nearer to the middle."""

    observation_space, action_space = box(2, 4.0), box(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(-4, 4, 2).astype(np.float32), 0
        return self.position, {}

    def step(self, action):
        before, self.time = np.hypot(*self.position), self.time + 1
        self.position = np.clip(self.position + 0.3 * np.clip(action, -1, 1), -4, 4)
        return self.position, before - np.hypot(*self.position), False, self.time == 50, {}


class Push(gym.Env):
    """A point pushes a disc to within 0.1 of a goal, in 30 steps. The reward is −1 until then."""

    observation_space = spaces.Dict(
        observation=box(4, 2.0), achieved_goal=box(2, 2.0), desired_goal=box(2, 2.0)
    )
    action_space, RADIUS = box(2), 0.25

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angles = self.np_random.uniform(0, 2 * np.pi, 2)
        sides = np.stack([np.cos(angles), np.sin(angles)], 1)
        self.disc, self.time = self.np_random.uniform(-0.2, 0.2, 2), 0
        self.hand, self.goal = self.disc + sides * [[0.3], [0.4]]
        return self.observe(), {}

    def step(self, action):
        self.hand = np.clip(self.hand + 0.15 * np.clip(action, -1, 1), -0.8, 0.8)
        if (distance := np.hypot(*(gap := self.disc - self.hand))) < self.RADIUS:
            self.disc = self.hand + gap * self.RADIUS / distance
        self.time += 1
        reward = float(self.compute_reward(self.disc, self.goal, {}))
        return self.observe(), reward, False, self.time == 30, {"is_success": reward == 0}

    def compute_reward(self, achieved, goal, info):
        return -1.0 * (np.linalg.norm(achieved - goal, axis=-1) > 0.1)

    def observe(self):
        parts = np.append(self.hand, self.disc - self.hand), self.disc, self.goal
        names = "observation", "achieved_goal", "desired_goal"
        return {name: np.float32(part) for name, part in zip(names, parts, strict=True)}


class Team(gym.Env):
    """`deal` draws what an episode hides, `show` gives the observations and `pay` the rewards."""

    size, length, seen, taken = 2, 1, box(), box()

    def __init__(self):
        self.observation_space, self.action_space = (
            spaces.Tuple(each if isinstance(each, list) else [each] * self.size)
            for each in (self.seen, self.taken)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.hidden = 0, self.deal(self.np_random)
        return tuple(self.show()), {}

    def step(self, action):
        rewards, self.time = np.broadcast_to(self.pay(action), self.size), self.time + 1
        return tuple(self.show()), rewards, self.time == self.length, False, {}

    def deal(self, rng):
        return np.zeros((self.size, 1), np.float32)

    def show(self):
        return self.hidden


class Targets(Team):
    """Each agent should repeat the number that it sees. The next one's adds ten times itself."""

    noise = 10.0

    def deal(self, rng):
        return rng.uniform(-0.8, 0.8, (self.size, 1)).astype(np.float32)

    def pay(self, action):
        return np.ravel(self.noise * np.roll(self.hidden, -1) - (action - self.hidden) ** 2)


class Credit(Team):
    """The first agent earns both 1 by repeating what it sees. The second's choice adds ±30."""

    seen, taken = spaces.Discrete(8), [spaces.Discrete(8), spaces.Discrete(2)]
    noise = 30.0

    def deal(self, rng):
        return rng.integers(8, size=2)

    def pay(self, action):
        return (action[0] == self.hidden[0]) + self.noise * (2 * action[1] - 1)


class Roles(Team):
    """Three agents see nothing. Each earns 1 for the job that has its own number."""

    size, taken = 3, spaces.Discrete(3)

    def pay(self, action):
        return 1.0 * (np.array(action) == np.arange(3))


class Bits(Team):
    """Each of 6 agents should repeat the next one's bit."""

    size, seen, taken = 6, spaces.Discrete(2), spaces.Discrete(2)

    def deal(self, rng):
        return rng.integers(2, size=self.size)

    def pay(self, action):
        return 1.0 * (action == np.roll(self.hidden, -1))


class Stake(Team):
    """The first agent stakes up to 1 on the second's action being above 0.475."""

    taken = [spaces.Box(0, 1, (1,)), box()]  # noqa: RUF012

    def pay(self, action):
        return 20 * action[0][0] * (action[1][0] - 0.475)


class StagHunt(Team):
    """The follower's effort pays once the leader's is above 0.55. The leader's best is 0.5, and up
    to 0.9 as the follower joins in."""

    taken = [box(), spaces.Box(0, 1, (1,))]  # noqa: RUF012

    def pay(self, action):
        (lead,), (follow,) = action
        return [follow - 5 * (lead - 0.5 - 0.4 * follow) ** 2, 5 * follow * (lead - 0.55)]


class Cycle(Team):
    """The second agent sees which of three actions is next. The first earns by matching it."""

    length, taken = 10, spaces.Discrete(3)
    seen = [spaces.Discrete(1), spaces.Discrete(3)]  # noqa: RUF012

    def deal(self, rng):
        return int(rng.integers(3))

    def show(self):
        return 0, (self.hidden + self.time) % 3

    def pay(self, action):
        return (action[0] == action[1]) * bool(self.time) / (self.length - 1)


class Report(Targets):
    """The first agent should repeat the number that only the second sees."""

    def pay(self, action):
        return -((action[0][0] - self.hidden[1, 0]) ** 2)


class Cue(Team):
    """Each agent sees its own cue in step 0 only, and earns 1 by repeating it in the last."""

    seen, taken = box(2), spaces.Discrete(2)

    def __init__(self, delay):
        self.length = delay + 1
        super().__init__()

    def deal(self, rng):
        return rng.integers(2, size=2)

    def show(self):
        cues = (2 * self.hidden - 1) * (self.time == 0)
        return np.float32([[cue, self.time / self.length] for cue in cues])

    def pay(self, action):
        return (self.time == self.length - 1) * 1.0 * (action == self.hidden)


class TwoHills(Team):
    """Actions of −0.5 and 0.5 are equally good."""

    def pay(self, action):
        return -4 * (np.abs(np.ravel(action)) - 0.5) ** 2


class Gamble(Team):
    """A stake of up to 1 pays itself times 1 + 5ε."""

    taken = spaces.Box(0, 1, (1,))

    def pay(self, action):
        return np.ravel(action) * (1 + 5 * self.np_random.normal(size=self.size))


class Distractions(Team):
    """The second choice pays 0.1 more. Forty inputs and the reward's noise mean nothing."""

    seen, taken = box(40, np.inf), spaces.Discrete(2)

    def deal(self, rng):
        return rng.normal(size=(self.size, 40)).astype(np.float32)

    def pay(self, action):
        return 0.1 * np.array(action) + 0.5 * self.np_random.normal(size=self.size)


class Signals(Team):
    """Both agents see one new bit in each of 8 steps. There is no reward."""

    length, seen, taken = 8, spaces.Discrete(2), spaces.Discrete(2)

    def show(self):
        return [int(self.np_random.integers(2))] * 2

    def pay(self, action):
        return 0.0


class NoisyTeam(Team):
    """As `Noise`, for two agents with four continuous actions each."""

    length, seen, taken = 10**9, box(4, np.inf), box(4)

    def show(self):
        return self.np_random.normal(size=(2, 4)).astype(np.float32)

    def pay(self, action):
        return self.np_random.normal(size=2)
