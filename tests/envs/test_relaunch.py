import functools
import gc
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import kerasrl
from kerasrl.envs.signals import DISCARD_STEP, FIGURES
from kerasrl.envs.simulators.hosted import SimulatorError
from kerasrl.envs.simulators.relaunch import Relaunching
from tests.envs.simulator import LENGTH, Simulated, launches, notes, survivors, wait_until
from tests.tiny import Episodes, fit, stored, tiny, transitions

PATIENT = 300  # seconds: no call that works takes this long
PUSH = np.array([0.5], np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:Relaunching the simulator")


@pytest.fixture
def launch(tmp_path):
    """Makes wrappers, and checks at the end that closing them leaves no process."""
    made = []

    def make(faults=None, risk=0.0, **options):
        options = {"timeout": PATIENT, "launch_timeout": PATIENT} | options
        made.append(Relaunching(functools.partial(Simulated, tmp_path, faults, risk), **options))
        return made[-1]

    yield make
    for env in made:
        env.close()
    assert not survivors(tmp_path)


def finish(env):
    """The results of the steps that remain in an episode."""
    steps = [env.step(PUSH)]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(PUSH))
    return steps


def reach_the_fault(env):
    env.reset(seed=0)
    env.step(PUSH)
    return env.step(PUSH)[0]


def test_training_finishes_on_a_simulator_that_is_killed_or_freezes_at_random(launch, tmp_path):
    # A slow moment may pass for a hang. Nothing below depends on how many failures there are.
    env = launch(risk=0.03, timeout=1.0, max_failures=50)
    agent, episodes = tiny("DDPG", n_step=3, gamma=0.5), Episodes()
    history = fit(agent, env, 200, episodes)
    env.close()
    assert {"kill", "freeze"} <= set(notes(tmp_path, "faults"))
    assert not survivors(tmp_path)
    assert len(agent.replay) == agent.progress.steps == 200 and agent.progress.updates > 0
    before, after = stored(agent, "observation"), stored(agent, "next_observation")
    moved = np.column_stack([stored(agent, "action")[:, 0], np.ones(200)])
    np.testing.assert_allclose(after, before + moved, atol=1e-5)
    assert (stored(agent, "reward") == 1).all()
    whole = after[:, 1] == LENGTH
    cut = ~whole[:-1] & (before[1:, 1] == 0)
    assert cut.any()
    np.testing.assert_array_equal(stored(agent, "terminated"), whole)
    # As at a time limit, a cut episode's last step bootstraps, and from its own next observation.
    learned = {name: array[:-1][cut] for name, array in transitions(agent).items()}
    np.testing.assert_array_equal(learned["next_observation"], after[:-1][cut])
    assert (learned["discount"] == 0.5).all() and (learned["reward"] == 1).all()
    assert sum(episode["relaunches"] for episode in episodes.seen) >= cut.sum()
    assert history["relaunches"][0] > 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "`step` raised OSError: lost the licence server"),
        ("crash", "its process died of SIGKILL in `step`"),
        ("hang", "`step` hung for 0.2 s"),
    ],
)
def test_a_failed_step_is_discarded_and_the_next_episode_is_whole(launch, tmp_path, fault, cause):
    env = launch({(0, "step"): fault})
    last = reach_the_fault(env)
    env.timeout = 0.2 if fault == "hang" else PATIENT
    with pytest.warns(UserWarning, match=cause):
        observation, *rest = env.step(PUSH)
    env.timeout = PATIENT
    np.testing.assert_array_equal(observation, last)
    assert rest == [0, False, True, {"time": 2, DISCARD_STEP: True, FIGURES: {"relaunches": 1}}]
    assert not survivors(tmp_path)
    assert notes(tmp_path, "closes") == ["0"] * (fault == "raise")
    with pytest.raises(gym.error.ResetNeeded):
        env.step(PUSH)
    env.reset()
    assert finish(env)[-1][-1] == {"time": LENGTH, FIGURES: {"relaunches": 0}}


def test_a_failed_launch_or_reset_is_tried_again_with_the_seed_asked_for(launch, tmp_path):
    env = launch({(0, "launch"): "raise", (1, "reset"): "crash"})
    _, info = env.reset(seed=7, options={"town": 3})
    assert info == {"options": {"town": 3}, "tensorflow": False}
    assert notes(tmp_path, "seeds") == ["7", "7"]
    assert finish(env)[-1][-1][FIGURES] == {"relaunches": 2}
    assert env.failures == 2


def test_a_hung_launch_is_killed(launch):
    with pytest.raises(SimulatorError, match="`launch` hung for 0.5 s"):
        launch({"launch": "hang"}, launch_timeout=0.5, max_failures=1)


def test_a_hung_reset_is_killed(launch, tmp_path):
    env = launch({"reset": "hang"}, timeout=0.2, max_failures=1)
    with pytest.raises(SimulatorError, match="`reset` hung for 0.2 s"):
        env.reset()
    assert not survivors(tmp_path)


def test_a_hung_close_is_killed(launch, tmp_path):
    env = launch({"close": "hang"}, timeout=0.2)
    assert len(survivors(tmp_path)) == 3
    with pytest.warns(UserWarning, match="`close` hung"):
        env.close()
    assert not survivors(tmp_path)


def test_a_failed_render_cuts_the_episode(launch):
    env = launch({(0, "render"): "raise"})
    env.reset(seed=0)
    assert env.render() is None
    assert env.step(PUSH)[-1][DISCARD_STEP]
    env.reset()
    assert env.render() == "time 0"


