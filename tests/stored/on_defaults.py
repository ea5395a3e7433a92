"""Agents that leave their settings to the library. Add cases, and change none.

    python -m tests.stored.on_defaults tests/stored/version_1_in_0.2/on_defaults

With a release's `kerasrl/`, that writes each case's files as one archive, unless it has one.
"""

import dataclasses
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import kerasrl
from kerasrl import heads, multiagent
from kerasrl.callbacks import Checkpoint
from kerasrl.multiagent import parts
from kerasrl.options import ICM, RND, Hindsight, Inheritance
from tests.stored import cases, make_states
from tests.stored.cases import CHOICE, CHOICES, TWO_GROUPS
from tests.stored.envs import Point, Points, Trail

STEPS = 3


@dataclasses.dataclass
class Case:
    algorithm: str
    env: Callable
    settings: Callable = dict  # a function, so that its objects take the defaults of the moment

    def agent(self):
        if self.algorithm == "auto":
            return kerasrl.auto(self.env(), 10_000)
        return (vars(multiagent) | vars(kerasrl))[self.algorithm](self.env(), **self.settings())

    def fit(self, agent):
        agent.compile(jit_compile=False)
        agent.fit(self.env(), STEPS, epochs=1, verbose=0, callbacks=[Checkpoint("run")])


def grid():
    space = spaces.Box(-1.0, 3.0, (6, 6, 1))
    return TransformObservation(CHOICE(), lambda at: np.resize(at, space.shape), space)


def two_choices():
    return TransformAction(Point(), np.float32, spaces.MultiDiscrete([2, 3]))


VALUES = "A2C A3C ActorCritic BC DDPG HIRO IQL PPG PPO REINFORCE SAC SACV TD3 TD3BC TD7 TQC"
VARIANTS = "CapacityLimited Graph Group History Inferred Intent Leader Recurrent RiskAverse Soft"
TEAMS = ["IBMAC", "IDDPG", "IPPO", "M3DDPG", "MADDPG", "MAPPO", "MATD3"]
CASES = {name: Case(name, Point) for name in VALUES.split()}
CASES |= {name: Case(name, CHOICE) for name in ("DQN", "MaxSQN", "PQN", "Rainbow")}
CASES |= {name: Case(name, Points) for name in TEAMS + [f"{v}MADDPG" for v in VARIANTS.split()]}
CASES |= {name: Case(name, CHOICES) for name in ("COMA", "QMIX", "VDN")}
CASES |= {
    "DQN-switches": Case("DQN", CHOICE, lambda: {"recurrent": True, "prioritized": True}),
    "DQN-grid": Case("DQN", grid, lambda: {"head": heads.Quantile()}),
    "DQN-sets-graphs": Case("DQN", Trail),
    "DQN-game": Case("DQN", tictactoe_v3.env),
    "SAC-head-rnd": Case("SAC", Point, lambda: {"head": heads.Categorical(), "curiosity": RND()}),
    "PPO-icm-heir": Case("PPO", Point, lambda: {"curiosity": ICM(), "inheritance": Inheritance()}),
    "DDPG-hindsight": Case("DDPG", partial(Point, seen="goal"), lambda: {"hindsight": True}),
    "DDPG-teacher": Case(
        "DDPG", partial(Point, seen="goal"), lambda: {"hindsight": Hindsight(teacher_weight=0.1)}
    ),
    "TD3-table": Case("TD3", cases.table),
    "MAPPO-recurrent": Case("MAPPO", Points, lambda: {"recurrent": True}),
    "MADDPG-parts": Case(
        "MADDPG", Points, lambda: {"share_parameters": True, "parts": [parts.CVaR(), parts.Tags()]}
    ),
    "MADDPG-groups": Case(
        "MADDPG", TWO_GROUPS, lambda: {"groups": {"blue": multiagent.RiskAverseMADDPG()}}
    ),
    "auto-choice": Case("auto", CHOICE),
    "auto-values": Case("auto", Point),
    "auto-goals": Case("auto", partial(Point, seen="goal")),
    "auto-two-choices": Case("auto", two_choices),
    "auto-grid": Case("auto", grid),
    "auto-board": Case("auto", connect_four_v3.env),
    "auto-table": Case("auto", cases.table),
    "auto-team": Case("auto", Points),
}


def write(case):
    """Full-sized networks. Weights that repeat keep the archive small."""
    agent, rng = case.agent(), np.random.default_rng(0)
    for weight in agent.weights:
        if weight.trainable or (len(weight.shape) > 1 and weight.dtype == "float32"):
            weight.assign(np.resize(rng.integers(-8, 9, 53) / 32, weight.shape))
    if agent.learns_from_play:
        case.fit(agent)
        Path("run/.checkpoint.lock").unlink(missing_ok=True)
    agent.save("agent.keras")
    agent.save_weights("agent.weights.h5")
    return {
        "settings": agent.config.get_config(),
        "learned": cases.learned(agent),
        "h5 paths": make_states.datasets("agent.weights.h5"),
        **make_states.acting(agent, case.env()),
    }


if __name__ == "__main__":
    for name, case in CASES.items():
        make_states.pack(Path(sys.argv[1]).resolve() / f"{name}.tar.xz", partial(write, case))
