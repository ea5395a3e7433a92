"""With `bootstrap_truncated=False`, an env's time limit ends the task."""

import pytest

from tests.tiny import collect, stored
from tests.toys import envs, tensor


@pytest.mark.parametrize("name", ["DQN", "PPO"])
@pytest.mark.parametrize("bootstraps", [True, False])
def test_only_the_envs_own_limit_becomes_a_termination(name, bootstraps):
    agent = collect(name, envs.Counter(5), 12, bootstrap_truncated=bootstraps)
    assert stored(agent, "terminated").nonzero()[0].tolist() == ([] if bootstraps else [4, 9])


def test_it_does_on_the_device_too():
    agent = collect("DQN", tensor.Counter(), 40, bootstrap_truncated=False)
    truncated = stored(agent, "truncated")
    assert truncated.any() and stored(agent, "terminated")[truncated].all()
