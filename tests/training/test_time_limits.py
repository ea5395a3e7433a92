"""A time limit is not the end of the world: values bootstrap through it."""

import numpy as np
import pytest

from kerasrl.schedules import Linear
from tests.cases import NAMES
from tests.tiny import collect, fit, output_only, tiny, transitions
from tests.toys.envs import Clockless, Counter
from tests.toys.spaces import box


@pytest.mark.parametrize("name", NAMES)
def test_the_value_under_a_time_limit_is_near_fifty(name):
    actions = None if name in ("DQN", "PPO") else box()
    settings = {"gamma": 0.98, "hidden_units": ()}
    if name == "PPO":
        settings |= {"normalize_rewards": False, "max_grad_norm": None, "n_epochs": 10}
        settings |= {"critic_learning_rate": Linear(0.5, 0.1)}
    else:
        settings |= {"tau": 1.0, "train_freq": 16, "gradient_steps": 16, "buffer_size": 64}
        settings |= {"learning_rate": 0.1} if name == "DQN" else {"critic_learning_rate": 0.1}
        settings |= {"normalize_rewards": False}  # `q_mean` is in the units that it trains in
        settings |= {"ent_coef": 0.0} if name == "SAC" else {}
        settings |= {"anneal": 0.0} if name in ("SAC", "DDPG") else {}
    agent = tiny(name, **settings)

    def learned_value(ending, steps):
        history = fit(agent, Clockless(8, ending, actions), steps, epochs=8)
        if name == "PPO":
            return float(agent.critic(np.zeros((1, 1), np.float32))[0])
        return history["q_mean"][-1]

    assert learned_value("truncated", 1600) == pytest.approx(50, abs=3)
    if name in ("DDPG", "PPO"):  # the control: a true end gives at most 1 / (1 − 0.98 × 7/8) = 7
        assert 3 < learned_value("terminated", 1600) < 9


@pytest.mark.parametrize(("ending", "last"), [("truncated", 0.98), ("terminated", 0), ("both", 0)])
def test_only_a_termination_zeroes_the_discount(ending, last):
    rows = transitions(collect("DQN", Counter(3, ending), 6, gamma=0.98, n_step=1))
    np.testing.assert_allclose(rows["discount"], [0.98, 0.98, last] * 2)
    assert rows["next_observation"][:, 1].tolist() == [1, 2, 3] * 2


@pytest.mark.parametrize(("ending", "last"), [("truncated", 2.5), ("terminated", 1), ("both", 1)])
def test_ppo_bootstraps_from_the_last_observation_and_not_the_reset_one(ending, last):
    raw = {"normalize_observations": False, "normalize_rewards": False, "hidden_units": ()}
    agent = collect("PPO", Counter(3, ending), 5, gamma=0.5, gae_lambda=1.0, **raw)
    output_only(agent.critic, 0.0)
    agent.critic.head.kernels[0].assign([[0.0], [1.0]])  # V = t
    # The second episode is cut by the rollout's end, at t = 2.
    expected = [1.5 + 0.25 * last, 1 + 0.5 * last, last, 2, 2]
    np.testing.assert_allclose(agent.replay.annotated()["value_target"], expected, rtol=1e-6)
