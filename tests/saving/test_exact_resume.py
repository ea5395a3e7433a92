"""A killed run, run again, ends with the weights of an unbroken one."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.saving.killed_agents import CASES

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def report(tmp_path_factory, request):
    root = tmp_path_factory.mktemp("killed")
    items = [item for item in request.session.items if item.module is request.module]
    cases = [item.callspec.params["case"] for item in items if hasattr(item, "callspec")]
    command = [sys.executable, "-m", "tests.saving.killed_agents", root, *cases]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return json.loads((root / "report.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_bit_for_bit(report, case):
    assert report[case]["codes"] == [0, -signal.SIGKILL, 0]
    killed, whole = report[case]["digests"]
    assert killed == whole


def test_the_digests_tell_runs_apart(report):
    assert len({result["digests"][0] for result in report.values()}) == len(report)
