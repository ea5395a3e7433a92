"""How an option joins an agent, without a change to its `train_step`."""

import dataclasses
from collections.abc import Sequence

import gymnasium as gym
import keras
import numpy as np

from kerasrl.base.types import Logs, Observation, Scalar, Tensors
from kerasrl.networks import Builder
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.ops.batch import Batch
from kerasrl.policies.chooser import SingleChooser
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.spaces.task import Task
from kerasrl.updates.tools import UpdateTools


@dataclasses.dataclass(frozen=True)
class Host:
    """What an option knows of its agent. Keras does not look inside, so nothing is saved twice."""

    task: Task
    tools: UpdateTools
    make: Builder
    preprocessor: Preprocessor


class Extension(keras.Layer):
    """An option's weights and hooks."""

    log_names: tuple[str, ...] = ()  # those of `on_new_rows`
    freezes_statistics = False  # of the observations

    def __init__(self, host: Host) -> None:
        super().__init__()
        self.host = host
        self.built = True

    def add_networks(self) -> None:
        """Called after the agent has built its own."""

    def store_plan(self, plan: StorePlan) -> StorePlan:
        return plan

    def chooser(self, plain: SingleChooser) -> SingleChooser:
        return plain

    def while_acting(self, observation: Observation, view: Tensors) -> Observation:
        """What the networks take in place of one prepared observation."""
        return observation

    def on_env(self, envs: Sequence[gym.Env | gym.vector.VectorEnv], store: Store) -> None:
        """Called with the training envs as a fit begins."""

    def on_rounds(self, steps: int, updates: int) -> None:
        """Called before a fit on envs is traced, with the steps and updates of each round."""

    def take_in_observations(self, store: Store, slots: np.ndarray) -> None:
        """Moves any statistics that are part of the policy toward these rows."""

    def on_new_rows(self, store: Store, slots: np.ndarray) -> dict[str, float]:
        """Called when the normalisers take in new rows. Returns figures to log."""
        return {}

    def before_prepare(self, columns: Tensors) -> Tensors:
        return columns

    def after_prepare(self, batch: Batch) -> Batch:
        return batch

    def actor_loss(self, batch: Batch) -> Scalar:
        """Added to the actor's loss."""
        return 0.0

    def train_step(self, batch: Batch) -> Logs:
        """Runs after the agent's own."""
        return {}

    def after_update(self) -> None:
        """Runs once for all replicas, before the targets move."""
