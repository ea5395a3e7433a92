"""`LivePlot` redraws one output, or one file."""

import nbclient
import nbformat
import pytest
from matplotlib.figure import Figure

from kerasrl.callbacks import LivePlot
from tests.tiny import fit, tiny
from tests.toys.envs import Counter


def test_the_last_picture_has_every_epoch_and_the_validation(tmp_path, monkeypatch):
    drawn, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: drawn.append(f) or save(f, *a, **k))
    plot = LivePlot(["return", "loss"], tmp_path / "run.png")
    history = fit(tiny("DQN"), Counter(), 60, plot, epochs=3, validation_data=Counter())
    returns, losses = drawn[-1].axes
    assert [list(line.get_ydata()) for line in [*returns.lines, *losses.lines]] == [
        history[name] for name in ("return", "val_return", "loss")
    ]
    assert list(losses.lines[0].get_xdata()) == [20, 40, 60] and len(drawn) > 1
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_it_says_if_it_has_nowhere_or_nothing_to_draw():
    with pytest.warns(UserWarning) as said:
        fit(tiny("DQN"), Counter(), 20, LivePlot("retrun"))
    text = " ".join(str(each.message) for each in said)
    assert "Give it a `path`" in text and "Did you mean 'return'" in text


@pytest.mark.slow
def test_a_notebook_ends_with_one_picture(tmp_path):
    cell = nbformat.v4.new_code_cell(
        "import kerasrl\nplot = kerasrl.callbacks.LivePlot()\n"
        "kerasrl.A2C().fit('CartPole-v1', 2000, callbacks=[plot], verbose=0);"
    )
    nbclient.execute(nbformat.v4.new_notebook(cells=[cell]), cwd=tmp_path)
    assert ["image/png" in output.data for output in cell.outputs if "data" in output] == [True]
