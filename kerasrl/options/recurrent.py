"""Memory for any agent: a recurrent cell after the encoder, trained on windows of steps.

A batch of windows is flattened to rows, and only the encoder knows of the time axis.
"""

import dataclasses
import types
from typing import Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import Mode, Observation, Tensors
from kerasrl.networks.dense import add_weight, affine, initial_kernel
from kerasrl.networks.encoder import flatten
from kerasrl.ops.batch import Batch
from kerasrl.options.base import Option
from kerasrl.policies.chooser import SingleChooser
from kerasrl.replay import windows
from kerasrl.replay.plan import StorePlan
from kerasrl.replay.sequences import PLAYED, SequenceReplay, SequenceRollout
from kerasrl.replay.storage import LONGEST_SPAN
from kerasrl.replay.windows import BETWEEN_POSITION, NEXT_POSITION, POSITION, as_rows
from kerasrl.spaces.columns import Column
from kerasrl.spaces.task import packed_if_wide
from kerasrl.updates.extension import Extension, Host


class Recurrent(Option):
    """A recurrent cell for actor and critic. Windows start from the state stored while acting."""

    cell: Literal["mingru", "gru", "lstm"] = setting(
        "mingru",
        "The kind of recurrent cell. The minGRU is the cheapest, and also sees the previous "
        "action.",
        shapes=True,
    )
    units: int = setting(64, "The number of units in the cell.", low=1, shapes=True)
    length: int = setting(
        8, "The steps of a window that are learned from.", low=1, high=LONGEST_SPAN
    )
    burn_in: int = setting(
        8, "Burn-in steps before those, which only update the state.", low=0, high=LONGEST_SPAN
    )

    def refusal(self, config: Settings) -> str | None:
        if getattr(config, "hindsight", False):
            return "the stored states remember the real goal, which `hindsight` would replace"
        if not getattr(config, "share_encoder", True):
            return "actor and critic share one recurrent state, so `share_encoder` must be True"
        if getattr(config, "rollout_steps", None) == 1:
            return "one-step updates carry no gradient back in time. Use A2C or PPO"
        return windows.refusal(getattr(config, "n_step", 1))

    def extension(self, host: Host) -> Extension:
        return _Memory(host, self)


class Window(NamedTuple):
    """What a recurrent encoder is given in place of an observation."""

    observation: Observation  # [B, T, ...], or [B, ...] while acting
    state: tf.Tensor  # [B, S], before the first step
    positions: tf.Tensor | None = None  # [B, L]: the steps wanted. None while acting
    played: tf.Tensor | None = None  # [B, T − 1, A], if the state ends with the last action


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
        features = _over_steps(self.encoder, window, training)
        outputs = tf.concat([features, self.rnn(features, initial_state=states)], -1)
        return _at(window.positions, outputs)


