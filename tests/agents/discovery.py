"""Finds every public agent and team, and makes a tiny one with a toy env that fits it."""

import copy
import functools

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.multiagent import Team
from kerasrl.spaces.actions import Actions
from tests.agents.toys import Pair, Sampler
from tests.toys.known import box

PUBLIC = {
    name: kind
    for package in (kerasrl, kerasrl.multiagent)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type)
    and issubclass(kind, kerasrl.Agent)
    and kind not in (kerasrl.Agent, Team)
}
# HIRO acts with a state, and takes Box observations only, so it has tests of its own.
ALGORITHMS = {name: kind for name, kind in PUBLIC.items() if name != "HIRO"}
TEAMS = [name for name, kind in ALGORITHMS.items() if issubclass(kind, Team)]
AGENTS = [name for name in ALGORITHMS if name not in TEAMS]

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


def tiny(name, env=None, *, optimizer=None, jit_compile=False, run_eagerly=False, **settings):
    """Off-policy agents update at every step from the ninth on, and the others every 16 steps."""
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


def takes(name, action_space):
    """Whether the algorithm says that it can take these actions."""
    agent = PUBLIC[name]()
    judge = agent.config if name in TEAMS else agent
    return judge.refusal(Actions(action_space)) is None


def toy(name, observation_space=None, action_space=None):
    """A `Sampler`, or a `Pair` of them for a team. Actions are continuous where they may be."""
    if observation_space is None:
        observation_space = box(-2.0, 5.0, (3,))
    if action_space is None:
        action_space = box(-1.0, 3.0, (2,))
        action_space = action_space if takes(name, action_space) else spaces.Discrete(3)
    make = functools.partial(Sampler, observation_space, action_space)
    return Pair(make) if name in TEAMS else make()


def observations(env, rows):
    """A seeded batch of raw observations for a toy."""
    if isinstance(env, Pair):
        space = spaces.Dict({a: copy.deepcopy(env.observation_space(a)) for a in env.envs})
    else:
        space = copy.deepcopy(env.observation_space)
    space.seed(0)
    return tf.nest.map_structure(lambda *x: np.stack(x), *(space.sample() for _ in range(rows)))


def fixed_batch(agent):
    """A batch for `train_on_batch`, from an agent that has been fitted for `STEPS`."""
    replay = agent.replay
    return replay.sample(8) if isinstance(replay, kerasrl.replay.Replay) else replay.annotated()


def assert_same_actions(found, expected):
    """The same nesting, shapes and types, and the same values up to float32 rounding."""
    tf.nest.assert_same_structure(found, expected)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)
