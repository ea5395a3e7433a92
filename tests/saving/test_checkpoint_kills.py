"""A run outlives fifty kills."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_fifty_kills_lose_no_checkpoint_and_count_no_step_twice(tmp_path):
    command = [sys.executable, "-m", "tests.saving.killed_runs", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    kills = report["kills"]
    assert [kill["code"] for kill in kills] == [-signal.SIGKILL] * 50
    assert 3 <= sum(kill["during_write"] for kill in kills) < 50
    saved = [kill["saved"] for kill in kills]
    assert saved == sorted(saved) and len(set(saved)) > 10
    assert report["killed"] == report["unbroken"]
    assert report["killed"]["counts"] == [2000, 2000, (2000 - 8) // 2]
    left = [path.name for path in (tmp_path / "killed").iterdir() if path.suffix != ".lock"]
    assert sorted(left) == ["checkpoint-000000001980.zip", "checkpoint-000000002000.zip"]
