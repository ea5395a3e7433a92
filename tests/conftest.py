"""How the test processes are set up, and the order in which they take the files."""

import os
import signal
from pathlib import Path

import pytest

from tests import economy

# One thread for each test process: the networks are tiny, and the tests run side by side.
for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
economy.collect_garbage_rarely()

TESTS = Path(__file__).parent
# A process takes a whole file at a time. With these first, none is left alone with a long one.
LONGEST = [
    TESTS / name
    for name in (
        "test_learning.py",
        "distributed/test_accelerators.py",
        "multiagent/parts/test_known_answers.py",
        "saving/test_exact_resume.py",
        "distributed/test_workers.py",
        "agents/test_contract.py",
        "agents/test_spaces.py",
        "distributed/test_ray_itself.py",
        "test_manual.py",
        "agents/test_known_answers.py",
        "saving/test_checkpoint_kills.py",
        "multiagent/parts/test_together.py",
    )
]


def pytest_collection_modifyitems(items):
    places = {path: place for place, path in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


def pytest_collection_finish():
    economy.collect_garbage_rarely()  # again, now that TensorFlow is imported


@pytest.hookimpl(tryfirst=True)  # before fixtures of any scope
def pytest_runtest_setup(item):
    """Long runs, and what users have stored, meet TensorFlow as a user has it."""
    is_marked = any(map(item.get_closest_marker, ("optimized_graphs", "long_run")))
    economy.optimize_graphs(is_marked or item.path.is_relative_to(TESTS / "stored"))


@pytest.fixture
def default_sigint():
    """A process that is started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
