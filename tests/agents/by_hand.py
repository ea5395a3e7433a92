"""Agents with linear networks whose outputs a test sets, and batches that it writes out."""

import keras
import numpy as np
import pytest

from tests.agents import discovery
from tests.tiny import output_only

_PLAIN = {
    "hidden_units": (),
    "normalize_observations": False,
    "normalize_rewards": False,
    "max_grad_norm": None,
    "weight_decay": 0.0,
}


def linear(name, env, *, rates=None, run_eagerly=True, **settings):
    """It trains by plain SGD, at a rate of zero but for the roles in `rates`.

    With a rate of 1, a weight moves by exactly minus its gradient.
    """
    agent = discovery.tiny(name, env, **_PLAIN | settings)
    rates = dict.fromkeys(agent.optimizer.names, 0.0) | (rates or {})
    optimizers = {role: keras.optimizers.SGD(rate) for role, rate in rates.items()}
    agent.compile(optimizers, run_eagerly=run_eagerly, jit_compile=False)
    return agent


def set_outputs(network, bias, *, slope=0.0, target=None):
    """The network gives `bias` plus `slope` times its last input. `target` becomes its copy."""
    output_only(network, np.float32(bias))
    kernel = network.head.kernels[-1].numpy()
    kernel[..., -1, :] = slope
    network.head.kernels[-1].assign(kernel)
    if target is not None:
        target.move(1.0)


def bias(network):
    return network.head.biases[-1].numpy()


def rows(agent, count=1, **columns):
    """A batch of zeros with weight 1, but for `columns`."""
    batch = agent.replay.example(count)
    for name, value in ({"weight": 1, "discount": 0} | columns).items():
        batch[name] = np.broadcast_to(value, batch[name].shape).astype(batch[name].dtype)
    return batch


def near(expected, tolerance=1e-4):
    return pytest.approx(np.asarray(expected), abs=tolerance)
