"""A script with no `__main__` guard and an env of its own, as a notebook has."""

import os
import sys
import time
import warnings

import gymnasium as gym
import psutil

import kerasrl


class Coin(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, action + self.np_random.normal(), True, False, {}


class Troubled(kerasrl.DQN):
    """In another process, seed 2 hangs."""

    def fit(self, *args, **options):
        is_away = os.environ.get("COMPARING_IN") != str(os.getpid())
        if is_away and self.config.seed == 2:
            print("hanging with threads:", os.environ["TF_NUM_INTEROP_THREADS"], flush=True)
            time.sleep(300)
        print("training", self.config.seed, flush=True)
        return super().fit(*args, **options)


def heads(observation):
    """Kills the first worker as it starts, which spares a test its import of TensorFlow."""
    while int(sys.argv[2]) and not killed:
        killed.extend(p for p in psutil.Process().children() if "LokyProcess" in str(p.cmdline()))
        for process in killed:
            process.kill()
        time.sleep(0.05)
    return 1


killed = []
os.environ["COMPARING_IN"] = str(os.getpid())
with warnings.catch_warnings(action="ignore"):
    gym.register("Coin-v0", Coin)
result = kerasrl.compare(
    {"agent": lambda: Troubled(hidden_units=()), "heads": heads},
    "Coin-v0",
    8,
    seeds=3,
    directory=sys.argv[1],
    processes=int(sys.argv[2]),
    verify=False,  # an agent of one's own goes to other processes only so
)
