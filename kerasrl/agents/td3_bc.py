"""TD3+BC (Fujimoto and Gu, arXiv:2106.06860): TD3 whose actor also copies the logged actions.

The actor maximises λQ − (π − a)², with λ = α / mean|Q|. For choices, cross-entropy takes the place
of the squared error. The networks and the rate are this library's for TD3, not the paper's.
"""

from kerasrl.agents.ddpg import TD3


class TD3BC(TD3):
    """TD3+BC, for offline data: a behaviour cloning loss keeps it near the logged actions."""

    class Config(TD3.Config):
        batch_size: int = 256
        tau: float = 0.005
        bc_alpha: float | None = 2.5
