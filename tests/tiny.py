"""Agents and teams small enough to trace in a moment, and ways to look inside them."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl import multiagent
from tests.cases import PUBLIC
from tests.toys.envs import Drift

ON_POLICY = multiagent.MAPPO, multiagent.COMA
STEPS = 47  # enough for every kind of update, and leaves part of a rollout unused
_SMALL = {
    "seed": 0,
    "hidden_units": (8,),
    "critic_hidden_units": None,
    "critic_learning_rate": None,
    "batch_size": 8,
    "learning_starts": 8,
    "train_freq": 1,
    "gradient_steps": 1,
    "rollout_steps": 16,
    "n_epochs": 1,
    "value_epochs": 1,
    "auxiliary_epochs": 1,
    "policy_iterations": 2,
    "embedding_size": 4,
    "target_update_interval": 1,
}
_PLAIN = {
    "hidden_units": (),
    "normalize_observations": False,
    "normalize_rewards": False,
    "max_grad_norm": None,
    "weight_decay": 0.0,
}

# SAC as its paper has it, for answers that are worked out by hand.
PAPER_SAC = {"n_step": 1, "policy_delay": 1, "pessimism": 1.0, "normalize_rewards": False}


def tiny(kind, env=None, *, jit_compile=False, run_eagerly=False, **settings):
    """Off-policy agents update from step 9 on, DQN and teams every fourth. Others every 16th."""
    kind = PUBLIC[kind] if isinstance(kind, str) else kind
    small = {"seed": 0, "hidden_units": (8,), "batch_size": 8}
    if issubclass(kind, multiagent.Team):
        small |= {"activation": "relu", "gamma": 0.9}
    if issubclass(kind, kerasrl.PPO):
        small |= {"rollout_steps": 16, "n_epochs": 2}
    elif issubclass(kind, ON_POLICY):
        small |= {"rollout_steps": 16, "n_epochs": 1}
    elif issubclass(kind, multiagent.Team):
        small |= {"learning_starts": 8, "train_freq": 4, "gradient_steps": 1, "n_step": 1}
    else:
        small |= {"learning_starts": 8} | (PAPER_SAC if issubclass(kind, kerasrl.SAC) else {})
    agent = kind(env, **small | settings)
    agent.compile(jit_compile=jit_compile, run_eagerly=run_eagerly)
    return agent


def busy(name, env=None, *, optimizer=None, jit_compile=False, run_eagerly=False, **settings):
    """Any algorithm. Off-policy ones update at every step from the ninth, others every 16th."""
    kind = PUBLIC[name]
    small = {key: value for key, value in _SMALL.items() if key in kind.Config.defaults()}
    if kind.Config.sends_gradients:
        del small["batch_size"]
    agent = kind(**small | settings)
    agent.learns_from_play = True  # BC then copies its own play, which serves any test of form
    agent.compile(optimizer, jit_compile=jit_compile, run_eagerly=run_eagerly)
    if env is not None:
        with agent.open(env):
            pass
    return agent


def linear(name, env, *, rates=None, run_eagerly=True, **settings):
    """It trains by plain SGD, at a rate of zero but for the roles in `rates`.

    With a rate of 1, a weight moves by exactly minus its gradient.
    """
    own = {"SAC": PAPER_SAC, "DQN": {"gap_scale": 1.0}}.get(name, {})
    agent = busy(name, env, **_PLAIN | own | settings)
    rates = dict.fromkeys(agent.optimizer.names, 0.0) | (rates or {})
    optimizers = {role: keras.optimizers.SGD(rate) for role, rate in rates.items()}
    agent.compile(optimizers, run_eagerly=run_eagerly, jit_compile=False)
    return agent


def drift_for(name):
    return Drift(continuous=name not in ("DQN", "PPO"))


def fit(agent, env, steps, *callbacks, **options):
    """A silent fit, of one epoch unless told otherwise. Returns the figures by epoch."""
    options = {"epochs": 1, "verbose": 0} | options
    return agent.fit(env, steps, callbacks=list(callbacks), **options).history


def fit_in_vain(agent, env, steps, *callbacks, **options):
    """A fit that ends before the first update, and says so."""
    with pytest.warns(UserWarning, match="Nothing has been learned"):
        return fit(agent, env, steps, *callbacks, **options)


def collect(kind, env, steps, *callbacks, num_envs=None, warm_up=True, **settings):
    """An agent that has stored `steps` transitions, and has neither traced nor made an update."""
    never = {"learning_starts": 10**6} if warm_up else {"learning_starts": 0, "train_freq": 10**6}
    kind = PUBLIC[kind] if isinstance(kind, str) else kind
    if issubclass(kind, (kerasrl.PPO, *ON_POLICY)):
        never = {"rollout_steps": steps + 1}
    if issubclass(kind, multiagent.Team):  # its rows are kept as they came
        never |= {"normalize_observations": False, "normalize_rewards": False}
    agent = tiny(kind, run_eagerly=True, **never | settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing has been learned")
        fit(agent, env, steps, *callbacks, num_envs=num_envs)
    return agent


def stored(agent, column):
    """A column of the replay or rollout, oldest row first."""
    return agent.replay.read(column, agent.replay.latest(len(agent.replay)))


def transitions(agent):
    """What an off-policy agent or any team would learn from, for each stored row in order."""
    if isinstance(agent, ON_POLICY):
        return agent.replay.in_order() | agent.replay.annotated()
    slots = agent.replay.latest(len(agent.replay))
    return agent.replay.transitions(slots) | {"weight": np.ones(len(slots), np.float32)}


def prepared(agent, batch=None):
    batch = transitions(agent) if batch is None else batch
    return agent.prepare({name: tf.constant(array) for name, array in batch.items()})


def td_target(agent, batch):
    """What the critics are trained toward on a prepared batch. SAC leaves the sum to its head."""
    if not isinstance(agent, kerasrl.SAC):
        return agent.td_target(batch).numpy()
    following, batch = agent.bootstrap(batch)
    return batch.td_target(agent.config.critic_head.value(following)).numpy()


def fixed_batch(agent):
    """A batch for `train_on_batch`, from an agent that has been fitted for `STEPS`."""
    replay = agent.replay
    return replay.sample(8) if isinstance(replay, kerasrl.replay.Replay) else replay.annotated()


def rows(agent, count=1, **columns):
    """A batch of zeros with weight 1, but for `columns`."""
    batch = agent.replay.example(count)
    for name, value in ({"weight": 1, "discount": 0} | columns).items():
        batch[name] = np.broadcast_to(value, batch[name].shape).astype(batch[name].dtype)
    return batch


def flat(*layers):
    """The values of the weights of layers, or of lists of weights, as one vector."""
    weights = [weight for layer in layers for weight in getattr(layer, "weights", layer)]
    return np.concatenate([np.ravel(keras.ops.convert_to_numpy(w)) for w in weights])


def output_only(network, bias):
    """Makes a network return `bias`, whatever it is given."""
    for weight in network.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    last = network.head.biases[-1]
    last.assign(np.broadcast_to(bias, last.shape))


def set_outputs(network, bias, *, slope=0.0, target=None):
    """The network gives `bias` plus `slope` times its last input. `target` becomes its copy."""
    output_only(network, np.float32(bias))
    kernel = network.head.kernels[-1].numpy()
    kernel[..., -1, :] = slope
    network.head.kernels[-1].assign(kernel)
    if target is not None:
        target.move(1.0)


def bias(network):
    return network.head.biases[-1].numpy()


def scramble(*layers, seed=1):
    """New weights, large enough that every input matters."""
    rng = np.random.default_rng(seed)
    for layer in layers:
        layer.set_weights([rng.normal(0, 0.5, weight.shape) for weight in layer.weights])


def by_hand(network, copy, *inputs, target=None):
    """One copy of a ReLU network on inputs [B, ...] side by side, perhaps with target weights."""
    values = {id(w): copied for w, copied in target.pairs()} if target else {}
    hidden = np.concatenate([np.reshape(x, (len(x), -1)) for x in inputs], 1)
    for depth, layer in enumerate(zip(network.head.kernels, network.head.biases, strict=True)):
        kernel, bias = (values.get(id(weight), weight).numpy()[copy] for weight in layer)
        hidden = (np.maximum(hidden, 0) if depth else hidden) @ kernel + bias
    return hidden


def close(found, expected):
    return np.shape(found) == np.shape(expected) and np.allclose(found, expected, 1e-4, 1e-4)


def near(expected, tolerance=1e-4):
    return pytest.approx(np.asarray(expected), abs=tolerance)


def assert_same_actions(found, expected):
    """The same nesting, shapes and types, and the same values up to float32 rounding."""
    tf.nest.assert_same_structure(found, expected)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


def assert_same_run(agent, other):
    """Bit for bit: weights, optimizers, counters and stored rows."""
    np.testing.assert_array_equal(flat(agent), flat(other))
    np.testing.assert_array_equal(
        flat(agent.optimizer.all_variables()), flat(other.optimizer.all_variables())
    )
    for counter in ("steps", "updates", "episodes"):
        assert getattr(agent.progress, counter) == getattr(other.progress, counter)
    for column in agent.replay.columns:
        np.testing.assert_array_equal(stored(agent, column), stored(other, column))


def at_epoch_end(function):
    return keras.callbacks.LambdaCallback(on_epoch_end=function)


class Scores(keras.callbacks.Callback):
    """Logs a given `score_return` in each epoch, and keeps that epoch's weights."""

    def __init__(self, *scores):
        super().__init__()
        self.scores, self.weights = scores, {}

    def on_epoch_end(self, epoch, logs=None):
        logs["score_return"] = float(self.scores[epoch])
        self.weights[epoch] = flat(self.model)


class Episodes(kerasrl.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen = []

    def on_episode_end(self, episode, logs):
        self.seen.append(logs | {"number": episode})


class Intervals(kerasrl.callbacks.Callback):
    def __init__(self, interval):
        super().__init__()
        self.interval, self.seen = interval, []

    def on_interval(self, steps):
        self.seen.append(steps)
