"""Measures memory, and how the cost of a step grows with the replay.

python benchmarks/memory.py long_run many_fits sweeps large_replay atari
"""

import argparse
import gc
import warnings

import gymnasium as gym
import keras
import numpy as np
import psutil

import kerasrl


def megabytes() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def long_run() -> None:
    """A million steps after the replay has filled."""
    agent = kerasrl.DQN(
        seed=0, buffer_size=100_000, prioritized=True, hidden_units=(64, 64), train_freq=64
    )
    seen = []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(round(megabytes())))
    agent.fit("CartPole-v1", 1_100_000, epochs=11, num_envs=16, callbacks=[watch], verbose=0)
    print(f"MB at each 100,000 steps, from a full replay on: {seen}")


def many_fits() -> None:
    agent, seen = kerasrl.SAC(seed=0, buffer_size=1000, learning_starts=100), []
    for call in range(51):
        agent.fit("Pendulum-v1", 1000 if call == 0 else 20, epochs=1, verbose=0)
        if call % 10 == 0:
            seen.append(round(megabytes()))
    print(f"MB at each tenth call of fit: {seen}")


def sweeps() -> None:
    """What stays of each dropped agent, once the few programs that are kept for reuse are there."""
    cases = {
        "SAC over seeds": lambda i: kerasrl.SAC(seed=i, learning_starts=10),
        "TD3 over tau": lambda i: kerasrl.TD3(tau=0.011 + i / 100, learning_starts=10),
        "PPO over clip_range": lambda i: kerasrl.PPO(clip_range=0.11 + i / 50, rollout_steps=16),
        "TD3 over hidden_units": lambda i: kerasrl.TD3(hidden_units=(32 + i,), learning_starts=10),
    }
    for name, make in cases.items():
        seen = []
        for number in range(10):
            make(number).fit("Pendulum-v1", 32, epochs=1, verbose=0)
            seen.append(megabytes())
        print(f"{name}: {(seen[-1] - seen[4]) / 5:.1f} MB for each agent")


def large_replay() -> None:
    """The two sizes take turns, so that a slow spell of the machine hits both."""
    for prioritized in (False, True):
        agents = {rows: filled(rows, prioritized) for rows in (100_000, 10_000_000)}
        laps = {rows: [] for rows in agents}
        for _ in range(8):
            for rows, agent in agents.items():
                logs = agent.fit("CartPole-v1", 1000, epochs=1, verbose=0).history
                laps[rows].append(1e6 / logs["steps_per_second"][0])
        small, large = (np.median(times[1:]) for times in laps.values())
        print(f"{prioritized=}: {small:.0f} and {large:.0f} µs a step, ratio {large / small:.2f}")


def filled(rows: int, prioritized: bool) -> kerasrl.Agent:
    """A DQN whose replay is full of copies of its first 10,000 steps."""
    agent = kerasrl.DQN(seed=0, buffer_size=rows, prioritized=prioritized, learning_starts=9000)
    agent.fit("CartPole-v1", 10_000, verbose=0)
    replay = agent.replay
    block = {name: replay.read(name, replay.latest(10_000)) for name in replay.columns}
    replay.reserve(rows)
    while len(replay) < rows:
        replay.keep_open([])
        replay.add(block)
    return agent


def atari() -> None:
    """100,000 steps of random play: 84×84, four stacked frames."""
    import ale_py

    gym.register_envs(ale_py)
    env = gym.wrappers.AtariPreprocessing(gym.make("ALE/Pong-v5", frameskip=1))
    env = gym.wrappers.FrameStackObservation(env, 4)
    agent = kerasrl.DQN(env, seed=0, learning_starts=10**6, buffer_size=100_000)
    warnings.filterwarnings("ignore", "Nothing has been learned")
    agent.fit(env, 20, verbose=0)
    before = megabytes()
    agent.fit(env, 100_000, verbose=0)
    print(f"{len(agent.replay):,} Pong transitions take {megabytes() - before:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (long_run, many_fits, sweeps, large_replay, atari)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
