"""What a fit prints."""

import itertools
import sys
import types

import pytest

import kerasrl
from kerasrl.callbacks import Checkpoint, progress_bar
from tests.tiny import fit, tiny
from tests.toys.envs import Counter

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")


@pytest.fixture
def agent():
    return tiny("DQN", learning_starts=10**6, train_freq=500, run_eagerly=True)


def test_a_log_file_gets_a_line_for_each_epoch(agent, capsys):
    fit(agent, Counter(700), 1500, epochs=3, verbose="auto")
    output = capsys.readouterr().out
    first, second, last = output.splitlines()
    assert first.startswith("500/1,500 steps") and "left" in first and "return" not in first
    assert second.startswith("1,000/1,500 steps") and "return: 700" in second
    assert last.startswith("1,500/1,500 steps") and "left" not in last
    assert "\r" not in output and "nan" not in output


@pytest.mark.parametrize("place", ["terminal", "notebook"])
def test_a_terminal_or_notebook_gets_one_line_redrawn(agent, place, capsys, monkeypatch):
    if place == "terminal":
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    else:
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    fit(agent, Counter(), 20, epochs=2, verbose="auto")
    output = capsys.readouterr().out
    assert output.count("\n") == 1
    assert "\r10/20 steps [=====     ]" in output and "\r20/20 steps [==========]" in output
    assert "return: 5" in output


def test_the_time_left_comes_from_the_steps_of_this_call(agent, capsys, monkeypatch):
    fit(agent, Counter(), 100)
    assert capsys.readouterr() == ("", "")
    minutes = itertools.count(0, 60)
    monkeypatch.setattr(progress_bar, "time", types.SimpleNamespace(monotonic=minutes.__next__))
    fit(agent, Counter(), 40, epochs=4, verbose=2)
    assert capsys.readouterr().out.startswith("110/140 steps - 03:00 left")


def test_an_unknown_verbosity_is_refused(agent):
    with pytest.raises(ValueError, match="`verbose` must be"):
        fit(agent, Counter(), 10, verbose="loud")


def test_it_says_what_auto_chose_and_where_a_run_resumes(tmp_path, capsys):
    def first_line(steps):
        agent = kerasrl.auto("CartPole-v1", steps, seed=0, learning_starts=10**6)
        agent.fit("CartPole-v1", callbacks=[Checkpoint(tmp_path)], verbose=2)
        return capsys.readouterr().out.splitlines()[0]

    assert first_line(40) == "`auto` chose DQN, and `agent.summary()` says why."
    assert first_line(60) == "Resumed at step 40."


def test_epochs_that_pass_without_a_step_print_one_line(agent, capsys):
    fit(agent, Counter(), 10)
    bar = progress_bar.ProgressBar(0, types.SimpleNamespace(end=99, time=lambda: (5.0, 60.0)), 2)
    bar.set_model(agent)
    for epoch, steps in enumerate([10, 10, 10, 20]):
        bar.on_epoch_end(epoch, {"steps": steps})
    assert [line[:2] for line in capsys.readouterr().out.splitlines()] == ["10", "20"]
