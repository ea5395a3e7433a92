"""Ways to run environments, wrappers for them, and a few small tasks."""

from kerasrl.envs.labelled_rows import LabelledRows
from kerasrl.envs.relaunch import Relaunching, SimulatorError
from kerasrl.envs.safety import SafetyLayer
from kerasrl.envs.subprocesses import in_subprocesses
from kerasrl.envs.tasks import BitFlipping, Corridor, PointMaze, Recall
from kerasrl.envs.tensor import TensorEnv
from kerasrl.envs.tensor_tasks import (
    TensorAcrobot,
    TensorCartPole,
    TensorMountainCar,
    TensorPendulum,
)

__all__ = [
    "BitFlipping",
    "Corridor",
    "LabelledRows",
    "PointMaze",
    "Recall",
    "Relaunching",
    "SafetyLayer",
    "SimulatorError",
    "TensorAcrobot",
    "TensorCartPole",
    "TensorEnv",
    "TensorMountainCar",
    "TensorPendulum",
    "in_subprocesses",
]
