"""The groups of tasks that the commands take by name."""

from benchmarks.suite.held_out import TEST
from benchmarks.suite.tuning import PUBLISHED, QUICK, TUNING

PARTS = {"quick": QUICK, "tuning": TUNING, "test": TEST, "published": PUBLISHED}