class MinGRUEncoder(keras.Layer):
    """The same with h ← h + σ(k)(tanh u − h), where k and u are linear in the features and the
    previous action. No gate reads h, so one product serves a whole window."""

    def __init__(
        self, encoder: keras.Layer, inputs: int, units: int, rng: np.random.Generator
    ) -> None:
        super().__init__(autocast=False)
        self.encoder, self.units = encoder, units
        rates = np.geomspace(0.9, 0.02, units)  # so that units start with spans of 1 to 50 steps
        bias = np.append(np.log(rates / (1 - rates)), np.zeros(units))
        kernel = 3**0.5 * initial_kernel(rng, (inputs, 2 * units), None)
        self.kernel = add_weight(self, "kernel", kernel, autocast=False)
        self.bias = add_weight(self, "bias", bias, autocast=False)
        self.acted = types.SimpleNamespace(state=None)
        self.built = True

    def call(self, window: Window, training: bool = False) -> tf.Tensor:
        memory, action = tf.split(window.state, [self.units, -1], 1)
        if window.positions is None:
            features = tf.cast(
                flatten(self.encoder(window.observation, training=training)), tf.float32
            )
            self.acted.state = _moved(memory, self._gates(tf.concat([features, action], 1)))
            return tf.concat([features, self.acted.state], 1)
        features = tf.cast(_over_steps(self.encoder, window, training), tf.float32)
        inputs = tf.concat([features, tf.concat([action[:, None], window.played], 1)], -1)
        shape = [inputs.shape[1], -1, self.units]
        gates = tuple(tf.reshape(x, shape) for x in self._gates(as_rows(_swapped(inputs))))
        memories = tf.scan(_moved, gates, memory, parallel_iterations=1)  # [T, B, U]
        return _at(window.positions, tf.concat([features, _swapped(memories)], -1))

    def _gates(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        rate, new = tf.split(affine(inputs, self.kernel, self.bias), 2, 1)
        return tf.sigmoid(rate), tf.tanh(new)


def _moved(memory: tf.Tensor, gates: tuple[tf.Tensor, ...]) -> tf.Tensor:
    rate, new = gates
    return memory + rate * (new - memory)


def _swapped(steps: tf.Tensor) -> tf.Tensor:
    return tf.transpose(steps, [1, 0, 2])


def _over_steps(encoder: keras.Layer, window: Window, training: bool) -> tf.Tensor:
    """The features of each step, [B, T, F]."""
    steps = tf.nest.flatten(window.observation)[0].shape[1]
    rows = flatten(encoder(tf.nest.map_structure(as_rows, window.observation), training=training))
    return tf.reshape(rows, [-1, steps, rows.shape[-1]])


def _at(positions: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    return as_rows(tf.matmul(tf.one_hot(tf.cast(positions, tf.int32), outputs.shape[1]), outputs))


class _Memory(Extension):
    def __init__(self, host: Host, option: Recurrent) -> None:
        super().__init__(host)
        self.option, make = option, host.make
        encoder, features = make.encoder()
        self.sees_actions, actions = option.cell == "mingru", host.task.action_size
        if self.sees_actions:
            self.encoder = MinGRUEncoder(encoder, features + actions, option.units, make.rng)
            self.state_size = option.units + actions
        else:
            self.encoder = RecurrentEncoder(
                encoder, features, option, int(make.rng.integers(2**30))
            )
            self.state_size = option.units * self.encoder.parts
        make.share(self.encoder, features + option.units)

    def chooser(self, plain: SingleChooser) -> SingleChooser:
        def choose(view: Tensors, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
            observation, mask = plain.observe(view)
            window = self.while_acting(observation, view)
            action = plain.choose_action(window, mask, explore=mode == "explore")
            state, self.encoder.acted.state = self.encoder.acted.state, None
            return action, state

        return dataclasses.replace(
            plain,
            choose_with_state=choose,
            state_size=self.state_size,
            remembers_action=self.sees_actions,
        )

    def while_acting(self, observation: Observation, view: Tensors) -> Window:
        return Window(observation, view["state"])

    def store_plan(self, plan: StorePlan) -> StorePlan:
        kind = SequenceRollout if plan.on_policy else SequenceReplay
        plan = plan.with_floats(state=(self.state_size,), time=())
        if self.sees_actions:  # a large choice is one-hot
            entries = self.option.units + self.host.task.actions.entries
            state = packed_if_wide(Column((self.state_size,), np.dtype(np.float32)), entries)
            more = {"state": state, PLAYED: plan.columns["action"]}
            plan = dataclasses.replace(plan, columns={**plan.columns, **more})
        return plan.stored_in(kind, length=self.option.length, burn_in=self.option.burn_in)

    def before_prepare(self, columns: Tensors) -> Tensors:
        return windows.flattened(
            columns, lambda k: k in ("state", PLAYED) or k.startswith("observation")
        )

    def after_prepare(self, batch: Batch) -> Batch:
        now = Window(batch.observation, batch["state"], batch[POSITION], batch.columns.get(PLAYED))
        ahead = batch.columns.get(NEXT_POSITION)
        following = None if ahead is None else now._replace(positions=ahead)
        between = batch.between
        if between is not None:
            inside = tf.reshape(batch[BETWEEN_POSITION], [batch[POSITION].shape[0], -1])
            between = between._replace(observation=now._replace(positions=inside))
        return dataclasses.replace(
            batch, observation=now, next_observation=following, between=between
        )
