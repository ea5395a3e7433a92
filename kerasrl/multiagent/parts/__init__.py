"""The parts of the MADDPG update. A variant is a part, or a preset of parts."""

from kerasrl.multiagent.networks import Stage
from kerasrl.multiagent.parts.assumptions import FollowLeaders, Minimax
from kerasrl.multiagent.parts.base import Part
from kerasrl.multiagent.parts.capacity import CapacityLimit, ExactChoices
from kerasrl.multiagent.parts.communication import Channel, GraphAttention
from kerasrl.multiagent.parts.memory import History, Recurrence
from kerasrl.multiagent.parts.models import InferredPolicies, Intent
from kerasrl.multiagent.parts.neighbours import AttentionCritic, NeighbourCritic, Neighbours
from kerasrl.multiagent.parts.plain import (
    CentralCritic,
    DelayedActor,
    DeterministicActor,
    ExpectedReturn,
    LocalCritic,
    LogitPenalty,
    Smoothing,
    TwinCritics,
)
from kerasrl.multiagent.parts.risk import CVaR, Variance
from kerasrl.multiagent.parts.soft import MixtureActor, SoftValue
from kerasrl.multiagent.parts.tags import Tags

__all__ = [
    "AttentionCritic",
    "CVaR",
    "CapacityLimit",
    "CentralCritic",
    "Channel",
    "DelayedActor",
    "DeterministicActor",
    "ExactChoices",
    "ExpectedReturn",
    "FollowLeaders",
    "GraphAttention",
    "History",
    "InferredPolicies",
    "Intent",
    "LocalCritic",
    "LogitPenalty",
    "Minimax",
    "MixtureActor",
    "NeighbourCritic",
    "Neighbours",
    "Part",
    "Recurrence",
    "Smoothing",
    "SoftValue",
    "Stage",
    "Tags",
    "TwinCritics",
    "Variance",
]
