"""Every Python example in the README and the manual runs as printed, with its fits cut short."""

import re
import shlex
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from mpe2 import simple_spread_v4

import kerasrl
from benchmarks.safety import PointAndDisc
from kerasrl_cli.__main__ import main
from tests.distributed.cluster import private_ray

pytestmark = pytest.mark.optimized_graphs

ROOT = Path(__file__).parents[1]
QUICK = ("README", "index", "spaces", "team-variants")  # the rest are slow tests
ELSEWHERE = "own-agent"  # its own test trains it in full


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def pendulum(town=None):
    return gym.make("Pendulum-v1")


def logged_episodes():
    kerasrl.BC("Pendulum-v1").record("Pendulum-v1", "pendulum/mine-v0", episodes=2)
    seen, ends = np.zeros((4, 3), np.float32), np.zeros(4, bool)
    given = {"observations": seen, "next_observations": seen, "actions": seen[:, :1]}
    return given | {"rewards": seen[:, 0], "terminations": ends, "truncations": ends}


def tables():
    table = pd.DataFrame({"id": range(50), "amount": range(50), "is_fraud": [0, 1] * 25})
    Path("payments").mkdir()
    table.to_csv("payments/2024-01.csv", index=False)
    table.to_parquet("payments/2025.parquet")
    return {}


def spaces():
    agent, (observation, info) = kerasrl.DQN("Taxi-v4"), gym.make("Taxi-v4").reset(seed=0)
    agent.export("policy")
    batch = {"observations": np.array([observation]), "masks": info["action_mask"][None]}
    return {"agent": agent, "observation": observation, "info": info} | batch


def safety():
    kerasrl.SAC(PointAndDisc).export("policy")
    return {"PointAndDisc": PointAndDisc, "real_env": PointAndDisc()}


def teams():
    fixed = {"agent_0": kerasrl.multiagent.scripted.head_for_landmark(0)}
    kerasrl.multiagent.MADDPG(simple_spread_v4.parallel_env, groups=fixed).save("team.keras")
    x = np.random.default_rng(0).random(100)
    return {"x": x, "y": np.roll(x, 1)}


# What each page takes as already there.
GIVEN = {
    "envs": lambda: {"DrivingEnv": pendulum},
    "export": lambda: {"agent": kerasrl.PPO(pendulum), "observations": np.zeros((2, 3), "f")},
    "hard-tasks": lambda: {"observation": np.zeros(3, np.float32)},
    "logged-episodes": logged_episodes,
    "safety": safety,
    "scaling": lambda: {"agent": kerasrl.PPO(), "env": "CartPole-v1"},
    "spaces": spaces,
    "tables": tables,
    "teams": teams,
}
PAGES = [
    pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem not in QUICK))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if blocks(page) and page.stem != ELSEWHERE
]


@pytest.fixture(autouse=True)
def in_short(tmp_path, monkeypatch):
    def short(self, env, steps=None, *, _fit=kerasrl.Agent.fit, **options):
        options |= {name: 1 for name in ("steps_per_epoch", "workers") if options.get(name)}
        if surveyed := self._assembly.surveyed:
            steps = surveyed.steps + 232  # with an episode of its own
        elif steps is not None or self.config.budget:
            steps = getattr(self.config, "learning_starts", 0) % 2000 + 32
        return _fit(self, env, steps, **options | {"epochs": 1, "validation_episodes": 1})

    monkeypatch.setattr(kerasrl.Agent, "fit", short)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with private_ray():
        yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.filterwarnings("ignore:Nothing has been learned yet")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page):
    names = {"keras": keras, "kerasrl": kerasrl, "tf": tf, "onnxruntime": onnxruntime}
    names |= {"env": pendulum, "env_id": "Pendulum-v1", "steps": 1, "__name__": "__main__"}
    names |= {"gym": gym}
    names |= GIVEN.get(page.stem, dict)()
    for number, code in enumerate(blocks(page), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Nothing has been learned yet")
def test_the_commands_run():
    for line in "".join(blocks(ROOT / "docs/command-line.md", "sh")).splitlines():
        arguments = shlex.split(line, comments=True)[1:]
        if arguments != ["check"]:  # it needs whole fits, which its own test gives it
            assert main(arguments) == (3 if "--at-least" in line else 0), line
