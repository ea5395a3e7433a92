"""`kerasrl tune`, on made-up scores and once on real trainings."""

import json

import pytest

import kerasrl
from kerasrl.saving import files
from kerasrl_cli.__main__ import main
from tests.cli.test_refused_commands import contents
from tests.experiments.test_tune import scoring

AIM = "tests.toys.work:Aim"


def tune(out, words="", env=AIM):
    small = "--steps 32 --algorithm ppo --trials 1 --set hidden_units=4, --processes 0"
    return main(["tune", env, "--out", str(out), *small.split(), *words.split()])


@pytest.fixture
def made_up(monkeypatch):
    scoring(monkeypatch, lambda given, seed: seed + given.get("gae_lambda", 0))


def test_it_saves_the_winner_and_its_hyperparameters(made_up, tmp_path, capsys):
    words = "--space gae_lambda=0.5,0.6 --space activation=[relu] --seed 3 --baseline random"
    assert tune(tmp_path, f"{words} --set learning_rate=Linear(0.1,0) --no-keep-best") == 0
    assert "A gain was found" in capsys.readouterr().out
    config = kerasrl.load(tmp_path / "agent.keras").config
    assert 0.5 <= config.gae_lambda <= 0.6 and config.seed == 3 and config.imitation
    saved = json.loads((tmp_path / "hyperparameters.json").read_text())
    assert (saved["algorithm"], saved["found_gain"]) == ("PPO", True)
    assert saved["hyperparameters"] == {
        "keep_best": False,
        "hidden_units": [4],
        "learning_rate": repr(kerasrl.schedules.Linear(0.1, 0)),
        "gae_lambda": config.gae_lambda,
        "activation": "relu",
    }


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--space gamma", "Cannot read --space gamma"),
        ("--space gama=0.5,0.9", "Did you mean 'gamma'"),
        ("--space gamma=0.5", "a list of values"),
        ("--trials 0", "`trials` must be"),
        ("--processes -1", "`processes` must be"),
        ("--algorithm pppo", "Did you mean 'ppo'"),
        ("--baseline absent.keras", "There is no absent.keras"),
    ],
)
def test_a_refused_search_makes_no_folder(words, said, tmp_path, capsys):
    assert tune(tmp_path / "runs" / "first", words) == 2
    assert said in capsys.readouterr().err and not contents(tmp_path)


@pytest.mark.parametrize("name", ["agent.keras", "hyperparameters.json", "checkpoints"])
def test_a_new_search_leaves_another_run_alone(name, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    assert tune(tmp_path) == 1 and f"holds {name}" in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_search_that_is_under_way_is_left_alone(tmp_path, capsys):
    with files.locked(tmp_path / "trials", "search.json"):
        before = contents(tmp_path)
        assert tune(tmp_path) == 1 and "Another run is using" in capsys.readouterr().err
        assert contents(tmp_path) == before


def test_only_the_same_search_continues_and_it_keeps_any_other_agent(made_up, tmp_path, capsys):
    same = "--space gae_lambda=[0.5]"
    assert tune(tmp_path, same) == 0
    (tmp_path / "trials" / "run.zip").touch()  # as real trainings would leave
    before = contents(tmp_path)
    for words, env in ((same, "Pendulum-v1"), (f"{same} --baseline random", AIM), ("", AIM)):
        assert tune(tmp_path, words, env) == 1
        assert "holds another search" in capsys.readouterr().err and contents(tmp_path) == before
    kerasrl.A2C("CartPole-v1").save(tmp_path / "agent.keras")
    for _ in range(2):
        assert tune(tmp_path, f"{same} --trials 2 --no-verify") == 0
        kinds = {path.name: type(kerasrl.load(path)) for path in tmp_path.glob("*.keras")}
        assert kinds == {"agent.keras": kerasrl.PPO, "agent-1.keras": kerasrl.A2C}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Nothing has been learned")
def test_the_same_command_trains_only_what_remains(tmp_path, monkeypatch):
    fits = []

    def counted(*args, _fit=kerasrl.PPO.fit, **options):
        fits.append(1)
        if len(fits) == 4:
            raise KeyboardInterrupt
        return _fit(*args, **options)

    monkeypatch.setattr(kerasrl.PPO, "fit", counted)
    words = "--space gae_lambda=[0.5] --episodes 2 --set rollout_steps=32"
    assert tune(tmp_path, words) == 130 and not (tmp_path / "agent.keras").exists()
    assert tune(tmp_path, words) == 0
    assert len(fits) == 1 + 14  # the one cut short; a trial, 2 and 10 more, and the agent
    assert kerasrl.load(tmp_path / "agent.keras").progress.steps == 32
