"""Copies in processes of their own, when Ctrl-C reaches them and when they die."""

import contextlib
import os
import signal

import gymnasium as gym
import numpy as np
import pytest

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.envs import SimulatorError, in_subprocesses
from kerasrl.envs.ids import maker_of
from kerasrl.envs.simulators import subprocesses
from tests.tiny import Episodes, collect, stored
from tests.toys.envs import Remote


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A job in the background ignores SIGINT, and so would the processes that it starts."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def ours():
    return in_subprocesses(Remote, 2)


def gymnasiums():
    return gym.vector.AsyncVectorEnv([Remote] * 2, context="spawn")


class CtrlC(kerasrl.callbacks.Callback):
    interval = 4

    def __init__(self, env):
        super().__init__()
        self.pids = [*(process.pid for process in env.processes), os.getpid()]

    def on_interval(self, steps):
        for pid in self.pids:
            os.kill(pid, signal.SIGINT)


def test_copies_are_read_as_plain_envs_are_and_do_not_load_tensorflow():
    episodes = Episodes()
    with contextlib.closing(ours()) as env:
        agent = collect("DQN", env, 6, episodes)
        assert env.call("has_tensorflow") == (False, False)
        env.set_attr("fate", "fraction")
        with pytest.raises(ValueError, match=r"\.5 becomes"):
            collect("DQN", env, 6)
    assert stored(agent, "next_observation")[:, 1].tolist() == [1, 1, 2, 2, 3, 3]
    assert [episode["info"]["deep"]["path"] for episode in episodes.seen] == [[0, 1, 2]] * 2


@pytest.mark.parametrize("make", [ours, gymnasiums])
def test_ctrl_c_spares_the_copies_for_as_long_as_a_fit_uses_them(make, tmp_path):
    with contextlib.closing(make()) as env:
        with pytest.raises(KeyboardInterrupt):
            collect("DQN", env, 100, CtrlC(env), Checkpoint(tmp_path))
        assert list(tmp_path.glob("*.zip"))
        env.reset()
        assert env.step(np.zeros(2, int))[1].tolist() == [1, 1]
        for process in env.processes:
            os.kill(process.pid, signal.SIGINT)
            process.join(60)
            assert not process.is_alive()
        env.closed = True


@pytest.mark.parametrize(("make", "fates"), [(ours, ["die", "hang"]), (gymnasiums, [None, "die"])])
def test_a_copy_that_dies_is_named_and_nothing_is_left(make, fates, monkeypatch):
    monkeypatch.setattr(subprocesses, "_GRACE", 0.5)
    with contextlib.closing(make()) as env:
        env.set_attr("fate", fates)
        with pytest.raises(SimulatorError, match=f"env {fates.index('die')} died with exit code 7"):
            collect("DQN", env, 10)
        assert not any(process.is_alive() for process in env.processes)


def test_ids_are_those_that_gymnasium_takes():
    with contextlib.closing(in_subprocesses("gymnasium.envs:FrozenLake-v1", 1)) as env:
        assert env.reset(seed=0)[0].tolist() == [0]
    assert maker_of("CartPole")().spec.id == "CartPole-v1"


def test_too_many_processes_are_refused_before_any_env_is_made():
    with pytest.raises(ValueError, match="`num_envs` is 1,000,000,000,000.*at most 4,096"):
        in_subprocesses(pytest.fail, 10**12)
