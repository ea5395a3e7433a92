"""Running statistics belong to the agent: only training moves them, and they travel with it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.callbacks import Checkpoint
from kerasrl.networks.normalizer import Normalizer
from tests.tiny import collect, fit, flat, prepared, stored, tiny, transitions
from tests.toys.envs import Counter, Sampler
from tests.toys.spaces import box


class FarFromZero(Counter):
    """Observations near 1,000 with a constant column, and a reward of 100."""

    def __init__(self):
        super().__init__(action_space=box())

    def observe(self, episode, t):
        return np.float32([1000 + t, 1000 - 0.01 * t, 7])

    def reward(self, action):
        return 100.0


OBSERVATIONS = np.stack([FarFromZero().observe(0, t) for t in range(5)])


def new_agent(env=None):
    return tiny("DDPG", env, normalize_rewards=True, gamma=0.5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    agent, directory = new_agent(), tmp_path_factory.mktemp("run")
    history = fit(agent, FarFromZero(), 20, Checkpoint(directory), validation_data=FarFromZero)
    return agent, history, directory


def test_networks_see_standardised_observations_and_scaled_rewards(run):
    agent = run[0]
    batch = prepared(agent, transitions(agent))
    np.testing.assert_allclose(np.mean(batch.observation, 0), 0, atol=0.01)
    np.testing.assert_allclose(np.std(batch.observation, 0), [1, 1, 0], atol=0.01)
    np.testing.assert_allclose(batch.reward, 2.5, 1e-5)  # the return, 200, becomes 5


def test_what_is_logged_and_stored_is_raw(run):
    agent, history, _ = run
    assert history["return"] == history["val_return"] == [500]
    np.testing.assert_array_equal(stored(agent, "observation")[:5], OBSERVATIONS)
    np.testing.assert_array_equal(stored(agent, "reward"), 100)


def test_live_evaluated_restored_reloaded_and_exported_actions_agree(run, tmp_path):
    agent, _, directory = run
    live = np.stack([agent.act(row) for row in OBSERVATIONS])
    assert np.ptp(live) > 0.01  # without statistics, all five rows would be clipped to one
    env, restored, resumed = FarFromZero(), new_agent(FarFromZero()), new_agent()
    agent.evaluate(env, 1)
    agent.save_weights(tmp_path / "agent.weights.h5")
    restored.load_weights(tmp_path / "agent.weights.h5")
    fit(resumed, FarFromZero(), 20, Checkpoint(directory))
    agent.save(tmp_path / "agent.keras")
    agent.export(tmp_path / "policy")
    others = {
        "predicted": agent.predict(OBSERVATIONS),
        "evaluated": env.actions,
        "restored": restored.predict(OBSERVATIONS),
        "resumed": resumed.predict(OBSERVATIONS),
        "reloaded": keras.saving.load_model(tmp_path / "agent.keras").predict(OBSERVATIONS),
        "exported": tf.saved_model.load(tmp_path / "policy").serve(OBSERVATIONS),
    }
    for name, actions in others.items():
        np.testing.assert_allclose(actions, live, atol=1e-5, err_msg=name)


def test_only_training_moves_the_statistics(run):
    agent = run[0]
    moments = agent.preprocessor.normalizers["observation"].moments
    assert moments.numpy()[0].tolist() == [20] * 3  # validation added 50 steps, and no row
    before = flat(agent)
    agent.act(OBSERVATIONS[0] * 2, deterministic=False)
    agent.predict(OBSERVATIONS * 2)
    agent.evaluate(FarFromZero(), 2, deterministic=False)
    np.testing.assert_array_equal(flat(agent), before)


def test_statistics_taken_in_pieces_equal_those_of_the_whole():
    rows = np.random.default_rng(0).normal(1000, [0.01, 5], (100, 2)).astype(np.float32)
    normalizer = Normalizer((2,))
    for piece in np.split(rows, [1, 1, 3, 60]):
        normalizer.observe(piece)
    exact = [[100, 100], rows.mean(0, np.float64), rows.var(0, np.float64)]
    np.testing.assert_allclose(normalizer.moments.numpy(), exact, rtol=1e-8)


def test_the_count_goes_on_past_two_to_the_31():
    normalizer = Normalizer(())
    normalizer.moments.assign([2.0**31, 1000, 4])
    normalizer.observe(np.float32([1000 + 2**10]))
    count, mean, _ = normalizer.moments.numpy()
    assert count == 2**31 + 1
    assert mean - 1000 == pytest.approx(2**-21, rel=1e-3)
    assert float(normalizer.standardize(tf.constant(1002.0))) == pytest.approx(1, rel=1e-3)


GRID = spaces.Box(0, 255, (6, 7, 3), np.uint8)
FAR = box(100.0, 200.0)
KEYED = spaces.Dict({"grid": GRID, "arm": spaces.Dict(angle=FAR, speed=FAR), 7: FAR})


@pytest.mark.parametrize(
    ("settings", "standardised"),
    [
        ({}, ["arm/angle", "arm/speed", "7"]),
        ({"normalize_observations": ["arm"]}, ["arm/angle", "arm/speed"]),
        ({"normalize_observations": ["arm/speed", 7, "grid"]}, ["grid", "arm/speed", "7"]),
        ({"smallest_image": 7}, ["grid", "arm/angle", "arm/speed", "7"]),
    ],
)
def test_observations_are_standardised_by_key(settings, standardised, tmp_path):
    agent = collect("DQN", Sampler(KEYED, spaces.Discrete(2)), 30, **settings)
    agent.update_statistics(agent.replay.latest(30))
    agent.save(tmp_path / "agent.keras")
    for each in (agent, keras.saving.load_model(tmp_path / "agent.keras")):
        seen = prepared(each, transitions(agent)).observation
        leaves = {"grid": seen["grid"], "7": seen[7]}
        leaves |= {f"arm/{key}": value for key, value in seen["arm"].items()}
        assert {key for key, x in leaves.items() if abs(np.mean(x)) < 1e-4} == set(standardised)
        assert bool(each.q_network.encoder.cnns) == ("smallest_image" not in settings)


def test_a_key_that_is_no_box_is_refused():
    with pytest.raises(ValueError, match=r"names 'leg'.*'arm/angle'"):
        tiny("DQN", Sampler(KEYED, spaces.Discrete(2)), normalize_observations=["leg"])
