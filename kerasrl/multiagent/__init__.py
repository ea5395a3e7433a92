"""Multi-agent RL on PettingZoo envs. A team trains through the same `fit` as a single agent."""

import importlib
from typing import Any

from kerasrl.multiagent import parts, scripted
from kerasrl.multiagent.algorithms.coma import COMA
from kerasrl.multiagent.algorithms.maddpg import MADDPG
from kerasrl.multiagent.algorithms.mappo import IPPO, MAPPO
from kerasrl.multiagent.algorithms.presets import (
    IBMAC,
    IDDPG,
    M3DDPG,
    MATD3,
    CapacityLimitedMADDPG,
    GraphMADDPG,
    GroupMADDPG,
    HistoryMADDPG,
    InferredMADDPG,
    IntentMADDPG,
    LeaderMADDPG,
    RecurrentMADDPG,
    RiskAverseMADDPG,
    SoftMADDPG,
)
from kerasrl.multiagent.algorithms.qmix import QMIX, VDN
from kerasrl.multiagent.envs.cross_mapping import cross_map
from kerasrl.multiagent.team import Team

__all__ = [
    "COMA",
    "IBMAC",
    "IDDPG",
    "IPPO",
    "M3DDPG",
    "MADDPG",
    "MAPPO",
    "MATD3",
    "QMIX",
    "VDN",
    "CapacityLimitedMADDPG",
    "Coordination",
    "GraphMADDPG",
    "GroupMADDPG",
    "HistoryMADDPG",
    "InferredMADDPG",
    "IntentMADDPG",
    "LeaderMADDPG",
    "RecurrentMADDPG",
    "RiskAverseMADDPG",
    "SafetyLayer",
    "SoftMADDPG",
    "Team",
    "cross_map",
    "parts",
    "scripted",
]
_WRAPPERS = {"Coordination": "envs.coordination", "SafetyLayer": "envs.safety"}


def __getattr__(name: str) -> Any:
    """The wrappers subclass PettingZoo's, which is optional, so they load on first use."""
    if name not in _WRAPPERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_WRAPPERS[name]}"), name)
