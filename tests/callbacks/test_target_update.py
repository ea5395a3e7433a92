"""When targets move, and how far."""

import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl.callbacks import TargetUpdate
from tests.tiny import drift_for, fit, flat, output_only, tiny


class Recorder(kerasrl.callbacks.Callback):
    """Sets an online bias to the update's number, and notes the target's copy before each move."""

    def __init__(self, updates):
        super().__init__()
        self.seen = tf.Variable(tf.zeros(updates + 1))

    def on_update_end(self, update):
        online, copy = self.model.targets[0].pairs()[-1]
        value = tf.reshape(copy, [-1])[:1]
        self.seen.assign(tf.tensor_scatter_nd_update(self.seen, [[update - 1]], value))
        online.assign(tf.fill(online.shape, tf.cast(update, tf.float32)))


def copied_at(agent, rule, *fits):
    recorder, env = Recorder(sum(fits)), drift_for(type(agent).__name__)
    for steps in fits:
        fit(agent, env, steps, recorder, *rule)
    return [int(x) for x in np.unique(recorder.seen[1:]) if x >= 1]


def in_blocks(name, **settings):
    """An update per step, ten to a compiled call."""
    blocks = {"learning_starts": 0, "train_freq": 10, "gradient_steps": 10, "learning_rate": 0.0}
    return tiny(name, **blocks | settings)


@pytest.mark.parametrize(
    ("name", "settings", "rule", "remaining"),
    [
        ("DQN", {"tau": 0.1}, [], 0.9**10),
        ("DQN", {"tau": 0.1, "target_update_interval": 3}, [], 0.9**3),
        ("DQN", {"tau": 0.1}, [TargetUpdate(tau=0.2)], 0.8**10),  # in place of the default
        ("DQN", {"jit_compile": True}, [TargetUpdate(tau=0.5, every=4)], 0.5**2),
        ("TD3", {}, [TargetUpdate(tau=0.2)], 0.8**5),  # with each step of the policy
    ],
)
def test_a_soft_update_closes_tau_of_the_gap_each_time(name, settings, rule, remaining):
    agent = in_blocks(name, env=drift_for(name), **settings)
    for network in ["q_network"] if name == "DQN" else ["actor", "critic"]:
        output_only(getattr(agent, network), 0.0)
    before = [flat(target) for target in agent.targets]
    fit(agent, drift_for(name), 10, *rule)
    for target, start in zip(agent.targets, before, strict=True):
        np.testing.assert_allclose(flat(target), remaining * start, rtol=1e-5)


def test_a_periodic_copy_counts_updates_across_blocks_and_fits():
    assert copied_at(in_blocks("DQN"), [TargetUpdate(every=7)], 10, 20) == [7, 14, 21, 28]


def test_a_growing_interval():
    rule = [TargetUpdate(every=100, growth=1.05)]
    assert copied_at(in_blocks("DQN"), rule, 250, 450) == [100, 205, 315, 430, 551, 678]


@pytest.mark.parametrize("bad", [{"tau": 0}, {"tau": 1.5}, {"every": 0}, {"growth": 0.9}], ids=str)
def test_a_rule_out_of_range_is_refused(bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}` must be"):
        TargetUpdate(**bad)


def test_an_agent_without_targets_refuses_it():
    with pytest.raises(ValueError, match="PPO has no target"):
        fit(tiny("PPO"), drift_for("PPO"), 16, TargetUpdate(tau=0.1))
