import csv
import io

import keras
import pytest
from matplotlib.figure import Figure

import kerasrl
from tests.tiny import at_epoch_end, fit, tiny

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")
FORMULAS = ["=1+1", "+a", "-a", "@a", "\ta", "\ra", "'=1+1"]
NAMES = [*FORMULAS, "a", "A", " a", "'a", "a,b", 'a "b"', "a\nb", "a;b", "żółw 龟", "$x^$"]
VALUES = {name: -float(number) for number, name in enumerate(NAMES, 1)}


@pytest.fixture(scope="module")
def log_to():
    agent = tiny("DQN", "CartPole-v1", run_eagerly=True, learning_starts=10**6)

    def log_to(path, separator=","):
        logger = keras.callbacks.CSVLogger(path, separator, append=True)
        named = at_epoch_end(lambda _, logs: logs.update(VALUES))
        return fit(agent, "CartPole-v1", 2, named, logger, epochs=2)

    return log_to


def curve(runs, metric):
    ax = kerasrl.plot(runs, metric, Figure().subplots())
    return ax.lines[0].get_ydata().tolist()


def records(path, separator=","):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.parametrize("separator", ",;\t")
def test_names_stay_text_through_a_resume_and_a_plot(separator, log_to, tmp_path):
    path = tmp_path / "log.csv"
    log_to(path, separator)
    assert set(NAMES) <= set(log_to(path, separator))
    assert {f"'{name}" for name in FORMULAS} <= set(records(path, separator)[0])
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in records(path, separator)[0])
    assert {name: curve(path, name) for name in NAMES} == {n: [v] * 4 for n, v in VALUES.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\r\n", ""])
def test_a_log_with_a_bare_name_goes_on(encoding, end, log_to, tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes(f"epoch,=1+1\r\n0,7{end}".encode(encoding))
    log_to(path)
    assert curve(path, "=1+1") == [7, -1, -1]


def test_a_row_that_was_cut_is_left_out_and_then_removed(log_to, tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes(b"epoch,a,A\r\n0,10,20\r\n1,1")
    with pytest.warns(UserWarning, match="line 3 was cut short"):
        assert curve(path, "a") == [10]
    log_to(path)
    assert curve(path, "a") == [10, VALUES["a"], VALUES["a"]]


@pytest.mark.parametrize("left", [b"epo", b"epoch,a,lo", b'epoch,"a\n', b"epoch,\xc5"])
def test_a_header_that_was_cut_is_written_again(left, log_to, tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes(left)
    log_to(path)
    assert len(records(path)) == 3 and curve(path, "A") == [VALUES["A"]] * 2


def test_a_typographic_minus_is_a_minus(tmp_path):
    (tmp_path / "log.csv").write_text("epoch,a\n0,−2.5\n", "utf-8")
    assert curve(tmp_path / "log.csv", "a") == [-2.5]


@pytest.mark.parametrize("text", ["epoch;loss;größe\n0;0,5;1,250\n", "epoch,größe\n0,1.250\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_a_log_shows_its_decimal_mark_and_its_encoding(text, encoding, tmp_path):
    (tmp_path / "log.csv").write_text(text, encoding)
    assert curve(tmp_path / "log.csv", "größe") == [1.25]


def test_any_name_labels_a_curve():
    run = {"$x^$": [1, 2], "loss": [3, 4]}
    ax = kerasrl.plot({"loss": run, "$x^$": [run]}, "$x^$", Figure().subplots())
    ax.figure.savefig(io.BytesIO())  # as mathematics, the name would not parse
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["loss", "$x^$"]
    assert curve(run, "loss") == [3, 4]
