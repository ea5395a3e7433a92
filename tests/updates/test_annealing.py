"""Rates and schedules over a fit: on envs, on data, and after a load."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.callbacks import Callback
from kerasrl.exploration import EpsilonGreedy
from kerasrl.schedules import Linear
from tests.tiny import fit, flat, near, tiny
from tests.toys.envs import Counter


class Slope(kerasrl.DQN):
    """Its loss has the gradient −1 at one bias, so under SGD that moves by the learning rate."""

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = -self.q_network.trainable_weights[-1][0]
        self.minimize(tape, loss, "q_network")
        return {"loss": loss}


def sloped(optimizer="sgd", eager=False, **settings):
    agent = tiny(Slope, Counter(), **{"learning_starts": 0, "train_freq": 1} | settings)
    agent.compile(optimizer, jit_compile=False, run_eagerly=eager)
    return agent


def rates(agent, run, *callbacks):
    """Those of each Keras batch."""
    bias = agent.q_network.trainable_weights[-1]
    seen = [bias.numpy()[0]]
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(bias.numpy()[0])
    )
    run([note, *callbacks])
    return np.diff(seen)


def on_env(agent, *callbacks):
    return rates(agent, lambda given: fit(agent, Counter(), 4, *given), *callbacks)


def on_dataset(agent):
    batches, options = agent.replay.as_dataset(2), {"steps_per_epoch": 2, "epochs": 2, "verbose": 0}
    return rates(agent, lambda given: agent.fit(batches, callbacks=given, **options))


@pytest.mark.parametrize("eager", [False, True])
def test_a_plain_rate_falls_over_the_end_of_every_fit(eager):
    agent = sloped(eager=eager, learning_rate=1.0, anneal=0.5)
    assert on_env(agent) == near([1, 1, 1, 0.5])
    assert float(agent.optimizer.learning_rate) == 1
    agent.optimizer.learning_rate = 2.0
    assert on_env(agent) == near([2, 2, 2, 1])
    assert on_dataset(agent) == near([2, 2, 2, 1])


def test_a_callback_or_an_optimizer_that_brings_a_rate_is_followed_exactly(tmp_path):
    constant = keras.callbacks.LearningRateScheduler(lambda epoch: 3.0)
    assert on_env(sloped(), constant) == near([3] * 4)
    sloped(keras.optimizers.SGD(3.0)).save(tmp_path / "a.keras")
    assert on_env(kerasrl.load(tmp_path / "a.keras")) == near([3] * 4)
    assert on_env(kerasrl.load(tmp_path / "a.keras", learning_rate=2.0)) == near([2, 1.5, 1, 0.5])
    with pytest.warns(UserWarning, match="`anneal` has no effect"):
        on_env(sloped(anneal=0.5), constant)


def test_a_schedule_that_has_run_out_runs_again_over_a_fit_on_data():
    agent = sloped(learning_rate=Linear(1.0, 0.0))
    assert on_env(agent) == near([1, 0.75, 0.5, 0.25])
    assert on_dataset(agent) == near([1, 0.75, 0.5, 0.25])
    before = flat(agent.q_network).sum()
    agent.train_on_batch(agent.replay.sample(2))
    assert flat(agent.q_network).sum() - before == near(1, 1e-4)
    assert on_env(agent) == near([0.5, 0.375, 0.25, 0.125])  # steps go on where they were


class Scales(Callback):
    def on_train_begin(self, logs=None):
        self.seen = []

    def on_train_batch_begin(self, batch, logs=None):
        self.seen.append(self.model.progress.noise_scale)


def test_a_schedule_that_is_given_to_load_begins_then_and_the_others_go_on(tmp_path):
    agent = sloped(learning_rate=Linear(1.0, 0.0), exploration=EpsilonGreedy(Linear(1.0, 0.25)))
    on_env(agent)
    agent.save(path := tmp_path / "a.keras")
    loaded, scales = kerasrl.load(path, exploration=EpsilonGreedy(Linear(0.5, 0.0))), Scales()
    assert on_env(loaded, scales) == near([1, 0.75, 0.5, 0.25])
    assert scales.seen == near([0.5, 0.375, 0.25, 0.125])
    kerasrl.load(path, learning_rate=Linear(2.0, 0.0)).save(path)
    assert on_env(kerasrl.load(path), scales) == near([2, 1.5, 1, 0.5])
    assert scales.seen == near([0.25] * 4)


def test_a_new_rate_or_decay_leaves_the_rest_of_an_optimizer(tmp_path):
    sloped(keras.optimizers.SGD(3.0, momentum=0.5, clipnorm=2.0)).save(path := tmp_path / "a.keras")
    for change, expected in (
        ({"learning_rate": 1.0}, (1, None)),
        ({"weight_decay": 0.25}, (3, 0.25)),
    ):
        found = kerasrl.load(path, **change).optimizer["q_network"]
        assert (found.momentum, found.clipnorm) == (0.5, 2)
        assert (float(found.learning_rate), found.weight_decay) == expected
