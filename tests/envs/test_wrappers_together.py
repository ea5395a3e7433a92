import functools

import numpy as np
import pytest

from kerasrl.envs import Relaunching, SafetyLayer
from kerasrl.envs.adapters.opening import Expected, as_copies
from kerasrl.envs.signals import FIGURES
from tests.envs.simulator import LENGTH, Simulated


def too_far(observation):
    return observation[0] - 1.5


def model(observation, action):
    return observation + np.array([action[0], 1], np.float32)


@pytest.fixture
def make(tmp_path):
    return lambda: Relaunching(functools.partial(Simulated, tmp_path), timeout=300)


def test_a_resumed_run_finds_its_way_back_into_an_episode(make):
    with make() as first, make() as second:
        saved, resumed = (
            as_copies([SafetyLayer(env, too_far, model, samples=16)], None, Expected(False))
            for env in (first, second)
        )
        saved.keep_journals(), resumed.keep_journals()
        saved.reset(seed=1)
        steps = [saved.step([np.ones((1, 1), np.float32)]) for _ in range(LENGTH + 5)]
        assert set(steps[LENGTH - 1].ended[0][FIGURES]) == {"interventions", "relaunches"}
        assert steps[-1].executed
        _, restarted = resumed.retrace(saved.journals(), steps[-1].view, seed=2)
        assert restarted == []


def test_a_simulator_cannot_be_copied_to_look_ahead(make):
    with make() as env, pytest.raises(TypeError, match="cannot be copied.*Pass `model=`"):
        SafetyLayer(env, too_far)
