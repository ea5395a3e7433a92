"""The contract in one process, over every agent, team and option: for the paths a GPU takes."""

import contextlib

import keras
import numpy as np
from gymnasium import spaces

from kerasrl import envs, options
from tests.cases import PUBLIC, observations, toy
from tests.files import assert_files_act_alike
from tests.tiny import STEPS, busy

IMAGE = spaces.Box(0, 255, (6, 6, 2), np.uint8)
MEMORY = {"recurrent": options.Recurrent(units=4, length=2, burn_in=1)}
EVEN = {"batch_size": 16, "rollout_steps": 32}


def encoder():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, activation="tanh")])


# By title: the algorithm, its settings, and the observation space or a function that makes an env.
CASES = {name: (name, {}, None) for name in PUBLIC} | {
    "HIRO": ("HIRO", {}, envs.PointMaze),
    "RecurrentMADDPG": ("RecurrentMADDPG", {"batch_size": 160}, None),  # windows split evenly
    "RecurrentMADDPG with images": ("RecurrentMADDPG", {"batch_size": 160}, IMAGE),
    "DQN with a memory of images": ("DQN", MEMORY, IMAGE),
    "SAC with a memory and an encoder": ("SAC", MEMORY | {"encoder": encoder}, None),
    "PPO with a memory and an encoder": ("PPO", MEMORY | EVEN | {"encoder": encoder}, None),
    "DQN with RND": ("DQN", {"curiosity": options.RND()}, None),
    "PPO with ICM": ("PPO", {"curiosity": options.ICM()}, None),
    "DQN with hindsight": ("DQN", {"hindsight": True}, lambda: envs.BitFlipping(3)),
    "TD3 with priorities": ("TD3", {"prioritized": True, "n_step": 3}, None),
}


def keep_contract(case, folder, scope=contextlib.nullcontext, jit_compile=False):
    """Fits, acts, saves, loads on one plain device, and exports. Returns the agent."""
    name, settings, source = CASES[case]
    env = source() if callable(source) else toy(name, source)
    with scope():
        settings = {k: v() if v is encoder else v for k, v in settings.items()}
        agent = busy(name, env, jit_compile=jit_compile, **settings)
    untrained = agent.get_weights()
    history = agent.fit(env, STEPS, epochs=1, verbose=0).history
    assert np.isfinite(history["loss"][-1]) and agent.is_finite()
    weights = zip(agent.weights, untrained, agent.get_weights(), strict=True)
    unmoved = {w.path for w, old, new in weights if w.trainable and np.array_equal(old, new)}
    fixed = [layer for each in agent.extensions for layer in getattr(each, "fixed", ())]  # RND's
    assert unmoved == {w.path for layer in fixed for w in layer.trainable_weights}

    loaded = assert_files_act_alike(agent, folder, observations(env, 3), 3)
    np.testing.assert_equal(loaded.get_weights(), agent.get_weights())
    return agent
