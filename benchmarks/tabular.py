"""Trains agents on their defaults on random tabular tasks, whose best policy is known.

    python -m benchmarks.tabular DQN PPO             # the twenty reported tasks
    python -m benchmarks.tabular DQN --seeds 100 101 # other tasks, for tuning

A shortfall is the share of the range from the best policy to the worst that an agent gives away.
"""

import warnings

import gymnasium as gym
import numpy as np

import kerasrl
from benchmarks import keeping

AGENTS = ("DQN", "Rainbow", "MaxSQN", "PQN", "SAC", "PPO", "auto")
STEPS, GAMMA, ALLOWED = 30_000, 0.99, 0.05


class Tabular(gym.Env):
    """Two to six states, and two to four actions. Odd tasks never end, but for a time limit.

    An action's reward is sure, normal, or a rare prize or loss. Its unit is 1, 10 or 100.
    """

    def __init__(self, number: int) -> None:
        rng = np.random.default_rng(number)
        states, actions = shape = rng.integers(2, 7), rng.integers(2, 5)
        self.observation_space = gym.spaces.Discrete(states)
        self.action_space = gym.spaces.Discrete(actions)
        self.moves = rng.dirichlet(np.full(states, 0.3), shape)  # [S, A, S]
        self.ends = rng.uniform(0, 0.4, shape) * (number % 2 == 0)
        self.unit = 10.0 ** rng.integers(3)
        self.means = self.unit * rng.normal(size=shape)
        self.kinds, self.chances = rng.integers(4, size=shape), rng.uniform(0.05, 0.3, shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(len(self.means))), 0
        return self.state, {}

    def step(self, action):
        rng, at = self.np_random, (self.state, int(action))
        rare = (rng.random() < self.chances[at]) / self.chances[at] - 1
        noise = (0.0, rng.normal(), rare, -rare)[self.kinds[at]]
        self.state = int(self.moves[at].cumsum()[:-1].searchsorted(rng.random()))
        self.time += 1
        reward, ends = self.means[at] + self.unit * noise, rng.random() < self.ends[at]
        return self.state, float(reward), bool(ends), self.time >= 50, {}

    def value(self, choose) -> float:
        """By value iteration, where `choose` takes Q [S, A] to V [S]."""
        values = np.zeros(len(self.means))
        for _ in range(3000):
            values = choose(self.means + GAMMA * (1 - self.ends) * (self.moves @ values))
        return float(values.mean())

    def shortfall(self, actions: np.ndarray) -> float:
        best, worst = self.value(lambda q: q.max(1)), self.value(lambda q: q.min(1))
        return (best - self.value(lambda q: q[np.arange(len(q)), actions])) / (best - worst)


def score(name: str, number: int, **settings) -> dict[str, float]:
    def make():
        return Tabular(number)

    if name == "auto":
        agent = kerasrl.auto(make, STEPS, seed=number, **settings)
    else:
        agent = getattr(kerasrl, name)(seed=number, **settings)
    with warnings.catch_warnings(action="ignore", category=kerasrl.TrainingWarning):
        agent.fit(make, STEPS, epochs=1, verbose=0)
    return {"shortfall": make().shortfall(agent.act(np.arange(make().observation_space.n)))}


def row(name: str, runs: list[dict[str, float]]) -> str:
    found = np.array([run["shortfall"] for run in runs])
    within = f"{(found <= ALLOWED).sum()} of {len(found)}"
    return f"| `{name}` | {within} | {found.mean():.1%} | {found.max():.1%} |"


if __name__ == "__main__":
    keeping.main("tabular", {name: (score, name) for name in AGENTS}, __doc__, range(20), row)
