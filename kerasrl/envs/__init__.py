"""Ways to run environments, wrappers for them, and a few small tasks."""

from kerasrl.envs.adapters.labelled_rows import LabelledRows
from kerasrl.envs.adapters.tensor import TensorEnv
from kerasrl.envs.examples.tasks import BitFlipping, Corridor, PointMaze, Recall
from kerasrl.envs.examples.tensor_tasks import (
    TensorAcrobot,
    TensorCartPole,
    TensorMountainCar,
    TensorPendulum,
)
from kerasrl.envs.safety.layer import SafetyLayer
from kerasrl.envs.simulators.relaunch import Relaunching, SimulatorError
from kerasrl.envs.simulators.subprocesses import in_subprocesses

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
