"""What a fit prints."""

import itertools
import sys
import types

import pytest

from kerasrl.callbacks import progress_bar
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
