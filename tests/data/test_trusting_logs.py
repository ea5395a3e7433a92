"""IQL, logs mixed into online batches, and estimates of a policy's return."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.data import Episodes
from tests.cases import toy
from tests.tiny import STEPS, busy, fit

STATE = np.zeros(1, np.float32)


def one_state(actions, rewards, ends):
    seen, count = np.zeros((len(actions), 1), np.float32), len(actions)
    return Episodes(
        seen,
        actions,
        rewards,
        np.full(count, ends),
        next_observations=seen,
        action_space=spaces.Discrete(2),
    )


@pytest.mark.parametrize(("expectile", "beta", "best"), [(0.7, 3.0, 0.953), (0.3, 0.0, 0.5)])
def test_iql_on_a_bandit(expectile, beta, best):
    """The second case is the control: the other side of the expectile, and plain cloning."""
    settings = {"normalize_rewards": False, "normalize_advantage": False, "hidden_units": ()}
    agent = kerasrl.IQL(seed=0, expectile=expectile, beta=beta, learning_rate=5e-3, **settings)
    agent.fit(one_state([0, 1] * 100, [0, 1] * 100, True), steps_per_epoch=3200, verbose=0)
    assert agent.value(STATE) == pytest.approx(expectile, abs=0.03)
    assert agent.q_values(STATE) == pytest.approx([0, 1], abs=0.02)
    assert agent.action_probabilities(STATE)[1] == pytest.approx(best, abs=0.03)


def test_iqls_weights_do_not_depend_on_the_units():
    agent, advantage = kerasrl.IQL(beta=1.0), np.float32([-1, 1])
    for scale in (1e-3, 1e3):
        found = agent.imitation_weights(scale * advantage, np.ones(2, np.float32))
        assert found.numpy() == pytest.approx(np.exp(advantage), rel=1e-3)


def test_the_estimate_is_the_judged_policys_and_not_the_logged_or_the_best():
    rng, logs = np.random.default_rng(0), one_state([0, 1] * 1000, [1000, 0] * 1000, False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        found = kerasrl.estimate_return(
            lambda _: int(rng.random() < 0.2), logs, gamma=0.9, updates=2000
        )
    assert found == pytest.approx(
        8000, rel=0.04
    )  # the logged policy earns 5,000, and the best 10,000


def test_a_policy_that_leaves_the_data_is_warned_of():
    with pytest.warns(UserWarning, match="In 100% of the logged states"):
        kerasrl.estimate_return(lambda _: 1, one_state([0] * 50, [1] * 50, True), updates=2)


def test_an_agent_is_judged_as_its_function_is():
    agent = busy("DQN", "Taxi-v4")
    logs = kerasrl.collect("random", gym.make("Taxi-v4", max_episode_steps=20), 5)
    with warnings.catch_warnings(action="ignore"):
        found = [
            kerasrl.estimate_return(policy, logs, updates=8)
            for policy in (agent, lambda seen, mask: agent.act(seen, mask=mask))
        ]
    assert found[0] == found[1]


def test_collect_holds_what_evaluate_scores():
    def rule(observation):
        return np.float32([observation[0]])

    logs = kerasrl.collect(rule, "Pendulum-v1", 3, seed=4)
    returns = kerasrl.evaluate(rule, "Pendulum-v1", 3, seed=4).returns
    assert (
        logs.rewards.reshape(3, -1).sum(1) == pytest.approx(returns) and logs.truncations.sum() == 3
    )
    np.testing.assert_allclose(logs.actions, logs.observations[:, :1], atol=1e-6)
    noisy = kerasrl.collect(rule, "Pendulum-v1", 3, random_share=0.3)
    assert (abs(noisy.actions - noisy.observations[:, :1]) > 1e-6).mean() == pytest.approx(
        0.3, abs=0.06
    )


class Counting(kerasrl.SAC):
    def train_step(self, batch):
        return super().train_step(batch) | {"logged": batch["reward"] == 77}


def marked_logs():
    logs = kerasrl.collect("random", toy("SAC"), 200)
    logs.rewards[:] = 77
    return logs


@pytest.mark.parametrize(("share", "settings"), [(0.5, {}), (0.25, {"prioritized": True})])
def test_every_batch_has_its_share_of_logs_and_the_replay_has_none(share, settings):
    agent = Counting(seed=0, hidden_units=(8,), batch_size=8, n_step=1, log_share=share, **settings)
    agent.compile(jit_compile=False)
    history = fit(agent, toy("SAC"), STEPS, logs=marked_logs(), epochs=STEPS)
    assert set(history["logged"][9:]) == {share} and len(agent.replay) == STEPS


def test_a_run_with_logs_resumes_exactly(tmp_path):
    whole, resumed, logs = (
        busy("TD3", normalize_rewards=True),
        busy("TD3", normalize_rewards=True),
        kerasrl.collect("random", "Pendulum-v1", 1),
    )
    fit(whole, "Pendulum-v1", STEPS, Checkpoint(tmp_path, 26), logs=logs)
    max(tmp_path.glob("*.zip")).unlink()
    fit(resumed, "Pendulum-v1", STEPS, Checkpoint(tmp_path), logs=logs)
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())
    with pytest.raises(TypeError, match="use `warm_start`"):
        fit(busy("PPO"), "Pendulum-v1", STEPS, logs=logs)
