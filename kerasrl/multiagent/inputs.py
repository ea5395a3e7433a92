"""From a team's stored columns to `Moment`s."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Mask, Observation, Tensors
from kerasrl.multiagent.networks import Moment
from kerasrl.multiagent.replay import LATEST, SEQUENCE
from kerasrl.multiagent.task import Group, TeamTask, swap
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.ops.batch import Batch
from kerasrl.replay import windows
from kerasrl.replay.plan import Store
from kerasrl.spaces.precision import rest_of
from kerasrl.updates.inputs import Inputs
from kerasrl.updates.rewards import RewardScale


class TeamInputs(Inputs):
    def __init__(
        self,
        task: TeamTask,
        preprocessors: Sequence[Preprocessor],
        state_preprocessor: Preprocessor | None,
        scaled: RewardScale,
    ) -> None:
        super().__init__(scaled)
        self._task, self._of_groups, self._of_state = task, preprocessors, state_preprocessor

    def observe(self, view: Tensors) -> tuple[Moment, None]:
        groups = self._task.groups
        pairs = zip(groups, self._of_groups, strict=True)
        seen = {group.name: observe_group(group, own, view) for group, own in pairs}
        moment = Moment(
            observations={name: observation for name, (observation, _) in seen.items()},
            masks={name: mask for name, (_, mask) in seen.items()},
            fixed_actions={g.name: swap(view[g.fixed_action_name]) for g in groups if not g.learns},
            present=tf.cast(view["present"], tf.float32),
            state=self._of_state and self._of_state.prepare(view),
            view=view,
        )
        return moment, None

    def prepare(self, columns: Tensors) -> Batch:
        if f"{SEQUENCE}state" in columns:
            latest = {k: v for k, v in columns.items() if k.startswith(LATEST)}
            rest = {k: v for k, v in columns.items() if k not in latest}
            columns = windows.flattened(rest, lambda name: name.startswith(SEQUENCE)) | latest
        batch = super().prepare(columns)
        present = batch.observation.present
        action, weight = batch.action * self._task.acting(present), batch.weight[:, None] * present
        return dataclasses.replace(batch, action=action, weight=weight)

    def take_in_observations(self, store: Store, slots: np.ndarray) -> None:
        def read(acted: np.ndarray, name: str) -> np.ndarray:
            return store.read(name, slots)[acted]

        present = store.read("present", slots)
        for group, preprocessor in zip(self._task.groups, self._of_groups, strict=True):
            preprocessor.observe(functools.partial(read, present[:, group.span]))
        if self._of_state is not None:
            self._of_state.observe(lambda name: store.read(name, slots))


def observe_group(
    group: Group, preprocessor: Preprocessor, view: Tensors
) -> tuple[Observation, Mask]:
    """Its members' observations and masks, [n, B, ...]."""
    task = group.task
    names = [*task.view_columns, *map(rest_of, task.view_columns)]
    own = {name: swap(view[name]) for name in names if name in view}
    mask = task.actions.legal(own[task.mask_name]) if task.mask_source else None
    return preprocessor.prepare(own), mask
