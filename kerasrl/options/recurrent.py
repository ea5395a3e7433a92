"""Memory for any agent: a GRU or LSTM after the encoder, trained on windows of steps.

A batch of windows is flattened to rows, and only the encoder knows of the time axis.
"""

import dataclasses
import types
from typing import Literal, NamedTuple

import keras
import tensorflow as tf

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import Mode, Observation, Tensors
from kerasrl.networks.encoder import flatten
from kerasrl.ops.batch import Batch
from kerasrl.options.base import Option
from kerasrl.policies.chooser import SingleChooser
from kerasrl.replay import windows
from kerasrl.replay.plan import StorePlan
from kerasrl.replay.sequences import SequenceReplay, SequenceRollout
from kerasrl.replay.storage import LONGEST_SPAN
from kerasrl.replay.windows import BETWEEN_POSITION, NEXT_POSITION, POSITION, as_rows
from kerasrl.updates.extension import Extension, Host


class Recurrent(Option):
    """Actor and critic share one memory. Each window starts from the state stored while acting."""

    cell: Literal["gru", "lstm"] = setting("gru", "The kind of memory.", shapes=True)
    units: int = setting(64, "Its size.", low=1, shapes=True)
    length: int = setting(
        8, "The steps of a window that are learned from.", low=1, high=LONGEST_SPAN
    )
    burn_in: int = setting(
        8, "Steps before those, which only bring the state up to date.", low=0, high=LONGEST_SPAN
    )

    def refusal(self, config: Settings) -> str | None:
        if getattr(config, "hindsight", False):
            return "the stored states remember the real goal, which `hindsight` would replace"
        if not getattr(config, "share_encoder", True):
            return "actor and critic share one memory, so `share_encoder` must be True"
        if getattr(config, "rollout_steps", None) == 1:
            return "one step at a time carries no gradient back in time. Use A2C or PPO"
        return windows.refusal(getattr(config, "n_step", 1))

    def extension(self, host: Host) -> Extension:
        return _Memory(host, self)


class Window(NamedTuple):
    """What a recurrent encoder is given in place of an observation."""

    observation: Observation  # [B, T, ...], or [B, ...] while acting
    state: tf.Tensor  # [B, S], before the first step
    positions: tf.Tensor | None = None  # [B, L]: the steps wanted. None while acting


class RecurrentEncoder(keras.Layer):
    """Gives the encoder's features beside the memory's output, [B × L, F + units]."""

    def __init__(self, encoder: keras.Layer, features: int, option: Recurrent, seed: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.rnn = (keras.layers.GRU if option.cell == "gru" else keras.layers.LSTM)(
            option.units,
            return_sequences=True,
            use_cudnn=False,  # which XLA cannot compile
            kernel_initializer=keras.initializers.GlorotUniform(seed),
            recurrent_initializer=keras.initializers.Orthogonal(seed=seed + 1),
            seed=seed,
        )
        self.rnn.build((None, None, features))
        self.parts = 1 if option.cell == "gru" else 2
        self.acted = types.SimpleNamespace(state=None)  # the state after the last step traced
        self.built = True

    def call(self, window: Window, training: bool = False) -> tf.Tensor:
        states = tf.split(window.state, self.parts, axis=1)
        if window.positions is None:
            features = flatten(self.encoder(window.observation, training=training))
            output, states = self.rnn.cell(features, states)
            self.acted.state = tf.concat(states, 1)
            return tf.concat([features, output], 1)
        steps = tf.nest.flatten(window.observation)[0].shape[1]
        features = flatten(
            self.encoder(tf.nest.map_structure(as_rows, window.observation), training=training)
        )
        features = tf.reshape(features, [-1, steps, features.shape[-1]])
        outputs = tf.concat([features, self.rnn(features, initial_state=states)], -1)
        return as_rows(tf.matmul(tf.one_hot(tf.cast(window.positions, tf.int32), steps), outputs))


class _Memory(Extension):
    def __init__(self, host: Host, option: Recurrent) -> None:
        super().__init__(host)
        self.option, make = option, host.make
        encoder, features = make.encoder()
        self.encoder = RecurrentEncoder(encoder, features, option, int(make.rng.integers(2**30)))
        make.share(self.encoder, features + option.units)
        self.state_size = option.units * self.encoder.parts

    def chooser(self, plain: SingleChooser) -> SingleChooser:
        def choose(view: Tensors, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
            observation, mask = plain.observe(view)
            window = self.while_acting(observation, view)
            action = plain.choose_action(window, mask, explore=mode == "explore")
            state, self.encoder.acted.state = self.encoder.acted.state, None
            return action, state

        return dataclasses.replace(plain, choose_with_state=choose, state_size=self.state_size)

    def while_acting(self, observation: Observation, view: Tensors) -> Window:
        return Window(observation, view["state"])

    def store_plan(self, plan: StorePlan) -> StorePlan:
        kind = SequenceRollout if plan.on_policy else SequenceReplay
        plan = plan.with_floats(state=(self.state_size,), time=())
        return plan.stored_in(kind, length=self.option.length, burn_in=self.option.burn_in)

    def before_prepare(self, columns: Tensors) -> Tensors:
        return windows.flattened(columns, lambda k: k == "state" or k.startswith("observation"))

    def after_prepare(self, batch: Batch) -> Batch:
        now = Window(batch.observation, batch["state"], batch[POSITION])
        ahead = batch.columns.get(NEXT_POSITION)
        following = None if ahead is None else now._replace(positions=ahead)
        between = batch.between
        if between is not None:
            inside = tf.reshape(batch[BETWEEN_POSITION], [batch[POSITION].shape[0], -1])
            between = between._replace(observation=now._replace(positions=inside))
        return dataclasses.replace(
            batch, observation=now, next_observation=following, between=between
        )
