"""The package works from a wheel and from a git URL, away from this checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FIRST_EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
IS_INSTALLED = """
import pathlib, sys
assert history.verdict.outcome == "better" and history.verdict.agent_return > 400
assert pathlib.Path(kerasrl.__file__).is_relative_to(sys.prefix)
assert pathlib.Path(kerasrl.__file__).with_name("py.typed").exists()
"""


@pytest.mark.long_run
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_empty_environment_runs_the_readmes_example(source, tmp_path):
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
    run("env/bin/python", "-c", FIRST_EXAMPLE + IS_INSTALLED)
    assert (tmp_path / "policy/saved_model.pb").exists()
