"""The time of one `act`, where a step's time goes, and this machine's arithmetic ceiling."""

import time
import timeit
from statistics import median
from unittest import mock

import gymnasium as gym
import numpy as np
import tensorflow as tf
from workloads import FIRST_FIVE, make_agent

import kerasrl
from kerasrl.updates.update import CompiledUpdate

# sac-wide's 256³ products: actor twice and back (4), and twin critics as target (2), trained (6)
# and under the actor (4). The thin first and last layers are left out.
SAC_WIDE_FLOPS = 16 * 2 * 256**3


def spread(values: list[float], form: str = ".0f") -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def act_microseconds(name: str, task: str) -> str:
    agent, observation = getattr(kerasrl, name)(task), gym.make(task).reset(seed=0)[0]
    agent.act(observation)
    return spread(
        [t * 200 for t in timeit.repeat(lambda: agent.act(observation), number=5000, repeat=3)]
    )


def peak_flops() -> float:
    """The best of several large float32 products, on every core."""
    matrix = tf.ones((2048, 2048))
    product = tf.function(lambda x: x @ x, jit_compile=True)
    tries = timeit.repeat(lambda: product(matrix).numpy(), number=1, repeat=8)
    tries += timeit.repeat(lambda: matrix.numpy() @ np.ones((2048, 2048), "f"), number=1, repeat=8)
    return 2 * 2048**3 / min(tries)


def shares(name: str) -> dict[str, float]:
    """Seconds a step: in all, in the compiled update, and in the env."""
    work, spent = FIRST_FIVE[name], {"update": 0.0, "env": 0.0}

    def timed(part, method):
        def run(*args):
            began = time.perf_counter()
            result = method(*args)
            spent[part] += time.perf_counter() - began
            return result

        return run

    agent, steps, options = make_agent(work), 10 * work.lap, {"num_envs": work.num_envs}
    agent.fit(work.env, max(work.lap, 300), verbose=0, **options)
    outermost = gym.wrappers.TimeLimit
    with (
        mock.patch.object(CompiledUpdate, "__call__", timed("update", CompiledUpdate.__call__)),
        mock.patch.object(outermost, "step", timed("env", outermost.step)),
    ):
        logs = agent.fit(work.env, steps, epochs=1, verbose=0, **options).history
    return {"all": 1 / logs["steps_per_second"][0]} | {k: v / steps for k, v in spent.items()}


if __name__ == "__main__":
    for name, task in [("PPO", "CartPole-v1"), ("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1")]:
        print(f"act, {name}: {act_microseconds(name, task)} µs")
    print("| Workload | µs a step | Update | Env | Acting, replay and Keras |")
    for name in FIRST_FIVE:
        found = shares(name)
        update, env = found["update"] / found["all"], found["env"] / found["all"]
        parts = " | ".join(f"{share:.0%}" for share in (update, env, 1 - update - env))
        print(f"| {name} | {found['all'] * 1e6:,.0f} | {parts} |")
        if name == "sac-wide":
            step, peak = found["all"], peak_flops()
    ceiling = peak / SAC_WIDE_FLOPS
    print(f"{peak / 1e9:.0f} GFLOP/s would allow sac-wide {ceiling:.0f} steps a second.")
    print(f"It reaches {1 / step / ceiling:.0%} of that.")
