"""The package works from a wheel and from a git URL, away from this checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TRAIN = """
import kerasrl, pathlib, sys
assert pathlib.Path(kerasrl.__file__).is_relative_to(sys.prefix)
assert pathlib.Path(kerasrl.__file__).with_name("py.typed").exists()
agent = kerasrl.PPO(seed=0)
agent.fit("CartPole-v1", 10_000, verbose=0)
agent.export("policy")
print(agent.evaluate("CartPole-v1")["return"])
"""


@pytest.mark.long_run
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_empty_environment_trains_an_agent(source, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, env=clean)

    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(sys.executable, "-m", "venv", "env")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "-q", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (package,) = (tmp_path / "dist").glob("*.whl")
    run("env/bin/python", "-m", "pip", "install", "-q", "--no-compile", package)
    assert float(run("env/bin/python", "-c", TRAIN).stdout) > 100
