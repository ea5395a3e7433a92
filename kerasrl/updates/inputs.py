"""From stored columns to what the networks see."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from kerasrl.base.types import Mask, Observation, Tensors
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.ops.batch import BETWEEN, Batch, StepsBetween
from kerasrl.replay.plan import Store
from kerasrl.replay.windows import as_rows
from kerasrl.spaces.task import Task
from kerasrl.updates.extension import Extension
from kerasrl.updates.rewards import RewardScale

_MOST_PIXELS = 2**24


class Inputs:
    """A single agent and a team each say how a view is observed."""

    def __init__(self, scaled: RewardScale, extensions: Sequence[Extension] = ()) -> None:
        self.scaled, self.extensions = scaled, extensions

    def observe(self, view: Tensors) -> tuple[Observation, Mask]:
        raise NotImplementedError

    def take_in_observations(self, store: Store, slots: np.ndarray) -> None:
        raise NotImplementedError

    def take_in_tensors(self, read: Callable[[str], tf.Tensor], is_real: tf.Tensor) -> None:
        """`take_in` in a graph, for an agent without options."""
        raise NotImplementedError

    def prepare(self, columns: Tensors) -> Batch:
        for extension in self.extensions:
            columns = extension.before_prepare(columns)
        following = {
            k.removeprefix("next_"): v for k, v in columns.items() if k.startswith("next_")
        }
        observation, mask = self.observe(columns)
        next_observation, next_mask = self.observe(following) if following else (None, None)
        batch = Batch(
            observation=observation,
            mask=mask,
            action=columns["action"],
            reward=self.scaled(columns["reward"]),
            discount=columns["discount"],
            weight=columns["weight"],
            next_observation=next_observation,
            next_mask=next_mask,
            columns=columns,
            between=self._steps_between(columns, following),
        )
        for extension in self.extensions:
            batch = extension.after_prepare(batch)
        return batch

    def _steps_between(self, columns: Tensors, following: Tensors) -> StepsBetween | None:
        own = {k.removeprefix(BETWEEN): v for k, v in columns.items() if k.startswith(BETWEEN)}
        if not own:
            return None
        discount = own.pop("discount")
        # They share a window's sequences with the next view, and replace the rest of it.
        view = following | {name: as_rows(steps) for name, steps in own.items()}
        return StepsBetween(*self.observe(view), discount)

    def take_in(self, store: Store, slots: np.ndarray) -> dict[str, float]:
        """Moves the normalisers toward these stored rows. Returns figures to log."""
        if not any(extension.freezes_statistics for extension in self.extensions):
            for piece in _pieces(store, slots):
                self.take_in_observations(store, piece)
        self.scaled.take_in(store, slots)
        figures = (extension.on_new_rows(store, slots) for extension in self.extensions)
        return {name: value for each in figures for name, value in each.items()}


def _pieces(store: Store, slots: np.ndarray) -> list[np.ndarray]:
    """Images that have statistics take far more room once they are read than in the store."""
    pixels = sum(c.size for c in store.columns.values() if c.image_axes and c.dtype != np.uint8)
    return np.array_split(slots, 1 + len(slots) * pixels // _MOST_PIXELS)


class SingleInputs(Inputs):
    def __init__(
        self,
        task: Task,
        preprocessor: Preprocessor,
        scaled: RewardScale,
        extensions: Sequence[Extension],
    ) -> None:
        super().__init__(scaled, extensions)
        self._task, self._preprocessor = task, preprocessor

    def observe(self, view: Tensors) -> tuple[Observation, Mask]:
        mask = self._task.actions.legal(view["mask"]) if self._task.mask_source else None
        return self._preprocessor.prepare(view), mask

    def take_in_observations(self, store: Store, slots: np.ndarray) -> None:
        self._preprocessor.observe(lambda name: store.read(name, slots))
        for extension in self.extensions:
            extension.take_in_observations(store, slots)

    def take_in_tensors(self, read: Callable[[str], tf.Tensor], is_real: tf.Tensor) -> None:
        for name, normalizer in self._preprocessor.normalizers.items():
            normalizer.observe_tensors(read(name), is_real)
        self.scaled.take_in_tensors(read, is_real)
