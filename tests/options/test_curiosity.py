"""RND and ICM."""

import numpy as np
import pytest

from kerasrl.envs import Corridor
from kerasrl.options import ICM, RND
from tests.tiny import busy, collect, fit, prepared, stored, transitions
from tests.toys.envs import Stamped


@pytest.fixture(scope="module", params=[RND, ICM])
def curious(request):
    returns = {"n_step": 2, "n_step_decay": None, "gamma": 0.5, "normalize_rewards": False}
    agent = busy("DQN", curiosity=request.param(weight=0.5), train_freq=16, **returns)
    return agent, fit(agent, lambda: Stamped(4), 1600, epochs=4)


def test_returns_are_the_envs_own_and_the_bonus_is_logged_apart(curious):
    agent, logs = curious
    assert logs["return"] == [4, 4, 4, 4]
    assert (stored(agent, "reward") == 1).all()
    assert logs["bonus"][0] > 2 * logs["bonus"][-1] > 0


def test_the_bonus_is_summed_over_n_steps_and_added_to_the_reward(curious):
    agent, _ = curious
    bonus = stored(agent, "bonus")
    assert bonus[:2].all()
    reward = prepared(agent, transitions(agent)).reward.numpy()[0]
    assert reward == pytest.approx(1.5 + bonus[0] + 0.5 * bonus[1], abs=1e-6)


@pytest.mark.parametrize(("progress", "share"), [(0.5, 1), (0.65, 0.5), (0.8, 0)])
def test_the_bonus_fades_out_before_the_run_ends(curious, progress, share):
    agent, _ = curious
    rows = transitions(agent)
    with agent.clock.at(np.zeros(2, np.int32), progress=progress):
        added = prepared(agent, rows).reward.numpy() - rows["reward"]
    assert added == pytest.approx(share * rows["bonus"], abs=1e-5)


def test_a_distant_row_scores_far_higher_whatever_its_batch(curious):
    agent, _ = curious
    model, slots = agent.extensions[0], np.arange(100, 164)
    near = model.surprise(agent.replay, slots)
    agent.replay.write("next_observation", slots[:1], [[3.0, 20.0]])
    found = model.surprise(agent.replay, slots)
    assert found[0] > 10 * near.mean()
    np.testing.assert_allclose(found[1:], near[1:], rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(model.surprise(agent.replay, slots[:1]), found[:1], rtol=1e-4)


def test_old_rows_lose_their_bonus_as_they_become_familiar():
    agent = busy("DQN", curiosity=RND(), train_freq=16)
    fit(agent, Corridor, 32)
    early = stored(agent, "bonus")[:16].mean()
    fit(agent, Corridor, 1600)
    assert stored(agent, "bonus")[:16].mean() < early / 2  # without rescoring they would be equal


@pytest.mark.parametrize(("found", "share"), [(0, 1), (2, 1 / 4), (20, 0)])
def test_a_bonus_until_rewarded_is_centred_and_halves_with_each_reward(found, share):
    agent = collect("DQN", Stamped(4), 64, curiosity=RND(0.5, until_rewarded=True), n_step=1)
    slots = np.arange(64)
    agent.replay.write("reward", slots, slots < found)
    agent.update_statistics(slots)
    rows = transitions(agent)
    added = prepared(agent, rows).reward - agent.scaled(rows["reward"])
    assert rows["bonus"].mean() == pytest.approx(0, abs=1e-5) and rows["bonus"].any() == bool(share)
    assert added.numpy() == pytest.approx(share * rows["bonus"], abs=1e-5)
