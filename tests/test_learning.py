"""Each method learns a standard task, and its control does not. This takes over an hour."""

from statistics import median

import pytest

from benchmarks.learning import CHECKS, SEEDS, score
from tests.scaling.cluster import private_ray


@pytest.mark.long_run
@pytest.mark.parametrize("name", CHECKS)
def test_the_median_of_three_seeds(name):
    check = CHECKS[name]
    with private_ray():
        assert median(score(check, seed) for seed in SEEDS) >= check.required
    if check.control:
        assert median(score(check.control, seed) for seed in SEEDS) < check.required
