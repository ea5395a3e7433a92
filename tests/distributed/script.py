"""A user's script or notebook: its env, layer and agent exist in `__main__` alone."""

import ipaddress
import os
import signal
import sys

import gymnasium as gym
import keras
import numpy as np
import psutil

import kerasrl

ending, directory = sys.argv[1:]
HOME = os.environ["HOME"]


class Mine(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert os.environ["HOME"] == HOME
        return np.zeros(1, np.float32), np.nan if ending == "error" else 1.0, True, False, {}


@keras.saving.register_keras_serializable("mine")
class Twice(keras.Layer):
    def call(self, inputs):
        return 2 * inputs


class MyDQN(kerasrl.DQN):
    class Config(kerasrl.DQN.Config):
        learning_starts: int = 8


class Look(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        for child in psutil.Process().children(recursive=True) if epoch == 0 else ():
            for socket in child.net_connections("tcp"):
                for host, _ in filter(None, (socket.laddr, socket.raddr)):
                    if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback:
                        print("reaches out:", child.name(), socket)
        if ending == "interrupt":
            os.killpg(0, signal.SIGINT)  # as a terminal sends it


gym.register("Mine-v0", Mine, disable_env_checker=True)
agent = MyDQN(encoder=keras.Sequential([Twice()]))
callbacks = [Look(), kerasrl.callbacks.Checkpoint(directory)]
try:
    agent.fit("Mine-v0", 200, workers=3 if ending == "end" else 1, callbacks=callbacks, verbose=0)
    agent.fit("Mine-v0", 20, workers=1, verbose=0)  # on a second Ray
except (KeyboardInterrupt, ValueError) as error:
    print("raised", "Ctrl-C" if isinstance(error, KeyboardInterrupt) else str(error)[-200:])
print("steps", agent.progress.steps, "connected", sys.modules["ray"].is_initialized())
assert os.environ["HOME"] == HOME
print("fit is over", flush=True)
input()
