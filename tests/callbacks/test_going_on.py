"""A run that goes on keeps its log, its picture and its best file."""

import csv

import keras
import pytest
from keras.callbacks import BackupAndRestore, CSVLogger, ModelCheckpoint
from matplotlib.axes import Axes

from kerasrl.callbacks import Callback, Checkpoint, LivePlot
from tests.tiny import Scores, at_epoch_end, fit, tiny
from tests.toys.envs import At, Counter, Crash, crash

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def idle():
    return tiny("DQN", run_eagerly=True, learning_starts=999)


def column(name):
    with open("log.csv", newline="") as file:
        return [row[name].removesuffix(".0") for row in csv.DictReader(file)]


@pytest.fixture
def drawn(monkeypatch):
    lines, plot = [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda ax, x, y, **k: lines.append(x) or plot(ax, x, y, **k))
    monkeypatch.setattr("kerasrl.callbacks.live_plot._SECONDS_BETWEEN_DRAWS", 0)
    return lines


@pytest.mark.parametrize(
    ("saver", "append"),
    [
        (lambda: Checkpoint("run", every=12), False),
        (lambda: Checkpoint("run", every=12), True),
        (lambda: BackupAndRestore("run"), False),
    ],
)
def test_a_crashed_run_ends_with_each_epoch_once_and_its_best_file(saver, append, drawn):
    def run(env, *scores):
        best = ModelCheckpoint("best.keras", "score_return", save_best_only=True)
        log, plot = CSVLogger("log.csv", append=append), LivePlot(path="run.png")
        fit(idle(), env, 25, Scores(*scores), saver(), best, log, plot, epochs=5)
        assert (log.filename, log.append) == ("log.csv", append)

    with pytest.raises(Crash):
        run(At(Counter(), 22, crash), 1, 2, 3, 9)
    run(Counter(), 0, 0, 4, 5, 6)
    assert column("epoch") == list("01234") and column("steps") == ["5", "10", "15", "20", "25"]
    assert drawn[-1] == (5, 10, 15, 20, 25)
    assert keras.saving.load_model("best.keras").progress.steps == 20


def test_a_further_fit_extends_them_and_a_new_agent_starts_anew(drawn):
    agent, outputs = idle(), [CSVLogger("log.csv"), LivePlot(path="run.png")]
    fit(agent, Counter(), 5, *outputs)
    fit(agent, Counter(), 5, *outputs)
    late = at_epoch_end(lambda _, logs: logs.update(late=7))
    fit(agent, Counter(), 5, late, CSVLogger("log.csv"), LivePlot(path="run.png"))
    assert column("steps") == ["5", "10", "15"] and drawn[-1] == (5, 10, 15)
    assert column("late") == ["NA", "NA", "7"]
    fit(idle(), Counter(), 4, *outputs)
    assert column("steps") == ["4"] and drawn[-1] == (4,)


def test_a_resume_removes_no_row_of_another_run():
    fit(idle(), Counter(), 4, Checkpoint("run"), CSVLogger("log.csv"))
    fit(idle(), Counter(), 12, CSVLogger("log.csv", append=True), epochs=3)
    fit(idle(), Counter(), 8, Checkpoint("run"), CSVLogger("log.csv"), epochs=2)
    assert column("steps") == ["4", "4", "8", "12", "8"]


class Tally(Callback):
    interval, count = 1, 0

    def on_interval(self, steps):
        self.count += 1

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


@pytest.mark.parametrize(("is_new", "count"), [(False, 20), (True, 17)])
def test_an_agent_ahead_of_its_checkpoint_restores_only_a_new_callback(is_new, count):
    agent, tally = idle(), Tally()
    fit(agent, Counter(), 10, tally, Checkpoint("run"))
    fit(agent, Counter(), 3, tally)
    fit(agent, Counter(), 20, tally := Tally() if is_new else tally, Checkpoint("run"))
    assert tally.count == count
