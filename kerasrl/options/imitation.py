"""Learns to act as a baseline does in the states that the agent itself meets, and then lets go.

The baseline labels those states, as in DAgger (arXiv:1011.0686). Its loss is added to the agent's
own and fades, as in kickstarting (arXiv:1803.03835).
"""

import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import setting
from kerasrl.base.types import Scalar
from kerasrl.networks.dense import add_weight
from kerasrl.ops.batch import Batch
from kerasrl.options.base import Option
from kerasrl.policies.policy import Player, scalars
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.updates.extension import Extension, Host

ADVICE, ADVISED = "advice", "advised"
_LAST_SHARE = 1e-3  # of the weight, from which it drops to 0


class Imitation(Option):
    weight: float = setting(10.0, "The initial weight of the imitation loss.", above=0)
    fade: float = setting(
        0.4, "The fraction of the run by which it has decayed to 0.", above=0, high=1
    )

    def extension(self, host: Host) -> Extension:
        return Pupil(host, self)


class Pupil(Extension):
    def __init__(self, host: Host, option: Imitation) -> None:
        super().__init__(host)
        self.option = option
        self.teach(None)

    def add_networks(self) -> None:
        # A longer second fit moves the progress back, which must not begin the lessons anew.
        self.is_over = add_weight(self, "is_over", 0.0, trainable=False, autocast=False)

    def teach(self, teacher: Player | None) -> None:
        """Called as a fit begins."""
        self._lesson = lambda lesson=(teacher, {}): lesson  # hidden from Keras's tracking

    @property
    def needs_teacher(self) -> bool:
        progress = self.host.tools.progress
        is_early = not progress.updates or progress.fraction < self.option.fade
        return is_early and not self.is_over.numpy()

    @property
    def has_learned(self) -> bool:
        """By now it is as like the baseline as it will be, and rewards begin to count."""
        return self.host.tools.progress.fraction >= self.option.fade / 2

    def store_plan(self, plan: StorePlan) -> StorePlan:
        return plan.with_floats(**{ADVICE: (self.host.task.action_size,), ADVISED: ()})

    def on_new_rows(self, store: Store, slots: np.ndarray) -> dict[str, float]:
        teacher, states = self._lesson()
        if teacher is not None and self.needs_teacher and len(slots):
            # A teacher with a memory must see each episode's steps in turn.
            parts = np.split(slots, len(slots) if teacher.state_size else 1)
            advice = [self._advice(teacher, states, store, part) for part in parts]
            store.write(ADVICE, slots, np.concatenate(advice))
            store.write(ADVISED, slots, np.ones(len(slots)))
        elif not (self.needs_teacher or self.is_over.numpy()):
            self.is_over.assign(1.0)
        return {}

    def _advice(
        self, teacher: Player, states: dict[int, np.ndarray], store: Store, slots: np.ndarray
    ) -> np.ndarray:
        view = {name: store.read(name, slots) for name in self.host.task.view_columns}
        blank = np.zeros((len(slots), teacher.state_size), np.float32)
        episode, progress = int(store.read("episode", slots[:1])[0]), self.host.tools.progress
        more = {"state": states.pop(episode, blank)} | scalars(teacher.progress)
        outputs = teacher.runner("best", None)(view | more, progress.rng("advice"))
        is_over = store.read("terminated", slots[:1]) | store.read("truncated", slots[:1])
        if teacher.state_size and not is_over[0]:
            states[episode] = outputs["state"]
        return outputs["action"]

    def actor_loss(self, batch: Batch) -> Scalar:
        tools, option = self.host.tools, self.option
        # It stays high for the first half, since a rule's finer points take long to learn.
        passed = tools.clock.progress / option.fade
        falling = option.weight * _LAST_SHARE ** tf.maximum(2 * passed - 1, 0.0)
        weight = tf.where(passed < 1, falling, 0.0)
        errors = tools.model.imitation_loss(batch, batch[ADVICE])
        advised = batch[ADVISED] * (1 - batch.columns.get("relabelled", 0.0))  # for the old goal
        return weight * (1 - self.is_over) * ops.mean(errors * advised, batch.weight)
