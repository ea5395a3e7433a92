"""Agents small enough to trace in a moment, and ways to look inside them."""

import warnings

import keras
import numpy as np
import tensorflow as tf

import kerasrl
from tests.toys.known import Drift

NAMES = ("DQN", "DDPG", "TD3", "SAC", "PPO")


def tiny(kind, env=None, *, jit_compile=False, run_eagerly=False, **settings):
    """Off-policy agents update from step 9 on, DQN every fourth. PPO updates every 16 steps."""
    kind = getattr(kerasrl, kind) if isinstance(kind, str) else kind
    small = {"seed": 0, "hidden_units": (8,), "batch_size": 8}
    if issubclass(kind, kerasrl.PPO):
        small |= {"rollout_steps": 16, "n_epochs": 2}
    else:
        small |= {"learning_starts": 8}
    agent = kind(env, **small | settings)
    agent.compile(jit_compile=jit_compile, run_eagerly=run_eagerly)
    return agent


def drift_for(name):
    return Drift(continuous=name not in ("DQN", "PPO"))


def fit(agent, env, steps, *callbacks, **options):
    """A silent fit, of one epoch unless told otherwise. Returns the figures by epoch."""
    options = {"epochs": 1, "verbose": 0} | options
    return agent.fit(env, steps, callbacks=list(callbacks), **options).history


def collect(kind, env, steps, *callbacks, num_envs=None, warm_up=True, **settings):
    """An agent that has stored `steps` transitions, and has neither traced nor made an update."""
    never = {"learning_starts": 10**6} if warm_up else {"learning_starts": 0, "train_freq": 10**6}
    never = {"rollout_steps": steps + 1} if kind == "PPO" else never
    agent = tiny(kind, run_eagerly=True, **never | settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing has been learned")
        fit(agent, env, steps, *callbacks, num_envs=num_envs)
    return agent


def stored(agent, column):
    """A column of the replay or rollout, oldest row first."""
    return agent.replay.read(column, agent.replay.latest(len(agent.replay)))


def transitions(agent):
    """What an off-policy agent would learn from, for each stored row."""
    slots = agent.replay.latest(len(agent.replay))
    return agent.replay.transitions(slots) | {"weight": np.ones(len(slots), np.float32)}


def prepared(agent, batch):
    return agent.prepare({name: tf.constant(array) for name, array in batch.items()})


def flat(weights):
    """The values of a layer's weights, or of a list of them, as one vector."""
    weights = getattr(weights, "weights", weights)
    return np.concatenate([np.ravel(keras.ops.convert_to_numpy(w)) for w in weights])


def output_only(network, bias):
    """Makes a network return `bias`, whatever it is given."""
    for weight in network.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    last = network.head.biases[-1]
    last.assign(np.broadcast_to(bias, last.shape))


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
