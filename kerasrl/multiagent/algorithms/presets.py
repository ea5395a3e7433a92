"""Named variants of MADDPG, each a few parts. `parts=` replaces the part of a slot."""

from kerasrl.exploration import Noise
from kerasrl.multiagent import parts
from kerasrl.multiagent.algorithms.maddpg import MADDPG

Preset = tuple[parts.Part, ...]


class IDDPG(MADDPG):
    """Independent DDPG: each critic sees its own agent's observation and action only."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.LocalCritic(),)


class MATD3(MADDPG):
    """Twin critics, delayed actors and target smoothing (Ackermann et al., arXiv:1910.01465)."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.TwinCritics(), parts.DelayedActor(), parts.Smoothing())


class GroupMADDPG(MADDPG):
    """Each critic sees its agent and the nearest others. `parts.Neighbours` has the settings."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.NeighbourCritic(),)


class M3DDPG(MADDPG):
    """Each agent expects the others to act a little against it. See `parts.Minimax`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.Minimax(),)


class LeaderMADDPG(MADDPG):
    """Each agent expects those ranked ahead to act a little for it. See `parts.FollowLeaders`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.FollowLeaders(),)


class InferredMADDPG(MADDPG):
    """Targets use learned models of the others' policies. See `parts.InferredPolicies`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.InferredPolicies(),)


class IntentMADDPG(MADDPG):
    """Each agent predicts the others' actions from their last ones. See `parts.Intent`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.Intent(),)


class IBMAC(MADDPG):
    """Agents talk through an information bottleneck (after arXiv:1911.06992): `parts.Channel`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.Channel(),)


class GraphMADDPG(MADDPG):
    """One policy per group, which attends over its `parts.Neighbours`, as its critic does."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.GraphAttention(), parts.AttentionCritic())
        share_parameters: bool = True


class SoftMADDPG(MADDPG):
    """Maximum entropy with a mixture policy. See `parts.SoftValue` and `parts.MixtureActor`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.SoftValue(),)
        exploration: Noise | None = None


class CapacityLimitedMADDPG(MADDPG):
    """Simple policies are preferred. See `parts.CapacityLimit`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.CapacityLimit(),)


class RiskAverseMADDPG(MADDPG):
    """Actors penalise the variance of the return. See `parts.Variance`, and `parts.CVaR`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.Variance(),)


class RecurrentMADDPG(MADDPG):
    """Actors and critics are recurrent, with a GRU. See `parts.Recurrence`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.Recurrence(),)


class HistoryMADDPG(MADDPG):
    """Actors and critics also see the last few steps. See `parts.History`."""

    class Config(MADDPG.Config):
        preset: Preset = (parts.History(),)