def test_a_healthy_simulator_is_replaced_after_its_episodes(launch, tmp_path):
    env = launch(episodes_per_launch=2, max_failures=1)
    env.reset(seed=0)  # no step follows, so it is not an episode
    relaunches = []
    for _ in range(5):
        env.reset()
        relaunches.append(finish(env)[-1][-1][FIGURES]["relaunches"])
    assert relaunches == [0, 0, 1, 0, 1]
    assert notes(tmp_path, "closes") == ["0", "1"]
    assert len(survivors(tmp_path)) == 3


def test_seeds_differ_after_a_relaunch_and_do_not_depend_on_it(launch):
    def starts(env):
        found = []
        for seed in (5, None, None):
            found.append(env.reset(seed=seed)[0][0])
            finish(env)
        return found

    failing = launch({(0, "step"): "crash"})
    found = starts(failing)
    assert failing.failures == 1 and len(set(found)) == 3
    assert found == starts(launch())


def test_repeated_failures_stop_the_run_with_the_cause_and_its_traceback(launch, tmp_path):
    env = launch({"step": "raise"}, max_failures=2)
    with pytest.raises(SimulatorError, match=r"`max_failures` \(2\)") as caught:
        fit(tiny("DDPG", learning_starts=100, run_eagerly=True), env, 100)
    assert "OSError: lost the licence server" in str(caught.value)
    assert 'simulator.py", line' in str(caught.value)
    assert len(launches(tmp_path)) == 2 and not survivors(tmp_path)


def test_a_whole_episode_forgives_earlier_failures(launch):
    faults = {(0, "step"): "raise", (2, "step"): "raise"}
    env = launch(faults, max_failures=2, episodes_per_launch=1)
    lengths = []
    for _ in range(3):
        env.reset()
        lengths.append(len(finish(env)))
    assert lengths == [3, LENGTH, 3]


def test_a_fatal_signal_is_reported_with_the_line_it_struck():
    def make():
        os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SimulatorError, match=r"(?s)died of SIGTERM.*line \d+ in make"):
        Relaunching(make, PATIENT, max_failures=1)


def test_ctrl_c_in_a_hung_step_ends_the_processes(launch, tmp_path):
    def press():
        wait_until(lambda: notes(tmp_path, "faults"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    env = launch({(0, "step"): "hang"})
    reach_the_fault(env)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press).start()
            env.step(PUSH)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not survivors(tmp_path)
    env.reset()
    assert len(finish(env)) == LENGTH


def test_a_wrapper_that_is_dropped_ends_its_processes(tmp_path):
    env = Relaunching(functools.partial(Simulated, tmp_path), PATIENT)
    assert survivors(tmp_path)
    del env
    gc.collect()
    assert not survivors(tmp_path)


SCRIPT = """
import sys
from kerasrl.envs.simulators.relaunch import Relaunching
from tests.envs.simulator import Simulated

class InMain(Simulated):  # as in a notebook: no other process can import it
    def reset(self, **options):
        assert "tensorflow" not in sys.modules
        return super().reset(**options)

directory = sys.argv[1]
Relaunching(lambda: InMain(directory, {"reset": "hang"}), 600, max_failures=1).reset()
"""


def test_an_env_from_main_runs_and_does_not_outlive_a_killed_trainer(tmp_path):
    root = str(Path(kerasrl.__file__).parents[1])
    path = os.pathsep.join([root, str(Path(__file__).parents[2])])
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}) as trainer:
        try:
            wait_until(lambda: notes(tmp_path, "faults") or trainer.poll() is not None)
            assert len(survivors(tmp_path)) == 3
        finally:
            trainer.kill()
    wait_until(lambda: not survivors(tmp_path))


@pytest.mark.filterwarnings("ignore:.*(alternative render modes|Box observation space)")
def test_it_passes_the_env_checker(launch):
    check_env(launch())


def test_an_id_gives_the_episodes_of_the_env_itself():
    with Relaunching("CartPole-v1", PATIENT) as hosted, gym.make("CartPole-v1") as local:
        np.testing.assert_array_equal(hosted.reset(seed=3)[0], local.reset(seed=3)[0])
        np.testing.assert_array_equal(hosted.step(1)[0], local.step(1)[0])


def test_a_relaunch_with_other_spaces_is_refused(tmp_path):
    def make():
        env = Simulated(tmp_path)
        env.action_space = gym.spaces.Discrete(2 + env.number)
        return env

    env = Relaunching(make, PATIENT)
    env.close()
    with pytest.raises(ValueError, match="must make the same env at each call"):
        env.reset()
    assert not survivors(tmp_path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"make_env": gym.Env()}, "An env that already exists cannot be made again"),
        ({"make_env": functools.partial(print, threading.Lock())}, "cannot be sent"),
        ({"make_env": lambda: None, "max_failures": 1}, "must return a `gymnasium.Env`"),
        ({"timeout": 0}, "`timeout` must be a finite number of seconds"),
        ({"timeout": None}, "`timeout` must be a finite number of seconds"),
        ({"episodes_per_launch": 0}, "`episodes_per_launch` must be a whole number"),
        ({"max_failures": 0}, "`max_failures` must be a whole number"),
    ],
)
def test_bad_input_is_explained(given, message):
    with pytest.raises((TypeError, ValueError, SimulatorError), match=message):
        Relaunching(**{"make_env": "CartPole-v1", "timeout": PATIENT} | given)
