"""[B] against [B, 1] is an error, never a [B, B] mean."""

import dataclasses

import pytest
import tensorflow as tf

import kerasrl
from kerasrl import ops
from tests.tiny import fit, tiny
from tests.toys.envs import Counter

CALLS = {
    "squared_loss": (ops.squared_loss, 2),
    "huber_loss": (ops.huber_loss, 2),
    "ensemble_loss": (lambda q, target: ops.ensemble_loss(tf.stack([q, q]), target), 2),
    "clipped_surrogate_loss": (lambda *x: ops.clipped_surrogate_loss(*x, 0.2), 3),
    "clipped_value_loss": (lambda *x: ops.clipped_value_loss(*x, 0.2), 3),
    "td_target": (ops.td_target, 3),
    "gae": (lambda *x: ops.gae(*x, 0.9), 5),
    "mean": (ops.mean, 2),
    "standardize": (ops.standardize, 2),
    "explained_variance": (ops.explained_variance, 3),
    "policy_change": (lambda new, old, w: ops.policy_change(new, old, 0.2, w)["approx_kl"], 3),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_column_in_any_argument_is_refused(name):
    function, count = CALLS[name]
    assert function(*[tf.ones(4)] * count).shape in ([], [4])
    for position in range(count):
        arguments = [tf.ones([4, 1] if i == position else [4]) for i in range(count)]
        with pytest.raises(ValueError, match=r"one shape.*\(4, 1\)"):
            function(*arguments)


def test_the_mistake_in_a_subclass_is_refused_before_the_first_step():
    class ColumnReward(kerasrl.DQN):
        def train_step(self, batch):
            return super().train_step(dataclasses.replace(batch, reward=batch.reward[:, None]))

    env = Counter()
    with pytest.raises(ValueError, match=r"reward \(8, 1\), discount \(8,\)"):
        fit(tiny(ColumnReward), env, 20)
    assert not env.actions


def test_a_loss_that_is_no_scalar_is_refused():
    class Unreduced(kerasrl.DQN):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = self.q_network(batch.observation)
            self.minimize(tape, loss, "q_network")

    with pytest.raises(ValueError, match="must be a scalar"):
        fit(tiny(Unreduced), Counter(), 20)
