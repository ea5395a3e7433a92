"""The suite's tasks. It imports no kerasrl, so that the peers can use it."""

import dataclasses

from benchmarks.everyday_envs import Fares, Heating, Inventory


@dataclasses.dataclass(frozen=True)
class Task:
    env: object
    steps: int
    reference: float | None = None  # by default, the score of the env's rule of thumb


def breakout():
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


SUITES = {
    "discrete": {
        "CartPole": Task("CartPole-v1", 30_000, 500),
        "Acrobot": Task("Acrobot-v1", 50_000, -80),
        "MountainCar": Task("MountainCar-v0", 120_000, -105),
        "LunarLander": Task("LunarLander-v3", 150_000, 240),
        "Taxi": Task("Taxi-v4", 50_000, 7.9),
        "DoorKey": Task("minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 0.96),
        "Breakout": Task(breakout, 500_000, 20),
        "Inventory": Task(Inventory, 50_000),
    },
    "continuous": {
        "Pendulum": Task("Pendulum-v1", 6000, -140),
        "InvertedPendulum": Task("InvertedPendulum-v5", 8000, 1000),
        "MountainCarContinuous": Task("MountainCarContinuous-v0", 30_000, 93),
        "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 30_000, 260),
        "Hopper": Task("Hopper-v5", 100_000, 2100),
        "HalfCheetah": Task("HalfCheetah-v5", 100_000, 7000),
        "BipedalWalker": Task("BipedalWalker-v3", 150_000, 300),
        "Heating": Task(Heating, 20_000),
        "Fares": Task(Fares, 20_000),
    },
}
SUITES["all"] = SUITES["discrete"] | SUITES["continuous"]
