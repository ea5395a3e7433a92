"""Memory without recurrence: the networks also see the last few observations and actions.

Every row holds its own state and the next, so agents train on plain transitions.
"""

import dataclasses
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import Mode, Observation, Tensors
from kerasrl.networks.encoder import flatten
from kerasrl.networks.normalizer import Normalizer
from kerasrl.ops.batch import BETWEEN, Batch
from kerasrl.options.base import Option
from kerasrl.policies.chooser import SingleChooser
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.replay.windows import as_rows
from kerasrl.spaces import padding, precision, tree
from kerasrl.spaces.actions import concat
from kerasrl.spaces.columns import Column, Leaf, observation_leaves
from kerasrl.spaces.task import packed_if_wide
from kerasrl.updates.extension import Extension, Host

_MOST_VALUES = 1024  # of an observation, since every row stores its frames twice
_REAL, _ACTION = "real", "action"  # parts of a frame, beside the observation's leaves


class FrameStack(Option):
    """Frame stacking. Earlier continuous values are seen as differences between frames, and
    earlier discrete values and actions as they were."""

    frames: int = setting(
        4,
        "The number of stacked observations, including the current one.",
        low=1,
        high=1000,
        shapes=True,
    )
    first: bool = setting(False, "Also see the episode's first observation.", shapes=True)

    def check(self) -> None:
        if self.frames == 1 and not self.first:
            raise ValueError(
                "A stack of one frame holds no history. Raise `frames`, or set `first=True`."
            )

    @staticmethod
    def takes(observation_space: Space) -> bool:
        """Whether such observations can be stacked. `Recurrent` takes all others."""
        return _objection(observation_space) is None

    def refusal(self, config: Settings) -> str | None:
        if getattr(config, "hindsight", False):
            return "the stored states remember the real goal, which `hindsight` would replace"
        return None

    def extension(self, host: Host) -> Extension:
        if reason := _objection(host.task.observation_space):
            raise ValueError(f"`FrameStack` cannot take this env: {reason}. Use `recurrent=True`.")
        return _Frames(host, self)


def _objection(space: Space) -> str | None:
    if tree.padded_parts(padding.of_space(space, padding.ROOMY)):
        return "its observation has a Sequence or a Graph"
    if (size := sum(map(_width, observation_leaves(space)))) > _MOST_VALUES:
        return f"its observation has {size:,} values, and the most is {_MOST_VALUES:,}"
    return None


def _width(leaf: Leaf) -> int:
    return int(tree.choices(leaf.space)[0].sum()) if leaf.is_coded else leaf.column.size


def _is_continuous(leaf: Leaf) -> bool:
    box = leaf.space
    if not isinstance(box, spaces.Box):
        return False
    return leaf.column.dtype.kind == "f" or box.low.min() < 0 or box.high.max() > 1


class Stacked(NamedTuple):
    """What the encoder is given in place of an observation."""

    observation: Observation
    earlier: tf.Tensor  # [B, E], ready for a dense layer


class StackEncoder(keras.Layer):
    def __init__(self, encoder: keras.Layer) -> None:
        super().__init__(autocast=False)
        self.encoder, self.built = encoder, True

    def call(self, stacked: Stacked, training: bool = False) -> tf.Tensor:
        features = flatten(self.encoder(stacked.observation, training=training))
        return tf.concat([tf.cast(features, tf.float32), stacked.earlier], 1)


class _Layout:
    """A state is the parts of the first frame, and then each part's history, oldest first.

    A continuous part is raw, and in halves if float32 cannot hold it. The actions come last.
    """

    def __init__(self, leaves: list[Leaf], action_size: int, option: FrameStack) -> None:
        self.leaves = [leaf for leaf in leaves if leaf.column.size]
        self.continuous = [leaf for leaf in self.leaves if _is_continuous(leaf)]
        self.discrete = [leaf for leaf in self.leaves if not _is_continuous(leaf)]
        seen = {leaf.name: _width(leaf) for leaf in self.leaves} | {_REAL: 1}
        wide = [leaf for leaf in self.continuous if precision.is_wide(leaf.column.dtype)]
        rests = {precision.rest_of(leaf.name): leaf.column.size for leaf in wide}
        self.depth = option.frames - 1
        self.first = seen | rests if option.first else {}
        self.history = seen | rests | {_ACTION: action_size} if self.depth else {}
        self.sizes = [*self.first.values(), *(self.depth * n for n in self.history.values())]
        self.features = option.first * sum(seen.values())
        self.features += self.depth * (sum(seen.values()) + action_size)

    def split(self, state: tf.Tensor) -> tuple[Tensors, Tensors]:
        parts = iter(tf.split(state, self.sizes, 1))
        return {k: next(parts) for k in self.first}, {k: next(parts) for k in self.history}

    def frame(self, observation: Observation, view: Tensors) -> Tensors:
        """Each part of the current step but the action, [B, width]."""
        parts = {}
        for leaf in self.discrete:
            codes = tree.pick(observation, leaf.path) if leaf.is_coded else view[leaf.name]
            parts[leaf.name] = tf.cast(codes, tf.float32)
        for leaf in self.continuous:
            parts[leaf.name], parts[precision.rest_of(leaf.name)] = precision.halves(
                view, leaf.name
            )
        return {name: flatten(values) for name, values in parts.items()}


