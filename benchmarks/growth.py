"""How cost grows with the size of a team, a graph or a choice. Times are CPU time on one thread.

python benchmarks/growth.py teams graphs options

docs/team-variants.md explains how the memory allocator changes the result.
"""

import argparse
import pickle
import time
import warnings
from statistics import median

import gymnasium as gym
import numpy as np
import tensorflow as tf
from game_envs import Neighbours
from teams import Crowd

import kerasrl
from kerasrl import multiagent

SIZES, UPDATES = (6, 20, 60), 15


def update_time(algorithm: str, size: int) -> float:
    """Milliseconds for an update with shared parameters, from drawing its batch to its end."""
    team = getattr(multiagent, algorithm)(
        seed=0, share_parameters=True, learning_starts=0, train_freq=250
    )
    team.fit(Crowd(size), 250, epochs=1, verbose=0)
    return timed(team)


def timed(agent: kerasrl.Agent) -> float:
    times = []
    for _ in range(1 + UPDATES):  # the first compiles
        began = time.process_time()
        agent.train_on_batch(agent.replay.sample(agent.config.batch_size))
        times.append(time.process_time() - began)
    return 1000 * median(times[1:])


def teams() -> None:
    print(f"| Team | {' | '.join(f'{size} agents' for size in SIZES)} | Growth |")
    print("|---" * (2 + len(SIZES)) + "|")
    for algorithm in ("GroupMADDPG", "GraphMADDPG", "MADDPG"):
        times = [update_time(algorithm, size) for size in SIZES]
        cells = " | ".join(f"{each:.1f}" for each in times)
        print(f"| {algorithm} | {cells} | {times[-1] / times[0]:.1f}× |", flush=True)


def graphs() -> None:
    for nodes in (32, 100, 320):
        agent = kerasrl.DQN(seed=0, max_items=nodes, batch_size=32)
        agent.fit(Neighbours([nodes]), 8, epochs=1, verbose=0)
        print(f"{nodes} nodes: {timed(agent):.1f} ms an update", flush=True)


class Choosing(gym.Env):
    """It shows one of `count` options, and takes one."""

    def __init__(self, count: int, masks: bool) -> None:
        self.observation_space = self.action_space = gym.spaces.Discrete(count)
        self.info = {"action_mask": np.arange(count) % 2 == 0} if masks else {}

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        return action, 0.0, False, False, self.info


def options() -> None:
    for count in (27, 27_000):
        for masks in (False, True):
            agent = kerasrl.DQN(seed=0, learning_starts=10**6, hidden_units=(8,))
            agent.fit(Choosing(count, masks), 1000, epochs=1, verbose=0)
            size = len(pickle.dumps(agent.replay.get_state())) / len(agent.replay)
            print(f"{count:,} options, {masks=}: {size:,.0f} bytes a step", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (teams, graphs, options)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    warnings.filterwarnings("ignore", "Nothing has been learned")
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    for name in parser.parse_args().parts:
        parts[name]()
