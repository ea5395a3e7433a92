"""`compile` is optional, and honoured."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.schedules import Linear
from tests.marks import slow_except
from tests.tiny import at_epoch_end, collect, drift_for, fit, flat, tiny, transitions
from tests.toys.envs import Counter, Drift


def moved(agent, *networks):
    """How far one update moves the weights of each network."""
    before = [flat(network) for network in networks]
    agent.train_on_batch(transitions(agent))
    return [flat(network) - start for network, start in zip(networks, before, strict=True)]


@pytest.fixture
def ddpg():
    return collect("DDPG", Drift(continuous=True), 8)


def test_each_role_may_have_its_own_optimizer(ddpg):
    roles = {"actor": keras.optimizers.SGD(0.0), "critic": keras.optimizers.Lion(0.25)}
    ddpg.compile(roles, run_eagerly=True)
    actor, critic = moved(ddpg, ddpg.actor, ddpg.critic)
    assert not actor.any()
    assert np.abs(critic).max() == pytest.approx(0.25)  # Lion steps by its rate


def test_one_optimizer_is_copied_for_each_role(ddpg):
    ddpg.compile(keras.optimizers.Lion(0.25), run_eagerly=True)
    for change in moved(ddpg, ddpg.actor, ddpg.critic):
        assert np.abs(change).max() == pytest.approx(0.25)
    assert [int(ddpg.optimizer[role].iterations) for role in ("actor", "critic")] == [1, 1]


def test_a_name_keeps_the_rates_and_decays_of_the_settings():
    agent = kerasrl.DDPG(learning_rate=0.5, critic_learning_rate=0.25, critic_weight_decay=0.125)
    agent.compile({"critic": "rmsprop"})  # before the networks exist
    agent.evaluate(Drift(continuous=True), 1)
    actor, critic = agent.optimizer["actor"], agent.optimizer["critic"]
    assert "Adam" in type(actor).__name__ and isinstance(critic, keras.optimizers.RMSprop)
    assert (float(actor.learning_rate), actor.weight_decay) == (0.5, None)
    assert (float(critic.learning_rate), critic.weight_decay) == (0.25, 0.125)


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_the_default_optimizer_takes_the_steps_of_keras_adam(decay):
    ours, stock = (collect("DQN", Drift(), 8, learning_rate=0.01, weight_decay=decay) for _ in "ab")
    stock.compile(keras.optimizers.Adam(0.01, weight_decay=decay or None), run_eagerly=True)
    for _ in range(4):
        expected = moved(stock, stock.q_network)
        np.testing.assert_allclose(moved(ours, ours.q_network), expected, atol=1e-6)
    assert np.abs(expected).max() > 0.005


def test_max_grad_norm_holds_with_any_optimizer():
    agent = collect("DQN", Counter(), 8, max_grad_norm=0.01)
    agent.compile(keras.optimizers.SGD(1.0), run_eagerly=True)
    assert np.linalg.norm(moved(agent, agent.q_network)) == pytest.approx(0.01, rel=1e-3)


def test_a_keras_schedule_counts_updates():
    agent = collect("DQN", Counter(), 8)
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([1], [0.1, 0.0])
    agent.compile(schedule, jit_compile=False)
    assert [moved(agent, agent.q_network)[0].any() for _ in range(3)] == [True, True, False]


def test_a_kerasrl_schedule_follows_the_steps():
    agent, rates = tiny("DQN", learning_rate=Linear(1e-2, 0.0), learning_starts=0), []
    watch = at_epoch_end(lambda *_: rates.append(float(agent.optimizer.learning_rate)))
    fit(agent, Counter(), 16, watch, epochs=4)
    assert rates == pytest.approx([1e-2, 0.75e-2, 0.5e-2, 0.25e-2])


@pytest.mark.parametrize("name", slow_except(["DQN", "TD3", "SAC", "PPO"], ["TD3", "PPO"]))
def test_an_eager_run_equals_a_compiled_one(name):
    settings = {} if name == "PPO" else {"prioritized": True, "train_freq": 4, "gradient_steps": 2}
    modes = [{"run_eagerly": True}, {}]
    if name in ("DQN", "PPO"):  # XLA draws other noise, and these updates draw none
        modes.append({"jit_compile": True})
    eager, *others = agents = [tiny(name, **mode, **settings) for mode in modes]
    expected, *histories = [fit(agent, drift_for(name), 16) for agent in agents]
    del expected["steps_per_second"]
    for agent, history in zip(others, histories, strict=True):
        assert agent.progress.updates == eager.progress.updates == 4
        np.testing.assert_allclose(flat(agent), flat(eager), atol=2e-5)
        for figure, values in expected.items():
            np.testing.assert_allclose(history[figure], values, 1e-3, 1e-5, err_msg=figure)


def test_compiling_again_takes_effect():
    eager = []

    class Watched(kerasrl.DQN):
        def train_step(self, batch):
            eager.append(tf.executing_eagerly())
            return super().train_step(batch)

    agent = tiny(Watched)
    fit(agent, Counter(), 16)
    assert eager == [False]
    agent.compile(run_eagerly=True)
    fit(agent, Counter(), 8)
    assert eager.count(True) == 2


@pytest.mark.parametrize("jit_compile", [True, False])
def test_jit_compile_decides_whether_xla_runs_the_update(jit_compile):
    class NotForXla(kerasrl.callbacks.Callback):
        def on_update_end(self, update):
            tf.numpy_function(seen.append, [update], [])

    agent, seen = tiny("DQN", jit_compile=jit_compile), []
    if jit_compile:
        with pytest.raises(tf.errors.InvalidArgumentError, match="XLA"):
            fit(agent, Counter(), 16, NotForXla())
    else:
        fit(agent, Counter(), 16, NotForXla())
        assert seen == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizer": {"actr": "adam"}}, "Did you mean 'actor'"),
        ({"optimizer": 0.001}, "must be a Keras optimizer"),
        ({"jit_compile": "yes"}, "`jit_compile` must be"),
    ],
)
def test_bad_arguments_are_refused(ddpg, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ddpg.compile(**arguments)
