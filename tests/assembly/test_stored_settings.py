"""An agent takes from a file what it was not given."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl import heads
from kerasrl.callbacks import Callback, Checkpoint
from kerasrl.multiagent import IDDPG, MADDPG, RiskAverseMADDPG
from kerasrl.options import Recurrent
from tests.cases import toy
from tests.tiny import collect, fit, stored
from tests.toys.envs import Counter, Drift
from tests.toys.teams import two_kinds

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")
SEEN = np.random.default_rng(0).normal(size=(5, *Drift().observation_space.shape))
ODD = {"hidden_units": (5,), "activation": "tanh", "head": heads.Categorical(-3.0, 7.0, 4)}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def choice():
    return Drift(continuous=False)


@pytest.fixture
def source():
    agent = kerasrl.DQN(choice(), seed=0, learning_rate=0.5, gamma=0.5, **ODD)
    agent.save_weights("a.weights.h5")
    agent.save("a.keras")
    return agent


@pytest.mark.parametrize("file", ["a.weights.h5", "a.keras"])
def test_weights_bring_the_settings_that_they_depend_on_and_no_others(source, file, capsys):
    agent = kerasrl.DQN(choice(), head=heads.Categorical())
    agent.optimizer.learning_rate = 0.25
    agent.load_weights(file)
    np.testing.assert_array_equal(agent.q_values(SEEN), source.q_values(SEEN))
    assert agent.config == kerasrl.DQN(**ODD).config
    assert agent.optimizer.learning_rate.numpy() == 0.25
    assert "`hidden_units=(5,)`" in capsys.readouterr().out


def test_a_given_setting_wins_over_the_files(source):
    agent = kerasrl.DQN(choice(), activation="relu")
    with pytest.warns(UserWarning, match="activation was tanh and is now relu"):
        agent.load_weights("a.weights.h5")
    assert (agent.config.activation, agent.config.hidden_units) == ("relu", (5,))


def test_weights_that_do_not_fit_leave_the_settings_and_networks_too(source):
    agent = kerasrl.DQN(choice(), hidden_units=(6,))
    config, weights, before = agent.config, agent.weights, agent.q_values(SEEN)
    with pytest.raises(ValueError, match="do not fit"):
        agent.load_weights("a.weights.h5")
    assert agent.config is config and list(map(id, agent.weights)) == list(map(id, weights))
    np.testing.assert_array_equal(agent.q_values(SEEN), before)
    agent.save("kept.keras")
    np.testing.assert_array_equal(kerasrl.load("kept.keras").q_values(SEEN), before)


def test_another_algorithms_weights_do_not_turn_one_into_the_other():
    MADDPG(toy("MADDPG")).save_weights("a.weights.h5")
    team = kerasrl.multiagent.M3DDPG(toy("MADDPG"))
    team.load_weights("a.weights.h5")
    assert team.config == kerasrl.multiagent.M3DDPG().config


def test_the_replay_outlives_new_networks_and_gains_their_columns():
    kerasrl.DQN(Counter(), hidden_units=(8,), normalize_rewards=True).save_weights("a.weights.h5")
    agent, direct = (
        collect("DQN", Counter(), 12, **more) for more in ({}, {"normalize_rewards": True})
    )
    agent.load_weights("a.weights.h5")
    assert agent.replay.columns == direct.replay.columns
    for name in direct.replay.columns:
        np.testing.assert_allclose(stored(agent, name), stored(direct, name), rtol=1e-6)


def test_a_replay_that_cannot_be_kept_is_not_dropped():
    kerasrl.DQN(Counter(), hidden_units=(8,), recurrent=Recurrent(units=2)).save("a.keras")
    agent = collect("DQN", Counter(), 12)
    with pytest.raises(ValueError, match="replay buffer holds 12 steps"):
        agent.load_weights("a.keras")
    assert len(agent.replay) == 12 and not agent.state_size


def test_the_networks_cannot_change_within_a_fit(source):
    agent = kerasrl.DQN()
    load = keras.callbacks.LambdaCallback(on_train_begin=lambda _: agent.load_weights("a.keras"))
    with pytest.raises(RuntimeError, match="before `fit`"):
        fit(agent, choice(), 2, load)


def test_an_encoder_comes_from_the_file_and_one_that_keras_cannot_write_is_given_again():
    class Scaling(keras.Layer):
        def __init__(self, by):
            super().__init__()
            self.by = by

        def call(self, x):
            return x * self.by.sum()

    dense = keras.Sequential([keras.layers.Dense(3)])
    for encoder, again in (dense, {}), (Scaling(np.ones(2)), {"encoder": Scaling(np.ones(2))}):
        source, agent = kerasrl.DQN(choice(), encoder=encoder), kerasrl.DQN(choice(), **again)
        source.save_weights("a.weights.h5")
        agent.load_weights("a.weights.h5")
        np.testing.assert_array_equal(agent.q_values(SEEN), source.q_values(SEEN))


def test_a_newer_weights_file_is_refused(source):
    with h5py.File("a.weights.h5", "r+") as file:
        del file["vars/record"]
        file["vars/record"] = np.frombuffer(b'{"format_version": 99}', np.uint8)
    with pytest.raises(ValueError, match="version 99.*Upgrade"):
        source.load_weights("a.weights.h5")


def test_a_file_holds_what_a_preset_and_a_switch_stand_for():
    RiskAverseMADDPG(toy("MADDPG"), prioritized=True).save("a.keras")
    config = json.loads(zipfile.ZipFile("a.keras").read("config.json"))["config"]
    assert '"penalty": 0.1' in json.dumps(config["preset"])
    assert config["prioritized"]["config"]["alpha"] == 0.6


def test_a_groups_gamma_is_the_teams_unless_it_was_given():
    name = two_kinds().possible_agents[0]
    for group, before, after in (IDDPG(), 0.5, 0.7), (IDDPG(gamma=0.95), 0.95, 0.95):
        team = MADDPG(two_kinds(), gamma=0.5, hidden_units=(2,), groups={name: group})
        team.save("a.keras")
        assert team.config.gamma_for(name) == before
        assert kerasrl.load("a.keras", gamma=0.7, n_step=1).config.gamma_for(name) == after


def test_a_resume_takes_every_setting_that_was_left_out():
    first = kerasrl.DQN(seed=4, num_envs=2, gamma=0.5, max_grad_norm=3.0, **ODD)
    fit(first, choice, 4, Checkpoint("run"))
    agent = kerasrl.DQN(choice, gamma=0.5)
    assert fit(agent, choice, 4, Checkpoint("run"))["steps"] == [4]
    assert agent.config == first.config and agent.config.given == ("gamma",)


def test_a_resume_that_is_refused_leaves_the_agent_as_it_was():
    fit(kerasrl.DQN(**ODD), choice, 2, Checkpoint("run"))
    other = choice()
    other.action_space = spaces.Discrete(9)
    for agent, env in (kerasrl.DQN(other), other), (kerasrl.DQN(gamma=0.1), choice):
        config, was_built = agent.config, agent.built
        with pytest.raises(ValueError, match="another run"):
            fit(agent, env, 2, Checkpoint("run"))
        assert agent.config is config and agent.built == was_built


class Counting(Callback):
    interval, calls = 1, 0

    def __init__(self, by=1):
        super().__init__()
        self.by = by

    def on_interval(self, steps):
        self.calls += self.by

    def get_state(self):
        return {"calls": np.array([self.calls])}

    def set_state(self, state):
        (self.calls,) = state["calls"]


def test_a_checkpoint_keeps_the_state_of_a_users_callbacks():
    for steps in (3, 5):
        ones, tens = Counting(), Counting(10)
        fit(kerasrl.DQN(hidden_units=(2,)), choice, steps, Checkpoint("run"), ones, tens)
    assert (ones.calls, tens.calls) == (5, 50)
    with pytest.raises(ValueError, match="Give `fit` a `Counting` callback again"):
        fit(kerasrl.DQN(), choice, 6, Checkpoint("run"))
