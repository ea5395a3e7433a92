"""An operation that is refused or interrupted loses nothing, and loading keeps the settings."""

import pickle
import resource
import signal
import warnings

import keras
import numpy as np
import pytest

import kerasrl
from kerasrl.callbacks import Callback, Checkpoint
from tests.agents.test_keras_habits import act, encoder, made, state, train
from tests.cases import toy
from tests.tiny import assert_same_run, at_epoch_end, busy, fit, flat
from tests.toys.spaces import box
from tests.toys.teams import Shifts


@pytest.fixture(autouse=True)
def _python_handles_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def ctrl_c(times=1):
    for _ in range(times):
        signal.raise_signal(signal.SIGINT)


def with_event(env, step, event):
    plain = env.step
    env.step = lambda action: (env.steps + 1 == step and event(), plain(action))[1]
    return env


def rate(agent):
    return pytest.approx(float(agent.optimizer.learning_rate))


@pytest.mark.parametrize("name", ["SAC", "MAPPO"])
def test_weights_that_do_not_fit_change_nothing(name, tmp_path):
    other, agent = made(name, seed=1, critic_hidden_units=(4, 2)), made(name)
    train(other)
    before, weights = state(agent), agent.get_weights()
    other.save_weights(tmp_path / "other.weights.h5")
    other.save(tmp_path / "other.keras")
    for attempt in (
        lambda: agent.load_weights(tmp_path / "other.weights.h5"),
        lambda: agent.load_weights(tmp_path / "other.keras"),
        lambda: agent.set_weights([*(w + 1 for w in weights[:-1]), np.zeros((9, 9))]),
        lambda: agent.set_state_tree(other.get_state_tree()),
        lambda: agent.compile({"nobody": "sgd"}),
    ):
        with pytest.raises((ValueError, TypeError)):
            attempt()
        assert state(agent) == before


@pytest.mark.parametrize("name", ["DQN", "PPO", "MADDPG"])
def test_loaded_weights_bring_their_moments_and_not_their_rate(name, tmp_path):
    old, new = made(name, learning_rate=0.01), made(name, learning_rate=1e-5)
    train(old)
    old.save_weights(tmp_path / "old.weights.h5")
    new.load_weights(tmp_path / "old.weights.h5")
    assert rate(new) == 1e-5 and (act(new) == act(old)).all()
    for theirs, ours in zip(old.optimizer.inner, new.optimizer.inner, strict=True):
        assert flat([ours.momentum]).any() and (flat([ours.momentum]) == theirs.momentum).all()


def test_weights_load_with_other_layers_frozen(tmp_path):
    old, frozen = made("SAC", encoder=encoder()), encoder()
    train(old)
    old.save(tmp_path / "old.keras")
    frozen.trainable = False
    new = made("SAC", encoder=frozen)
    with pytest.warns(UserWarning, match="not the optimizers' state"):
        new.load_weights(tmp_path / "old.keras")
    assert (act(new) == act(old)).all() and not new.optimizer["actor"].momentum.numpy().any()


@pytest.mark.parametrize(
    ("bound", "settings", "cause"),
    [(9.0, {}, "bounds"), (3.0, {"activation": "elu"}, "activation was relu")],
)
def test_weights_that_would_act_otherwise_say_so(bound, settings, cause, tmp_path):
    made("SAC").save_weights(tmp_path / "old.weights.h5")
    env = toy("SAC", action_space=box(-1.0, bound, (2,)))
    with pytest.warns(UserWarning, match=cause):
        busy("SAC", env, hidden_units=(4,), **settings).load_weights(tmp_path / "old.weights.h5")


@pytest.mark.parametrize("kind", [Checkpoint, keras.callbacks.BackupAndRestore])
@pytest.mark.parametrize(("second", "expected"), [(0.1, 0.05), (0.001, 0.001)])
def test_a_resume_keeps_a_lowered_rate_unless_given_a_new_one(kind, second, expected, tmp_path):
    def run(start, *callbacks):
        agent = made("DQN", optimizer=keras.optimizers.SGD(start))
        saver = Checkpoint(tmp_path) if kind is Checkpoint else kind(tmp_path)
        train(agent, *callbacks, saver, steps=9, epochs=3)
        return agent

    class Stops(Callback):
        interval = 5

        def on_interval(self, steps):
            ctrl_c()

    halves = keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.05)
    with pytest.raises(KeyboardInterrupt):
        run(0.1, halves, Stops())
    assert rate(run(second)) == expected


