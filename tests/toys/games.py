"""Games in which a variant's answer is known."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tests.toys.spaces import vector
from tests.toys.teams import Toy


class Game(Toy):
    """One step by default, which terminates. `deal` draws whatever an episode hides."""

    length = 1

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.deal(self.np_random)
        self.played = []
        return super().reset()

    def deal(self, rng):
        pass

    def observe(self, agent):
        return np.ones(1, np.float32)

    def terminates(self, agent):
        return self.time == self.length


class Pairs(Game):
    """Each agent sees its partner's number, and earns −(its action − the partner's)²."""

    def __init__(self, size):
        super().__init__(**{f"a_{i}": (vector(1, size), vector(1)) for i in range(size)})

    def deal(self, rng):
        pairs = rng.permutation(len(self.spaces)).reshape(-1, 2)
        self.partner = {f"a_{i}": j for pair in pairs for i, j in (pair, pair[::-1])}

    def observe(self, agent):
        return np.float32([self.partner[agent]])

    def reward(self, agent, actions):
        return -(float(actions[agent][0] - actions[f"a_{self.partner[agent]}"][0]) ** 2)


def to_partner(observations):
    numbers = tf.range(float(len(observations)))
    return {agent: tf.abs(numbers - seen) for agent, seen in observations.items()}


class Gift(Game):
    """One recurring state, in which `taker` earns `giver`'s action."""

    length = 20

    def __init__(self):
        super().__init__(taker=(vector(1), vector(1)), giver=(vector(1), vector(1)))

    def reward(self, agent, actions):
        return float(actions["giver"][0])

    def terminates(self, agent):
        return False


class Choices(Game):
    def __init__(self):
        both = (vector(1), spaces.Discrete(2))
        super().__init__(learner=both, partner=both)


class Cycle(Game):
    """`partner` sees which of three actions is next in its cycle. `learner` earns 1 by matching."""

    length = 20

    def __init__(self):
        three = spaces.Discrete(3)
        super().__init__(learner=(vector(1), three), partner=(three, three))

    def deal(self, rng):
        self.phase = int(rng.integers(3))

    def observe(self, agent):
        return (self.phase + self.time) % 3 if agent == "partner" else super().observe(agent)

    def reward(self, agent, actions):
        """The first step, in which nothing can be known, does not count."""
        return (actions["learner"] == actions["partner"]) * bool(self.time) / (self.length - 1)


class Report(Game):
    """`speaker` sees x ~ N(0, 1), and `listener` earns −(its action − x)²."""

    def __init__(self):
        super().__init__(
            speaker=(vector(1, 9), spaces.Discrete(1)), listener=(vector(1), vector(1, 4))
        )

    def deal(self, rng):
        self.x = rng.normal()

    def observe(self, agent):
        return np.float32([self.x if agent == "speaker" else 0])

    def reward(self, agent, actions):
        return -(float(actions["listener"][0] - self.x) ** 2)


class Bits(Game):
    """Each agent sees its own bit, and earns 1 by repeating the next agent's."""

    def __init__(self, size=6):
        super().__init__(**{f"a_{i}": (spaces.Discrete(2),) * 2 for i in range(size)})

    def deal(self, rng):
        self.bits = rng.integers(2, size=len(self.spaces))

    def observe(self, agent):
        return int(self.bits[int(agent[2:])])

    def reward(self, agent, actions):
        return float(actions[agent] == self.bits[(int(agent[2:]) + 1) % len(self.bits)])


def to_nobody(observations):
    nowhere = np.full(len(observations), np.inf, np.float32)
    return {a: tf.zeros_like(x, tf.float32)[:, None] + nowhere for a, x in observations.items()}


class Bandit(Game):
    """One agent with one continuous action, which pays `pay(action, rng)` in each step."""

    def __init__(self, pay, low=-1.0, length=1):
        super().__init__(a=(vector(1, 9), spaces.Box(low, 1.0, (1,))))
        self.pay, self.length = pay, length

    def observe(self, agent):
        return np.float32([self.time])

    def reward(self, agent, actions):
        return float(self.pay(float(actions[agent][0]), self.np_random))


class Contexts(Game):
    """Two contexts. The matching action earns 1, or with `same`, action 0 does in both."""

    def __init__(self, same=False):
        super().__init__(a=(spaces.Discrete(2),) * 2)
        self.same = same

    def deal(self, rng):
        self.context = int(rng.integers(2))

    def observe(self, agent):
        return self.context

    def reward(self, agent, actions):
        return float(actions[agent] == (0 if self.same else self.context))


class Cue(Game):
    """Each agent sees its own cue in step 0 only, and earns 1 by repeating it in step `delay`."""

    def __init__(self, delay):
        super().__init__(**dict.fromkeys(["a_0", "a_1"], (vector(2), spaces.Discrete(2))))
        self.length = delay + 1

    def deal(self, rng):
        self.cues = dict(zip(self.spaces, rng.integers(2, size=2), strict=True))

    def observe(self, agent):
        cue = (2 * self.cues[agent] - 1) * (self.time == 0)
        return np.float32([cue, min(self.time / self.length, 1)])

    def reward(self, agent, actions):
        return float(self.time == self.length - 1 and actions[agent] == self.cues[agent])
