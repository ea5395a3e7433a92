"""Small games and tasks whose answers are known, and exact ways to judge a policy on them."""

import functools
import itertools

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Kuhn(AECEnv):
    """Three cards, an ante of 1 and one bet of 1. Action 0 checks or folds, and 1 bets or calls."""

    metadata = {"name": "kuhn"}  # noqa: RUF012
    possible_agents = ("first", "second")
    TURNS = ("", "0", "1", "01")  # the bets so far

    def observation_space(self, agent):
        return spaces.Discrete(12)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.bets = list(self.possible_agents), ""
        self.cards = np.random.default_rng(seed).permutation(3)[:2]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, "first"

    def observe(self, agent):
        turn = self.TURNS.index(self.bets) if self.bets in self.TURNS else 0
        return 3 * turn + int(self.cards[self.possible_agents.index(agent)])

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.bets += str(int(action))
        self.agent_selection = self.possible_agents[len(self.bets) % 2]
        if self.bets not in self.TURNS:
            won = kuhn_payoff(self.cards, self.bets)
            self.rewards = {"first": won, "second": -won}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def kuhn_payoff(cards, bets):
    """To the first seat."""
    showdown = 1 if cards[0] > cards[1] else -1
    return {"00": showdown, "10": 1, "010": -1}.get(bets, 2 * showdown)


def kuhn_value(first, second):
    """To the first seat, where a strategy is the chance to bet for each of the 12 observations."""

    def value(cards, bets):
        if bets not in Kuhn.TURNS:
            return kuhn_payoff(cards, bets)
        seat = len(bets) % 2
        p = (first, second)[seat][3 * Kuhn.TURNS.index(bets) + cards[seat]]
        return p * value(cards, bets + "1") + (1 - p) * value(cards, bets + "0")

    return np.mean([value(cards, "") for cards in itertools.permutations(range(3), 2)], 0)


def exploitability(strategies):
    """Of the mixture that draws one of them for each game: a best response's mean over seats."""
    pure = np.array(list(itertools.product((0, 1), repeat=12))).T  # [12, 4096]
    as_first = np.mean([kuhn_value(pure, each) for each in strategies], 0).max()
    as_second = np.mean([-kuhn_value(each, pure) for each in strategies], 0).max()
    return float(as_first + as_second) / 2


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def losing_lines(act):
    """How many whole games of PettingZoo's tic-tac-toe `act` can lose, in the two seats."""

    @functools.cache
    def count(own, other, is_ours):
        for marks, lost in ((other, 1), (own, 0)):
            if any(marks.issuperset(line) for line in LINES):
                return lost
        free = set(range(9)) - own - other
        if not (free and is_ours):
            return sum(count(own, other | {square}, True) for square in free)
        planes = np.array([[n in own, n in other] for n in range(9)], np.int8).reshape(3, 3, 2)
        mask = np.array([n in free for n in range(9)], np.int8)
        return count(own | {int(act({"observation": planes, "action_mask": mask}))}, other, False)

    return [count(frozenset(), frozenset(), is_first) for is_first in (True, False)]


def one_move_ahead(seed):
    """For Connect Four: it wins if it can, or else blocks, or else plays at random."""
    rng = np.random.default_rng(seed)

    def connects(marks, row, column):
        def run(down, right):
            r, c = row + down, column + right
            return next(
                n
                for n in itertools.count()
                if not (0 <= r + n * down < 6 and 0 <= c + n * right < 7)
                or not marks[r + n * down, c + n * right]
            )

        return any(run(*d) + run(-d[0], -d[1]) >= 3 for d in ((0, 1), (1, 0), (1, 1), (1, -1)))

    def play(observation):
        board, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
        rows = 5 - board.sum((0, 2))
        for side in (0, 1):
            for column in legal:
                if connects(board[..., side], rows[column], column):
                    return column
        return rng.choice(legal)

    return play


class TwoStep(ParallelEnv):
    """The first agent picks a sure 7, or the game [[0, 1], [1, 8]]. Each gets half the reward."""

    metadata = {"name": "two_step"}  # noqa: RUF012
    possible_agents = ("agent_0", "agent_1")
    state_space = spaces.Discrete(3)

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return self._state

    def reset(self, seed=None, options=None):
        self.agents, self._state = list(self.possible_agents), 0
        return self._all(0), self._all({})

    def step(self, actions):
        is_over, reward = self._state > 0, 0
        if is_over:
            reward, self.agents = 7 if self._state == 1 else (0, 1, 8)[sum(actions.values())], []
        else:
            self._state = 1 + int(actions["agent_0"])
        return tuple(map(self._all, (self._state, reward / 2, is_over, False, {})))

    def _all(self, value):
        return dict.fromkeys(self.possible_agents, value)


class SharedCue(gym.Env):
    """Two agents see a cue once. Three steps later, each gets ½ if both repeat it; chance is ½."""

    observation_space = spaces.Tuple([spaces.Box(-1, 1, (2,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._time = self.np_random.integers(2), 0
        return (np.array([2 * self._cue - 1, 0], np.float32),) * 2, {}

    def step(self, action):
        self._time += 1
        is_right = self._time > 3 and action[0] == action[1] == self._cue
        seen = (np.array([0, self._time == 3], np.float32),) * 2
        return seen, [is_right / 2] * 2, self._time > 3, False, {}


class Quiz(gym.Env):
    """One question an episode, of a size drawn from `sizes`. The right answer earns 1."""

    def __init__(self, sizes):
        self.sizes = sizes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown, self.answer = self.ask(self.np_random, self.np_random.choice(self.sizes))
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.answer), True, False, {}


class Dearest(Quiz):
    """Of which of three kinds is the dearest item? Prices are in the hundreds."""

    observation_space = spaces.Sequence(
        spaces.Dict(kind=spaces.Discrete(3), price=spaces.Box(0, 1000, ()))
    )
    action_space = spaces.Discrete(3)

    def ask(self, rng, size):
        top = rng.uniform(400, 1000)
        prices = rng.permutation([top, *rng.uniform(0, top - 150, size - 1)]).astype(np.float32)
        kinds = rng.integers(3, size=size)
        items = tuple({"kind": k, "price": p} for k, p in zip(kinds, prices, strict=True))
        return items, kinds[prices.argmax()]


class Foremost(Dearest):
    """Of which kind is the first item? The items as a set cannot tell."""

    def ask(self, rng, size):
        items, _ = super().ask(rng, size)
        return items, items[0]["kind"]


class Neighbours(Quiz):
    """In a random tree, are the two marked nodes linked? The nodes alone cannot tell."""

    observation_space = spaces.Graph(spaces.Discrete(2), spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)

    def ask(self, rng, size):
        links = np.array([rng.permutation([n, rng.integers(n)]) for n in range(1, size)])
        links, answer = rng.permutation(size)[links], rng.integers(2)
        linked = {frozenset(link) for link in links}
        pairs = itertools.combinations(range(size), 2)
        pair = rng.choice([pair for pair in pairs if (frozenset(pair) in linked) == answer])
        marks = np.isin(np.arange(size), pair).astype(np.int64)
        return spaces.GraphInstance(marks, rng.random((size - 1, 1), np.float32), links), answer
