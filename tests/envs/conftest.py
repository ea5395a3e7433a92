import pytest

from tests.tiny import tiny
from tests.toys.envs import Counter


@pytest.fixture(scope="package")
def agent():
    """Built for `Counter`, without masks."""
    return tiny("DQN", Counter())
