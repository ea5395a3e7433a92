"""Each method learns a standard task, and its control does not. This takes some CPU hours."""

import pytest

from benchmarks.learning import CHECKS, SEEDS, score
from tests.distributed.cluster import private_ray


def median_passes(check):
    """The third seed cannot move the median across a bar that the other two are on one side of."""
    *others, last = SEEDS
    first, second = (score(check, seed) >= check.required for seed in others)
    return first if first == second else score(check, last) >= check.required


@pytest.mark.long_run
@pytest.mark.parametrize("name", CHECKS)
def test_the_median_of_three_seeds(name):
    check = CHECKS[name]
    with private_ray():
        assert median_passes(check)
    if check.control:
        assert not median_passes(check.control)
