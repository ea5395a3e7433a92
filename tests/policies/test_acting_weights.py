"""`act` keeps a copy of the weights, which must follow every way of changing them."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.policies.numpy_graph import NumpyGraph
from tests.cases import toy
from tests.tiny import STEPS, busy, fixed_batch

OBSERVATION = np.ones(3, np.float32)


def bias(agent):
    return agent.actor.head.biases[-1]


def by_own_graph(agent):
    nudge = tf.function(lambda: bias(agent).assign(bias(agent) + 0.1))
    nudge()
    agent.act(OBSERVATION)
    nudge()  # no Python runs this time


CHANGES = {
    "assign": lambda agent: bias(agent).assign([0.3, -0.3]),
    "scatter": lambda agent: bias(agent).value.scatter_nd_update([[0]], [0.4]),
    "a layer's set_weights": lambda a: a.actor.set_weights([w / 2 for w in a.actor.get_weights()]),
    "an optimizer": lambda agent: keras.optimizers.SGD(0.1).apply([tf.ones(2)], [bias(agent)]),
    "train_on_batch": lambda agent: agent.train_on_batch(fixed_batch(agent)),
    "fit": lambda agent: agent.fit(toy("DDPG"), 5, verbose=0),
    "a user's graph": by_own_graph,
}


@pytest.fixture(scope="module")
def agent():
    agent = busy("DDPG")
    agent.fit(toy("DDPG"), STEPS, epochs=1, verbose=0)
    agent.train_on_batch(fixed_batch(agent))
    return agent


def test_unchanged_weights_are_not_read_again(agent):
    agent.act(OBSERVATION)
    with mock.patch.object(NumpyGraph, "refresh") as refresh:
        agent.act(OBSERVATION)
    assert not refresh.called


@pytest.mark.parametrize("change", CHANGES)
def test_act_follows(agent, change):
    before = agent.act(OBSERVATION)
    CHANGES[change](agent)
    after = agent.act(OBSERVATION)
    assert np.abs(after - before).max() > 1e-4
    np.testing.assert_allclose(after, agent(OBSERVATION[None])[0], atol=1e-6)