def test_a_full_disk_is_an_error_and_leaves_the_old_weights(tmp_path):
    agent, path = made("DQN"), tmp_path / "agent.weights.h5"
    agent.save_weights(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError):
            agent.save_weights(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["SAC", "MADDPG"])
def test_an_interrupted_build_leaves_no_trace(name, tmp_path):
    presses = [1]

    class Interrupts(keras.optimizers.SGD):
        def build(self, variables):
            ctrl_c(presses.pop() if presses else 0)
            super().build(variables)

    agent, plain = (busy(name, optimizer=Interrupts(), run_eagerly=True) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        train(agent, steps=9)
    assert not agent.built and not agent.weights
    for each in (agent, plain):
        train(each, steps=9)
    assert_same_run(agent, plain)


def test_refused_logs_leave_the_agent_unbuilt():
    rows = np.zeros((5, 1), np.float32)
    logs = kerasrl.data.Episodes(rows, rows, np.ones(5), np.ones(5, bool), action_space=box())
    agent = kerasrl.BC(buffer_size=2)
    with pytest.raises(ValueError, match="buffer_size=5"):
        agent.fill_replay(logs)
    assert not agent.built


def test_ctrl_c_during_validation_stops_at_once_and_the_resume_validates(tmp_path):
    def run(directory, held_out):
        agent = made("DQN")
        history = train(agent, Checkpoint(directory), steps=12, epochs=2, validation_data=held_out)
        return agent, {name: values for name, values in history.items() if "second" not in name}

    held_out = with_event(toy("DQN"), 3, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", held_out)
    assert held_out.steps == 3
    (resumed, found), (whole, expected) = (run(tmp_path / d, toy("DQN")) for d in ("cut", "whole"))
    assert found["val_return"] == expected["val_return"] and found["steps"] == [6, 12]
    assert resumed.progress.updates == whole.progress.updates


@pytest.mark.parametrize("event", [lambda: ctrl_c(2), lambda: (ctrl_c(), 1 / 0)])
def test_an_env_that_hangs_or_dies_after_ctrl_c_still_leaves_the_good_steps(event, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(made("DQN"), with_event(toy("DQN"), 8, event), 20, Checkpoint(tmp_path))
    assert [path.name for path in tmp_path.glob("*.zip")] == ["checkpoint-000000000007.zip"]
    agent = made("DQN")
    fit(agent, toy("DQN"), 9, Checkpoint(tmp_path))
    assert agent.replay.successor[:9].tolist() == [1, 2, 3, 4, -1, 6, -1, 8, -1]


@pytest.mark.parametrize(("presses", "saved"), [(2, 1), (3, 0)])
def test_only_a_third_ctrl_c_breaks_into_a_callback(presses, saved, tmp_path):
    press = at_epoch_end(lambda *_: ctrl_c(presses))
    with pytest.raises(KeyboardInterrupt), warnings.catch_warnings(action="ignore"):
        train(made("DQN"), press, Checkpoint(tmp_path), epochs=2)
    assert len(list(tmp_path.glob("*.zip"))) == saved


def test_an_unpickled_replay_follows_new_priorities():
    agent = made("DQN", prioritized=True)
    train(agent)
    replay = pickle.loads(pickle.dumps(agent.replay))
    replay.update_priorities(np.arange(7), np.float32([0, 0, 0, 1e9, 0, 0, 0]))
    assert set(replay.sample(20)["slot"]) == {3}


def test_a_hindsight_replay_can_be_pickled():
    agent = busy("DQN", hindsight=True, run_eagerly=True)
    fit(agent, kerasrl.envs.BitFlipping(3), 10)
    copy = pickle.loads(pickle.dumps(agent.replay))
    np.testing.assert_array_equal(copy.sample(20)["reward"], agent.replay.sample(20)["reward"])


def test_a_team_resumes_an_episode_that_a_member_has_left(tmp_path):
    def run(steps, *callbacks):
        team = busy("MADDPG", run_eagerly=True)
        fit(team, Shifts(), steps, *callbacks)
        return team

    with warnings.catch_warnings(action="ignore"):  # that nothing has been learned
        run(4, Checkpoint(tmp_path))
    assert_same_run(run(9, Checkpoint(tmp_path)), run(9))
