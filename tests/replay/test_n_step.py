"""n-step returns, against numbers worked by hand."""

import numpy as np
import pytest

from tests.tiny import collect, fit, tiny, transitions
from tests.toys.envs import Counter


class Rising(Counter):
    """Pays 1, 2, 3, ... in each episode."""

    def reward(self, action):
        return float(self.t)


def assert_windows(agent, rewards, discounts, ends):
    rows = transitions(agent)
    np.testing.assert_allclose(rows["reward"], rewards, rtol=1e-6)
    np.testing.assert_allclose(rows["discount"], discounts, rtol=1e-6)
    assert rows["next_observation"][:, 1].tolist() == ends


@pytest.mark.parametrize(
    ("ending", "discounts"), [("truncated", [0.81, 0.9]), ("terminated", [0, 0])]
)
def test_a_window_stops_at_the_end_of_its_episode(ending, discounts):
    agent = collect("DQN", Rising(2, ending), 4, n_step=3, gamma=0.9)
    assert_windows(agent, [2.8, 2] * 2, discounts * 2, [2] * 4)


def test_a_window_stops_at_the_write_position_of_the_ring():
    agent = collect("DQN", Rising(100), 6, n_step=3, gamma=0.9, buffer_size=4)
    assert_windows(agent, [10.65, 13.36, 10.4, 6], [0.729, 0.729, 0.81, 0.9], [5, 6, 6, 6])


def test_a_window_keeps_to_its_own_copy():
    agent = collect("DQN", lambda: Rising(100), 6, num_envs=2, n_step=3, gamma=0.9)
    assert_windows(agent, np.repeat([5.23, 4.7, 3], 2), np.repeat([0.729, 0.81, 0.9], 2), [3] * 6)


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
def test_a_window_does_not_reach_into_the_next_fit():
    agent = tiny("DQN", n_step=3, gamma=0.9, run_eagerly=True)
    for _ in range(2):
        fit(agent, Rising(100), 2)
    assert_windows(agent, [2.8, 2] * 2, [0.81, 0.9] * 2, [2] * 4)


@pytest.mark.parametrize(("decay", "horizons"), [(0.5, [5, 3, 1, 1]), (None, [5] * 4)])
def test_returns_shorten_to_one_step_as_the_run_goes_on(decay, horizons):
    agent = collect("DQN", Counter(100), 20, n_step=5, n_step_decay=decay, gamma=0.5)
    for progress, steps in zip((0.0, 0.25, 0.5, 1.0), horizons, strict=True):
        agent.replay.shorten_returns(progress)
        assert transitions(agent)["discount"][0] == 0.5**steps
