"""A table as an env, and from a table to an exported scorer."""

import math
import pickle

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env

import kerasrl
from kerasrl.callbacks import BestCheckpoints, Checkpoint
from kerasrl.data import rows as row_store
from kerasrl.envs import LabelledRows
from kerasrl.envs.adapters.labelled_rows import RowCopies
from tests.tiny import assert_same_run, collect, fit, stored, tiny


def numbered(count, **options):
    """The feature is the row's number, and the last tenth of the rows are positive."""
    numbers = np.arange(count)
    return LabelledRows(numbers[:, None], numbers >= 0.9 * count, **options)


def payments(seed, count=2000):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, count))
    return pd.DataFrame({"amount": 1e6 + 1e5 * x, "ratio": 1e-4 * y, "fraud": x - y > 2})


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ("log_odds", [math.log(3), -math.log(3), 5, -5]),
        ("asymmetric", [math.log(3), -2 * math.log(3), 5, -10]),
        ("log_score", [math.log(0.75), math.log(0.25), -0.006715, -5.006715]),
        (lambda scores, labels: scores + 10 * labels, [10.75, 0.75, 11, 10]),
    ],
)
def test_rewards_by_hand(reward, expected):
    found = numbered(10, reward=reward).rewards([0.75, 0.75, 1, 0], [1, 0, 1, 1])
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("reward", "best"),
    [("log_score", [0.1, 0.6, 0.9]), ("log_odds", [0, 1, 1]), ("asymmetric", [0, 0.5, 1])],
)
def test_the_best_score_for_each_probability(reward, best):
    table, scores = numbered(10, reward=reward), np.linspace(0, 1, 101)
    wrong, right = (table.rewards(scores, np.full(101, label)) for label in (0, 1))
    found = [scores[np.argmax(p * right + (1 - p) * wrong)] for p in (0.1, 0.6, 0.9)]
    assert found == pytest.approx(best)


def test_bad_rewards_and_scores_are_refused():
    with pytest.raises(ValueError, match="one of 'log_score'"):
        numbered(10, reward="logscore")
    with pytest.raises(ValueError, match="as many rewards"):
        numbered(10, reward=lambda scores, labels: 1.0).rewards([0.5], [1])
    with pytest.raises(ValueError, match=r"one score in \[0, 1\]"):
        numbered(10).rewards([1.5], [1])


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
def test_it_is_a_gymnasium_env_that_pickles():
    check_env(numbered(10), skip_render_check=True)
    env, seen = pickle.loads(pickle.dumps(numbered(10, reward="log_odds"))), {}
    for _ in range(10):
        (number,), _ = env.reset()
        seen[number] = env.step([1.0])[1:4]
    assert seen == {n: (5.0 if n == 9 else -5.0, True, False) for n in range(10)}


def test_a_small_buffer_mixes_a_sorted_table_on_disk_and_shows_each_row_once(monkeypatch):
    monkeypatch.setattr(row_store, "_KEPT_IN_MEMORY", 1000)
    copies = RowCopies(numbered(50_001, shuffle_buffer=5000), 50_001)
    first = copies.reset(0)["observation"].ravel()
    second = copies.step([np.zeros(50_001)]).view["observation"].ravel()
    for order in (first, second):
        np.testing.assert_array_equal(np.sort(order), np.arange(50_001))
        assert np.mean(order[:2000] >= 45_000) == pytest.approx(0.1, abs=0.04)
    assert np.mean(first == second) < 0.01
    assert len(copies._order._buffer) <= 5000
    np.testing.assert_array_equal(copies.reset(0)["observation"].ravel(), first)


def test_many_rows_are_stepped_at_once_and_each_meets_its_own_label():
    agent = collect("DDPG", numbered(100, reward=lambda scores, labels: labels), 100)
    numbers = stored(agent, "observation").ravel()
    assert len(numbers) == 128 and sorted(numbers[:100]) == list(range(100))
    np.testing.assert_array_equal(stored(agent, "reward"), numbers >= 90)
    assert stored(agent, "terminated").all()


def test_table_defaults_fill_in_only_what_was_not_given():
    table = numbered(10)
    vector = gym.vector.SyncVectorEnv([lambda: numbered(10)])
    for env in (table, gym.Wrapper(table), vector):
        config = kerasrl.TD3(env, train_freq=1).config
        assert (config.train_freq, config.weight_decay, config.policy_delay) == (1, 0.3, 2)
    assert kerasrl.TD3("Pendulum-v1").config == kerasrl.TD3.Config()


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    folder, agent = tmp_path_factory.mktemp("scorer"), kerasrl.DDPG(seed=0)
    held_out = LabelledRows(payments(1), "fraud", top_ratio=0.05)
    stop = keras.callbacks.EarlyStopping("val_hit_rate", patience=9, restore_best_weights=True)
    best = BestCheckpoints(folder, monitor="val_hit_rate")
    table = LabelledRows(payments(0), "fraud")
    history = fit(agent, table, 12_000, stop, best, epochs=6, validation_data=held_out)
    return agent, held_out, history, folder


def test_callbacks_follow_the_hit_rate_of_every_held_out_row(scorer):
    agent, held_out, history, folder = scorer
    rates = history["val_hit_rate"]
    assert held_out.base_rate < 0.1 and min(rates) < 0.9 < max(rates)
    assert agent.evaluate(held_out)["hit_rate"] == max(rates)
    top = np.argsort(agent.predict(held_out).ravel())[-100:]
    assert payments(1)["fraud"][top].mean() == pytest.approx(max(rates))
    kept = [keras.saving.load_model(path) for path in folder.glob("*.keras")]
    assert max(each.evaluate(held_out)["hit_rate"] for each in kept) == max(rates)


def test_the_export_and_a_loaded_agent_score_raw_rows(scorer, tmp_path):
    agent, held_out, *_ = scorer
    agent.export(tmp_path / "scorer")
    agent.save(tmp_path / "agent.keras")
    frame, expected = payments(1), agent.predict(held_out)
    served = tf.saved_model.load(tmp_path / "scorer").serve(np.float32(frame[["amount", "ratio"]]))
    np.testing.assert_allclose(served, expected, atol=1e-5)
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert loaded.config == agent.config
    np.testing.assert_allclose(loaded.predict(frame.iloc[:, ::-1]), expected, atol=1e-5)
    with pytest.raises(ValueError, match="feature 1 is 'amount', but this table has 'ratio'"):
        loaded.evaluate(LabelledRows(frame.iloc[:, ::-1], "fraud"))


def test_a_hit_rate_that_will_not_be_logged_is_refused_at_once():
    stop = keras.callbacks.EarlyStopping("val_hit_rate")
    with pytest.raises(ValueError, match="no wrapper"):
        fit(tiny("DDPG"), numbered(10), 64, stop, validation_data=gym.Wrapper(numbered(10)))


@pytest.mark.slow
def test_a_resumed_run_goes_on_with_the_same_rows(tmp_path):
    steady = {"learning_rate": 1e-3, "anneal": 0.0}  # extending a run would stretch a schedule
    table, whole, first, resumed = numbered(100), *(tiny("DDPG", **steady) for _ in range(3))
    fit(whole, table, 256, Checkpoint(tmp_path / "whole"))
    fit(first, table, 128, Checkpoint(tmp_path / "parts"))
    fit(resumed, table, 256, Checkpoint(tmp_path / "parts"))
    assert_same_run(resumed, whole)
