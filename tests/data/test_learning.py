"""Known answers, and one seed of benchmarks/tables.py and benchmarks/offline.py."""

import numpy as np
import pytest

import kerasrl
from benchmarks import offline, tables
from kerasrl.envs import LabelledRows

pytestmark = pytest.mark.long_run
both = pytest.mark.parametrize("name", ["DDPG", "TD3"])


def learned_scores(reward):
    """For three kinds of row, of which 10%, 60% and 90% are positive."""
    labels = np.arange(100) < np.array([[10], [60], [90]])
    table = LabelledRows(np.eye(3).repeat(100, 0), labels.ravel(), reward=reward)
    agent = kerasrl.DDPG(seed=0)
    agent.fit(table, 30_000, verbose=0)
    return agent.predict(np.eye(3)).ravel()


def test_the_log_score_leads_near_the_probability():
    """The optimum is flat: 0.83 in place of 0.9 costs only 0.02 a row, which a critic can miss."""
    assert learned_scores("log_score") == pytest.approx([0.1, 0.6, 0.9], abs=0.08)


def test_log_odds_saturate():
    assert learned_scores("log_odds") == pytest.approx([0, 1, 1], abs=0.01)


def test_the_asymmetric_reward_abstains_in_doubt():
    assert learned_scores("asymmetric") == pytest.approx([0, 0.5, 1], abs=0.05)


@both
@pytest.mark.parametrize(("task", "margin"), [("breast_cancer", 0.01), ("rare", 0.03)])
def test_defaults_come_close_to_logistic_regression(name, task, margin):
    assert tables.run(name, task, 0) >= tables.run("logistic regression", task, 0) - margin


def test_no_single_column_is_enough():
    assert tables.run("best column", "rare", 0) < tables.run("logistic regression", "rare", 0) / 3


def test_shuffled_labels_score_the_base_rate():
    assert tables.run("DDPG", "shuffled", 0) == pytest.approx(0.02, abs=0.01)  # 3 σ


@pytest.mark.parametrize("case", ["IQL-Pendulum", "IQL-Inventory"])
def test_iql_and_td3bc_beat_the_logs_and_bc(case):
    function, *arguments = offline.CASES[case]
    returns = function(*arguments, 0)
    assert min(returns["IQL"], returns.get("TD3BC", returns["IQL"])) > max(
        returns["the logs"], returns["BC"]
    )
