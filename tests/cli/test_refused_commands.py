import zipfile

import gymnasium as gym
import numpy as np
import pytest

import kerasrl
from kerasrl.saving import files
from kerasrl_cli.__main__ import main
from tests.tiny import tiny

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")
HERE = "tests.cli.test_refused_commands"


def two_carts():
    return gym.make_vec("CartPole-v1", 2, vectorization_mode="sync")


def rows():
    return kerasrl.envs.LabelledRows(np.arange(8.0).reshape(4, 2), [0, 1, 0, 1])


def train(out, words="DQN CartPole-v1"):
    return main(["train", *words.split(), "--steps", "4", "--out", str(out)])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert train(out) == 0
    return out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("DQN CartPole-v1 --num-envs 0", "--num-envs"),
        ("DQN CartPole-v1 --workers -1", "--workers"),
        ("DQN CartPole-v1 --checkpoint-every nan", "--checkpoint-every"),
        ("DQN CartPole-v1 --seed -1", "seed"),
        ("DQN CartPole-v1 --set hindsight=True", "indsight"),
        (f"DQN {HERE}:two_carts --num-envs 3", "the env given has 2"),
        ("BC CartPole-v1", "offline data"),
    ],
)
def test_a_refused_run_makes_no_folder(words, said, tmp_path, capsys):
    assert train(tmp_path / "runs" / "first", words) == 2
    assert said in capsys.readouterr().err and not contents(tmp_path)


def test_nor_does_one_that_is_refused_as_its_update_is_traced(tmp_path, monkeypatch):
    def refuse(*_):
        assert (tmp_path / "run" / "checkpoints").is_dir()
        raise ValueError("These shapes do not fit.")

    monkeypatch.setattr(kerasrl.DQN, "prepare", refuse)
    assert train(tmp_path / "run") == 2 and not contents(tmp_path)


@pytest.mark.parametrize("words", ["A2C CartPole-v1", "DQN CartPole-v1 --seed 1", "DQN Acrobot-v1"])
def test_a_refused_run_leaves_an_earlier_one_alone(words, run):
    before = contents(run)
    assert train(run, words) == 1
    assert contents(run) == before


def test_a_refused_run_leaves_one_that_has_no_checkpoint_yet_alone(tmp_path):
    (tmp_path / "env.txt").write_text("Acrobot-v1\n")
    with files.locked(tmp_path / "checkpoints", "checkpoint"):
        before = contents(tmp_path)
        assert train(tmp_path) == 1
        assert contents(tmp_path) == before


def test_what_is_overridden_warns(tmp_path):
    with pytest.warns(UserWarning, match="2 replaces 1"):
        assert train(tmp_path, "DQN CartPole-v1 --seed 1 --set seed=2") == 0


@pytest.mark.parametrize("name", ["agent.keras", "log.csv", "env.txt"])
def test_a_new_run_replaces_no_file(name, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    assert train(tmp_path) == 1 and f"holds {name}" in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_run_replaces_its_own_agent_and_keeps_any_other(tmp_path):
    def extend(steps):
        assert main(["train", "DQN", "CartPole-v1", "--steps", steps, "--out", str(tmp_path)]) == 0
        return {path.name: kerasrl.load(path).progress.steps for path in tmp_path.glob("*.keras")}

    extend("4")
    assert extend("8") == {"agent.keras": 8}
    tuned = kerasrl.load(tmp_path / "agent.keras")
    tuned.fit("CartPole-v1", 2, verbose=0)
    tuned.save(tmp_path / "agent.keras")
    assert extend("12") == {"agent.keras": 12, "agent-1.keras": 10}


def test_episodes_on_a_table_warn(tmp_path):
    tiny("DDPG", rows).save(tmp_path / "agent.keras")
    with pytest.warns(UserWarning, match="`--episodes` has no effect"):
        assert main(["evaluate", str(tmp_path), f"{HERE}:rows", "--episodes", "2"]) == 0


def test_nan_meets_no_bar(run, monkeypatch):
    arguments = ["evaluate", str(run), "CartPole-v1", "--at-least"]
    assert main([*arguments, "nan"]) == 2
    monkeypatch.setattr(kerasrl.DQN, "evaluate", lambda *_, **__: {"return": np.nan})
    assert main([*arguments, "0"]) == 3


@pytest.mark.parametrize("harm", ["cut", "empty", "flipped", "another zip"])
def test_a_damaged_agent_is_called_damaged(harm, run, tmp_path, capsys):
    data, path = bytearray((run / "agent.keras").read_bytes()), tmp_path / "agent.keras"
    data[len(data) // 2] ^= 0xFF
    path.write_bytes({"cut": data[:999], "flipped": data}.get(harm, b""))
    if harm == "another zip":
        zipfile.ZipFile(path, "w").close()
    assert main(["export", str(path), str(tmp_path / "policy")]) == 2
    assert "is damaged" in capsys.readouterr().err


def test_a_video_that_is_not_made_leaves_nothing(run, tmp_path):
    for video in ("", str(tmp_path / "videos" / "play.gif")):  # this env gives no pictures
        assert main(["record", str(run), f"{HERE}:two_carts", "--video", video]) == 2
    assert not contents(tmp_path)
