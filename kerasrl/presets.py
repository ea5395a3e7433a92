"""Named hyperparameters for well-known tasks."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from kerasrl.agent import Agent
from kerasrl.agents.ddpg import TD3
from kerasrl.agents.dqn import DQN
from kerasrl.agents.ppo import PPO
from kerasrl.agents.sac import SAC
from kerasrl.agents.td7 import TD7
from kerasrl.base.settings import refuse_unknown
from kerasrl.exploration import EpsilonGreedy, OrnsteinUhlenbeck
from kerasrl.heads import Mean
from kerasrl.replay import Prioritized
from kerasrl.schedules import Linear

__all__ = ["Preset", "load", "names"]


@dataclasses.dataclass(frozen=True)
class Preset:
    """Use it as `preset.agent(seed=0).fit(preset.env, preset.steps, num_envs=preset.num_envs)`."""

    algorithm: type[Agent]
    env: str
    steps: int
    num_envs: int = 1
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def agent(self, **changes: Any) -> Agent:
        """A new agent with these hyperparameters, and any `changes` to them."""
        return self.algorithm(**{**self.settings, **changes})


PONG = "kerasrl/Pong-v0"


def _pong(**options: Any) -> gym.Env:
    """As in Mnih et al. (2015): four grey frames of 84 × 84, four frames apart, after no-ops."""
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0, **options)
    return gym.wrappers.FrameStackObservation(gym.wrappers.AtariPreprocessing(env), 4)


gym.register(PONG, f"{__name__}:_pong")
_PPO_MUJOCO = {"rollout_steps": 256, "learning_rate": Linear(3e-4, 0), "log_std_init": 0.0}
_TD7_MUJOCO = {
    "learning_starts": 25_000,
    "train_freq": 50,
    "gradient_steps": 50,
    "logit_penalty": 0.0,  # these two as in the paper
    "prioritized": Prioritized(alpha=0.4, beta=0.0),
}
# As DQN is usually published.
_CLASSIC = {"body": "plain", "normalize_rewards": False, "head": Mean(1.0), "gap_scale": 1.0}
_CLASSIC_SAC = {"body": "plain", "normalize_rewards": False, "n_step": 1, "initial_ent_coef": 0.2}
_CLASSIC_SAC |= {"policy_delay": 1, "pessimism": 1.0}
_PRESETS = {
    "dqn-acrobot": Preset(
        DQN,
        "Acrobot-v1",
        100_000,
        settings={
            **_CLASSIC,
            "learning_rate": Linear(1e-3, 0),
            "buffer_size": 50_000,
            "gradient_steps": 2,
            "n_step": 1,
            "tau": 0.05,
            "exploration": EpsilonGreedy(Linear(1.0, 0.1, fraction=0.12)),
        },
    ),
    "dqn-mountaincar": Preset(
        DQN,
        "MountainCar-v0",
        120_000,
        settings={
            **_CLASSIC,
            "n_step_decay": None,
            "gamma": 0.98,
            "learning_rate": Linear(4e-3, 0),
            "buffer_size": 10_000,
            "train_freq": 16,
            "gradient_steps": 8,
            "tau": 1.0,
            "target_update_interval": 300,
            "exploration": EpsilonGreedy(Linear(1.0, 0.07, fraction=0.2)),
        },
    ),
    "ppo-lunarlander": Preset(
        PPO,
        "LunarLander-v3",
        1_000_000,
        16,
        {
            "learning_rate": 3e-4,
            "anneal": 0.0,
            "rollout_steps": 1024,
            "gamma": 0.999,
            "gae_lambda": 0.98,
            "n_epochs": 4,
            "ent_coef": 0.01,
        },
    ),
    "td3-mountaincarcontinuous": Preset(
        TD3,
        "MountainCarContinuous-v0",
        300_000,
        settings={
            "exploration": OrnsteinUhlenbeck(0.5),
            "train_freq": 32,
            "gradient_steps": 8,
            "tau": 0.005,
        },
    ),
    "ppo-hopper": Preset(PPO, "Hopper-v5", 1_000_000, 8, _PPO_MUJOCO),
    "ppo-halfcheetah": Preset(PPO, "HalfCheetah-v5", 1_000_000, 8, _PPO_MUJOCO),
    "sac-halfcheetah": Preset(
        SAC,
        "HalfCheetah-v5",
        1_000_000,
        settings={
            **_CLASSIC_SAC,
            "hidden_units": (256, 256),
            "batch_size": 128,
            "learning_rate": Linear(1e-3, 1e-4),
            "learning_starts": 5000,
            "train_freq": 32,
            "gradient_steps": 16,
            "tau": 0.005,
        },
    ),
    "dqn-pong": Preset(
        DQN,
        PONG,
        500_000,
        4,
        {
            **_CLASSIC,
            "n_step_decay": None,
            "convolutions": ((16, 8, 4), (32, 4, 2), (32, 3, 2)),  # a CPU can afford these
            "hidden_units": (),
            "learning_rate": Linear(5e-4, 5e-5),
            "n_step": 5,
            "batch_size": 32,
            "buffer_size": 100_000,
            "learning_starts": 10_000,
            "tau": 1.0,
            "target_update_interval": 250,
            "max_grad_norm": 10.0,
            "exploration": EpsilonGreedy(Linear(1.0, 0.01, fraction=0.1)),
        },
    ),
    "td7-halfcheetah": Preset(TD7, "HalfCheetah-v5", 300_000, settings=_TD7_MUJOCO),
    "td7-hopper": Preset(TD7, "Hopper-v5", 300_000, settings=_TD7_MUJOCO),
}


def names() -> list[str]:
    """Every preset's name."""
    return list(_PRESETS)


def load(name: str) -> Preset:
    """The preset of that name, such as "ppo-hopper"."""
    refuse_unknown([name], _PRESETS, "kerasrl", "preset")
    return _PRESETS[name]
