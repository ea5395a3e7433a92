"""Keras's own callbacks work unchanged, also when the first epochs have nothing to report."""

import csv

import keras
import numpy as np
import pytest
from keras import callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kerasrl.schedules import Linear
from tests.tiny import Scores, at_epoch_end, fit, flat, tiny
from tests.toys.envs import At, Counter, Crash, Drift, Scoring, crash


class Scripted(Counter):
    """Episodes of eight steps, whose returns are 8, 40, 16, 24, 8, 8, ..."""

    def __init__(self):
        super().__init__(8)

    def reward(self, action):
        return {1: 5.0, 2: 2.0, 3: 3.0}.get((len(self.actions) - 1) // 8, 1.0)


def read_csv(path):
    with open(path) as file:
        rows = list(csv.DictReader(file))
    return {name: [float(row[name].replace("NA", "nan")) for row in rows] for name in rows[0]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Epochs of four steps. The first ends before any episode, and the second before any update."""
    path, agent, weights = tmp_path_factory.mktemp("logs"), tiny("DQN"), []
    history = fit(
        agent,
        Scripted(),
        80,
        at_epoch_end(lambda *_: weights.append(flat(agent))),
        callbacks.CSVLogger(path / "log.csv"),
        callbacks.ModelCheckpoint(path / "best.keras", "return", save_best_only=True),
        callbacks.ModelCheckpoint(path / "low.weights.h5", "loss", 0, True, True),
        callbacks.TensorBoard(path / "board", histogram_freq=1),
        callbacks.EarlyStopping("return", patience=5),
        callbacks.TerminateOnNaN(),
        epochs=20,
        validation_data=Counter,
        validation_episodes=1,
    )
    return agent, history, path, weights


def test_early_stopping_maximises_a_return_without_being_told(run):
    np.testing.assert_array_equal(run[1]["return"], [np.nan, 8, 8, 40, 40, 16, 16, 24, 24])


def test_later_figures_reach_history_and_the_csv_file(run):
    _, history, path, _ = run
    logged = read_csv(path / "log.csv")
    assert {"loss", "q_mean", "episode_length", "steps_per_second", "val_return"} <= set(history)
    for name, values in history.items():
        assert len(values) == 9 and np.isfinite(values[2:]).all(), name
        np.testing.assert_allclose(logged[name], values, rtol=1e-6, err_msg=name)


def test_model_checkpoint_keeps_the_truly_best_epoch(run):
    _, history, path, weights = run
    best = keras.saving.load_model(path / "best.keras")
    assert best.progress.steps == 16
    np.testing.assert_array_equal(flat(best), weights[3])
    best.load_weights(path / "low.weights.h5")
    np.testing.assert_array_equal(flat(best), weights[np.nanargmin(history["loss"])])


def test_tensorboard_gets_figures_and_a_histogram_for_each_weight(run):
    agent, _, path, _ = run

    def tags(part):
        found = EventAccumulator(str(path / "board" / part)).Reload().Tags()
        return {*found["tensors"], *found["scalars"], *found["histograms"]}

    assert {"epoch_return", "epoch_loss", "epoch_q_mean"} <= tags("train")
    assert "epoch_return" in tags("validation")
    assert sum(tag.endswith("/histogram") for tag in tags("train")) == len(agent.weights)


def test_a_late_success_rate_reaches_history_and_the_csv_file(tmp_path):
    logger = callbacks.CSVLogger(tmp_path / "log.csv")
    history = fit(tiny("DQN"), Scoring(6), 12, logger, epochs=3)
    np.testing.assert_array_equal(history["success_rate"], [np.nan, 0, 1])
    np.testing.assert_array_equal(read_csv(tmp_path / "log.csv")["success_rate"], [np.nan, 0, 1])


def test_figures_of_an_eager_agent_reach_the_csv_file(tmp_path):
    logger = callbacks.CSVLogger(tmp_path / "log.csv")
    history = fit(tiny("DQN", run_eagerly=True), Counter(), 12, logger, epochs=3)
    assert np.isnan(history["q_mean"]).tolist() == [True, True, False]
    np.testing.assert_allclose(read_csv(tmp_path / "log.csv")["q_mean"], history["q_mean"])


@pytest.mark.parametrize(
    ("monitor", "message"),
    [("retrun", "Did you mean 'return'"), ("val_loss", "val_return"), ("val_return", "validation")],
)
def test_a_figure_that_will_never_be_logged_is_refused(run, monitor, message):
    env = Counter()
    with pytest.raises((TypeError, ValueError), match=message):
        fit(run[0], env, 8, callbacks.EarlyStopping(monitor))
    assert not env.actions


def rates(agent):
    return [float(agent.optimizer[role].learning_rate) for role in ("actor", "critic")]


@pytest.fixture(scope="module")
def two_roles():
    return tiny("PPO", learning_rate=0.01, critic_learning_rate=0.04)


def test_learning_rate_scheduler_reaches_the_compiled_update_of_every_role(two_roles):
    agent, weights = two_roles, []
    history = fit(
        agent,
        Drift(),
        48,
        callbacks.LearningRateScheduler(lambda epoch: [0.01, 0.0, 0.005][epoch]),
        at_epoch_end(lambda *_: weights.append([flat(agent.actor), flat(agent.critic)])),
        epochs=3,
    )
    assert history["learning_rate"] == pytest.approx([0.01, 0, 0.005])
    assert rates(agent) == pytest.approx([0.005, 0.02])
    for first, second, third in zip(*weights, strict=True):
        assert (first == second).all() and (second != third).any()


def test_reduce_lr_on_plateau_waits_for_a_return_to_stop_rising(two_roles):
    before = np.array(rates(two_roles))
    plateau = callbacks.ReduceLROnPlateau("score_return", factor=0.5, patience=2)
    history = fit(two_roles, Drift(), 96, Scores(1, 2, 3, 3, 3, 4), plateau, epochs=6)
    np.testing.assert_allclose(history["learning_rate"], before[0] * np.array([1] * 5 + [0.5]))
    np.testing.assert_allclose(rates(two_roles), before / 2, rtol=1e-6)


def test_a_learning_rate_callback_cannot_silently_lose_to_a_schedule():
    agent = tiny("DQN", learning_rate=Linear(0.1, 0.0), run_eagerly=True)
    with pytest.raises(TypeError, match="follows a schedule"):
        fit(agent, Counter(), 12, callbacks.LearningRateScheduler(lambda epoch: 0.5))


def test_backup_and_restore_does_the_epochs_that_remain(tmp_path):
    def backup():
        return callbacks.BackupAndRestore(tmp_path / "backup")

    scores, start = Scores(0, 0, 0, 0), []
    with pytest.raises(Crash):
        fit(tiny("PPO"), At(Drift(), 40, crash), 64, scores, backup(), epochs=4)
    agent, env = tiny("PPO"), Drift()
    watch = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: start.append(flat(agent)))
    assert fit(agent, env, 64, backup(), watch, epochs=4)["steps"] == [48, 64]
    np.testing.assert_array_equal(start[0], scores.weights[1])
    assert env.steps == 32
    assert int(agent.optimizer["actor"].iterations) == agent.progress.updates == 16
    assert fit(agent, env, 16)["steps"] == [80]  # the restored epoch is not left behind
