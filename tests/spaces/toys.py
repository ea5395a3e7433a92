"""Envs of any spaces, and a check that an agent's files act as it does."""

import gymnasium as gym
import keras
import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv

from kerasrl import multiagent
from kerasrl.spaces import keys, tree


def box(*shape):
    return spaces.Box(-1, 1, shape)


def keyed(*names):
    """A Dict whose parts differ in size, so that a mix-up shows."""
    return spaces.Dict([(name, box(size)) for size, name in enumerate(names, 1)])


class Sampled(gym.Env):
    """Random observations, in episodes of five steps. It keeps its actions, and checks them."""

    def __init__(self, sees=None, does=None, info=None):
        self.observation_space = box(2) if sees is None else sees
        self.action_space = box(1) if does is None else does
        self.info, self.actions = info or {}, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.t = 0
        return self.observe(), dict(self.info)

    def step(self, action):
        pairs = tree.leaves(self.action_space)
        assert all(np.asarray(tree.pick(action, path)) in leaf for path, leaf in pairs), action
        self.actions.append(action)
        self.t += 1
        return self.observe(), float(self.np_random.normal()), False, self.t == 5, dict(self.info)

    def observe(self):
        return self.observation_space.sample()


class SampledTeam(ParallelEnv):
    def __init__(self, members):
        """`members` has a `Sampled` for each agent."""
        self.metadata, self.members, self.possible_agents = {}, members, list(members)

    def observation_space(self, agent):
        return self.members[agent].observation_space

    def action_space(self, agent):
        return self.members[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.members)
        return self._by_agent([env.reset(seed=seed) for env in self.members.values()])

    def step(self, actions):
        results = self._by_agent([env.step(actions[a]) for a, env in self.members.items()])
        self.agents = [] if any(results[3].values()) else self.agents
        return results

    def _by_agent(self, results):
        columns = zip(*results, strict=True)
        return tuple(dict(zip(self.members, column, strict=True)) for column in columns)


def tiny_team(kind, env=None, **settings):
    """It has made an update after 16 steps."""
    kind = getattr(multiagent, kind)
    sizes = {"rollout_steps": 16, "n_epochs": 1}
    if "learning_starts" in kind.Config.defaults():
        sizes = {"learning_starts": 8, "train_freq": 4, "gradient_steps": 1}
    team = kind(env, seed=0, hidden_units=(8,), batch_size=8, **sizes | settings)
    team.compile(jit_compile=False)
    return team


def batch_of(space, rows=3):
    """Without any text, which an export does not take."""
    leaves = [batch_space(leaf, rows) for _, leaf in tree.leaves(space)]
    for seed, leaf in enumerate(leaves):
        leaf.seed(seed)
    pairs = zip(leaves, tree.leaves(space), strict=True)
    return tree.assemble(space, [many.sample().astype(one.dtype) for many, (_, one) in pairs])


def assert_same(found, expected):
    found, expected = keys.with_text_keys(found), keys.with_text_keys(expected)
    tf.nest.assert_same_structure(found, expected, check_types=False)
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, atol=1e-4, rtol=2e-3, strict=True)


def reloaded(agent, folder):
    agent.save(folder / "agent.keras")
    return keras.saving.load_model(folder / "agent.keras")


def exported(agent, folder, **options):
    agent.export(folder / "policy", **options)
    return tf.saved_model.load(folder / "policy")


def run_flat(agent, path, inputs):
    """The outputs of an export by name, in its own runtime."""
    agent.export(path)
    if path.suffix == ".tflite":
        return Interpreter(str(path)).get_signature_runner()(**inputs)
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))
    loaded = tf.saved_model.load(path)
    return loaded.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})
