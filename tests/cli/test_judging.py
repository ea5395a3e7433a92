"""Validation, baselines, the best policy, and the scores of exports."""

import json
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import kerasrl
from kerasrl_cli.__main__ import main
from tests.cli.test_command_line import SMALL
from tests.tiny import flat

pytestmark = pytest.mark.filterwarnings("ignore::kerasrl.TrainingWarning")
HERE = "tests.cli.test_judging"
LEAN = f"{HERE}:lean"


def lean(observation):
    return int(observation[2] > 0)


def brief():
    return gym.make("CartPole-v1", max_episode_steps=3)


def train(out, words, steps=32):
    return main(["train", *words.split(), "--steps", str(steps), "--out", str(out), *SMALL])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert train(out, "PPO CartPole-v1") == 0
    return out


@pytest.mark.slow
def test_a_judged_run_is_logged_and_resumes(tmp_path, capsys):
    words = f"PPO CartPole-v1 --validate {HERE}:brief --baseline {LEAN} --keep-best"
    assert train(tmp_path, words) == 0
    first = kerasrl.load(tmp_path / "agent.keras")
    assert first.config.keep_best and "worse than the baseline" in capsys.readouterr().out
    assert train(tmp_path, f"{words} --fail-if-worse") == 3
    assert "worse than the baseline" in capsys.readouterr().out
    np.testing.assert_array_equal(flat(kerasrl.load(tmp_path / "agent.keras")), flat(first))
    assert train(tmp_path, words, steps=48) == 0
    log = pd.read_csv(tmp_path / "log.csv")
    assert log["steps"].is_unique and log["steps"].iloc[-1] == 48
    assert (log["val_return"] == 3).all() and (log["baseline_return"] > 30).all()
    assert [path.name for path in tmp_path.glob("*.keras")] == ["agent.keras"]


def test_validation_is_on_the_training_env_unless_one_is_named(tmp_path):
    words = "PPO CartPole-v1 --validate --validation-episodes 1"
    assert train(tmp_path, words) == 0
    log = pd.read_csv(tmp_path / "log.csv")
    assert (log["val_return"] > 3).all() and (log["val_return_std"] == 0).all()
    # Against itself it ties, which is not worse.
    assert train(tmp_path, f"{words} --baseline {tmp_path} --fail-if-worse") == 0


@pytest.mark.slow
def test_auto_learns_from_the_baseline(tmp_path, capsys):
    for steps in (32, 48):
        words = f"auto CartPole-v1 --algorithm ppo --baseline {LEAN} --no-keep-best"
        assert train(tmp_path, words, steps) == 0
        assert "shared episodes" in capsys.readouterr().out
    agent = kerasrl.load(tmp_path / "agent.keras")
    assert (type(agent), agent.progress.steps) == (kerasrl.PPO, 48)
    assert agent.config.imitation and not agent.config.keep_best


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--validation-episodes 2", "needs `--validate`"),
        ("--validate --validation-episodes 0", "`--validation-episodes` must be"),
        ("--validate Pendulum-v1", "was built for"),
        ("--validate Unheard-v0", "`module:Unheard-v0`"),
        ("--fail-if-worse", "needs a `--baseline`"),
        ("--baseline absent.onnx", "There is no absent.onnx"),
        (f"--baseline {HERE}:absent", "neither a file nor a function"),
        (f"--baseline {HERE}:brief", "A policy function takes"),
        ("--algorithm SAC", "is for `auto`"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(words, said, tmp_path, capsys):
    assert train(tmp_path / "run", f"PPO CartPole-v1 {words}") == 2
    assert said in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["policy", "policy.onnx", "policy.tflite"])
def test_an_export_has_its_agents_scores(name, run, tmp_path, capsys):
    def printed(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        return capsys.readouterr()

    printed("export", run, path := tmp_path / name)
    own, exported = (printed("evaluate", each, "CartPole-v1").out for each in (run, path))
    assert json.loads(exported) == json.loads(own)
    printed("evaluate", path, "CartPole-v1", "--at-least", 501, code=3)
    assert "needs an agent" in printed("evaluate", path, "CartPole-v1", "--explore", code=2).err
    assert "The export takes" in printed("evaluate", path, "Acrobot-v1", code=2).err
    assert "is an export" in printed("export", path, tmp_path / "again", code=2).err
    assert name in printed("compare", "CartPole-v1", path, "--seeds", 1, "--episodes", 1).out
    (path / "saved_model.pb" if path.is_dir() else path).write_bytes(b"not this")
    assert "is damaged" in printed("evaluate", path, "CartPole-v1", code=2).err


@pytest.mark.parametrize(
    "words",
    [
        "train PPO {env} --validate {env} --steps 8 --out out --set rollout_steps=8",
        "evaluate {run} {env} --episodes 1",
        "record {run} {env} --video play.gif",
        "record {run} {env} --minari mine/play-v0",
        "compare {env} random --seeds 1 --episodes 1",
    ],
)
def test_an_id_works_once_its_module_is_named(words, run, tmp_path, monkeypatch, capsys):
    (tmp_path / "my_carts.py").write_text(
        "import gymnasium as gym\n"
        "gym.register('mine/Cart-v0', gym.spec('CartPole-v1').entry_point, max_episode_steps=4)\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        assert main(words.format(run=run, env="mine/Cart-v0").split()) == 2
        assert "`module:mine/Cart-v0`" in capsys.readouterr().err
        assert main(words.format(run=run, env="my_carts:mine/Cart-v0").split()) == 0
    finally:
        sys.modules.pop("my_carts", None)
        gym.registry.pop("mine/Cart-v0", None)
