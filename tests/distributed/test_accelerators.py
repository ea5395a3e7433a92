"""What a GPU needs, checked on the CPU."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.policies.numpy_graph import NumpyGraph
from tests.cases import ALGORITHMS, observations, toy
from tests.distributed.contract import CASES, IMAGE, keep_contract
from tests.files import reloaded
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fixed_batch

QUICK = ("Rainbow", "TD3", "PPO")
EVERY = slow_except(ALGORITHMS, QUICK)


@pytest.fixture
def mixed(request):
    keras.config.set_dtype_policy(getattr(request, "param", "mixed_float16"))
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_on_two_devices(marks):
    checks = Path(__file__).with_name("two_devices.py")
    command = [sys.executable, "-m", "pytest", "-q", "-m", marks, checks]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-6000:]


@pytest.mark.parametrize("case", slow_except(CASES, (*QUICK, "DQN with a memory of images")))
def test_the_contract_holds_under_xla_with_no_int32_variable(case, tmp_path):
    agent = keep_contract(case, tmp_path, jit_compile=True)  # which refuses any call to the host
    assert agent.jit_compile
    variables = [*agent.variables, *agent.optimizer.all_variables()]
    assert [v.path for v in variables if v.value.dtype == tf.int32] == []


class Peeking(kerasrl.DQN):
    def train_step(self, batch):
        peeked = tf.numpy_function(np.mean, [batch.reward], tf.float32)
        return super().train_step(batch) | {"peeked": peeked}


def test_xla_that_was_our_choice_gives_way_to_the_graph_and_says_so_once():
    agent, plain = (Peeking(seed=0, learning_starts=8, train_freq=4) for _ in range(2))
    plain.compile(jit_compile=False)
    with pytest.warns(UserWarning, match="XLA cannot compile") as said:
        for each in (agent, plain):
            each.fit(toy("DQN"), STEPS, verbose=0)
            each.train_on_batch(each.replay.sample(4))
    assert sum("XLA" in str(each.message) for each in said) == 1
    np.testing.assert_equal(agent.get_weights(), plain.get_weights())


def test_control_a_host_round_trip_does_not_compile():
    agent = Peeking(learning_starts=8)
    agent.compile(jit_compile=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        agent.fit(toy("DQN"), STEPS, verbose=0)


@pytest.mark.parametrize("name", EVERY)
def test_mixed_precision_trains_saves_and_exports(name, mixed, tmp_path):
    agent, env = busy(name), toy(name)
    keras.config.set_dtype_policy("float32")  # the policy at construction is what counts
    history = agent.fit(env, STEPS, epochs=1, verbose=0)
    assert np.isfinite(history.history["loss"][-1]) and agent.is_finite()
    assert {weight.dtype for weight in agent.weights} <= {"float32", "float64"}
    loaded, seen = reloaded(agent, tmp_path), observations(env, 3)
    assert all(isinstance(o, keras.optimizers.LossScaleOptimizer) for o in loaded.optimizer.inner)
    agent.export(tmp_path / "policy")
    if not agent.state_size:
        tf.nest.map_structure(np.testing.assert_array_equal, loaded.act(seen), agent.act(seen))


@pytest.mark.parametrize("mixed", ["mixed_float16", "mixed_bfloat16"], indirect=True)
def test_mixed_precision_trains_in_half_and_acts_in_float32(mixed):
    half, env = keras.config.dtype_policy().compute_dtype, toy("SAC", IMAGE)
    agent = busy("SAC")
    keras.config.set_dtype_policy("float32")
    agent.fit(env, STEPS, epochs=1, verbose=0)
    assert agent.is_finite() and agent.actor.head.compute_dtype == half
    plain, seen = busy("SAC", env), observations(env, 3)
    plain.set_weights(agent.get_weights())
    for asked in (seen, seen[0]):
        np.testing.assert_array_equal(agent.act(asked), plain.act(asked))
    assert type(agent.policy.runner("best", 1)) is NumpyGraph


def moved_by_tiny_loss(agent, batch):
    before = agent.q_network.head.kernels[0].numpy()
    agent.train_on_batch(batch | {"weight": np.full(8, 1e-8, np.float32)})
    return np.abs(agent.q_network.head.kernels[0].numpy() - before).max()


def test_loss_scaling_keeps_gradients_that_float16_would_lose(mixed):
    sgd = keras.optimizers.SGD
    agent = busy("DQN", learning_starts=100, optimizer=sgd(1e6))
    with pytest.warns(match="Nothing has been learned"):
        agent.fit(toy("DQN"), STEPS, verbose=0)
    batch = fixed_batch(agent)
    assert agent.q_network.head.compute_dtype == "float16"
    assert moved_by_tiny_loss(agent, batch) > 1e-4
    agent.compile(keras.optimizers.LossScaleOptimizer(sgd(1e6), 1.0), jit_compile=False)
    assert moved_by_tiny_loss(agent, batch) == 0  # the control


def test_an_overflow_skips_the_step_and_halves_the_scale(mixed):
    agent = busy("DQN", max_grad_norm=1.0)
    agent.fit(toy("DQN"), STEPS, verbose=0)
    before, scale = agent.q_network.get_weights(), agent.optimizer["q_network"].scale_loss(1.0)
    agent.train_on_batch(fixed_batch(agent) | {"weight": np.full(8, 1e9, np.float32)})
    tf.nest.map_structure(np.testing.assert_array_equal, agent.q_network.get_weights(), before)
    assert agent.optimizer["q_network"].scale_loss(1.0) == scale / 2


def test_values_beyond_float16_reach_the_target(mixed):
    agent = busy("DQN", toy("DQN"), dueling=False)
    agent.q_network.head.kernels[-1].assign(np.zeros((8, 3)))
    agent.q_network.head.biases[-1].assign([100_001.0] * 3)
    agent.target_network.move(1.0)
    assert agent.target_network(tf.ones((1, 3))).numpy().ravel().tolist() == [100_001.0] * 3
