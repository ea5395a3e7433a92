"""Reinforcement learning for Keras 3."""

from kerasrl.base import startup as _startup  # noqa: F401  # isort: skip  # first: it loads TensorFlow quietly
from kerasrl import (
    callbacks,
    config,
    data,
    distributed,
    envs,
    exploration,
    heads,
    metrics,
    multiagent,
    networks,
    ops,
    options,
    presets,
    replay,
    schedules,
)
from kerasrl.agent import Agent, load
from kerasrl.agents.a2c import A2C
from kerasrl.agents.a3c import A3C
from kerasrl.agents.actor_critic import ActorCritic
from kerasrl.agents.bc import BC
from kerasrl.agents.ddpg import DDPG, TD3
from kerasrl.agents.dqn import DQN, Rainbow
from kerasrl.agents.hiro import HIRO
from kerasrl.agents.iql import IQL
from kerasrl.agents.max_sqn import MaxSQN
from kerasrl.agents.ppg import PPG
from kerasrl.agents.ppo import PPO
from kerasrl.agents.pqn import PQN
from kerasrl.agents.reinforce import REINFORCE
from kerasrl.agents.sac import SAC
from kerasrl.agents.sac_v import SACV
from kerasrl.agents.td3_bc import TD3BC
from kerasrl.agents.td7 import TD7
from kerasrl.agents.tqc import TQC
from kerasrl.evaluation.collecting import collect
from kerasrl.evaluation.estimating import estimate_return
from kerasrl.evaluation.scoring import evaluate
from kerasrl.experiments.choosing import auto
from kerasrl.experiments.comparison import compare
from kerasrl.experiments.tuning import tune
from kerasrl.ops.batch import Batch
from kerasrl.saving import migrations as _migrations
from kerasrl.training.diagnostics import TrainingWarning
from kerasrl.viewing.curves import plot
from kerasrl.viewing.policy_map import plot_policy
from kerasrl.viewing.video import watch

__version__ = "0.3.0"
_migrations.keep_pickled_modules()

__all__ = [
    "A2C",
    "A3C",
    "BC",
    "DDPG",
    "DQN",
    "HIRO",
    "IQL",
    "PPG",
    "PPO",
    "PQN",
    "REINFORCE",
    "SAC",
    "SACV",
    "TD3",
    "TD3BC",
    "TD7",
    "TQC",
    "ActorCritic",
    "Agent",
    "Batch",
    "MaxSQN",
    "Rainbow",
    "TrainingWarning",
    "auto",
    "callbacks",
    "collect",
    "compare",
    "config",
    "data",
    "distributed",
    "envs",
    "estimate_return",
    "evaluate",
    "exploration",
    "heads",
    "load",
    "metrics",
    "multiagent",
    "networks",
    "ops",
    "options",
    "plot",
    "plot_policy",
    "presets",
    "replay",
    "schedules",
    "tune",
    "watch",
]
