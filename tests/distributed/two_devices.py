"""Checks that need two logical CPU devices, which a process must ask for before anything else."""

import tempfile
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

import kerasrl  # noqa: E402
from kerasrl.base import devices, replicas  # noqa: E402
from kerasrl.callbacks import Checkpoint  # noqa: E402
from kerasrl.multiagent.networks import member_mean  # noqa: E402
from tests.cases import toy  # noqa: E402
from tests.distributed.contract import CASES, keep_contract  # noqa: E402
from tests.multiagent.parts.test_together import STACKS  # noqa: E402
from tests.tiny import STEPS, busy, fixed_batch  # noqa: E402

STRATEGY = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def gap_after_one_update(name, optimizer, **settings):
    """The largest difference between the devices' weights and those from one device."""
    single = busy(name, optimizer=optimizer(), **settings)
    single.fit(toy(name), STEPS, epochs=1, verbose=0)
    rows = fixed_batch(single)
    batch = {key: value[:8] for key, value in rows.items()}
    batch["weight"] = np.linspace(0.2, 1.8, 8, dtype=np.float32)  # so that the halves differ
    with STRATEGY.scope():
        mirrored = busy(name, toy(name), optimizer=optimizer(), **settings)
    single.compile(optimizer(), jit_compile=False)
    before = single.get_weights()
    mirrored.set_weights(before)
    losses = [agent.train_on_batch(batch)["loss"] for agent in (single, mirrored)]
    assert (
        max(np.abs(a - b).max() for a, b in zip(before, single.get_weights(), strict=True)) > 5e-4
    )
    return max(
        abs(losses[0] - losses[1]),
        *(
            np.abs(expected - copy.numpy()).max()
            for expected, weight in zip(single.get_weights(), mirrored.weights, strict=True)
            for copy in STRATEGY.experimental_local_results(weight.value)
        ),
    )


def sgd(**options):
    return lambda: keras.optimizers.SGD(1.0, **options)  # Adam would hide a wrong scale


@pytest.mark.parametrize(
    "name, optimizer, settings",
    [
        ("DQN", sgd(), {"max_grad_norm": 0.05}),
        ("DQN", sgd(global_clipnorm=0.05), {"max_grad_norm": None}),
        ("DQN", sgd(), {"max_grad_norm": None, "head": kerasrl.heads.Mean(1.0), "body": "plain"}),
        ("DQN", lambda: None, {}),
        ("PPO", sgd(), {"max_grad_norm": 0.05}),
    ],
)
def test_an_update_equals_that_on_one_device(name, optimizer, settings):
    assert gap_after_one_update(name, optimizer, **settings) < 1e-5


def test_control_replicas_that_clip_their_own_gradients_differ():
    with mock.patch("kerasrl.base.replicas.mean", lambda values: values):
        assert gap_after_one_update("DQN", sgd(), max_grad_norm=0.05) > 1e-3


def trains_in_step(name, **settings):
    with STRATEGY.scope():
        agent = busy(name, **settings)
    history = agent.fit(toy(name), STEPS, epochs=1, verbose=0)  # builds outside the scope
    assert np.isfinite(history.history["loss"][-1])
    for weight in agent.weights:
        first, second = STRATEGY.experimental_local_results(weight.value)
        np.testing.assert_array_equal(first, second)
    return agent


def test_delayed_updates_priorities_datasets_and_files():
    agent = trains_in_step("TD3", prioritized=True)
    assert agent.optimizer["actor"].iterations == agent.progress.updates // 2
    agent.fit(agent.replay.as_dataset(8), steps_per_epoch=2, verbose=0)
    observation = np.ones(3, np.float32)
    with tempfile.TemporaryDirectory() as directory:
        agent.save(f"{directory}/agent.keras")
        agent.export(f"{directory}/policy")
        loaded = keras.saving.load_model(f"{directory}/agent.keras").act(observation)
        served = tf.saved_model.load(f"{directory}/policy").serve(observation[None])[0]
    np.testing.assert_allclose([loaded, served], [agent.act(observation)] * 2, atol=1e-6)


