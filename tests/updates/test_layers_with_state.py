"""BatchNormalization and Dropout in a user's encoder."""

import keras
import numpy as np
import pytest

from tests.tiny import drift_for, fit, flat, tiny

OBSERVATIONS = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)


@pytest.fixture(scope="module", params=["DQN", "TD3", "PPO"])
def trained(request):
    name = request.param
    norm = keras.layers.BatchNormalization(momentum=0.5)
    dense = keras.layers.Dense(8, kernel_initializer=keras.initializers.GlorotUniform(0))
    encoder = keras.Sequential([dense, norm, keras.layers.Dropout(0.5, seed=0)])
    agent = tiny(name, encoder=encoder, **({} if name == "PPO" else {"tau": 1.0}))
    fit(agent, drift_for(name), 32)
    return agent, norm, drift_for(name)


def test_training_moves_the_statistics_and_targets_carry_them(trained):
    agent, norm, _ = trained
    assert np.abs(norm.moving_mean.numpy()).max() > 0.01
    for target in agent.targets:
        copies = {id(online): copy for online, copy in target.pairs()}
        for statistic in (norm.moving_mean, norm.moving_variance):
            np.testing.assert_array_equal(copies[id(statistic)], statistic)


def test_acting_is_deterministic_and_changes_nothing(trained):
    agent, _, env = trained
    before = flat(agent.variables)  # with Dropout's seed
    together = agent.act(OBSERVATIONS)
    np.testing.assert_array_equal(agent.act(OBSERVATIONS), together)
    # Batch statistics would make an action depend on the other rows.
    np.testing.assert_allclose([agent.act(row) for row in OBSERVATIONS], together, atol=1e-5)
    assert agent.evaluate(env, 2) == agent.evaluate(env, 2)
    agent.evaluate(env, 2, deterministic=False)
    np.testing.assert_array_equal(flat(agent.variables), before)


def test_a_target_runs_on_its_own_statistics():
    norm = keras.layers.BatchNormalization()
    agent = tiny("DQN", drift_for("DQN"), encoder=keras.Sequential([norm]))
    before = agent.target_network(OBSERVATIONS).numpy()
    norm.moving_mean.assign([4.0, 4.0, 4.0])
    np.testing.assert_array_equal(agent.target_network(OBSERVATIONS), before)
    agent.target_network.move(0.25)
    norm.moving_mean.assign([1.0, 1.0, 1.0])
    after = agent.target_network(OBSERVATIONS).numpy()
    np.testing.assert_allclose(after, agent.q_network(OBSERVATIONS), atol=1e-6)
    assert not np.allclose(after, before)
