"""On its defaults, an agent ends at the best policy of a small task."""

import gymnasium as gym
import numpy as np
import pytest

import kerasrl
from benchmarks import tabular
from tests.marks import slow_except

pytestmark = [pytest.mark.optimized_graphs, pytest.mark.filterwarnings("ignore::UserWarning")]


class Detour(gym.Env):
    """Stop for 0.5, or go on to where one action of four pays 1 and the others −1."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        if self.place:
            return 1, 1.0 if action == 3 else -1.0, True, False, {}
        self.place = int(action == 1)
        return self.place, 0.5 * (1 - self.place), not self.place, False, {}


class Raffle(Detour):
    """Take 3, or a ticket that pays 80 one time in ten."""

    action_space = gym.spaces.Discrete(2)

    def step(self, action):
        return 0, 80.0 * (self.np_random.random() < 0.1) if action else 3.0, True, False, {}


def trained(name, env, steps, **settings):
    if name == "auto":
        agent = kerasrl.auto(env, steps, seed=1)
    else:
        agent = getattr(kerasrl, name)(seed=1, **settings)
    agent.fit(env, steps, epochs=1, verbose=0)
    return agent


@pytest.mark.parametrize("name", slow_except(["DQN", "Rainbow", "MaxSQN", "auto"], ["DQN"]))
def test_the_mistakes_of_random_play_do_not_stay_in_the_values(name):
    assert trained(name, Detour, 4000).act(np.arange(2)).tolist() == [1, 3]


@pytest.mark.parametrize("name", slow_except(["DQN", "auto", "TD7"], ["DQN"]))
def test_a_rare_prize_counts_for_its_mean(name):
    small = {"hidden_units": (32,), "embedding_size": 8, "batch_size": 64} if name == "TD7" else {}
    assert trained(name, Raffle, 3000, **small).act(0) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), [("DQN", 0), ("PQN", 1), ("PPO", 2), ("auto", 3)])
def test_a_random_tabular_task(name, task):
    assert tabular.score(name, task)["shortfall"] <= tabular.ALLOWED