def test_mixed_precision_over_replicas():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        trains_in_step("DQN")
    finally:
        keras.config.set_dtype_policy("float32")


def test_replicas_draw_different_noise():
    agent = kerasrl.SAC()
    seeds = tf.function(lambda: STRATEGY.run(agent.next_seed))()
    first, second = STRATEGY.experimental_local_results(seeds)
    assert first.numpy().tolist() != second.numpy().tolist()


def test_refusals():
    with STRATEGY.scope():
        uneven, compiled = busy("DQN", batch_size=7), busy("DQN", jit_compile=True)
    with pytest.raises(ValueError, match="7 cannot be split evenly over 2"):
        uneven.fit(toy("DQN"), STEPS, verbose=0)
    with pytest.raises(ValueError, match="Drop `jit_compile`"):
        compiled.fit(toy("DQN"), STEPS, verbose=0)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_contract_holds_and_the_devices_keep_in_step(case, tmp_path):
    for weight in keep_contract(case, tmp_path, STRATEGY.scope).weights:
        first, second = STRATEGY.experimental_local_results(weight.value)
        np.testing.assert_array_equal(first, second)


def test_files_of_one_device_with_xla_go_on_over_two_and_back(tmp_path):
    def fit(agent, steps):
        agent.fit(toy("DQN"), steps, callbacks=[Checkpoint(tmp_path, 16)], verbose=0)

    fit(first := busy("DQN", jit_compile=True), STEPS)
    first.save(tmp_path / "agent.keras")
    with STRATEGY.scope():
        loaded, second = keras.saving.load_model(tmp_path / "agent.keras"), busy("DQN")
    loaded.fit(toy("DQN"), STEPS, verbose=0)
    assert devices.of(loaded) == ["CPU:0", "CPU:1"] and loaded.is_finite()
    fit(second, 2 * STEPS)
    fit(third := busy("DQN"), 2 * STEPS)
    np.testing.assert_equal(third.get_weights(), second.get_weights())


def test_a_mirrored_strategy_of_one_device():
    with tf.distribute.MirroredStrategy(["CPU:1"]).scope():
        agent = busy("TD3", jit_compile="auto")
    agent.fit(toy("TD3"), STEPS, verbose=0)
    assert agent.optimizer["actor"].iterations == agent.progress.updates // 2 > 0


@pytest.mark.parametrize("env", ["CartPole-v1", kerasrl.envs.TensorCartPole()])
@pytest.mark.parametrize(("built", "fitted"), [("CPU:1", "CPU:0"), ("CPU:0", "CPU:1")])
def test_an_agent_trains_where_its_weights_are(env, built, fitted):
    with tf.device(built):
        agent = busy("DQN", env)
    with tf.device(fitted):
        agent.compile(jit_compile=True)
        agent.fit(env, STEPS, verbose=0)
    agent.train_on_batch(fixed_batch(agent))
    assert devices.of(agent) == [built] and agent.progress.updates > 1


@pytest.mark.slow
@pytest.mark.parametrize("stack", STACKS)
def test_every_part_trains(stack):
    trains_in_step("MADDPG", parts=STACKS[stack], batch_size=16)


def test_a_running_statistic_is_that_of_the_whole_batch():
    values, weight = tf.constant([1.0, 2.0, 4.0, 8.0]), tf.constant([0.0, 1.0, 1.0, 2.0])
    columns = {"values": values, "weight": weight}

    def mean(share):
        return member_mean(share["values"][None], share["weight"][None])

    found = tf.function(lambda: replicas.over_batch(STRATEGY, mean, columns))()
    np.testing.assert_allclose(np.ravel(found), [(2 + 4 + 16) / 4] * 2)
