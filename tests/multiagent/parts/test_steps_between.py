"""A team's n-step target holds the penalties and entropy of every step that it passes through."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.multiagent import parts
from tests.tiny import close, collect, prepared, scramble, tiny
from tests.toys import games
from tests.toys.teams import Shifts, Toy, like


class Effort(parts.Part):
    def target_penalty(self, learner, policy):
        return tf.reduce_sum(tf.square(policy.outputs), -1)


class Toll(parts.Part):
    def target_penalty(self, learner, policy):
        return 1.0


def in_order(team, slots=None):
    slots = team.replay.latest(len(team.replay)) if slots is None else np.array(slots)
    return team.replay.batch_at(slots, np.ones(len(slots), np.float32), np.random.default_rng(0))


def taken_between(team, rows):
    """What the steps in between take from each group's target, [n, B]."""
    for learner in team.learners:  # the next choices are drawn, and must make no difference
        if learner.objective.has_targets:
            learner.critic.set_weights([0 * weight for weight in learner.critic.get_weights()])
            learner.target_critic.move(1)
    bare = {name: array for name, array in rows.items() if not name.startswith("between/")}
    pairs = (team.td_targets(prepared(team, each)) for each in (bare, rows))
    return [(control - full).numpy() for control, full in zip(*pairs, strict=True)]


@pytest.mark.parametrize(
    "others",
    [
        [],
        [parts.History(2)],
        [parts.Intent(2, rows=4)],
        [parts.GraphAttention(), parts.Neighbours(1)],
        [parts.Recurrence(4, 3, 2)],
    ],
    ids=["plain", "state", "latest", "notes", "windows"],
)
def test_a_penalty_is_that_of_the_policy_at_each_later_row(others):
    team = collect("MADDPG", Toy, 5, parts=[Effort(), *others], n_step=3, gamma=0.5)
    learner, is_window = team.learners[0], any(part.window() for part in others)
    scramble(learner.actor)
    learner.target_actor.move(1)
    rows = in_order(team, [0] if is_window else None)
    each = Effort().target_penalty(learner, learner.policy(prepared(team, rows).observation))
    each = np.pad(each, [(0, 0), (0, 2)])  # nothing is taken past the episode's end
    assert each[:, :5].min() > 1e-3
    assert close(taken_between(team, rows)[0][..., 0], each[:, 1:6] / 2 + each[:, 2:7] / 4)


def test_the_sum_stops_where_a_member_leaves():
    team = collect("MADDPG", Shifts, 6, parts=[Toll()], n_step=3, gamma=0.5)
    assert close(taken_between(team, in_order(team))[0][0, :, 0], [0.5, 0, 0.75, 0.75, 0.5, 0])


@pytest.mark.parametrize(
    ("objective", "moved"), [(parts.CVaR(quantiles=3), [1, 1, 1]), (parts.Variance(), [1, 0])]
)
def test_a_penalty_moves_every_quantile_and_not_the_variance_ahead(objective, moved):
    team = collect("MADDPG", Toy, 5, parts=[Toll(), objective], n_step=3, gamma=0.5)
    assert close(taken_between(team, in_order(team))[0][0, 0], 0.75 * np.array(moved))


def test_the_capacity_price_is_paid_at_every_step_unless_it_sleeps():
    env = like(1, games.Choices().action_space("partner"))
    team = collect("MADDPG", env, 5, parts=[parts.CapacityLimit(2.0)], n_step=3, gamma=0.5)
    head = team.learners[0].actor.head
    head.kernels[-1].assign(0 * head.kernels[-1])
    head.biases[-1].assign([np.log([0.9, 0.1])])
    team.learners[0].target_actor.move(1)
    price = 2 * (0.9 * np.log(1.8) + 0.1 * np.log(0.2))
    found = taken_between(team, in_order(team))[0][0, :, 0]
    assert close(found, price * np.array([0.75, 0.75, 0.75, 0.5, 0]))
    for given in ([parts.CapacityLimit(sleep=True)], []):
        assert "between/discount" not in tiny("MADDPG", env, parts=given, n_step=3).replay.example(
            1
        )


def test_a_soft_value_gets_the_entropy_that_v_does_not_hold():
    env = like(1, games.Choices().action_space("partner"))
    team = collect("SoftMADDPG", env, 5, parts=[parts.SoftValue(2.0)], n_step=3, gamma=0.5)
    for weight in team.learners[0].actor.trainable_weights:
        weight.assign(np.zeros(weight.shape))
    found = -taken_between(team, in_order(team))[0][0, :, 0]
    assert close(found, 2 * np.log(2) * np.array([0.75, 0.75, 0.75, 0.5, 0]))


@pytest.mark.parametrize(
    ("part", "gain"), [(parts.Minimax(0.2), -0.1), (parts.FollowLeaders(0.2), 0)]
)
def test_what_is_assumed_of_the_others_counts_at_every_step(part, gain):
    """The taker's Q is the giver's action, 0.5, and minimax assumes a fifth less."""
    team = collect("MADDPG", games.Gift, 3, parts=[part], n_step=3, gamma=0.5, hidden_units=())
    taker, giver = team.learners
    for layer in (taker.critic, giver.actor):
        layer.set_weights([0 * weight for weight in layer.get_weights()])
    kernel = taker.critic.head.kernels[0]
    kernel.assign(np.eye(kernel.shape[1])[-1].reshape(kernel.shape))
    giver.actor.head.biases[-1].assign([[np.arctanh(0.5)]])
    for target in team.targets:
        target.move(1)
    rows = in_order(team, [0])
    target = team.td_targets(prepared(team, rows))[0].numpy().item()
    assert target - rows["reward"][0, 0] == pytest.approx(0.75 * gain + (0.5 + gain) / 8, abs=1e-5)


def test_an_n_step_beyond_every_episode_is_summed_to_its_end():
    team = collect("MADDPG", Toy, 5, parts=[Toll()], n_step=10**9, gamma=0.5)
    assert close(taken_between(team, in_order(team))[0][0, :, 0], [0.9375, 0.875, 0.75, 0.5, 0])
