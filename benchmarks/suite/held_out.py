"""The test part. Nothing is tuned on it, and whoever tunes should not read this file.

Its budgets and references were set before any agent was trained on it. "State SAC" is SAC on states
in the CURL paper's table of DeepMind Control scores at 100,000 frames, which is the budget here.
"TD-MPC2's SAC" and "RL Zoo" are as in `tuning`.
"""

import itertools
from functools import partial

from benchmarks.suite import held_out_rules as rules
from benchmarks.suite.adapters import Bsuite, ControlSuite
from benchmarks.suite.held_out_envs import (
    Auctions,
    Dam,
    Generators,
    Hanoi,
    Neutralizing,
    Underwriting,
)
from benchmarks.suite.task import Kind, Task, by_name
from benchmarks.suite.tuning import MOST, OPTIMUM

# fmt: off
TEST = by_name(
    # Name, env, steps, episodes, reference,
    #     its source, kinds
    Task("WalkerWalk", partial(ControlSuite, "WalkerWalk-v1"), 50_000, 10, 891,
         "State SAC", (Kind.FALLING,)),
    Task("FingerSpin", partial(ControlSuite, "FingerSpin-v1"), 50_000, 5, 811,
         "State SAC"),
    Task("BallInCup", partial(ControlSuite, "BallInCupCatch-v1", repeat=4), 25_000, 80, 958,
         "TD-MPC2's SAC at 100,000 frames"),
    Task("Reacher", "Reacher-v5", 30_000, 200, -4.0,
         "The TD3 paper's DDPG on an earlier version, as Tianshou's MuJoCo benchmark quotes it"),
    Task("PositionOnlyPendulum", "popgym:popgym-PositionOnlyPendulumEasy-v0", 20_000, 80, 0.907,
         "RL Zoo's TD3 with the velocity in view, -152, in this env's units", (Kind.HIDDEN,)),
    Task("Newsvendor", "or_gymnasium:Newsvendor-v0", 30_000, 400, rules.newsvendor,
         "The best standing order for the episode's prices and demand", (Kind.SLIVER,)),
    Task("Neutralizing", Neutralizing, 15_000, 100, Neutralizing.rule,
         OPTIMUM, (Kind.SLIVER,)),
    Task("Auctions", Auctions, 20_000, 100, Auctions.rule,
         OPTIMUM, (Kind.MIXED,),
         constants=tuple({"slot": 0, "bids": [bid] * 3} for bid in range(0, 50, 5))),

    Task("Balancing", partial(Bsuite, "environments.cartpole.Cartpole"), 50_000, 20, 1001,
         MOST, (Kind.LONG, Kind.FALLING)),
    Task("MemoryChain", partial(Bsuite, "environments.memory_chain.MemoryChain", memory_length=10),
         40_000, 500, 1,
         MOST, (Kind.HIDDEN,)),
    Task("Umbrella", partial(Bsuite, "environments.umbrella_chain.UmbrellaChain",
                             chain_length=10, n_distractor=20), 50_000, 1000, rules.umbrella,
         OPTIMUM, (Kind.NOISE, Kind.DISTRACTORS)),
    Task("NoisyCatch", partial(Bsuite, "experiments.catch_noise.catch_noise.load", noise_scale=1),
         50_000, 500, rules.catch,
         OPTIMUM, (Kind.NOISE, Kind.IMAGES)),
    Task("LavaGap", "minigrid:MiniGrid-LavaGapS6-v0", 60_000, 60, 0.948,
         "The shortest paths, of 8.25 steps on average", (Kind.IMAGES,)),
    Task("FrozenLake", "FrozenLake-v1", 50_000, 500, rules.frozen_lake,
         "Value iteration"),
    Task("OnlineKnapsack", rules.online_knapsack, 50_000, 200, rules.dense_items,
         "A threshold on value per weight", (Kind.MASKS,)),
    Task("BinPacking", "or_gymnasium:BinPacking-v0", 100_000, 50, rules.sum_of_squares,
         "The sum-of-squares rule"),
    Task("Hanoi", Hanoi, 80_000, 5, Hanoi.rule,
         OPTIMUM, (Kind.EXPLORATION, Kind.MASKS)),
    Task("Dam", Dam, 100_000, 30, Dam.rule,
         OPTIMUM, (Kind.DELAYED,)),
    Task("Underwriting", Underwriting, 60_000, 11_000, Underwriting.rule,
         OPTIMUM, (Kind.SHORT, Kind.HEAVY_TAILS, Kind.NOISE, Kind.DISTRACTORS)),
    Task("Generators", Generators, 60_000, 200, Generators.rule,
         "Backward induction on the expected load", (Kind.CHOICES,),
         constants=tuple(itertools.product((0, 1), repeat=5))),
)
# fmt: on
