"""What kerasrl does about a GPU, with stand-ins for one."""

import os
import subprocess
import sys
import types

import pytest
import tensorflow as tf

from kerasrl.base import devices, startup
from kerasrl_cli import checking
from kerasrl_cli.__main__ import main
from tests.cases import toy
from tests.tiny import STEPS, busy


def python(code, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TF_CPP", "TF_FORCE"))}
    run = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=env | variables
    )
    assert run.returncode == 0, run.stderr[-3000:]
    return run


NOISY_IMPORT = """
import os, sys
def hook(event, arguments):
    if event == "import" and arguments[0] == "keras":
        os.write(2, b"I0000 a banner\\nW0000 Cannot dlopen some GPU libraries.\\n")
sys.addaudithook(hook)
import kerasrl
kerasrl.DQN(), kerasrl.DQN()
print(os.environ["TF_CPP_MIN_LOG_LEVEL"], os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
"""


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="this GPU can be used")
def test_a_gpu_that_cannot_be_used_is_reported_and_memory_grows(tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    run = python(NOISY_IMPORT, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert run.stdout.split() == ["1", "true"]
    assert "Cannot dlopen" in run.stderr and "a banner" not in run.stderr
    assert run.stderr.count("TensorFlow cannot use a GPU") == 1


@pytest.mark.parametrize(
    ("limit", "growth", "is_left_on"),
    [(None, None, True), ([1], None, False), (None, False, False)],
)
def test_a_users_own_set_up_wins_over_memory_growth(limit, growth, is_left_on, monkeypatch):
    config = types.SimpleNamespace(
        list_physical_devices=lambda kind: ["a GPU"],
        get_logical_device_configuration=lambda gpu: limit,
        experimental=types.SimpleNamespace(get_memory_growth=lambda gpu: growth),
    )
    monkeypatch.setattr(devices, "tf", types.SimpleNamespace(config=config))
    monkeypatch.setattr(startup, "chose_growth", True)
    monkeypatch.setenv(startup.GROWTH, "true")
    devices.prepare.__wrapped__()
    assert (startup.GROWTH in os.environ) == is_left_on


def test_fit_names_its_device(capsys):
    agent = busy("DQN")
    agent.fit(toy("DQN"), STEPS, epochs=1, verbose=2)
    assert capsys.readouterr().out.splitlines()[0].endswith(f" - on {devices.of(agent)[0]}")
    agent.fit(agent.replay.as_dataset(8), steps_per_epoch=1, verbose=2)
    assert capsys.readouterr().out.startswith(("Training on CPU:0\n", "Training on GPU:0\n"))


DETERMINISTIC = """
import gymnasium as gym, kerasrl, numpy as np, tensorflow as tf
from kerasrl.base.internals import is_deterministic
tf.config.experimental.enable_op_determinism()

def weights(kind, env, **settings):
    agent = kind(seed=0, hidden_units=(8,), **settings)
    agent.fit(env, 64, epochs=1, verbose=0)
    return agent.get_weights()

for kind, env, settings in [
    (kerasrl.Rainbow, "CartPole-v1", {"learning_starts": 16}),
    (kerasrl.PPO, kerasrl.envs.TensorPendulum(), {"rollout_steps": 32}),
]:
    np.testing.assert_equal(weights(kind, env, **settings), weights(kind, env, **settings))
kerasrl.SAC(learning_starts=16).fit("Pendulum-v1", 32, verbose=0)  # with no seed

def candidate(seed):
    assert is_deterministic()
    return kerasrl.A2C(seed=seed)

found = kerasrl.compare({"A2C": candidate}, "CartPole-v1", steps=64, seeds=1, processes=1)
assert not found.failures(), found.failures()
"""


@pytest.mark.slow
def test_op_determinism_holds_in_fits_and_in_the_processes_of_a_comparison():
    python(DETERMINISTIC)


@pytest.mark.slow
def test_the_check_passes_on_every_path(capsys):
    assert main(["check"]) == 0
    report = capsys.readouterr().out
    assert f"tensorflow {tf.__version__}" in report and "device CPU:0" in report
    assert report.count("\npass ") == report.count("steps a second") == 5


def test_a_path_that_learns_nothing_fails_the_check_and_the_rest_still_run(monkeypatch, capsys):
    def frozen():
        return checking._trained(busy("A2C", learning_rate=0.0), "CartPole-v1", 64, aim=400)

    monkeypatch.setattr(checking, "PATHS", {"frozen": frozen, "other": lambda: "fine"})
    assert main(["check"]) == 1
    assert "FAIL  frozen          ValueError: it scored" in (report := capsys.readouterr().out)
    assert "pass  other" in report
