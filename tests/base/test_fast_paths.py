"""Where a fast path is missing or differs, the plain one runs, and gives the same."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.base import fast_paths, internals
from kerasrl.policies import runners
from kerasrl.policies.numpy_graph import NumpyGraph
from tests.cases import observations, toy
from tests.tiny import STEPS, busy, fixed_batch

PROBES = fast_paths.calls_flat, fast_paths.shares_memory, runners.replays_graphs


def missing(*_):
    raise AttributeError("It has gone.")


def backwards(function, captured, real=internals.unchecked):
    return lambda *tensors: real(function, captured)(*tensors)[::-1]


BREAKS = {
    "no call_flat": (internals, "unchecked", missing, 0),
    "another call_flat": (internals, "unchecked", backwards, 0),
    "no DLPack": (tf.experimental.dlpack, "from_dlpack", missing, 1),
    "another DLPack": (tf.experimental.dlpack, "from_dlpack", lambda _: tf.zeros(3), 1),
    "no graph": (NumpyGraph, "_translate", missing, 2),
    "other captures": (NumpyGraph, "refresh", lambda _: None, 2),
}


@pytest.fixture(autouse=True)
def probed_anew():
    for probe in PROBES:
        probe.cache_clear()
    yield
    for probe in PROBES:
        probe.cache_clear()


def test_this_tensorflow_has_every_fast_path():
    assert [probe() for probe in PROBES] == [True] * 3


@pytest.fixture(scope="module")
def lesson():
    agent = busy("SAC")
    agent.fit(toy("SAC"), STEPS, epochs=1, verbose=0)
    batch = fixed_batch(agent)
    return batch, after_one_update(batch)


def after_one_update(batch):
    agent = busy("SAC", toy("SAC"), learning_rate=0.1, policy_delay=1)
    seen = observations(toy("SAC"), 1)[0]
    before = agent.act(seen)
    return [before, agent.train_on_batch(batch)["loss"], agent.act(seen)]


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_fast_path_changes_no_result(name, lesson, monkeypatch):
    *patch, place = BREAKS[name]
    monkeypatch.setattr(*patch)
    for probe in PROBES:
        probe.cache_clear()
    assert not PROBES[place]()
    found = after_one_update(lesson[0])
    assert not np.allclose(found[0], found[2], atol=1e-3)
    np.testing.assert_allclose(np.hstack(found), np.hstack(lesson[1]), atol=1e-5)


@pytest.mark.parametrize(("units", "is_copied"), [(64, True), (1024, False)])
def test_only_a_small_policy_is_copied_to_the_host(units, is_copied):
    agent = busy("DQN", toy("DQN"), hidden_units=(units, units))
    assert bool(agent.policy.runner("explore", 1).variables) == is_copied
