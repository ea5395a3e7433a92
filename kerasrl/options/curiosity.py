"""A bonus for the unfamiliar, beside the env's reward.

The bonus is a stored column, so n-step returns, windows and relabelled rows all carry it. New rows
are scored before the model trains on them, and old rows in replay are rescored at random.
"""

import dataclasses
import warnings

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.base.types import Observation, Tensors
from kerasrl.networks import ActionDistribution, Builder
from kerasrl.networks.dense import add_weight
from kerasrl.networks.encoder import Encoder
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.ops.batch import Batch
from kerasrl.options.base import Option
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.schedules import Piecewise
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.extension import Extension, Host

_BATCH = 128
_ROWS_PER_UPDATE = 16
_RESCORED_PER_ROW = 8
_CHUNK = 1024
_NEGLIGIBLE = 1e-4
_FULL = 0.625  # the share of the time until it has faded for which the bonus is whole


class Curiosity(Option):
    weight: float = setting(
        0.1, "The bonus of a transition whose error equals the running mean.", low=0
    )
    learning_rate: float = setting(1e-3, "The learning rate of the curiosity model.", low=0)
    hidden_units: tuple[int, ...] = setting(
        (64,), "The sizes of its hidden layers.", low=1, shapes=True
    )
    features: int = setting(32, "The size of its embedding.", low=1, shapes=True)
    fade: float | None = setting(
        0.8,
        "The fraction of the run by which the bonus has decayed to 0. None: it never decays.",
        above=0,
        high=1,
    )
    until_rewarded: bool = setting(
        False, "The bonus has mean 0, and halves with each positive reward found.", shapes=True
    )


class RND(Curiosity):
    """Random network distillation (Burda et al., arXiv:1810.12894): how badly a predictor matches
    a fixed random network on the next observation."""

    def extension(self, host: Host) -> Extension:
        return _Distillation(host, self)


class ICM(Curiosity):
    """The intrinsic curiosity module (Pathak et al., arXiv:1705.05363): a forward model's error,
    in features that an inverse model trains."""

    def extension(self, host: Host) -> Extension:
        return _Dynamics(host, self)


