"""Running the same script again gives the run that would have happened."""

import functools
import itertools
import signal

import gymnasium as gym
import keras
import numpy as np
import pytest

from kerasrl.callbacks import Checkpoint
from kerasrl.exploration import OrnsteinUhlenbeck
from kerasrl.schedules import Linear
from tests.tiny import Scores, assert_same_run, collect, fit, flat, stored, tiny, transitions
from tests.toys.envs import At, Counter, Crash, Drift, Pictures


class CrashAt(keras.callbacks.Callback):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def on_train_batch_end(self, batch, logs=None):
        if logs["steps"] >= self.steps:
            raise Crash


class Unrepeatable(Counter):
    """Like a robot, it is never in the same state twice."""

    clock = itertools.count()

    def __init__(self):
        super().__init__(4)

    def observe(self, episode, t):
        return super().observe(next(self.clock), t)


def assert_same_history(found, expected):
    assert found.keys() == expected.keys()
    for name in expected.keys() - {"steps_per_second"}:
        np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


def dropout_encoder():
    dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
    return keras.Sequential([dense, keras.layers.Dropout(0.5, seed=0)])


CONTINUOUS = functools.partial(Drift, continuous=True)
# The agent, its env, the number of copies, and the step of the checkpoint to resume from.
RUNS = {
    "dqn, prioritized n-step in a full ring": (
        lambda: tiny("DQN", prioritized=True, buffer_size=20, learning_rate=Linear(0.01, 0.0)),
        Drift,
        1,
        33,
    ),
    "dqn, at the end of an episode and an epoch": (lambda: tiny("DQN"), Pictures, 1, 40),
    "dqn, in warm-up, with dropout": (
        lambda: tiny("DQN", encoder=dropout_encoder(), learning_starts=40),
        Drift,
        1,
        33,
    ),
    "td3, noise with memory": (
        lambda: tiny("TD3", exploration=OrnsteinUhlenbeck(Linear(0.3, 0.1))),
        CONTINUOUS,
        1,
        33,
    ),
    "sac, three copies": (lambda: tiny("SAC", normalize_rewards=True), CONTINUOUS, 3, 33),
    "ppo, a partial rollout": (
        lambda: tiny("PPO", rollout_steps=12, clip_range=Linear(0.2, 0.0)),
        "CartPole-v1",
        2,
        34,
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_resumed_run_is_the_unbroken_run(name, tmp_path, capsys):
    make, env, copies, every = RUNS[name]
    options = {"num_envs": copies, "epochs": 3}
    unbroken, resumed = make(), make()
    expected = fit(unbroken, env, 60, **options)
    with pytest.raises(Crash):
        fit(make(), env, 60, Checkpoint(tmp_path, every), CrashAt(46), **options)
    start = []
    watch = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: start.append(resumed.progress.steps)
    )
    history = fit(resumed, env, 60, Checkpoint(tmp_path, every), watch, **options)
    assert start == [every]
    assert_same_run(resumed, unbroken)
    assert_same_history(history, expected)
    assert resumed.history.epoch == [0, 1, 2]
    assert "truncated" not in capsys.readouterr().out


def eager(**settings):
    """Cheaper than tracing, for a handful of updates."""
    return tiny("DQN", run_eagerly=True, **settings)


@pytest.mark.usefixtures("default_sigint")
@pytest.mark.parametrize("same_agent", [True, False])
def test_ctrl_c_writes_a_checkpoint_and_loses_no_step(same_agent, tmp_path):
    unbroken, agent = eager(), eager()
    expected = fit(unbroken, Drift(), 24, epochs=2)
    env = At(Drift(), 17, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        fit(agent, env, 24, Checkpoint(tmp_path), epochs=2)
    assert [path.name for path in tmp_path.glob("*.zip")] == ["checkpoint-000000000017.zip"]
    agent = agent if same_agent else eager()
    assert_same_history(fit(agent, env, 24, Checkpoint(tmp_path), epochs=2), expected)
    assert_same_run(agent, unbroken)


def test_a_run_without_a_seed_resumes_with_the_one_that_it_drew(tmp_path):
    first, second = eager(seed=None), eager(seed=None)
    fit(first, Drift(), 24, Checkpoint(tmp_path, every=14))
    max(tmp_path.glob("*.zip")).unlink()
    fit(second, Drift(), 24, Checkpoint(tmp_path, every=14))
    assert_same_run(second, first)


def test_a_finished_run_says_so_and_trains_nothing(tmp_path, capsys):
    first, second = eager(), eager()
    expected = fit(first, Drift(), 16, Checkpoint(tmp_path), epochs=2)
    files = {path: path.read_bytes() for path in tmp_path.glob("*.zip")}
    assert_same_history(fit(second, Drift(), 16, Checkpoint(tmp_path), epochs=2), expected)
    fit(second, Drift(), 5, Checkpoint(tmp_path))
    assert capsys.readouterr().out.count("run of 16 steps has already finished") == 2
    assert_same_run(second, first)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.zip")} == files


def test_more_steps_extend_the_run(tmp_path):
    unbroken, extended = eager(exploration=None), eager(exploration=None)  # with no schedule
    fit(unbroken, Drift(), 30)
    fit(eager(exploration=None), Drift(), 15, Checkpoint(tmp_path))
    history = fit(extended, Drift(), 30, Checkpoint(tmp_path), epochs=3)
    assert history["steps"] == [15, 20, 30] and extended.history.epoch == [0, 1, 2]
    assert_same_run(extended, unbroken)


def test_steps_count_from_where_the_directory_was_first_used(tmp_path):
    for _ in range(2):
        agent = eager()
        fit(agent, Drift(), 12)
        assert fit(agent, Drift(), 8, Checkpoint(tmp_path))["steps"] == [20]
        assert agent.progress.steps == 20


def test_training_done_since_the_checkpoint_is_not_undone(tmp_path):
    agent = eager()
    fit(agent, Drift(), 12, Checkpoint(tmp_path))
    fit(agent, Drift(), 8)
    before = stored(agent, "action")
    fit(agent, Drift(), 24, Checkpoint(tmp_path))
    assert (agent.progress.steps, agent.progress.updates) == (24, 4)
    np.testing.assert_array_equal(stored(agent, "action")[:20], before)


@pytest.mark.parametrize(
    "env", [Unrepeatable, lambda: gym.vector.SyncVectorEnv([Unrepeatable])], ids=["one", "vector"]
)
def test_an_episode_that_cannot_be_played_again_counts_as_truncated(env, tmp_path, capsys):
    first = collect("DQN", env(), 6, Checkpoint(tmp_path), gamma=0.5)
    agent = collect("DQN", env(), 10, Checkpoint(tmp_path), gamma=0.5)
    rows = transitions(agent)
    np.testing.assert_array_equal(rows["observation"][:6], stored(first, "observation"))
    assert "count as truncated" in capsys.readouterr().out
    assert rows["observation"][4:, 1].tolist() == [0, 1, 0, 1, 2, 3]
    assert rows["reward"][4:6].tolist() == [1.5, 1]
    assert rows["discount"][4:6].tolist() == [0.25, 0.5]


def test_the_best_file_stays_when_the_resumed_run_scores_less(tmp_path):
    path = tmp_path / "best.weights.h5"

    def script(steps, *scores):
        best = keras.callbacks.ModelCheckpoint(path, "score_return", 0, True, True)
        run = Checkpoint(tmp_path / "run")
        fit(eager(), Drift(), steps, Scores(*scores), best, run, epochs=len(scores))
        return path.read_bytes()

    best = script(12, 9)
    assert script(24, 9, 3) == best
    assert script(36, 9, 3, 10) != best


def test_early_stopping_restores_weights_from_before_the_resume(tmp_path):
    def script(agent, scores, *more):
        stop = keras.callbacks.EarlyStopping("score_return", patience=3, restore_best_weights=True)
        run = Checkpoint(tmp_path, every=20)
        return fit(agent, Drift(), 48, scores, stop, run, *more, epochs=6)

    def ppo():  # its reward normaliser has scalar weights
        return tiny("PPO", rollout_steps=8, n_epochs=1, run_eagerly=True)

    scores, agent = Scores(9, 1, 1, 1, 1, 1), ppo()
    with pytest.raises(Crash):
        script(ppo(), scores, CrashAt(24))
    assert script(agent, scores)["steps"] == [8, 16, 24, 32]
    np.testing.assert_array_equal(flat(agent), scores.weights[0])


def test_a_run_that_stopped_early_is_finished(tmp_path):
    for _ in range(2):
        agent, stop = eager(), keras.callbacks.EarlyStopping("score_return", patience=1)
        history = fit(agent, Drift(), 48, Scores(9, 1, 1, 1), stop, Checkpoint(tmp_path), epochs=4)
        assert history["steps"] == [12, 24] and agent.progress.steps == 24
