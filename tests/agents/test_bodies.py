"""The `body` setting."""

import numpy as np
import pytest

from kerasrl.networks.dense import MLP, NormalizedMLP, ResidualMLP
from kerasrl.policies.numpy_graph import NumpyGraph
from tests.cases import observations, toy
from tests.files import assert_files_act_alike
from tests.marks import slow_except
from tests.tiny import busy, fit, flat

INPUTS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def body(kind, sizes=(3, 4, 4, 2), **options):
    sizes = kind.dense_sizes(sizes) if kind is ResidualMLP else sizes
    made, rng = kind(sizes, "relu", np.random.default_rng(1), **options), np.random.default_rng(2)
    made.set_weights([rng.normal(size=weight.shape) for weight in made.weights])
    return made


def by_hand(made):
    def dense(depth, x):
        return x @ made.kernels[depth].numpy() + made.biases[depth].numpy()

    def norm(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    return dense, norm


def test_a_normalized_body_has_a_norm_before_each_activation():
    dense, norm = by_hand(made := body(NormalizedMLP))
    hidden = dense(1, np.maximum(norm(dense(0, INPUTS)), 0))
    np.testing.assert_allclose(made(INPUTS), dense(2, np.maximum(norm(hidden), 0)), atol=1e-4)


def test_a_block_adds_to_its_input_and_with_its_last_layer_zeroed_is_the_identity():
    dense, norm = by_hand(made := body(ResidualMLP))
    assert [kernel.shape[-1] for kernel in made.kernels] == [4, 16, 4, 16, 4, 2]
    for weight in (made.kernels[4], made.biases[4]):
        weight.assign(0 * weight)
    hidden = dense(0, INPUTS)
    hidden += (inside := dense(2, np.maximum(dense(1, norm(hidden)), 0)))
    np.testing.assert_allclose(made(INPUTS), dense(5, norm(hidden)), atol=1e-4)
    assert (
        np.abs(made(INPUTS) - dense(5, norm(norm(dense(0, INPUTS)) + inside))).max() > 0.1
    )  # a norm on the way


@pytest.mark.parametrize(("kind", "growth"), [(NormalizedMLP, 1), (ResidualMLP, 1), (MLP, 1000)])
def test_only_a_plain_bodys_outputs_grow_with_its_inputs(kind, growth):
    near, far = (np.abs(body(kind)(size * INPUTS)).max() for size in (1e3, 1e6))
    assert far / near == pytest.approx(growth, rel=0.05)


@pytest.mark.parametrize("kind", [NormalizedMLP, ResidualMLP])
def test_copies_are_independent_networks(kind):
    stack, single = body(kind, copies=2), body(kind)
    single.set_weights([weight[1] for weight in stack.get_weights()])
    for found in (stack(INPUTS)[1], stack(INPUTS, copy=1)):
        np.testing.assert_allclose(found, single(INPUTS), atol=1e-4)


CASES = [("SAC", "residual"), ("MATD3", "residual"), ("PPG", "residual"), ("DQN", "normalized")]
CASES += [("MAPPO", "normalized"), ("SoftMADDPG", "normalized"), ("TD7", "residual")]


@pytest.mark.parametrize(("name", "kind"), slow_except(CASES, CASES[:1], spread=True))
def test_an_agent_trains_acts_in_numpy_saves_and_exports(name, kind, tmp_path):
    agent = busy(name, toy(name), body=kind, unit_norm=True, run_eagerly=True)
    kernels = [weight for weight in agent.trainable_weights if weight.constraint]
    before = flat(kernels)
    fit(agent, toy(name), 16)
    assert (flat(kernels) != before).any()
    for kernel in kernels:
        np.testing.assert_allclose(np.linalg.norm(kernel, axis=-2), 1, atol=1e-5)
    assert isinstance(agent.policy.runner("best", 1), NumpyGraph)
    assert_files_act_alike(agent, tmp_path, observations(toy(name), 1))


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [("SAC", {"hidden_units": (4, 2)}, "must all be equal"), ("Rainbow", {}, "noisy=False")],
)
def test_what_a_body_cannot_be_is_refused(name, settings, cause):
    with pytest.raises(ValueError, match=cause):
        busy(name, toy(name), body="residual", **settings)
