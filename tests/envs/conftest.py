import pytest

from tests.core.tiny import tiny
from tests.core.toys import Counter


@pytest.fixture(scope="package")
def agent():
    """Built for `Counter`, without masks."""
    return tiny("DQN", Counter())
