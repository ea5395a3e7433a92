"""Steps per second with Ray workers and with subprocess copies, on an env that sleeps 10 ms a step.

Also what one message costs the learner, from which docs/scaling.md estimates its limits.
"""

import argparse
import os
import pickle
import time
from statistics import median

import gymnasium as gym
import psutil


class Sleepy(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.01)
        return self.env.step(action)


def measure(algorithm: str, way: str, count: int, epochs: int) -> str:
    import keras

    import kerasrl

    class Watch(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            logs["cpu"] = time.process_time()
            if epoch == epochs:
                names = ("ray::Worker", "spawn_main")
                children = psutil.Process().children(recursive=True)
                ours = [c for c in children if any(n in " ".join(c.cmdline()) for n in names)]
                self.megabytes = median(c.memory_full_info().uss for c in ours) / 2**20

    settings = {"rollout_steps": 128} if algorithm == "PPO" else {"learning_starts": 64}
    agent, watch = getattr(kerasrl, algorithm)(seed=0, **settings), Watch()
    options = {"epochs": epochs + 1, "callbacks": [watch], "verbose": 0}
    steps, began = 256 * count * (epochs + 1), time.perf_counter()
    if way == "workers":
        logs = agent.fit(Sleepy, steps, workers=count, **options).history
    else:
        env = kerasrl.envs.in_subprocesses(Sleepy, count)
        logs = agent.fit(env, steps, **options).history
        env.close()
    speeds = logs["steps_per_second"][1:]  # the first epoch compiles
    start_and_stop = time.perf_counter() - began - steps / median(speeds)
    cpu = (logs["cpu"][-1] - logs["cpu"][0]) / (256 * count * epochs)
    cells = [algorithm, f"{count} {way}"]
    cells += [f"{median(speeds):.0f} ({min(speeds):.0f} to {max(speeds):.0f})"]
    cells += [f"{watch.megabytes:.0f}", f"{start_and_stop:.0f}", f"{cpu * 1e6:.0f}"]
    return f"| {' | '.join(cells)} |"


def messages(algorithm: str) -> str:
    """The learner's CPU time for a message, from runs that differ only in their number."""
    import keras

    import kerasrl

    sizes, seconds, steps = {}, {}, 8192

    class Watch(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            logs["cpu"] = time.process_time()

    for every in (2, 32):
        agent = getattr(kerasrl, algorithm)(seed=0)
        workers = kerasrl.distributed.Workers(1, send_every=every)
        options = {"epochs": 2, "workers": workers, "callbacks": [Watch()], "verbose": 0}
        first, last = agent.fit("CartPole-v1", 2 * steps, **options).history["cpu"]
        seconds[every] = last - first
    message = (seconds[2] - seconds[32]) / (steps / 2 - steps / 32)
    step = seconds[32] / steps - message / 32
    sizes["rows"] = {name: column.zeros(32) for name, column in agent.replay.columns.items()}
    sizes["weights"] = [weight.numpy() for weight in agent.policy.reads(agent.weights)]
    kilobytes = [f"{len(pickle.dumps(part)) / 1000:.1f}" for part in sizes.values()]
    return f"| {' | '.join([algorithm, f'{message * 1e6:.0f}', f'{step * 1e6:.0f}', *kilobytes])} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3, help="timed ones, of 256 steps a copy")
    epochs = parser.parse_args().epochs
    os.environ.pop("RAY_ADDRESS", None)  # a private Ray, on loopback
    print(
        "| Agent | Envs in | Steps/s | Own MB each | Start and stop, s | Learner CPU, µs a step |"
    )
    for algorithm in ("PPO", "DQN"):
        for way, count in [("workers", 1), ("workers", 8), ("subprocesses", 8)]:
            print(measure(algorithm, way, count, epochs), flush=True)
    print("\n| Agent | Learner µs a message | µs a step | 32 rows, kB | Weights, kB |")
    for algorithm in ("PPO", "DQN"):
        print(messages(algorithm), flush=True)
