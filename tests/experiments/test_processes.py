"""Processes that die, and parents that are stopped."""

import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import psutil
import pytest

import kerasrl
from tests.toys.envs import Drift

SCRIPT = str(Path(__file__).with_name("unguarded.py"))


def alive(processes):
    found = []
    for process in processes:
        try:
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.mark.filterwarnings("ignore:.*Nothing has been learned yet")
def test_a_death_and_a_kill_lose_only_the_open_runs(tmp_path, monkeypatch, capsys):
    command = [sys.executable, SCRIPT, str(tmp_path), "1"]
    variables = os.environ | {"TF_NUM_INTEROP_THREADS": "2"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as script:
        try:
            said = ""
            while "hanging" not in said and (line := script.stdout.readline()):
                said += line
            children = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.kill()
    assert "seed 0: Its process died" in said and "threads: 1" in said
    deadline = time.monotonic() + 60
    while alive(children) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert children and not alive(children)

    monkeypatch.setattr(sys, "argv", [SCRIPT, str(tmp_path), "0"])
    monkeypatch.setenv("COMPARING_IN", "")
    monkeypatch.setitem(gym.registry, "Coin-v0", gym.spec("CartPole-v1"))  # removed afterwards
    result = runpy.run_path(SCRIPT, run_name="__main__")["result"]
    trained = [line for line in capsys.readouterr().out.splitlines() if "training" in line]
    assert trained == ["training 0", "training 2"] and result.table.runs.tolist() == [3, 3]


def test_ctrl_c_leaves_no_process():
    def workers():
        return [p for p in alive(psutil.Process().children()) if "LokyProcess" in str(p.cmdline())]

    def impatient(observation):
        deadline = time.monotonic() + 60
        while len(workers()) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        started.extend(workers())
        raise KeyboardInterrupt

    started = []
    with pytest.raises(KeyboardInterrupt):
        kerasrl.compare({"a": kerasrl.DQN, "b": impatient}, Drift, 10**6, processes=2)
    assert len(started) == 2 and not workers()


def test_what_cannot_be_sent_is_refused():
    env = Drift()
    env.connection = (each for each in ())
    with pytest.raises(TypeError, match="processes=0"):
        kerasrl.compare({"a": kerasrl.DQN}, env, 8)
