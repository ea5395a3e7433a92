"""Workers on a Ray that is already running. Each takes seconds to start, so most are slow."""

import collections
import functools
import os
import threading

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.callbacks import Callback, Checkpoint
from kerasrl.distributed import Workers
from kerasrl.distributed.chunk import Chunk
from kerasrl.distributed.gradients import Source, _apply
from tests.cases import ALGORITHMS, toy
from tests.distributed.cluster import Numbered, one_dies, one_is_slow, stepped, stored
from tests.tiny import STEPS, busy

slow = pytest.mark.slow


class Episodes(Callback):
    def __init__(self):
        super().__init__()
        self.seen = {}

    def on_episode_end(self, episode, logs):
        assert episode not in self.seen
        self.seen[episode] = logs


def test_each_transition_arrives_once_and_updates_keep_their_ratio(ray, tmp_path):
    agent, episodes = busy("DQN", train_freq=4, gradient_steps=2, n_step=1), Episodes()
    env, workers = functools.partial(Numbered, tmp_path), Workers(2, send_every=8)
    options = {"callbacks": [episodes], "epochs": 3}
    logs = agent.fit(env, 400, num_envs=2, workers=workers, verbose=0, **options).history
    assert stored(agent) == stepped(tmp_path) and len(set(stored(agent))) == 400
    assert agent.progress.updates == (400 - 8) // 4 * 2
    # One slow worker's chunk may be late by any amount, but an update ages at most the four in the
    # queues, and each epoch takes at least eight.
    assert 0 < sum(logs["policy_lag"]) <= 4 * agent.progress.updates / 8
    assert logs["return"][-1] == 5 and logs["success_rate"][-1] == 1
    assert {seen["copy"] for seen in episodes.seen.values()} <= {0, 1, 2, 3}
    batch = agent.replay.transitions(np.arange(400))
    linked = np.flatnonzero(agent.replay.successor[:400] >= 0)
    following = batch["observation"][agent.replay.successor[linked]]
    assert len(linked) > 300 and (following == batch["next_observation"][linked]).all()
    assert ray.is_initialized()


@slow
@pytest.mark.parametrize("name", ["DQN", "PPO", "REINFORCE", "A3C"])
def test_a_dead_worker_is_replaced(ray, tmp_path, name):
    agent, env = busy(name), functools.partial(Numbered, tmp_path, one_dies)
    logs = agent.fit(env, 256, workers=Workers(2, send_every=4), verbose=0).history
    assert 256 <= agent.progress.steps < 258 and logs["worker_restarts"][-1] == 1
    assert set(logs["episode_length"][3:]) == {5}  # the cut episode is not reported
    if name == "DQN":
        assert len(set(stored(agent))) == 256 and set(stored(agent)) < set(stepped(tmp_path))


@slow
def test_workers_leave_the_last_steps_to_the_play_off(ray, tmp_path):
    agent = busy("DQN", train_freq=16, keep_best=True)
    agent.fit(functools.partial(Numbered, tmp_path), 800, workers=2, verbose=0)
    spent = agent._assembly.kept.record.steps_spent
    assert spent and len(stepped(tmp_path)) == len(agent.replay) + spent == 800


@slow
def test_an_episode_that_a_death_cuts_is_truncated(ray, tmp_path):
    agent, env = busy("DQN"), functools.partial(Numbered, tmp_path, one_dies)
    agent.fit(env, 40, workers=Workers(1, send_every=7, queue=1), verbose=0)
    assert np.flatnonzero(agent.replay.read("truncated", np.arange(40))).tolist() == [20]
    assert agent.replay.successor[20] == -1


@slow
def test_a_worker_that_always_dies_stops_the_run(ray, tmp_path):
    env = functools.partial(Numbered, tmp_path, lambda env: os._exit(1))
    with pytest.raises(RuntimeError, match="died 2 times in a row"):
        busy("DQN").fit(env, 40, workers=Workers(1, restarts=1), verbose=0)


@slow
def test_an_error_in_the_env_arrives_with_its_traceback(ray, tmp_path):
    def jam_the_gearbox(env):
        raise KeyError("no such gear")

    with pytest.raises(KeyError, match=r"(?s)in jam_the_gearbox.*no such gear"):
        busy("PPO").fit(lambda: Numbered(tmp_path, jam_the_gearbox), 40, workers=1, verbose=0)


@slow
def test_on_policy_runs_repeat_however_they_are_cut_and_resume_exactly(ray, tmp_path):
    class Crash(Callback):
        interval = 100

        def on_interval(self, steps):
            raise OSError

    def run(callbacks=(), workers=2, **options):
        agent = busy("PPO")
        options |= {"num_envs": 2, "workers": workers, "callbacks": list(callbacks)}
        agent.fit("CartPole-v1", 192, verbose=0, **options)
        assert agent.progress.updates == 3 * 8
        return np.concatenate([weight.ravel() for weight in agent.get_weights()])

    whole = run(epochs=1, validation_data="CartPole-v1")
    with pytest.raises(OSError):
        run([Crash(), Checkpoint(tmp_path, every=84)], Workers(2, send_every=3))
    np.testing.assert_array_equal(run([Checkpoint(tmp_path, every=84)]), whole)


