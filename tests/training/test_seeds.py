"""One seed gives one run, whatever else happens in the process. Draws within a run differ."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.callbacks import Checkpoint
from tests.cases import NAMES
from tests.marks import slow_except
from tests.tiny import (
    Episodes,
    Intervals,
    assert_same_run,
    at_epoch_end,
    collect,
    drift_for,
    fit,
    flat,
    stored,
    tiny,
    transitions,
)
from tests.toys.envs import Counter, Drift


class Meddler(kerasrl.callbacks.Callback):
    """Reseeds and draws from every global generator, and uses the agent."""

    def on_episode_end(self, episode, logs):
        keras.utils.set_random_seed(episode)
        random.random(), np.random.random(), tf.random.normal([]), keras.random.normal([])
        self.model.act(np.zeros(3, np.float32), deterministic=False)


@pytest.mark.parametrize("name", slow_except(NAMES, ["SAC", "PPO"]))
def test_validation_logging_checkpoints_epochs_and_global_seeds_change_nothing(name, tmp_path):
    plain, busy = tiny(name), tiny(name)
    fit(plain, lambda: drift_for(name), 70, num_envs=2)
    fit(
        busy,
        lambda: drift_for(name),
        70,
        Meddler(),
        Episodes(),
        Intervals(7),
        Checkpoint(tmp_path, every=25),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        at_epoch_end(lambda *_: busy.evaluate(drift_for(name), 1, deterministic=False)),
        num_envs=2,
        epochs=9,
        verbose=1,
        validation_data=drift_for(name),
        validation_episodes=1,
    )
    assert plain.progress.updates > 0
    assert_same_run(busy, plain)


def test_a_callback_that_samples_the_replay_changes_nothing():
    plain, watched = tiny("DQN"), tiny("DQN")
    fit(plain, Drift(), 32, epochs=2)
    fit(watched, Drift(), 32, at_epoch_end(lambda *_: watched.replay.sample(4)), epochs=2)
    assert_same_run(watched, plain)


def test_another_seed_or_none_gives_another_run():
    agents = [collect("DQN", Drift(), 5, seed=seed) for seed in (0, 1, None, None)]
    assert len({flat(agent).tobytes() for agent in agents}) == 4
    assert len({stored(agent, "observation").tobytes() for agent in agents}) == 4


def test_a_run_leaves_the_global_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    collect("DQN", Drift(), 5)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize("jit_compile", [False, True])
def test_every_draw_in_every_compiled_update_differs(jit_compile):
    draws = tf.Variable(tf.zeros([8, 2]))

    class Drawing(kerasrl.callbacks.Callback):
        def on_update_end(self, update):
            pair = [tf.random.stateless_normal([], self.model.next_seed()) for _ in range(2)]
            draws.assign(tf.tensor_scatter_nd_update(draws, [[update - 1]], [pair]))

    fit(tiny("DQN", gradient_steps=4, jit_compile=jit_compile), Drift(), 16, Drawing())
    assert len(np.unique(draws)) == 16


def test_two_updates_on_one_batch_draw_different_noise():
    agent = collect("SAC", Drift(continuous=True), 8, learning_rate=0.0)
    losses = {agent.train_on_batch(transitions(agent))["actor_loss"] for _ in range(2)}
    assert len(losses) == 2


@pytest.mark.parametrize("rows", [(), (2,)], ids=["one", "batch"])
def test_stochastic_actions_differ_between_calls_and_rows(rows):
    agent, observation = tiny("SAC", Drift(continuous=True)), np.zeros((*rows, 3), np.float32)
    actions = np.ravel([agent.act(observation, deterministic=False) for _ in range(3)])
    assert len(set(actions)) == len(actions)


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
def test_copies_and_later_fits_get_their_own_seeds_and_actions():
    envs = [Counter(100) for _ in range(6)]
    make = iter(envs).__next__
    agent = collect("DQN", make, 90, num_envs=3)
    fit(agent, make, 90, num_envs=3)
    assert len({env.seeds[-1] for env in envs} - {None}) == 6
    assert len({np.array(env.actions).tobytes() for env in envs}) == 6
