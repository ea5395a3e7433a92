"""From what a team observes to features. Tensors are [n, B, ...] for n members."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from kerasrl.base import replicas
from kerasrl.base.types import Mask, Observation, Tensors
from kerasrl.multiagent.task import Group, TeamTask, side_by_side
from kerasrl.networks import Builder
from kerasrl.networks.dense import MLP
from kerasrl.networks.encoder import flatten
from kerasrl.spaces.actions import concat


@dataclasses.dataclass(frozen=True)
class Moment:
    """What a team has before it. The dicts are by group name."""

    observations: dict[str, Observation]  # prepared, [n, B, ...]
    masks: dict[str, Mask]  # [n, B, D], or None
    fixed_actions: dict[str, tf.Tensor]  # [n, B, A], of the groups that do not learn
    present: tf.Tensor  # [B, N], 1 or 0
    state: Observation  # the env's, prepared
    view: dict[str, tf.Tensor]  # raw, as stored


@dataclasses.dataclass(frozen=True)
class Features:
    """A `Moment` as critics see it. An absent agent's features are zero."""

    own: dict[str, tf.Tensor]  # [n, B, F]
    joint: tf.Tensor  # [B, X]: everyone's side by side, or the state's
    moment: Moment


def joint_action(task: TeamTask, moment: Moment, chosen: Tensors) -> tf.Tensor:
    """[B, J] from the learning groups' actions, each [n, B, A]. Absent agents get zeros."""
    actions = moment.fixed_actions | chosen
    return concat(
        [side_by_side(actions[g.name] * g.of(moment.present)[..., None]) for g in task.groups]
    )


def encode_members(encoder: keras.Layer, observation: Observation, training: bool) -> tf.Tensor:
    members = tf.nest.flatten(observation)[0].shape[0]
    merged = tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), observation)
    features = tf.cast(flatten(encoder(merged, training=training)), tf.float32)
    return tf.reshape(features, [members, -1, features.shape[-1]])


def per_member(mlp: MLP, inputs: tf.Tensor) -> tf.Tensor:
    """Runs [n, B, ..., I] through an `MLP` with a copy for each member, or one that they share."""
    outputs = mlp(tf.reshape(inputs, [*[mlp.copies] * bool(mlp.copies), -1, inputs.shape[-1]]))
    return tf.reshape(outputs, [inputs.shape[0], -1, *inputs.shape[2:-1], outputs.shape[-1]])


def member_mean(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Each member's mean [n, 1, ...] of `values` [n, B, ...], by `weight` [n, B].

    It spans all replicas, so that their copies of a running statistic stay equal.
    """
    share = tf.math.divide_no_nan(weight, replicas.total(tf.reduce_sum(weight, 1, keepdims=True)))
    share = share if len(values.shape) == 2 else share[..., None]
    return replicas.total(tf.reduce_sum(values * share, 1, keepdims=True))


@dataclasses.dataclass
class Reading:
    """One pass from a group's observations through its stages."""

    moment: Moment
    encoder: keras.Layer
    plain: tf.Tensor  # [n, B, F], from the encoder
    training: bool = False
    sampled: bool = True  # False while acting at its best
    # By the name to log: (weight, loss [n, B]). An actor's are added to its loss.
    losses: dict[str, tuple[float, tf.Tensor]] = dataclasses.field(default_factory=dict)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the part's other hooks

    def through(self, stages: Sequence["Stage"]) -> tf.Tensor:
        return functools.reduce(lambda x, stage: stage.read(x, self), stages, self.plain)


class Stage(keras.Layer):
    """A part's step from a group's features [n, B, F] to [n, B, `size`]."""

    reads_observations = False  # of other agents, which an export then takes
    reads_actions = False  # likewise

    def __init__(self, site: Any, part: Any, size: int) -> None:
        super().__init__()
        self.site = lambda: site  # hidden from Keras's attribute tracking
        self.part, self.size, self.built = part, size, True

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        raise NotImplementedError


class TeamEncoder(keras.Layer):
    """One encoder for each group, and one for the state. Every critic reads their features."""

    def __init__(self, task: TeamTask, builders: dict[str, Builder], state: Builder | None) -> None:
        super().__init__()
        self._task, self._names = task, tuple(builders)
        built = [builders[group.name].encoder() for group in task.groups]
        self.encoders = [encoder for encoder, _ in built]
        self._sizes = tf.TensorShape([size for _, size in built])
        self.stages: list[Stage] = []
        self.state_encoder: Any
        self.state_encoder, self.state_size = state.encoder() if state else (None, 0)
        self.built = True

    def stages_of(self, group: Group) -> list[Stage]:
        return [stage for stage in self.stages if stage.site().group is group]

    def plain_size(self, group: Group) -> int:
        return self._sizes[self._names.index(group.name)]

    def size_of(self, group: Group) -> int:
        return [self.plain_size(group), *(stage.size for stage in self.stages_of(group))][-1]

    @property
    def joint_size(self) -> int:
        if self.state_encoder is not None:
            return self.state_size
        return sum(group.size * self.size_of(group) for group in self._task.groups)

    def plain(self, group: Group, moment: Moment, training: bool = False) -> tf.Tensor:
        """A group's features before any stage, [n, B, F]."""
        encoder = self.encoders[self._names.index(group.name)]
        return encode_members(encoder, moment.observations[group.name], training)

    def in_use(self, central: bool) -> list[keras.Layer]:
        """The layers whose features are read, given whether any critic is central."""
        has_state, found = self.state_encoder is not None, []
        for group, encoder in zip(self._task.groups, self.encoders, strict=True):
            if group.learns or (central and not has_state):
                found += [encoder, *self.stages_of(group)]
        return found + [self.state_encoder] * (central and has_state)

    def __call__(self, moment: Moment, training: bool = False) -> Features:
        own = {}
        for group, encoder in zip(self._task.groups, self.encoders, strict=True):
            reading = Reading(moment, encoder, self.plain(group, moment, training), training)
            present = group.of(moment.present)[..., None]
            own[group.name] = reading.through(self.stages_of(group)) * present
        if self.state_encoder is not None:
            joint = tf.cast(self.state_encoder(moment.state, training=training), tf.float32)
        else:
            joint = concat([side_by_side(features) for features in own.values()])
        return Features(own, joint, moment)
