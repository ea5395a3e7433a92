import json
import subprocess
import sys

import keras
import pytest
import tensorflow as tf

import kerasrl
from kerasrl_cli.__main__ import main

SMALL = ["--set", "hidden_units=8,", "--set", "rollout_steps=16", "--set", "n_epochs=1"]
ANNEALED = ["--set", "learning_rate=Linear(1e-3, end=0)", "--set", "activation=relu"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = str(tmp_path_factory.mktemp("runs") / "a run")
    for steps in ("40", "8e1"):
        assert (
            main(["train", "ppo", "CartPole-v1", "--steps", steps, "--out", out, *SMALL, *ANNEALED])
            == 0
        )
    return out


def test_help_does_not_load_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "kerasrl_cli", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--steps" in result.stdout and "argparse" in result.stderr
    assert "tensorflow" not in result.stderr


def test_train_applies_settings_and_resumes(run):
    agent = keras.saving.load_model(f"{run}/agent.keras")
    assert (agent.progress.steps, agent.progress.updates) == (80, 5)
    assert agent.config.learning_rate == kerasrl.schedules.Linear(1e-3, 0)
    assert (agent.config.hidden_units, agent.config.activation) == ((8,), "relu")
    assert kerasrl.plot(f"{run}/log.csv", "steps").lines[0].get_xdata()[[0, -1]].tolist() == [2, 80]


def test_a_run_is_not_taken_for_one_on_another_env_with_the_same_spaces(run, capsys):
    assert main(["train", "ppo", "CartPole-v0", "--steps", "90", "--out", run, *SMALL]) == 1
    assert "holds a run on CartPole-v1" in capsys.readouterr().err


def test_compare_trains_some_candidates_and_scores_the_others(run, capsys):
    candidates = ["A2C(hidden_units=(4,))", run, "random"]
    small = ["--steps", "32", "--seeds", "2", "--episodes", "2", "--processes", "0"]
    assert main(["compare", "CartPole-v1", *candidates, *small]) == 0
    printed = capsys.readouterr().out
    assert all(name[:20] in printed for name in candidates)
    assert main(["compare", "CartPole-v1", "PPPO", *small]) == 2
    assert "ppo" in capsys.readouterr().err.replace("pppo", "")


def test_train_needs_no_extra(tmp_path):
    hidden = ["pettingzoo", "pandas", "pyarrow", "minari", "ray", "matplotlib", "imageio"]
    arguments = ["train", "A2C", "CartPole-v1", "--steps", "32", "--out", str(tmp_path)]
    code = f"import sys; sys.modules.update(dict.fromkeys({hidden})); "
    code += f"from kerasrl_cli.__main__ import main; sys.exit(main({arguments}))"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert (tmp_path / "agent.keras").exists()


def test_evaluate_prints_what_the_function_returns(run, capsys):
    expected = keras.saving.load_model(f"{run}/agent.keras").evaluate("CartPole-v1", 2, seed=5)
    arguments = ["evaluate", run, "CartPole-v1", "--episodes", "2", "--seed", "5", "--at-least"]
    assert main([*arguments, str(expected["return"])]) == 0
    assert json.loads(capsys.readouterr().out) == expected
    assert main([*arguments, str(expected["return"] + 1)]) == 3


def test_record_and_export(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert main(["record", run, "CartPole-v1", "--video", str(tmp_path / "play.gif")]) == 0
    assert (tmp_path / "play.gif").read_bytes().startswith(b"GIF")
    assert main(["record", run, "CartPole-v1", "--minari", "mine/play-v0"]) == 0
    assert (tmp_path / "mine" / "play-v0").is_dir()
    assert main(["export", run, str(tmp_path / "policy")]) == 0
    assert tf.saved_model.load(str(tmp_path / "policy")).serve(tf.zeros((3, 4))).shape == (3,)


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
def test_a_preset_or_a_team_takes_overrides(tmp_path):
    arguments = ["--steps", "3", "--set", "gamma=0.5", "--out"]
    assert main(["train", "dqn-mountaincar", *arguments, str(tmp_path / "a")]) == 0
    config = keras.saving.load_model(tmp_path / "a" / "agent.keras").config
    assert (config.gamma, config.buffer_size) == (0.5, 10_000)
    env = "mpe2.simple_speaker_listener_v4:parallel_env"
    assert main(["train", "IPPO", env, *arguments, str(tmp_path / "b")]) == 0


@pytest.mark.parametrize(
    "arguments, said",
    [
        ("PPO", "Give an env and --steps"),
        ("ppo-hoper", "Did you mean 'ppo-hopper'"),
        ("dqn-acrobot mine.py:Mine", "not its file: mine:Mine"),
        ("dqn-acrobot NoSuch-v0", "NoSuch"),
        ("dqn-acrobot Pendulum-v1", "cannot take the action space"),
        ("dqn-acrobot --steps 0.5", "`--steps` must be a whole number"),
        ("dqn-acrobot --set gama=0.9", "Did you mean 'gamma'"),
        ("dqn-acrobot --set gamma", "Write NAME=VALUE"),
        ("dqn-acrobot --set gamma=open('x','w')", "no settings class 'open'"),
    ],
)
def test_a_wrong_command_exits_with_2_and_writes_nothing(arguments, said, tmp_path, capsys):
    assert main(["train", *arguments.split(), "--out", str(tmp_path / "run")]) == 2
    assert said in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize("error, code", [("KeyboardInterrupt", 130), ("RuntimeError", 1)])
def test_a_users_env_that_fails(error, code, tmp_path, monkeypatch):
    (tmp_path / f"mine{code}.py").write_text(
        "from kerasrl.envs import Recall\n"
        f"class Mine(Recall):\n    def step(self, action): raise {error}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    arguments = ["train", "A2C", f"mine{code}:Mine", "--steps", "9", "--out", str(tmp_path)]
    assert main(arguments) == code
    assert main(["evaluate", str(tmp_path), "CartPole-v1"]) == 2


@pytest.mark.parametrize("name", kerasrl.presets.names())
def test_a_preset_is_listed_and_its_settings_are_valid(name, capsys):
    assert main(["presets"]) == 0 and name in capsys.readouterr().out
    assert kerasrl.presets.load(name).agent(seed=3).config.seed == 3