@slow
@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_a_checkpoint_resumes_with_or_without_workers(ray, tmp_path, name):
    for steps, workers in [(32, None), (64, 1), (96, None)]:
        agent = busy(name)
        agent.fit(
            "CartPole-v1", steps, workers=workers, callbacks=[Checkpoint(tmp_path)], verbose=0
        )
        assert agent.progress.steps == steps
    assert agent.progress.updates == {"DQN": 88, "PPO": 12}[name]


@slow
def test_workers_differ_follow_the_weights_and_see_no_gpu(ray):
    class Echo(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.np_random.random(1, np.float32), {}

        def step(self, action):
            gpus = len(tf.config.get_visible_devices("GPU"))
            return self.reset()[0], float(action), True, False, {"gpus": gpus}

    agent = busy("DQN", learning_rate=0.01, train_freq=2)
    logs = agent.fit(Echo(), 1500, workers=2, info_keys="gpus", verbose=0).history
    assert logs["return"][0] < 0.7 and logs["return"][-1] > 0.9 and logs["gpus"][-1] == 0
    assert len(np.unique(agent.replay.read("observation", np.arange(1500)))) > 1490


@slow
@pytest.mark.parametrize("name, waits", [("A3C", False), ("DQN", False), ("A2C", True)])
def test_a_slow_worker_does_not_hold_up_the_others(ray, tmp_path, name, waits):
    steps, env = 64 if waits else 1600, functools.partial(Numbered, tmp_path, one_is_slow)
    busy(name).fit(env, steps, workers=Workers(2, send_every=8), verbose=0)
    fewest = min(collections.Counter(copy for copy, _ in stepped(tmp_path)).values())
    assert fewest == steps / 2 if waits else fewest < steps / 4


def test_a3c_applies_the_gradient_that_a2c_would():
    sgd, env = keras.optimizers.SGD, toy("A2C")
    a2c = busy("A2C", optimizer=sgd(0.1), batch_size=None)
    worker, learner = (busy("A3C", env, optimizer=sgd(0.1)) for _ in range(2))
    rollouts, add = [], kerasrl.replay.Rollout.add
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            kerasrl.replay.Rollout, "add", lambda s, rows: (rollouts.append(rows), add(s, rows))
        )
        a2c.fit(env, 16, epochs=1, verbose=0)
    before = [weight.numpy() for weight in worker.trainable_weights]
    gradient = Source(worker._assembly.learner)(rollouts[0], [])
    _apply(learner.optimizer, {name: tf.constant(value) for name, value in gradient.items()})
    weights = (agent.trainable_weights for agent in (a2c, learner, worker))
    for start, expected, found, unmoved in zip(before, *weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
        np.testing.assert_array_equal(unmoved, start)
        assert np.abs(expected - start).max() > 1e-5


@slow
def test_a3c_updates_once_for_each_rollout(ray):
    agent = busy("A3C")
    logs = agent.fit("CartPole-v1", 160, epochs=7, workers=1, verbose=0).history
    assert agent.progress.updates == 10 and logs["policy_lag"][-1] == 0
    assert np.isfinite(logs["critic_loss"][-1])
    assert agent.preprocessor.normalizers["observation"].moments[0, 0] == 160


@slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_trains_with_a_worker(ray, name):
    agent = busy(name)
    logs = agent.fit(toy(name), STEPS, epochs=1, workers=1, verbose=0).history
    assert agent.progress.steps == STEPS and np.isfinite(logs["loss"][-1])


@slow
@pytest.mark.parametrize(
    "name, settings, env",
    [
        ("DQN", {"hindsight": True}, kerasrl.envs.BitFlipping),
        ("PPO", {"recurrent": True}, kerasrl.envs.Recall),
        ("A3C", {"recurrent": True, "curiosity": kerasrl.options.RND()}, kerasrl.envs.Recall),
        ("A3C", {"recurrent": kerasrl.options.FrameStack()}, kerasrl.envs.Recall),
        ("HIRO", {}, kerasrl.envs.PointMaze),
    ],
)
def test_options_train_with_a_worker(ray, name, settings, env):
    logs = busy(name, **settings).fit(env, 96, epochs=1, workers=1, verbose=0).history
    assert np.isfinite(logs["loss"][-1])


def test_a_chunk_splits_between_ticks_and_merges_by_tick():
    ended = [{"tick": 0}, {"tick": 2}]
    chunk = Chunk({"x": np.arange(5)}, np.array([0, 0, 1, 1, 2]), ended)
    first, rest = chunk.split(3)
    assert (first.rows["x"].tolist(), first.episodes) == ([0, 1, 2, 3], ended[:1])
    assert (rest.rows["x"].tolist(), rest.episodes) == ([4], ended[1:])
    other = Chunk({"x": np.array([10, 11])}, np.array([0, 1]), [])
    assert Chunk.merged([chunk, other]).rows["x"].tolist() == [0, 1, 10, 2, 3, 11, 4]


def test_bad_requests_are_refused_before_ray_starts(tmp_path):
    env = Numbered(tmp_path)
    with pytest.raises(ValueError, match="`workers` must be a whole number"):
        busy("DQN").fit(env, 10, workers=0)
    env.lock = threading.Lock()
    with pytest.raises(TypeError, match="The env cannot be sent.*Pass a function"):
        busy("DQN").fit(env, 10, workers=1)
    with pytest.raises(ValueError, match="one gradient for its whole rollout"):
        kerasrl.A3C(batch_size=8)
