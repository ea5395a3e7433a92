"""Times the update of growing teams, in CPU time on one thread.

docs/team-variants.md explains how the memory allocator changes the result.
"""

import time
from statistics import median

import tensorflow as tf
from teams import Crowd

from kerasrl import multiagent

SIZES, UPDATES = (6, 20, 60), 15


def update_time(algorithm: str, size: int) -> float:
    """Milliseconds for an update with shared parameters, from drawing its batch to its end."""
    team = getattr(multiagent, algorithm)(
        seed=0, share_parameters=True, learning_starts=0, train_freq=250
    )
    team.fit(Crowd(size), 250, epochs=1, verbose=0)
    times = []
    for _ in range(1 + UPDATES):  # the first compiles
        began = time.process_time()
        team.train_on_batch(team.replay.sample(team.config.batch_size))
        times.append(time.process_time() - began)
    return 1000 * median(times[1:])


def growth() -> None:
    print(f"| Team | {' | '.join(f'{size} agents' for size in SIZES)} | Growth |")
    print("|---" * (2 + len(SIZES)) + "|")
    for algorithm in ("GroupMADDPG", "GraphMADDPG", "MADDPG"):
        times = [update_time(algorithm, size) for size in SIZES]
        cells = " | ".join(f"{each:.1f}" for each in times)
        print(f"| {algorithm} | {cells} | {times[-1] / times[0]:.1f}× |", flush=True)


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    growth()
