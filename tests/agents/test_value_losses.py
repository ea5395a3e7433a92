"""The losses of DQN and MaxSQN, against numbers worked by hand."""

import math

import numpy as np
import pytest
import tensorflow as tf

from kerasrl import heads, ops
from tests.tiny import bias, linear, near, rows, set_outputs
from tests.toys.envs import Recurring


def dqn(online, target, **settings):
    plain = {"double": False, "dueling": False, "noisy": False, "head": heads.Mean(1.0)}
    agent = linear("DQN", Recurring(), rates={"q_network": 1.0}, **plain | settings)
    set_outputs(agent.q_network, target, target=agent.target_network)
    set_outputs(agent.q_network, online)
    return agent


@pytest.mark.parametrize(
    ("double", "delta", "loss", "step"),
    [
        (False, None, 3.125, 2.5),  # y = 1 + ½ × 5, and Q = 1
        (False, 1.0, 2.0, 1.0),
        (True, None, 1.125, 1.5),  # the online network picks action 1, so y = 1 + ½ × 3
        (True, 1.0, 1.0, 1.0),
        (True, 2.0, 1.125, 1.5),
    ],
)
def test_dqn_loss_and_gradient(double, delta, loss, step):
    agent = dqn([1, 2], [5, 3], double=double, head=heads.Mean(delta))
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=1, discount=0.5))
    assert logs["loss"] == near(loss)
    assert bias(agent.q_network) == near([1 + step, 2])


def test_gaps_are_learned_wide_and_read_narrow():
    agent = dqn([1, 11], [5, -15], head=heads.Mean(None), gap_scale=10)  # Q = (10, 11), Q′ = (5, 3)
    assert agent.q_values(Recurring.state) == near([10, 11])
    agent.train_on_batch(rows(agent, action=[1, 0], reward=4, discount=0.5))
    assert bias(agent.q_network) == near([1 + (4 + 0.5 * 5 - 10), 11])


def test_importance_weights_scale_each_row():
    agent = dqn([1, 2], [5, 3], head=heads.Mean(None))
    batch = rows(agent, 2, action=np.eye(2), reward=[3, 6], weight=[1, 0.25])
    assert agent.train_on_batch(batch)["loss"] == near((2 + 0.25 * 8) / 2)


def test_dueling_adds_centred_advantages_to_the_value():
    agent = dqn([10, 1, 3], [4, 0, 4], dueling=True, head=heads.Mean(None))  # (9, 11) and (2, 6)
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=8, discount=0.5))
    assert (logs["q_mean"], logs["loss"]) == near([9, 2])
    assert bias(agent.q_network) == near([10 + 2, 1 + 1, 3 - 1])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.5, 0.5, [0, 0.35, 0.65]),  # the atoms move to 0, ½ and 1
        (0.0, 1.0, [0.2, 0.3, 0.5]),  # each lands exactly on the support
        (0.25, 0.0, [0, 0.75, 0.25]),
        (5.0, 0.9, [0, 0, 1]),
        (-0.5, 1.0, [0.35, 0.4, 0.25]),
    ],
)
def test_the_categorical_head_descends_toward_the_projection(reward, discount, expected):
    now, worse, better = np.array([0.25, 0.25, 0.5]), [0.8, 0.1, 0.1], [0.2, 0.3, 0.5]
    online = np.log([*now, *now])
    agent = dqn(online, np.log([*worse, *better]), head=heads.Categorical(-1.0, 1.0, 3))
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=reward, discount=discount))
    assert (logs["q_mean"], logs["loss"]) == near([0.25, -np.log(now) @ expected])
    assert bias(agent.q_network) - online == near([*(expected - now), 0, 0, 0])


def test_the_quantile_head():
    agent = dqn([0, 1, 7, 7], [1, 1, 0, 4], head=heads.Quantile(2, 1.0))
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=0.5, discount=0.5))
    # The samples are ½ and 2½, and the levels ¼ and ¾.
    assert logs["loss"] == near((0.25 * 0.125 + 0.25 * 2 + 0.25 * 0.125 + 0.75 * 1) / 4)
    steps = np.array([0.25 * 0.5 + 0.25, -0.25 * 0.5 + 0.75]) / 4
    assert bias(agent.q_network) == near([steps[0], 1 + steps[1], 7, 7])


def test_the_quantile_loss_is_least_at_the_quantiles():
    samples = tf.constant(np.linspace(0, 100, 1001, dtype=np.float32)[None])
    quantiles = tf.constant([[12.5, 37.5, 62.5, 87.5], [87.5, 62.5, 37.5, 12.5]])[:, None]
    with tf.GradientTape() as tape:
        tape.watch(quantiles)
        loss = ops.quantile_loss(quantiles, samples, 0.01)
    right, reversed_ = np.abs(tape.gradient(loss, quantiles)).max((1, 2))
    assert right < 1e-3 and reversed_ == near(0.75 / 4, 1e-3)


def noisy(online):
    agent = dqn(online, online, noisy=True, exploration=None)
    for scale in (*agent.q_network.head.kernel_scales, *agent.q_network.head.bias_scales):
        scale.assign(np.full(scale.shape, 0.5))
    return agent


def test_noisy_layers_have_the_variance_of_factorised_noise():
    agent, inputs = noisy([1, 2]), tf.fill([40_000, 1], 2.0)
    q = agent.outputs(agent.q_network, inputs).numpy()[..., 0]
    size = math.sqrt(2 / math.pi)  # E f(ε)², for f(ε) = sign(ε) √|ε|
    assert q.mean(0) == near([1, 2], 0.02)
    assert q.var(0) == near([(0.5 * 2 * size) ** 2 + 0.5**2 * size] * 2, 0.02)


def test_noise_explores_and_is_absent_from_the_best_action():
    agent, observations = noisy([1, 1.1]), np.ones((200, 1), np.float32)
    assert set(agent.act(observations)) == {1}
    assert 0.3 < agent.act(observations, deterministic=False).mean() < 0.7
    assert {agent.act(observations[0], deterministic=False) for _ in range(40)} == {0, 1}


def test_max_sqn_takes_the_lower_maximum_and_adds_the_entropy():
    agent = linear("MaxSQN", Recurring(), ent_coef=0.5)
    first, second = agent.q_network.first, agent.q_network.second
    set_outputs(first, [1, 4])
    set_outputs(second, [3, 2], target=agent.target_network)
    set_outputs(first, [0, 0.5 * math.log(3)])  # π = (¼, ¾)
    set_outputs(second, [1, 1])
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=1, discount=0.5))
    y = 1 + 0.5 * (min(4, 3) + 0.5 * 0.562335)  # the maximum of the minima would be 2
    assert (logs["entropy"], logs["loss"]) == near([0.562335, 0.5 * (y**2 + (y - 1) ** 2)])
    assert agent.act(np.zeros((4000, 1)), deterministic=False).mean() == near(0.75, 0.025)
