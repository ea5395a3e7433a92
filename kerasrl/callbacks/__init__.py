"""Keras callbacks for reinforcement learning. Stock Keras callbacks work beside them."""

from kerasrl.callbacks.base import Callback
from kerasrl.callbacks.best_checkpoints import BestCheckpoints
from kerasrl.callbacks.checkpoint import Checkpoint
from kerasrl.callbacks.keep_best import KeepBest
from kerasrl.callbacks.live_plot import LivePlot
from kerasrl.callbacks.noise_decay import NoiseDecay
from kerasrl.callbacks.priority_annealing import PriorityAnnealing
from kerasrl.callbacks.self_play import SelfPlay
from kerasrl.callbacks.target_update import TargetUpdate
from kerasrl.callbacks.tensor_board import TensorBoard

__all__ = [
    "BestCheckpoints",
    "Callback",
    "Checkpoint",
    "KeepBest",
    "LivePlot",
    "NoiseDecay",
    "PriorityAnnealing",
    "SelfPlay",
    "TargetUpdate",
    "TensorBoard",
]
