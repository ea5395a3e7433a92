"""Teams small enough to trace in a moment, and their networks worked out in NumPy."""

import warnings

import numpy as np
import tensorflow as tf

from kerasrl import multiagent

ON_POLICY = multiagent.MAPPO, multiagent.COMA
VARIANTS = [
    kind.__name__
    for kind in multiagent.MADDPG.__subclasses__()
    if kind.__name__ in set(multiagent.__all__) - {"IDDPG", "MATD3"}
]


def tiny(kind, env=None, *, run_eagerly=False, **settings):
    """Off-policy teams update every fourth step from step 12, and on-policy ones every 16th."""
    kind = getattr(multiagent, kind)
    small = {"seed": 0, "hidden_units": (8,), "batch_size": 8, "activation": "relu", "gamma": 0.9}
    if issubclass(kind, ON_POLICY):
        small |= {"rollout_steps": 16, "n_epochs": 1}
    else:
        small |= {"learning_starts": 8, "train_freq": 4, "gradient_steps": 1, "n_step": 1}
    team = kind(env, **small | settings)
    team.compile(jit_compile=False, run_eagerly=run_eagerly)
    return team


def fit(team, env, steps, *callbacks, **options):
    options = {"epochs": 1, "verbose": 0} | options
    return team.fit(env, steps, callbacks=list(callbacks), **options).history


def collect(kind, env, steps, num_envs=None, **settings):
    """A team that has stored `steps` transitions as they came, and has made no update."""
    on_policy = issubclass(getattr(multiagent, kind), ON_POLICY)
    never = {"rollout_steps": steps + 1} if on_policy else {"learning_starts": 10**6}
    plain = {"normalize_observations": False, "normalize_rewards": False}
    team = tiny(kind, run_eagerly=True, **never | plain | settings)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing has been learned")
        fit(team, env, steps, num_envs=num_envs)
    return team


def stored(team, column):
    return team.replay.read(column, team.replay.latest(len(team.replay)))


def rows_of(team):
    """What the team would learn from, for each stored row in order."""
    if isinstance(team, ON_POLICY):
        return team.replay.in_order() | team.replay.annotated()
    slots = team.replay.latest(len(team.replay))
    return team.replay.transitions(slots) | {"weight": np.ones(len(slots), np.float32)}


def prepared(team, rows=None):
    rows = rows_of(team) if rows is None else rows
    return team.prepare({name: tf.constant(array) for name, array in rows.items()})


def flat(*layers):
    return np.concatenate([np.ravel(w) for layer in layers for w in layer.get_weights()])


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
