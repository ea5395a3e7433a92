"""The tasks that defaults and `auto` may be tuned on.

"RL Zoo" is benchmark.md in DLR-RM/rl-baselines3-zoo. "TD-MPC2's SAC" is results/sac in
nicklashansen/tdmpc2, as the mean of its three seeds.
"""

import dataclasses
from functools import partial

from benchmarks.everyday_envs import Fares, Heating, Inventory
from benchmarks.suite.adapters import Bsuite, ControlSuite, minatar
from benchmarks.suite.task import Kind, Task, by_name
from benchmarks.suite.tuning_envs import (
    Antenna,
    Dosing,
    Golf,
    Pumps,
    Trading,
    Vineyard,
    basic_strategy,
)

MOST, RULE, OPTIMUM = "The highest return there is", "A rule of thumb", "The optimal policy"
BODY = (Kind.FALLING, Kind.LONG)
breakout = partial(minatar, "breakout")

# fmt: off
TUNING = by_name(
    # Name, env, steps, episodes, reference,
    #     its source, kinds
    Task("CartPole", "CartPole-v1", 30_000, 20, 500,
         MOST),
    Task("Acrobot", "Acrobot-v1", 50_000, 20, -80,
         "RL Zoo's DQN has -77 at 100,000 steps"),
    Task("MountainCar", "MountainCar-v0", 120_000, 50, -105,
         "RL Zoo's DQN has -101 and its QR-DQN -106", (Kind.EXPLORATION,)),
    Task("LunarLander", "LunarLander-v3", 150_000, 40, 240,
         "RL Zoo's PPO has 242 at a million steps"),
    Task("Taxi", "Taxi-v4", 50_000, 100, 7.9,
         OPTIMUM, (Kind.MASKS,)),
    Task("DoorKey", "minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 30, 0.96,
         "RL Zoo's PPO", (Kind.IMAGES,)),
    Task("Breakout", breakout, 500_000, 100, 20,
         "A goal, for want of a published score at this budget", (Kind.IMAGES,)),
    # A standing order and a fixed fare, well chosen, are real solutions.
    Task("Inventory", Inventory, 50_000, 100, Inventory.rule,
         RULE, constants=(0,)),
    Task("Fares", Fares, 20_000, 100, Fares.rule,
         RULE, constants=()),
    Task("Heating", Heating, 20_000, 350, Heating.rule,
         RULE),
    Task("Pendulum", "Pendulum-v1", 6000, 70, -140,
         "A little above RL Zoo's TD3, which has -152 at 20,000 steps"),
    Task("InvertedPendulum", "InvertedPendulum-v5", 8000, 20, 1000,
         MOST, BODY),
    Task("MountainCarContinuous", "MountainCarContinuous-v0", 30_000, 20, 93,
         "RL Zoo's TD3 has 93.5", (Kind.EXPLORATION,)),
    Task("LunarLanderContinuous", "LunarLanderContinuous-v3", 30_000, 40, 260,
         "RL Zoo's SAC at 500,000 steps"),
    Task("Hopper", "Hopper-v5", 100_000, 20, 2100,
         "FlashSAC's result files have 2,121", BODY),
    Task("HalfCheetah", "HalfCheetah-v5", 100_000, 10, 7000,
         "SimbaV2's result files have 7,328, and 6,156 for SAC", (Kind.LONG,)),
    Task("BipedalWalker", "BipedalWalker-v3", 150_000, 20, 300,
         "RL Zoo's SAC has 298 at 500,000 steps", BODY),

    Task("InvertedDoublePendulum", "InvertedDoublePendulum-v5", 15_000, 20, 9360,
         MOST, BODY),
    Task("CartpoleSwingup", partial(ControlSuite, "CartpoleSwingup-v1"), 25_000, 5, 835,
         "TD-MPC2's SAC, which has levelled off by its first score, at 50,000 steps"),
    Task("PositionOnlyCartPole", "popgym:popgym-PositionOnlyCartPoleEasy-v0", 50_000, 30, 1,
         MOST, (Kind.HIDDEN,)),
    Task("RepeatPrevious", "popgym:popgym-RepeatPreviousEasy-v0", 50_000, 30, 1,
         MOST, (Kind.HIDDEN,)),
    Task("DeepSea", partial(Bsuite, "environments.deep_sea.DeepSea", size=16, mapping_seed=42),
         40_000, 5, 0.99,
         MOST, (Kind.EXPLORATION,)),
    Task("Blackjack", "Blackjack-v1", 50_000, 20_000, basic_strategy,
         OPTIMUM, (Kind.SHORT, Kind.NOISE)),
    Task("Vineyard", Vineyard, 90_000, 20, Vineyard.rule,
         OPTIMUM, (Kind.DELAYED,)),
    Task("Pumps", Pumps, 50_000, 500, Pumps.rule,
         "Value iteration", (Kind.HEAVY_TAILS, Kind.CHOICES, Kind.MASKS),
         constants=((0, 0, 0), (1, 1, 1))),
    Task("Trading", Trading, 50_000, 700, Trading.rule,
         OPTIMUM, (Kind.NOISE, Kind.DISTRACTORS)),
    Task("Antenna", Antenna, 15_000, 500, Antenna.rule,
         "The linear-quadratic regulator", (Kind.SLIVER,)),
    Task("Dosing", Dosing, 10_000, 300, Dosing.rule,
         "The dose that meets the target", (Kind.SHORT, Kind.SLIVER)),
    Task("Golf", Golf, 15_000, 200, Golf.rule,
         RULE, (Kind.MIXED,)),
)
# fmt: on

_DEAREST = {"Breakout", "Hopper", "HalfCheetah", "BipedalWalker"}
_LIKE_OTHERS = {"Acrobot", "InvertedPendulum", "CartpoleSwingup"}
QUICK = {name: task for name, task in TUNING.items() if name not in _DEAREST | _LIKE_OTHERS}

# A score here is the plain share of XQC's return. Runs are kept by name, so two are the above's.
_XQC = {"source": "XQC's result files, on v4", "zero": 0}
PUBLISHED = by_name(
    dataclasses.replace(TUNING["HalfCheetah"], reference=8597, **_XQC),
    dataclasses.replace(TUNING["Hopper"], reference=2828, **_XQC),
    Task("Ant", "Ant-v5", 100_000, 20, 3018, kinds=BODY, **_XQC),
)
