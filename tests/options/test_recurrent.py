"""Agents with memory: their windows, their state, and their exports."""

import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.envs import Recall
from kerasrl.options import Recurrent
from tests.cases import toy
from tests.files import exported
from tests.tiny import busy, fit, fit_in_vain, prepared, stored
from tests.toys.envs import Stamped


def test_a_window_stays_in_its_episode_and_burns_in_unless_it_starts_one():
    returns = {"n_step": 2, "n_step_decay": None, "gamma": 0.5}
    agent = busy("DQN", recurrent=Recurrent("gru", units=4, length=2, burn_in=2), **returns)
    fit(agent, lambda: Stamped(7), 42, num_envs=3)
    batch = agent.replay.sample(400)
    episode, time = np.moveaxis(batch["observation"], -1, 0)  # [B, 6]
    assert (episode == episode[:, :1]).all()
    starts = time[:, 0].astype(int)
    assert set(starts) == {0, 1, 2, 3, 4}
    for start, weight in zip(starts, batch["weight"], strict=True):
        expected = [(start == 0 or step >= 2) and start + step < 7 for step in range(4)]
        assert (weight > 0).tolist() == expected
    learned, now = batch["weight"] > 0, time[:, :4]
    then = np.take_along_axis(time, batch["next_position"].astype(int), 1)
    np.testing.assert_array_equal(then[learned], np.minimum(now + 2, 7)[learned])
    np.testing.assert_array_equal(batch["discount"][learned], 0.5 ** (then - now)[learned])
    np.testing.assert_allclose(batch["weight"].mean(), 1, rtol=1e-5)


def test_a_mingru_draws_no_rows_for_the_burn_in():
    returns = {"n_step": 2, "n_step_decay": None, "gamma": 0.5}
    agent = busy("DQN", recurrent=Recurrent(units=4, length=2, burn_in=2), **returns)
    fit(agent, lambda: Stamped(7), 42, num_envs=3)
    batch = agent.replay.sample(400)
    episode, time = np.moveaxis(batch["observation"], -1, 0)  # [B, 6]
    assert (episode == episode[:, :1]).all()
    starts = time[:, 0].astype(int)
    assert set(starts) == {0, 1, 2, 3, 4}
    at, learned = batch["position"].astype(int), batch["weight"] > 0
    assert (at[starts > 0] == [2, 3]).all()
    assert (learned == (starts[:, None] + at < 7)).all()
    # Two rows stand for the four of a window that starts an episode.
    assert {tuple(pair) for pair in at[starts == 0]} == {(0, 1), (1, 2), (2, 3), (3, 0)}
    assert (batch["weight"][starts == 0] == 2 * batch["weight"][starts == 1][0]).all()
    now = np.take_along_axis(time, at, 1)
    then = np.take_along_axis(time, batch["next_position"].astype(int), 1)
    np.testing.assert_array_equal(then[learned], np.minimum(now + 2, 7)[learned])
    np.testing.assert_array_equal(batch["discount"][learned], 0.5 ** (then - now)[learned])
    np.testing.assert_allclose(batch["weight"].mean(), 1, rtol=1e-5)


@pytest.mark.parametrize("cell", ["mingru", "gru", "lstm"])
def test_training_sees_the_policy_that_acting_does(cell):
    """Windows, from their stored states, give what stepping through each episode gives."""
    memory = Recurrent(cell, units=4, length=2, burn_in=1)
    agent = busy("PPO", recurrent=memory, rollout_steps=99, normalize_observations=False)
    fit_in_vain(agent, lambda: Stamped(7, continuous=True), 28, num_envs=2)
    assert not stored(agent, "state")[stored(agent, "time") == 0].any()
    assert stored(agent, "state")[stored(agent, "time") > 0].all()

    rows = agent.replay.in_order()
    batch = prepared(agent, rows)
    real = rows["weight"].ravel() > 0
    trained = agent.actor.policy(batch.observation, None).mode().numpy()[real]
    acted, forgetful = [], []
    seen, played = rows["observation"][:, :-1].reshape(-1, 2), rows["action"].ravel().clip(-1, 1)
    for observation, sampled in zip(seen[real], played[real], strict=True):
        state = agent.initial_state() if observation[1] == 0 else state  # noqa: F821
        action, state = agent.act(observation, state)
        state = np.append(state[:-1], sampled) if cell == "mingru" else state
        acted.append(action)
        forgetful.append(agent.act(observation, agent.initial_state())[0])
    np.testing.assert_allclose(trained, acted, atol=1e-6)
    assert np.abs(trained - forgetful).max() > 1e-4


def test_windows_leave_advantages_as_they_are():
    agent = busy(
        "A2C", recurrent=Recurrent(length=3, burn_in=0), rollout_steps=99, critic="none", gamma=0.5
    )
    fit_in_vain(agent, Stamped(4), 6)
    rows = agent.replay.annotated()
    np.testing.assert_allclose(rows["advantage"][rows["weight"] > 0], [1.875, 1.75, 1.5, 1, 1.5, 1])


@pytest.fixture(scope="module")
def taught():
    agent = kerasrl.DQN(seed=0, recurrent=True)
    fit(agent, Recall, 3000)
    return agent


def test_memory_solves_what_its_absence_cannot(taught):
    control = kerasrl.DQN(seed=0)
    fit(control, Recall, 3000)
    assert taught.evaluate(Recall, 100, num_envs=4)["success_rate"] > 0.95
    assert control.evaluate(Recall, 100)["success_rate"] < 0.65


def test_the_export_carries_the_state(taught, tmp_path):
    policy = exported(taught, tmp_path)
    state = policy.initial_state(2)
    for observation in ([[-1, 0], [1, 0]], *[[[0, 0]] * 2] * 3, [[0, 1]] * 2):
        result = policy.serve(np.array(observation, np.float32), state)
        state = result["state"]
    assert result["action"].numpy().tolist() == [0, 1]


def test_a_missing_or_needless_state_is_explained(taught):
    with pytest.raises(ValueError, match="initial_state"):
        taught.act(np.zeros(2))
    with pytest.raises(ValueError, match="has a recurrent state"):
        taught.predict(np.zeros((3, 2)))
    plain = busy("DQN", Recall())
    assert plain.initial_state() is None
    with pytest.raises(ValueError, match="no recurrent state"):
        plain.act(np.zeros(2), np.zeros(4))


def test_ppg_with_memory_records_the_policy_of_each_step_in_its_windows():
    memory = Recurrent(units=2, length=2, burn_in=0)
    settings = {"share_encoder": True, "policy_iterations": 1, "learning_rate": 0.0}
    env = toy("PPG", action_space=spaces.Discrete(2))
    agent = busy("PPG", env, recurrent=memory, run_eagerly=True, **settings)
    for weight in agent.actor.trainable_weights:  # so that the policy differs from step to step
        weight.assign(np.random.default_rng(0).normal(size=weight.shape))
    assert fit(agent, env, 16)["auxiliary_kl"] == pytest.approx([0], abs=1e-6)
