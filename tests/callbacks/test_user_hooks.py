"""The hooks that a user's callback may define."""

import threading

import keras
import pytest
import tensorflow as tf

import kerasrl
from tests.tiny import Episodes, collect, fit, tiny
from tests.toys.envs import Counter, Scoring


def test_the_episode_hook_fires_once_for_each_episode():
    envs, hook = iter([Scoring(2), Scoring(3)]), Episodes()
    collect("DQN", envs.__next__, 12, hook, num_envs=2)
    found = [(e["steps"], e["copy"], e["return"], e["episode_length"]) for e in hook.seen]
    assert found == [(4, 0, 2, 2), (6, 1, 3, 3), (8, 0, 2, 2), (12, 0, 2, 2), (12, 1, 3, 3)]
    assert [episode["number"] for episode in hook.seen] == [0, 1, 2, 4, 3]
    assert all(episode["info"]["wins"] == 3 for episode in hook.seen)


def test_a_plain_keras_callback_may_define_the_hook_and_stop_the_fit():
    class Enough(keras.callbacks.Callback):
        def on_episode_end(self, episode, logs):
            self.model.stop_training = True

    agent = tiny("DQN", run_eagerly=True, train_freq=1)
    assert fit(agent, Counter(10), 100, Enough(), epochs=2)["steps"] == [10]


class Summing(kerasrl.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.total, self.factor, self.calls = tf.Variable(0, dtype=tf.int64), 1, 0

    def on_update_end(self, update):
        self.calls += 1
        self.total.assign_add(self.factor * update)


@pytest.mark.parametrize("mode", ["jit_compile", "graph", "run_eagerly"])
def test_a_traced_hook_runs_after_every_update(mode):
    hook, options = Summing(), {} if mode == "graph" else {mode: True}
    fit(tiny("DQN", gradient_steps=3, **options), Counter(), 16, hook)
    assert int(hook.total) == 1 + 2 + 3 + 4 + 5 + 6
    assert hook.calls == (6 if mode == "run_eagerly" else 1)


def test_a_traced_hook_holds_for_one_fit_and_is_read_anew_in_the_next():
    agent, hook = tiny("DQN"), Summing()
    fit(agent, Counter(), 12, hook)
    fit(agent, Counter(), 4)
    hook.factor = 100
    fit(agent, Counter(), 4, hook)
    assert int(hook.total) == 1 + 300


def test_keras_hooks_and_envs_run_in_order_on_the_callers_thread():
    events = []

    def note(name):
        return lambda *_, **__: events.append((name, threading.get_ident())) or 1.0

    env, hooks = Counter(), ["train_begin", "epoch_begin", "train_batch_end", "epoch_end"]
    env.reward = note("step")
    callback = keras.callbacks.LambdaCallback(**{f"on_{n}": note(n) for n in [*hooks, "train_end"]})
    fit(tiny("DQN", learning_starts=0, run_eagerly=True), env, 8, callback, epochs=2)
    epoch = ["epoch_begin", *["step"] * 4, "train_batch_end", "epoch_end"]
    expected = ["train_begin", *epoch, *epoch, "train_end"]
    assert events == [(name, threading.get_ident()) for name in expected]
