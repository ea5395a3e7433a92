"""Every public agent and team, each kind of space, and a toy env that fits any two.

`python -m tests.cases` prints the table for docs/spaces.md.
"""

import copy
import functools

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.multiagent import Team
from kerasrl.spaces.actions import Actions
from tests.toys.envs import Sampler
from tests.toys.spaces import EVERY_LEAF, MIXTURE, box, image
from tests.toys.teams import Pair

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
VARIANTS = [
    kind.__name__
    for kind in kerasrl.multiagent.MADDPG.__subclasses__()
    if kind.__name__ in set(kerasrl.multiagent.__all__) - {"IDDPG", "MATD3"}
]
NAMES = ("DQN", "DDPG", "TD3", "SAC", "PPO")

# By kind of action: (observation space, action space). Every algorithm takes Discrete actions, so
# every one meets every kind of observation leaf.
PAIRS = {
    "Discrete": (EVERY_LEAF, spaces.Discrete(3, start=-4)),
    "Bounded Box": (spaces.Discrete(4, start=7), spaces.Box(0.1, 0.7, (2, 2), np.float64)),
    "Integer Box": (spaces.MultiBinary(3), spaces.Box(-2, 5, (2,), np.int32)),
    "Unbounded Box": (image(6, 6), spaces.Box(np.float32([-np.inf, 0]), np.inf, (2,))),
    "MultiDiscrete": (
        spaces.Box(-1, 1, (2, 1, 3), np.float16),
        spaces.MultiDiscrete([[2, 3], [3, 4]], start=[[1, 0], [-1, 5]]),
    ),
    "MultiBinary": (spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.MultiBinary((2, 2))),
    "Dict or Tuple": (spaces.Tuple([spaces.Discrete(2), box(shape=(2,))]), MIXTURE),
}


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


def table():
    groups = {}
    for name in sorted(ALGORITHMS):
        cells = tuple("yes" if takes(name, action) else "no" for _, action in PAIRS.values())
        groups.setdefault(cells, []).append(name)
    lines = [["Algorithm", *PAIRS], ["---"] * (len(PAIRS) + 1)]
    lines += [[", ".join(names), *cells] for cells, names in groups.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    print(table())
