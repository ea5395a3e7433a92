"""What `fit` offers one agent, on a team."""

import csv

import keras
import numpy as np
import pytest
from mpe2 import simple_speaker_listener_v4

from kerasrl.callbacks import Checkpoint
from kerasrl.exploration import OrnsteinUhlenbeck
from kerasrl.multiagent import MADDPG
from tests.tiny import close, collect, fit, flat, prepared, stored, tiny, transitions
from tests.toys.teams import Shifts, Toy, two_kinds


def test_logs_validation_and_stock_callbacks(tmp_path):
    team = MADDPG(seed=0, hidden_units=(8,), learning_starts=6, train_freq=3, batch_size=8)
    callbacks = [
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.EarlyStopping("val_late_return", patience=2),
        keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "val_return", save_best_only=True),
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.5**epoch / 100),
        keras.callbacks.TerminateOnNaN(),
    ]
    options = {"epochs": 10, "validation_data": Shifts, "validation_episodes": 1}
    history = fit(team, Shifts, 60, *callbacks, **options)
    assert history["steps"] == [6, 12, 18]  # the return never improves
    for name, value in {"steady_": 21, "early_": 203, "late_": 615, "": 839 / 3}.items():
        assert history[f"{name}return"] == pytest.approx([value] * 3)
        assert history[f"val_{name}return"] == pytest.approx([value] * 3)
    with open(tmp_path / "log.csv") as file:
        last = list(csv.DictReader(file))[-1]
    assert float(last["steady_critic_loss"]) == pytest.approx(history["steady_critic_loss"][-1])
    assert float(team.optimizer["late_actor"].learning_rate) == pytest.approx(0.0025)
    assert keras.saving.load_model(tmp_path / "best.keras").progress.steps == 6


def test_prioritized_replay_favours_the_moment_where_one_agent_is_surprised():
    class Jackpot(Toy):
        length = 20

        def reward(self, agent, actions):
            return 1000.0 * (agent == "a_1" and self.time == 7)

    team = collect("MADDPG", Jackpot, 20, prioritized=True)
    assert np.mean(team.replay.sample(500)["slot"] == 7) < 0.1
    team.train_on_batch(next(iter(team.replay.as_dataset(200))))
    batch = team.replay.sample(500)
    assert np.mean(batch["slot"] == 7) > 0.5
    assert batch["weight"][batch["slot"] == 7].max() < batch["weight"][batch["slot"] != 7].min()


def test_importance_weights_scale_every_groups_loss():
    def loss(weight):
        team = collect("MADDPG", two_kinds, 4)
        logs = team.train_on_batch(transitions(team) | {"weight": np.full(4, weight)})
        return np.array([logs["a_critic_loss"], logs["b_critic_loss"]])

    assert close(loss(0.25), loss(1.0) / 4)


def test_each_agents_reward_is_scaled_by_its_own_returns():
    class Uneven(Toy):
        def reward(self, agent, actions):
            return (self.time + 1.0) * 100 ** int(agent[-1])

    team = collect("MADDPG", Uneven, 10, normalize_rewards=True)
    raw = prepared(team).reward.numpy()
    team.update_statistics(team.replay.latest(10))
    scaled = prepared(team).reward.numpy()
    assert close(raw[:, 2], 10_000 * raw[:, 0])
    assert close(scaled[:, 2], scaled[:, 0]) and not close(scaled[:, 0], raw[:, 0])


def test_noise_that_persists_is_kept_for_each_agent():
    class Long(Toy):
        length = 400

    noise = OrnsteinUhlenbeck(0.02, theta=0.1)
    settings = {"exploration": noise, "learning_starts": 0, "train_freq": 10**6}
    team = collect("MADDPG", Long(**two_kinds().spaces), 400, **settings)
    seen = stored(team, "observation/a")
    best = team.act({"a_0": seen[:, 0], "a_1": seen[:, 1]})
    offsets = stored(team, "action")[:, :4] - np.concatenate(list(best.values()), 1)
    lagged = np.corrcoef(offsets[1:].T, offsets[:-1].T)[:4, 4:]
    assert lagged.diagonal().min() > 0.7
    assert np.abs(lagged[~np.eye(4, dtype=bool)]).max() < 0.6


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("MATD3", {"prioritized": True, "n_step": 3}),
        pytest.param("MAPPO", {}, marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_resumes_exactly_in_the_middle_of_an_mpe_episode(kind, settings, tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if self.model.progress.steps >= 64:
                raise ConnectionError

    class Start(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.steps = self.model.progress.steps

    def run(directory, *callbacks):
        team, checkpoint = tiny(kind, **settings), Checkpoint(tmp_path / directory, every=62)
        env = simple_speaker_listener_v4.parallel_env
        return team, fit(team, env, 120, checkpoint, *callbacks, num_envs=2)

    whole, history = run("whole")
    with pytest.raises(ConnectionError):
        run("cut", Crash())
    start = Start()
    resumed, resumed_history = run("cut", start)
    assert start.steps == 62
    np.testing.assert_array_equal(flat(resumed), flat(whole))
    for column in whole.replay.columns:
        np.testing.assert_array_equal(stored(resumed, column), stored(whole, column))
    assert resumed_history["listener_0_return"] == history["listener_0_return"]