class _Bonus(Extension):
    log_names = ("bonus", "curiosity_loss")

    def __init__(self, host: Host, option: Curiosity) -> None:
        super().__init__(host)
        self.option = option

    def add_networks(self) -> None:
        make = self.host.make
        # Items share statistics, and masks have none, which the preprocessor knows and these don't.
        is_padded = self.host.task.is_padded
        with warnings.catch_warnings(action="ignore"):  # the agent's own has told of any text
            self.preprocessor = Preprocessor(
                self.host.task.observation_space,
                is_padded,
                smallest_image=make.config.smallest_image,
                lossless=make.config.lossless_observations,
            )
        self._keeps_wide = make.config.lossless_observations and not is_padded
        blank = {leaf.name: tf.constant(leaf.column.zeros(1)) for leaf in self.preprocessor.leaves}
        example = [] if is_padded else tf.nest.flatten(self._unscaled(blank))
        self.normalizers = [Normalizer(tuple(x.shape[1:]), takes=x.numpy().dtype) for x in example]
        self.error_statistics = Normalizer(())
        if self.option.until_rewarded:
            self.share = add_weight(self, "share", 1.0, trainable=False, autocast=False)
        trained = self.make_models(make)
        config = dataclasses.replace(make.config, learning_rate=self.option.learning_rate)
        self.host.tools.add_role("curiosity", *trained, config=config)

    def make_models(self, make: Builder) -> list[keras.Layer]:
        """Returns the layers that train."""
        raise NotImplementedError

    def errors(
        self, before: Observation, action: tf.Tensor, after: Observation
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's surprise, and its loss."""
        raise NotImplementedError

    def embedding(self, make: Builder) -> list[keras.Layer]:
        encoder = Encoder(self.preprocessor, make.rng, None, make.config.ordered_items)
        size = encoder(self.preprocessor.example()).shape[-1]
        return [encoder, self.mlp(make, size, self.option.features)]

    def mlp(self, make: Builder, inputs: int, outputs: int) -> keras.Layer:
        return make.mlp([inputs, *self.option.hidden_units, outputs], output_gain=1.0)

    def store_plan(self, plan: StorePlan) -> StorePlan:
        return plan.with_floats(bonus=())

    def after_prepare(self, batch: Batch) -> Batch:
        bonus, fade = batch["bonus"], self.option.fade
        if self.option.until_rewarded:  # centred, it pays neither for finishing nor for going on
            bonus *= self.share
        if fade is not None:  # a lasting one would pay an agent not to finish
            bonus *= self.host.tools.scheduled(Piecewise(((_FULL * fade, 1.0), (fade, 0.0))))
        return dataclasses.replace(batch, reward=batch.reward + bonus)

    def on_new_rows(self, store: Store, slots: np.ndarray) -> dict[str, float]:
        tools, centre = self.host.tools, 0.0
        if self.option.until_rewarded:
            share = float(self.share.numpy()) / 2.0 ** min(
                (store.read("reward", slots) > 0).sum(), 99
            )
            self.share.assign(share * (share > _NEGLIGIBLE))
            if share <= _NEGLIGIBLE:
                return {"bonus": 0.0}
            centre = self.option.weight
        rng = tools.progress.rng("curiosity")
        view = {leaf.name: store.read(f"next_{leaf.name}", slots) for leaf in self.host.task.leaves}
        self.preprocessor.observe(view.__getitem__)
        prepared = tf.nest.flatten(self._unscaled(view))
        for normalizer, values in zip(self.normalizers, prepared, strict=False):
            normalizer.observe(values.numpy())
        errors = self.surprise(store, slots)
        self.error_statistics.observe(errors)
        scale = self.option.weight / max(float(self.error_statistics.shift.numpy()), 1e-12)

        losses = []
        for _ in range(-(-len(slots) // _ROWS_PER_UPDATE)):
            # Half from all that is stored, so that what was seen long ago does not seem new again.
            chosen = [rng.choice(slots, _BATCH // 2), rng.integers(len(store), size=_BATCH // 2)]
            losses.append(tools.compute(self._train, _rows(store, np.concatenate(chosen)))["loss"])
        if len(store) > len(slots):
            old = np.unique(rng.integers(len(store), size=_RESCORED_PER_ROW * len(slots)))
            store.write("bonus", old, scale * self.surprise(store, old) - centre)
        store.write("bonus", slots, scale * errors - centre)
        return {"bonus": scale * float(errors.mean()), "curiosity_loss": float(np.mean(losses))}

    def surprise(self, store: Store, slots: np.ndarray) -> np.ndarray:
        """The model's error on these stored rows. A row's does not depend on the others."""
        chunks = (_rows(store, slots[i : i + _CHUNK]) for i in range(0, len(slots), _CHUNK))
        return np.concatenate([self.host.tools.compute(self._score, c)["error"] for c in chunks])

    def _unscaled(self, view: Tensors) -> Observation:
        return self.preprocessor.prepare(view, self._keeps_wide)

    def _inputs(self, columns: Tensors) -> tuple[Observation, tf.Tensor, Observation]:
        def standardized(prefix: str) -> Observation:
            view = {leaf.name: columns[prefix + leaf.name] for leaf in self.preprocessor.leaves}
            prepared = self._unscaled(view)
            if not self.normalizers:
                return prepared
            pairs = zip(self.normalizers, tf.nest.flatten(prepared), strict=True)
            leaves = [tf.clip_by_value(each.standardize(x), -5.0, 5.0) for each, x in pairs]
            return tf.nest.pack_sequence_as(prepared, leaves)

        return standardized(""), columns["action"], standardized("next_")

    def _score(self, columns: Tensors) -> Tensors:
        return {"error": self.errors(*self._inputs(columns))[0]}

    def _train(self, columns: Tensors) -> Tensors:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.errors(*self._inputs(columns))[1])
        self.host.tools.minimize(tape, loss, "curiosity")
        return {"loss": loss}


def _rows(store: Store, slots: np.ndarray) -> Arrays:
    return {n: store.read(n, slots) for n in store.columns if n == "action" or "observation" in n}


def _embed(layers: list[keras.Layer], observation: Observation) -> tf.Tensor:
    encoder, mlp = layers
    return mlp(encoder(observation))


class _Distillation(_Bonus):
    def make_models(self, make: Builder) -> list[keras.Layer]:
        self.fixed, self.predictor = self.embedding(make), self.embedding(make)
        return self.predictor

    def errors(
        self, before: Observation, action: tf.Tensor, after: Observation
    ) -> tuple[tf.Tensor, tf.Tensor]:
        gap = _embed(self.predictor, after) - tf.stop_gradient(_embed(self.fixed, after))
        error = tf.reduce_mean(tf.square(gap), 1)
        return error, error


class _Dynamics(_Bonus):
    def make_models(self, make: Builder) -> list[keras.Layer]:
        features, actions = self.option.features, make.actions.size
        self.features = self.embedding(make)
        self.inverse_model = self.mlp(make, 2 * features, actions)
        self.forward_model = self.mlp(make, features + actions, features)
        return [*self.features, self.inverse_model, self.forward_model]

    def errors(
        self, before: Observation, action: tf.Tensor, after: Observation
    ) -> tuple[tf.Tensor, tf.Tensor]:
        actions = self.host.task.actions
        now, then = _embed(self.features, before), _embed(self.features, after)
        unit = tf.zeros(actions.continuous_size) if actions.continuous_size else None
        guess = ActionDistribution(actions, self.inverse_model(tf.concat([now, then], 1)), unit)
        # The forward model must not train the features, or they would collapse to a constant.
        predicted = self.forward_model(tf.concat([tf.stop_gradient(now), action], 1))
        error = tf.reduce_mean(tf.square(predicted - tf.stop_gradient(then)), 1)
        return error, error - guess.log_prob(action)
