"""Where a group's networks are built, and its actor. Tensors are [n, B, ...] for n members."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.progress import Clock
from kerasrl.base.types import Logs, Scalar, Tensors
from kerasrl.multiagent.networks import (
    Features,
    Moment,
    Reading,
    Stage,
    TeamEncoder,
    encode_members,
    per_member,
)
from kerasrl.multiagent.task import Group, TeamTask
from kerasrl.networks import Actor, Builder
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.ops.batch import Batch
from kerasrl.schedules import Schedule


class Learner(Protocol):
    """What a part uses of its group's share of the update."""

    group: Group
    site: "Site"
    actor: "GroupActor"
    critic: keras.Layer
    target_critic: keras.Layer
    actor_role: str
    delay: int
    clock: Clock

    def make_actor(self, site: "Site") -> "GroupActor": ...
    def policy(self, moment: Moment, training: bool = False) -> Any: ...
    def weight(self, batch: Batch) -> tf.Tensor: ...
    def latest(self, batch: Batch, count: int) -> Batch: ...
    def estimate_at(
        self, critic: keras.Layer, features: Features, joint: tf.Tensor
    ) -> tf.Tensor: ...
    def actor_pass(self, batch: Batch, features: Features) -> Any: ...


class Trainer(Protocol):
    """What a part uses of its team."""

    learners: Sequence[Learner]

    @property
    def clock(self) -> Clock: ...
    def learner(self, group: Group) -> Learner: ...
    def gammas(self) -> np.ndarray: ...
    def joint_action(self, moment: Moment, chosen: Tensors) -> tf.Tensor: ...
    def prepare(self, columns: Tensors) -> Batch: ...
    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, *roles: str) -> None: ...
    def next_seed(self) -> tf.Tensor: ...
    def scheduled(self, value: float | Schedule) -> Scalar: ...
    def every(self, interval: int, step: Callable[[], Logs]) -> Logs: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """Where a group's networks are built: the group, its settings and the rest of the team."""

    team: Trainer
    group: Group
    config: Any
    task: TeamTask
    encoder: TeamEncoder
    make: Builder
    preprocessor: Preprocessor
    state_start: int = 0  # of the group's share of the state that acting carries
    layers: dict[str, keras.Layer] = dataclasses.field(default_factory=dict)  # by slot

    @property
    def copies(self) -> int | None:
        return None if self.config.share_parameters else self.group.size

    @functools.cached_property
    def parts(self) -> dict[str, Any]:
        """By slot. Communication is last, so that what is remembered can be passed on."""
        return dict(sorted(self.config.slots().items(), key=lambda x: x[0] == "communication"))

    @property
    def delay(self) -> int:
        return max(part.delay() for part in self.parts.values())

    @property
    def state_size(self) -> int:
        return sum(part.state_size(self) for part in self.parts.values())

    def layer(self, part: Any) -> Any:
        """What the part's `make_layer` made."""
        return self.layers[part.key]

    def role(self, part: Any) -> str:
        """The name of that layer's optimizer."""
        return f"{self.group.name}_{part.role or part.key.lower()}"

    def state_span(self, part: Any) -> slice:
        before = list(self.parts.values())[: list(self.parts).index(part.key)]
        start = self.state_start + sum(other.state_size(self) for other in before)
        return slice(start, start + part.state_size(self))

    def state(self, part: Any, moment: Moment) -> tf.Tensor:
        """What the part's `remember` gave in the step before, or zeros in the first."""
        return moment.view["state"][:, self.state_span(part)]

    def remember(self, reading: Reading, joint: tf.Tensor) -> list[tf.Tensor]:
        """The pieces of the group's next state."""
        return [p.remember(self, reading, joint) for p in self.parts.values() if p.state_size(self)]

    def note_name(self, part: Any) -> str:
        return f"note/{self.group.name}/{part.key}"

    def note(self, part: Any, moment: Moment) -> tf.Tensor:
        """The part's `note`: the stored one, or while acting a new one."""
        stored = moment.view.get(self.note_name(part))
        return part.note(self, moment.view) if stored is None else stored

    def stages(self, hook: str, features: int) -> list[Stage]:
        """What the parts' `actor_stage` or `critic_stage` make, each reading the one before."""
        found: list[Stage] = []
        for part in self.parts.values():
            stage = getattr(part, hook)(self, found[-1].size if found else features)
            found += [] if stage is None else [stage]
        return found

    def actor(
        self,
        *,
        spread: str | None,
        output_gain: float | None = None,
        outputs: int | None = None,
        kind: "type[GroupActor] | None" = None,
        **options: Any,
    ) -> "GroupActor":
        """See `Actor`. A subclass `kind` of `GroupActor` may give its head other `outputs`."""
        encoder, features = self.make.encoder()
        actions, stages = self.group.task.actions, self.stages("actor_stage", features)
        outputs = outputs or Actor.output_size(actions, spread)
        sizes = [stages[-1].size if stages else features, *self.config.hidden_units, outputs]
        head = self.make.body(sizes, copies=self.copies, output_gain=output_gain)
        return (kind or GroupActor)(self, stages, encoder, head, spread=spread, **options)


class GroupActor(Actor):
    """An actor for each member as one batched product, or one that they share."""

    def __init__(self, site: Site, stages: list[Stage], *layers: keras.Layer, **options: Any):
        encoder, head = layers
        super().__init__(encoder, head, site.group.task.actions, copies=site.copies, **options)
        self.site, self.stages = lambda: site, stages  # the site is hidden from Keras's tracking

    @property
    def reads_observations(self) -> bool:
        return any(stage.reads_observations for stage in self.stages)

    @property
    def reads_actions(self) -> bool:
        return any(stage.reads_actions for stage in self.stages)

    def decide(self, moment: Moment, training: bool = False, sampled: bool = True) -> Any:
        """The policy, and the `Reading` that led to it."""
        name = self.site().group.name
        plain = encode_members(self.encoder, moment.observations[name], training)
        reading = Reading(moment, self.encoder, plain, training, sampled)
        outputs = per_member(self.head, reading.through(self.stages))
        return self.distribution(outputs, moment.masks[name]), reading
