"""The equations: pure, shape-checked tensor functions. Losses are per sample, not averaged."""

from kerasrl.ops.distributional import lowest_atoms, project, quantile_loss, shifted_atoms
from kerasrl.ops.losses import (
    clipped_surrogate_loss,
    clipped_value_loss,
    ensemble_loss,
    huber_loss,
    policy_gradient_loss,
    squared_loss,
)
from kerasrl.ops.shapes import same_shape
from kerasrl.ops.slopes import Slope, judged
from kerasrl.ops.statistics import explained_variance, mean, policy_change, q_figures, standardize
from kerasrl.ops.targets import gae, returns, smooth, td_target

__all__ = [
    "Slope",
    "clipped_surrogate_loss",
    "clipped_value_loss",
    "ensemble_loss",
    "explained_variance",
    "gae",
    "huber_loss",
    "judged",
    "lowest_atoms",
    "mean",
    "policy_change",
    "policy_gradient_loss",
    "project",
    "q_figures",
    "quantile_loss",
    "returns",
    "same_shape",
    "shifted_atoms",
    "smooth",
    "squared_loss",
    "standardize",
    "td_target",
]
