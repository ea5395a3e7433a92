"""What works on any Keras model works on every agent and team."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.multiagent import parts
from tests.cases import PUBLIC, observations, toy
from tests.marks import slow_except
from tests.tiny import busy, fit, flat

FAST = ["DQN", "PPO", "MADDPG"]
SHORT = {"hidden_units": (4,), "learning_starts": 5, "rollout_steps": 5, "batch_size": 5}


def made(name, **settings):
    """Built, and eager. `train` makes an update or two."""
    short = {k: v for k, v in SHORT.items() if k in PUBLIC[name].Config.defaults()}
    if name == "A3C":
        del short["batch_size"]
    if name in ("GroupMADDPG", "GraphMADDPG"):
        short["parts"] = [parts.Neighbours(1, position=(0, 1))]
    return busy(name, toy(name), **{"run_eagerly": True} | short | settings)


def train(agent, *callbacks, steps=7, **options):
    return fit(agent, toy(type(agent).__name__), steps, *callbacks, **options)


def act(agent):
    seen = observations(toy(type(agent).__name__), 1)
    return flat(tf.nest.flatten(agent.act(seen, agent.initial_state(1))))


def state(agent):
    return [*flat([*agent.variables, *agent.optimizer.variables]), agent.progress.updates]


class AtMostAQuarter(keras.constraints.Constraint):
    def __call__(self, value):
        return keras.ops.minimum(value, 0.25)


class Idle(keras.Layer):
    """It passes features on, so its weights move only by what Keras attaches to them."""

    def build(self, shape):
        weight = functools.partial(self.add_weight, shape=(), initializer="ones")
        self.regularized = weight(regularizer=keras.regularizers.L2(0.5))
        self.penalised = weight()
        self.constrained = weight(constraint=AtMostAQuarter())

    def call(self, features):
        self.add_loss(2 * self.penalised)
        return features + 0 * self.constrained


def encoder(*more):
    dense = keras.layers.Dense(3, kernel_initializer=keras.initializers.GlorotUniform(0))
    return keras.Sequential([keras.Input((3,)), dense, *more])


@pytest.mark.parametrize("name", slow_except(PUBLIC, FAST))
def test_an_encoders_regularizers_losses_and_constraints_count_once_a_step(name):
    rates = {"learning_rate": 0.01, "max_grad_norm": None, "optimizer": "sgd"}
    agent = made(name, encoder=encoder(idle := Idle()), anneal=0.0, **rates)
    train(agent)
    trains = functools.partial(np.isin, id(idle.penalised))
    roles = agent._tools.roles.items()
    owner = next(r for r, role in roles if trains([id(w) for w in role.layers[0].weights]))
    steps = int(agent.optimizer[owner].iterations)
    assert steps and float(idle.constrained) == 0.25
    assert float(idle.regularized) == pytest.approx(0.99**steps)
    assert float(idle.penalised) == pytest.approx(1 - 0.02 * steps)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("TD3", {"share_encoder": False}), ("DQN", {"recurrent": True}), ("IPPO", {})],
)
def test_they_count_in_a_graph_with_the_default_optimizer_and_in_each_copy(name, settings):
    agent = made(name, encoder=encoder(Idle()), run_eagerly=False, **settings)
    train(agent)
    scalars = [float(weight) for weight in agent.trainable_weights if weight.ndim == 0]
    assert len(scalars) == (6 if name == "TD3" else 3)
    assert max(scalars[0::3] + scalars[1::3]) < 1 and max(scalars[2::3]) <= 0.25


@pytest.fixture(scope="module", params=slow_except(PUBLIC, FAST))
def seeded(request):
    """Agents from the global seeds 3, 3 and 4, each with its first weights.

    The first averages its weights, and is changed by one test. The others are changed by another.
    """
    made_from = []
    for seed, optimizer in [(3, keras.optimizers.SGD(use_ema=True)), (3, None), (4, None)]:
        keras.utils.set_random_seed(seed)
        agent = made(request.param, seed=None, optimizer=optimizer)
        made_from.append((agent, flat(agent.trainable_weights)))
    return made_from


def test_a_tf_checkpoint_and_a_state_tree_each_hold_everything(seeded, tmp_path):
    _, (trained, _), (other, _) = seeded
    train(trained)
    start, before = other.get_state_tree("numpy_array"), act(other)
    path = tf.train.Checkpoint(model=trained).save(tmp_path / "agent")
    tf.train.Checkpoint(model=other).restore(path).assert_consumed()
    assert state(other) == state(trained) and (act(other) == act(trained)).all()
    other.set_state_tree(start)
    assert state(other) != state(trained) and (act(other) == before).all()
    other.set_state_tree(trained.get_state_tree())
    assert state(other) == state(trained) and (act(other) == act(trained)).all()
    assert int(other.optimizer.iterations) == trained.progress.updates > 0


def test_the_global_seed_and_an_unused_average(seeded):
    (agent, first), (_, same), (_, other) = seeded
    assert (first == same).all() and (first != other).any()
    with pytest.warns(UserWarning, match="Nothing has been learned"):
        train(agent, keras.callbacks.SwapEMAWeights(swap_on_epoch=True), steps=2, epochs=2)
    np.testing.assert_allclose(flat(agent.trainable_weights), first, atol=1e-7)


def test_act_follows_a_restore_of_the_weights_alone(tmp_path):
    saved, agent = made("SAC"), made("SAC", seed=1)
    assert (act(agent) != act(saved)).all()
    path = tf.train.Checkpoint(weights=saved.weights).save(tmp_path / "weights")
    tf.train.Checkpoint(weights=agent.weights).restore(path)
    assert (act(agent) == act(saved)).all()


def test_validation_sees_the_averaged_weights():
    """With a momentum of 1, the average stays at the weights after the first update."""
    agent, seen = made("DQN", optimizer=keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=1)), {}

    def note(moment):
        return lambda *_, **__: seen.setdefault(moment, flat(agent.q_network))

    watch = keras.callbacks.LambdaCallback(on_epoch_end=note("trained"))
    watch.on_test_begin = note("validated")
    swap = keras.callbacks.SwapEMAWeights()
    train(agent, swap, watch, steps=9, validation_data=toy("DQN"), validation_episodes=1)
    np.testing.assert_allclose(seen["validated"], flat(agent.q_network), atol=1e-6)
    assert np.abs(seen["validated"] - seen["trained"]).max() > 1e-3


def test_an_average_does_not_undo_set_weights():
    agent = made("PPO", optimizer=keras.optimizers.SGD(use_ema=True))
    train(agent, steps=5)
    agent.set_weights([weight + 1 for weight in agent.get_weights()])
    expected = flat(agent.trainable_weights)
    train(agent, steps=1)
    np.testing.assert_array_equal(flat(agent.trainable_weights), expected)


@pytest.mark.parametrize("name", ["DQN", "MAPPO"])
def test_freezing_and_thawing_need_no_compile(name):
    layers = encoder()
    layers.trainable = False
    agent = made(name, encoder=layers, run_eagerly=False)
    for trainable in (False, True, False):
        layers.trainable, before = trainable, flat(layers)
        train(agent)
        assert (flat(layers) != before).any() == trainable


def test_an_unshared_encoder_may_hold_any_code_of_ones_own():
    class Twice(keras.Layer):
        def call(self, features):
            return 2 * features

    def cubed(features):
        return features**3

    inner = keras.Sequential([Twice(), keras.layers.Lambda(lambda x: x + 1)])
    agent = made("PPG", encoder=encoder(inner, keras.layers.Dense(2, cubed)))
    ours, copy = agent.critic.encoder, agent.actor.encoder.encoder
    assert not set(map(id, ours.weights)) & set(map(id, copy.weights))
    np.testing.assert_array_equal(copy(np.ones((1, 3))), ours(np.ones((1, 3))))


def test_a_callbacks_write_reaches_the_next_step():
    agent = made("DDPG", learning_starts=0, train_freq=100, exploration=None)
    bias = agent.actor.head.output_bias

    class Pushes(keras.callbacks.Callback):
        interval = 2

        def on_interval(self, steps):
            bias.assign([50.0, 50.0])

    with pytest.warns(UserWarning, match="Nothing has been learned"):
        train(agent, Pushes(), steps=4)
    assert (agent.replay.read("action", np.arange(4))[:, 0] == 1).tolist() == [0, 0, 1, 1]


def test_float64_is_refused_by_name():
    policy = keras.config.dtype_policy()
    keras.config.set_floatx("float64")
    try:
        with pytest.raises(ValueError, match="floatx"):
            made("PPO")
    finally:
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy(policy)
