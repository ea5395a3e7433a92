"""The groups of tasks that the commands take by name."""

from benchmarks.suite.tuning import PUBLISHED, QUICK, TUNING

PARTS = {"quick": QUICK, "tuning": TUNING, "published": PUBLISHED}
