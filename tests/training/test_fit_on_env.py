"""What `fit` takes, what it returns, and how a second call goes on."""

import signal

import gymnasium as gym
import keras
import numpy as np
import pytest

import kerasrl
from tests.tiny import collect, fit, flat, stored, tiny
from tests.toys.envs import At, Counter, Crash, Drift, crash


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_fit_enters_keras_once_and_returns_its_history(name, monkeypatch):
    entered, keras_fit = [], keras.Model.fit

    def counting(model, *args, **kwargs):
        entered.append(model)
        return keras_fit(model, *args, **kwargs)

    monkeypatch.setattr(keras.Model, "fit", counting)
    agent = tiny(name)
    history = agent.fit(Counter(), 100, verbose=0)
    assert entered == [agent]
    assert isinstance(history, keras.callbacks.History) and history is agent.history
    assert history.epoch == list(range(20))
    figures = history.history
    assert figures["steps"] == list(range(5, 101, 5))
    assert figures["return"] == figures["episode_length"] == [5] * 20
    assert np.isfinite(figures["loss"][-1]) and min(figures["steps_per_second"]) > 0


def test_an_epochs_figures_are_means_over_that_epoch():
    class Growing(Counter):
        def reward(self, action):
            return float(len(self.actions))

    class Numbering(kerasrl.DQN):
        def train_step(self, batch):
            odd = self.every(
                2, lambda: {"every_second": keras.ops.cast(self.clock.update, "float32")}
            )
            return {"loss": self.clock.update} | odd

    history = fit(tiny(Numbering, learning_starts=0, train_freq=1), Growing(1), 8, epochs=2)
    assert history["return"] == history["loss"] == [2.5, 6.5]
    assert history["every_second"] == [3, 7]


def test_a_second_fit_goes_on_with_replay_counters_and_optimizer():
    agent = tiny("DQN")
    fit(agent, Drift(), 18)
    first = stored(agent, "observation")
    assert fit(agent, Drift(), 22, epochs=2)["steps"] == [29, 40]
    np.testing.assert_array_equal(stored(agent, "observation")[:18], first)
    assert len(agent.replay) == 40  # the short first call did not fix its size
    assert agent.progress.updates == int(agent.optimizer["q_network"].iterations) == (40 - 8) // 4


@pytest.mark.parametrize(
    ("env", "num_envs"),
    [
        ("CartPole-v1", 2),
        (lambda: gym.make("CartPole-v1"), 2),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), None),
        (lambda: gym.make_vec("CartPole-v1", 2, "vector_entry_point"), None),
    ],
    ids=["id", "function", "sync", "native"],
)
def test_every_way_to_give_copies(env, num_envs):
    agent = collect("DQN", env, 100, num_envs=num_envs)
    assert stored(agent, "episode")[:4].tolist() == [0, 1, 0, 1]
    assert stored(agent, "terminated").any() and (stored(agent, "reward") == 1).all()


def test_fit_closes_only_the_envs_that_it_made():
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(self)

    collect("DQN", Closing(), 2)
    assert not closed
    with pytest.raises(Crash):
        collect("DQN", lambda: At(Closing(), 2, crash), 9, num_envs=3)
    assert len(closed) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": None}, "how long to train"),
        ({"steps": 0}, "`steps` must be"),
        ({"steps": 2.5}, "`steps` must be a whole number"),
        ({"epochs": 0}, "`epochs` must be"),
        ({"num_envs": 2}, "pass an id or a function"),
        ({"steps_per_epoch": 5}, "give the total `steps`, and `epochs`"),
        ({"callbacks": [keras.callbacks.TerminateOnNaN]}, "callback objects"),
        ({"validation_data": {}}, "empty dict"),
        ({"env": np.zeros(3)}, "Expected an env"),
    ],
    ids=str,
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tiny("DQN").fit(**{"env": Counter(), "steps": 10} | arguments)


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.usefixtures("default_sigint")
@pytest.mark.parametrize(
    ("event", "error", "done"),
    [
        (ctrl_c, KeyboardInterrupt, 22),
        (lambda: (ctrl_c(), ctrl_c()), KeyboardInterrupt, 21),  # a second one does not wait
        (crash, Crash, 21),
    ],
    ids=["ctrl-c", "ctrl-c twice", "env error"],
)
def test_an_interrupted_agent_is_whole_and_the_next_fit_goes_on(event, error, done):
    agent = tiny("DQN", run_eagerly=True)
    with pytest.raises(error):
        fit(agent, At(Drift(), 22, event), 100)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert agent.progress.steps == len(agent.replay) == done
    before = flat(agent.q_network)
    assert fit(agent, Drift(), 28 - done)["steps"] == [28]
    assert agent.progress.updates == 5 and (flat(agent.q_network) != before).any()


def test_summary_lists_the_networks_by_role():
    lines = []
    tiny("SAC", Drift(continuous=True)).summary(print_fn=lines.append)
    rows = {line.split()[0]: line.split() for line in "\n".join(lines).splitlines()}
    assert "50" in rows["actor"] and "98" in rows["critic"] and "1" in rows["temperature"]
