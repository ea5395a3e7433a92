"""What a built agent hands to the training code."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager

import keras

from kerasrl.base.progress import Progress
from kerasrl.base.types import Tensors
from kerasrl.config import Config
from kerasrl.envs.adapters.copies import Copies
from kerasrl.ops.batch import Batch
from kerasrl.policies.traced import TracedPolicy
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.spaces.task import Task
from kerasrl.training.diagnostics import Diagnostics
from kerasrl.updates.inputs import Inputs
from kerasrl.updates.updater import Updaters

Open = Callable[..., AbstractContextManager[Copies]]  # from an env, and perhaps `num_envs`


@dataclasses.dataclass(frozen=True)
class Learning:
    """What sets up a fit or a worker gets it whole, and deals out the parts."""

    model: keras.Model  # for `keras.Model.fit`, and for callbacks
    config: Config
    task: Task
    progress: Progress
    plan: StorePlan
    store: Store
    policy: TracedPolicy
    inputs: Inputs
    updaters: Updaters
    open: Open
    health: Diagnostics
    left_open: Callable[[str, object], bool]  # whether a setting may take a checkpoint's value
    annotate: Callable[[Batch], Tensors] | None  # an on-policy agent's, if it has one
    has_own_passes: bool
    holders: list[Callable[[], None]] = dataclasses.field(default_factory=list)  # of newer rows
    logs_seen: set[bytes] = dataclasses.field(default_factory=set)  # digests, of `fit(logs=...)`

    def whole_store(self) -> Store:
        """With any rows that a fit under way has kept on the device."""
        for hand_back in self.holders:
            hand_back()
        return self.store
