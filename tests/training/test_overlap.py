"""With `overlap`, updates lag by one round, and a run stays exact."""

import signal
import threading
import types

import pytest

from kerasrl.callbacks import Checkpoint
from kerasrl.envs import TensorCartPole
from kerasrl.training import overlap
from kerasrl.updates.update import CompiledUpdate
from tests.cases import toy
from tests.tiny import Intervals, assert_same_run, fit, tiny
from tests.toys.envs import At, Counter, Drift

SETTINGS = {"overlap": True, "train_freq": 8, "gradient_steps": 2}


def trained(name="DQN", env=None, *callbacks, epochs=1, **settings):
    agent = tiny(name, **SETTINGS | settings)
    fit(agent, env or toy(name), 64, *callbacks, epochs=epochs)
    return agent


class AfterCollecting:
    """An executor that does the work only when its result is asked for."""

    def __init__(self, threads):
        self.shutdown = lambda: None

    def submit(self, function, *arguments):
        return types.SimpleNamespace(result=lambda: function(*arguments))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("DQN", {"prioritized": True}), pytest.param("MADDPG", {}, marks=pytest.mark.slow)],
)
def test_neither_the_thread_nor_the_cuts_change_the_run(name, settings, monkeypatch):
    whole = trained(name, **settings)
    assert whole.progress.updates == 12  # the rounds due at 16 to 56; that of 64 is still to come
    monkeypatch.setattr(overlap, "ThreadPoolExecutor", AfterCollecting)
    assert_same_run(trained(name, None, Intervals(3), epochs=5, **settings), whole)


def test_the_env_steps_while_an_update_is_under_way(monkeypatch):
    began, stepped, call = threading.Event(), threading.Event(), CompiledUpdate.__call__

    def update(self, block):
        began.set()
        assert stepped.wait(60)
        return call(self, block)

    monkeypatch.setattr(CompiledUpdate, "__call__", update)
    env = At(Counter(), 20, lambda: began.wait(60) and stepped.set())
    assert trained("DQN", env).progress.updates == 12


def test_a_run_that_is_interrupted_within_a_cycle_resumes_exactly(tmp_path, default_sigint):
    with pytest.raises(KeyboardInterrupt):
        env = At(Drift(), 35, lambda: signal.raise_signal(signal.SIGINT))
        trained("DQN", env, Checkpoint(tmp_path))
    assert_same_run(trained("DQN", Drift(), Checkpoint(tmp_path)), trained("DQN", Drift()))


def test_it_says_when_it_cannot():
    with pytest.warns(UserWarning, match="`overlap` has no effect here: a tensor env"):
        assert trained("DQN", TensorCartPole).progress.updates == 14
