"""`evaluate` and `validation_data`: whole episodes, fairly chosen, with the figures asked for."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from tests.tiny import fit, tiny
from tests.toys.envs import Counter, Drift, Scoring


@pytest.fixture(scope="module")
def agent():
    return tiny("DQN", Counter())


def test_an_env_that_never_ends_is_capped_with_a_warning(agent):
    with pytest.warns(UserWarning, match="2 of 2 .* stopped at 50 steps"):
        figures = agent.evaluate(Counter(10**9), 2, max_episode_steps=50)
    assert figures == {"return": 50, "return_std": 0, "episode_length": 50}


def test_there_is_a_cap_by_default(agent, monkeypatch):
    monkeypatch.setattr("kerasrl.rollouts.playing._PATIENCE", 30_001)
    with pytest.warns(UserWarning, match="stopped at"):
        assert agent.evaluate(Counter(10**6), 1)["episode_length"] < 10**6


@pytest.mark.parametrize("mode", AutoresetMode)
def test_short_episodes_are_not_favoured(agent, mode):
    env = gym.vector.SyncVectorEnv([lambda: Counter(1), lambda: Counter(9)], autoreset_mode=mode)
    # The first four to end would all be of length 1.
    assert agent.evaluate(env, 4) == {"return": 5, "return_std": 4, "episode_length": 5}


def test_the_episodes_follow_from_the_seed_and_not_the_number_of_copies():
    agent = tiny("DQN", Drift())
    singles = [agent.evaluate(Drift(), 1, seed=7 + i)["return"] for i in range(5)]
    assert len(set(singles)) == 5
    for copies in (1, 3):
        figures = agent.evaluate(Drift, 5, seed=7, num_envs=copies)
        assert figures["return"] == pytest.approx(np.mean(singles))
        assert figures["return_std"] == pytest.approx(np.std(singles))
    assert agent.progress.steps == agent.progress.episodes == len(agent.replay) == 0


def test_success_rate_and_info_keys(agent):
    figures = agent.evaluate(Scoring(), 4, info_keys=["wins"])
    assert (figures["success_rate"], figures["wins"]) == (0.5, 3)
    assert "success_rate" not in agent.evaluate(Counter(), 1)


def test_an_env_may_report_only_its_successes(agent):
    class Quiet(Scoring):
        def info(self):
            return {"is_success": True} if self.t == self.length and len(self.actions) == 10 else {}

    assert agent.evaluate(Quiet(), 4)["success_rate"] == 0.25


def test_an_info_key_that_is_no_number_is_refused(agent):
    class Wordy(Counter):
        def info(self):
            return {"winner": "red"}

    with pytest.raises(TypeError, match="winner.*must be one number"):
        agent.evaluate(Wordy(), 1, info_keys="winner")


def test_named_validation_envs_are_logged_apart_and_together():
    named = {"short": Scoring(2), "long": lambda: Scoring(6)}
    options = {"validation_data": named, "validation_episodes": 2, "info_keys": ["wins"]}
    history = fit(tiny("DQN", run_eagerly=True), Scoring(3), 12, epochs=2, **options)
    expected = {"return": 3, "success_rate": 0.5, "wins": 3}
    expected |= {"val_return": 4, "val_episode_length": 4, "val_success_rate": 0.5, "val_wins": 3}
    expected |= {"val_short_return": 2, "val_long_return": 6, "val_long_wins": 3}
    assert {name: history[name] for name in expected} == {k: [v, v] for k, v in expected.items()}


def test_the_training_env_cannot_also_be_the_validation_env(agent):
    env = Counter()
    with pytest.raises(ValueError, match="already in use"):
        fit(agent, env, 10, validation_data=env)
    assert not env.actions
    assert agent.evaluate(env, 1)["return"] == 5  # the refusal released it