class _Frames(Extension):
    def __init__(self, host: Host, option: FrameStack) -> None:
        super().__init__(host)
        make, scaled = host.make, host.preprocessor.normalizers
        self.layout = layout = _Layout(host.preprocessor.leaves, host.task.action_size, option)
        # Of the changes, where the values have statistics too. An image's pixels share theirs.
        self.normalizers = {
            leaf.name: Normalizer((1 if leaf.column.side else leaf.column.size,), compresses=True)
            for leaf in layout.continuous
            if layout.depth and leaf.name in scaled
        }
        encoder, features = make.encoder()
        if encoder.weights and not getattr(make.config, "share_encoder", True):
            raise ValueError("Actor and critic share one frame stack. Set `share_encoder=True`.")
        make.share(StackEncoder(encoder), features + layout.features)

    def chooser(self, plain: SingleChooser) -> SingleChooser:
        def choose(view: Tensors, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
            observation, mask = plain.observe(view)
            stacked = self.while_acting(observation, view)
            action = plain.choose_action(stacked, mask, explore=mode == "explore")
            return action, self._following(observation, view)

        size, keeps = sum(self.layout.sizes), bool(self.layout.depth)
        return dataclasses.replace(
            plain, choose_with_state=choose, state_size=size, remembers_action=keeps
        )

    def _following(self, observation: Observation, view: Tensors) -> tf.Tensor:
        """The next state, up to the action that is yet to be played."""
        first, history = self.layout.split(view["state"])
        frame = self.layout.frame(observation, view)
        frame[_REAL] = tf.ones_like(view["state"][:, :1])
        parts = [tf.where(first[_REAL] > 0, kept, frame[name]) for name, kept in first.items()]
        for name, width in self.layout.history.items():
            parts += [history[name][:, width:]] if self.layout.depth > 1 else []
            parts += [frame[name]] if name != _ACTION else []
        return concat(parts)

    def while_acting(self, observation: Observation, view: Tensors) -> Stacked:
        layout, parts = self.layout, []
        first, history = layout.split(view["state"])
        as_they_were = [*(leaf.name for leaf in layout.discrete), _REAL]
        if history:
            frame = layout.frame(observation, view)
            parts += [self._changes(leaf, history, frame) for leaf in layout.continuous]
            parts += [history[name] for name in (*as_they_were, _ACTION)]
        if first:
            parts += [self._as_observed(leaf, first) for leaf in layout.continuous]
            parts += [first[name] for name in as_they_were]
        return Stacked(observation, concat(parts))

    def _changes(self, leaf: Leaf, history: Tensors, frame: Tensors) -> tf.Tensor:
        """From each earlier frame to the next, and 0 from before the episode's start."""
        size, depth = leaf.column.size, self.layout.depth

        def steps(name: str) -> tf.Tensor:
            return tf.concat([history[name], frame[name]], 1)[:, size:] - history[name]

        changes, rest = steps(leaf.name), precision.rest_of(leaf.name)
        changes = tf.reshape(
            changes + steps(rest) if rest in history else changes, [-1, depth, size]
        )
        if leaf.name in self.normalizers:
            changes = self.normalizers[leaf.name].standardize(changes)
        else:
            changes = self.host.preprocessor.scaled(leaf, changes)
        return flatten(changes * history[_REAL][:, :, None])

    def _as_observed(self, leaf: Leaf, first: Tensors) -> tf.Tensor:
        names = [name for name in (leaf.name, precision.rest_of(leaf.name)) if name in first]
        halves = [tf.reshape(first[name], [-1, *leaf.column.shape]) for name in names]
        return flatten(self.host.preprocessor.scaled(leaf, *halves)) * first[_REAL]

    def store_plan(self, plan: StorePlan) -> StorePlan:
        layout, actions = self.layout, self.host.task.actions
        state = Column((sum(layout.sizes),), np.dtype(np.float32))
        values = sum(leaf.column.size for leaf in layout.continuous) + actions.continuous_size
        state = packed_if_wide(state, values * (layout.depth + bool(layout.first)), has_flags=True)
        return dataclasses.replace(
            plan, columns={**plan.columns, "state": state, "next_state": state}
        )

    def take_in_observations(self, store: Store, slots: np.ndarray) -> None:
        slots = slots[~store.read("terminated", slots)]  # a last observation may be anything
        for name, normalizer in self.normalizers.items():
            before, after = (store.read(side + name, slots) for side in ("", "next_"))
            changes = np.subtract(after, before, dtype=np.float64)
            normalizer.observe(changes.reshape(len(slots), store.columns[name].size))

    def after_prepare(self, batch: Batch) -> Batch:
        def view(prefix: str) -> Tensors:
            found = batch.columns.items()
            return {k.removeprefix(prefix): v for k, v in found if k.startswith(prefix)}

        following, between = batch.next_observation, batch.between
        if following is not None:
            following = self.while_acting(following, view("next_"))
        if between is not None:
            inside = {name: as_rows(steps) for name, steps in view(BETWEEN).items()}
            between = between._replace(observation=self.while_acting(between.observation, inside))
        now = self.while_acting(batch.observation, batch.columns)
        return dataclasses.replace(
            batch, observation=now, next_observation=following, between=between
        )
