"""The MADDPG update and its presets, against the equations worked in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.config import setting
from kerasrl.multiagent import MADDPG, parts
from kerasrl.multiagent.critic import own_columns
from tests.files import reloaded
from tests.tiny import by_hand, close, collect, fit, flat, prepared, scramble, tiny, transitions
from tests.toys.spaces import vector
from tests.toys.teams import Shifts, Toy, like, two_kinds


class Ending(Toy):
    """Two groups. At the last step `a_1` terminates, and the others are cut off."""

    def __init__(self):
        super().__init__(
            b_0=(vector(4), vector(1)), a_0=(vector(3), vector(2)), a_1=(vector(3), vector(2))
        )

    def terminates(self, agent):
        return agent == "a_1" and self.time == self.length


def scrambled(kind="MADDPG", env=Ending, steps=4, **settings):
    team = collect(kind, env, steps, **settings)
    scramble(*team.learners)
    return team, transitions(team)


def next_values(team, rows, critic=0, target=True):
    """Q′_i(x′, π′(o′)) for the two members of group a, [2, B]."""
    b, a = team.learners
    seen_b, seen_a = rows["next_observation/b"], rows["next_observation/a"]
    actions = [
        np.tanh(by_hand(each.actor, i, seen[:, i], target=target and each.target_actor))
        for each, seen, i in [(b, seen_b, 0), (a, seen_a, 0), (a, seen_a, 1)]
    ]
    inputs, target = [seen_b, seen_a, *actions], target and a.target_critic
    return np.array(
        [by_hand(a.critic, 2 * critic + i, *inputs, target=target)[:, 0] for i in (0, 1)]
    )


def targets_of(team, group=1):
    return team.td_targets(prepared(team))[group].numpy()[..., 0]


def stored_q(team, batch, group):
    return team.learners[group].critic(team.encoder(batch.observation), batch.action[None])[
        0, ..., 0
    ]


def actor_loss_of(team, rows=None):
    batch = prepared(team, rows)
    return team.learners[-1].actor_pass(batch, team.encoder(batch.observation)).loss.numpy()


def test_the_target_is_the_reward_plus_the_target_critic_at_the_target_actions():
    team, rows = scrambled()
    found, reward = targets_of(team), rows["reward"].T[1:]
    assert close(found, reward + 0.9 * next_values(team, rows))
    assert not close(found, reward + 0.9 * next_values(team, rows, target=False))


def test_only_the_agent_that_terminated_stops_bootstrapping():
    team, rows = scrambled(steps=5)
    bootstrap = targets_of(team)[:, -1] - rows["reward"][-1, 1:]
    assert abs(bootstrap[0]) > 0.01
    assert bootstrap[1] == 0


def test_the_critic_loss_is_half_the_squared_error_of_the_stored_actions():
    team, rows = scrambled()
    inputs = rows["observation/b"], rows["observation/a"], rows["action"]
    q = np.array([by_hand(team.learners[1].critic, i, *inputs)[:, 0] for i in (0, 1)])
    error = q - rows["reward"].T[1:] - 0.9 * next_values(team, rows)
    logs = team.train_on_batch(rows)
    assert close(logs["a_critic_loss"], 0.5 * np.mean(error**2))
    assert close(logs["a_q_mean"], q.mean())


class AssumesNothingNew(parts.Part):
    def assume(self, learner, moment, actions, q):
        return actions


@pytest.mark.parametrize("given", [(), (AssumesNothingNew(),)], ids=["plain", "assuming"])
def test_the_actor_loss_has_its_own_action_fresh_and_the_others_from_replay(given):
    team, rows = scrambled(parts=given)
    learner, seen = team.learners[1], (rows["observation/b"], rows["observation/a"])
    outputs = np.array([by_hand(learner.actor, i, seen[1][:, i]) for i in (0, 1)])

    def expected(fresh, penalty):
        values = []
        for i in (0, 1):
            joint = rows["action"].copy()
            for j in fresh(i):
                joint[:, 1 + 2 * j : 3 + 2 * j] = np.tanh(outputs[j])
            values.append(by_hand(learner.critic, i, *seen, joint))
        return penalty * np.mean(outputs**2) - np.mean(values)

    found = actor_loss_of(team)
    assert close(found, expected(lambda i: [i], 1e-3))
    assert not close(found, expected(lambda i: [0, 1], 1e-3))
    assert not close(found, expected(lambda i: [i], 0))


def test_targets_start_as_copies_and_then_move_by_tau():
    team = collect("MADDPG", two_kinds, 8, tau=0.25)
    learner = team.learners[1]
    pairs = [(learner.actor, learner.target_actor), (learner.critic, learner.target_critic)]
    before = [flat(online) for online, _ in pairs]
    assert all(np.array_equal(flat(online), flat(target)) for online, target in pairs)
    team.train_on_batch(transitions(team))
    for start, (online, target) in zip(before, pairs, strict=True):
        assert not np.array_equal(flat(online), start)
        np.testing.assert_allclose(flat(target), 0.75 * start + 0.25 * flat(online), atol=1e-6)


@pytest.mark.parametrize(("kind", "sees_others"), [("IDDPG", False), ("MADDPG", True)])
def test_an_independent_critic_has_no_gradient_from_the_others(kind, sees_others):
    team, _ = scrambled(kind)
    batch = prepared(team)
    action, seen = batch.action, batch.observation.observations["a"]
    with tf.GradientTape() as tape:
        tape.watch([action, seen])
        q = stored_q(team, batch, 1)[0]
    by_action, by_seen = (gradient.numpy() for gradient in tape.gradient(q, [action, seen]))
    assert by_action[:, 1:3].any() and by_seen[0].any()
    assert by_action[:, 0].any() == by_action[:, 3:].any() == by_seen[1].any() == sees_others


@pytest.mark.parametrize("shared", [True, False])
def test_rotating_the_agents_leaves_shared_losses_unchanged(shared):
    def env():
        return Toy(b_0=(vector(4), vector(1)), **like(3, vector(2)).spaces)

    team, rows = scrambled(
        env=env, share_parameters=shared, learning_rate=0, critic_learning_rate=0
    )
    rotated = {k: np.roll(v, 1, 1) if k.endswith("/a") else v.copy() for k, v in rows.items()}
    for name, width in {"action": 2, "reward": 1}.items():
        rotated[name][:, 1:] = np.roll(rows[name][:, 1:], width, 1)
    weights = team.get_weights()
    first = team.train_on_batch(rows)
    team.set_weights(weights)
    second = team.train_on_batch(rotated)
    for name in ("a_critic_loss", "a_actor_loss"):
        assert close(first[name], second[name]) == shared


def test_a_shared_critic_sees_its_own_agent_first():
    team, rows = scrambled(env=Toy, share_parameters=True)
    batch, learner = prepared(team), team.learners[0]
    found = stored_q(team, batch, 0)
    for i in range(3):
        inputs = np.roll(rows["observation/a"], -i, 1), np.roll(rows["action"], -2 * i, 1)
        assert close(found[i], by_hand(learner.critic, 0, *inputs)[:, 0])


def test_matd3_bootstraps_from_the_lower_twin():
    team, rows = scrambled("MATD3", parts=[parts.Smoothing(on="none")])
    twins = np.array([next_values(team, rows, critic) for critic in (0, 1)])
    found = targets_of(team) - rows["reward"].T[1:]
    assert close(found, 0.9 * twins.min(0))
    assert not any(close(found, 0.9 * twin) for twin in twins)


@pytest.mark.parametrize(("kind", "expected"), [("MATD3", [0, 1, 0, 1]), ("MADDPG", [1, 1, 1, 1])])
def test_matd3_moves_actors_and_targets_in_every_second_update(kind, expected):
    team, rows = scrambled(kind, Toy)
    learner = team.learners[0]
    layers = [learner.critic, learner.actor, learner.target_actor, learner.target_critic]
    for due in expected:
        before = [flat(layer) for layer in layers]
        team.train_on_batch(rows)
        moved = [(flat(layer) != old).any() for layer, old in zip(layers, before, strict=True)]
        assert moved == [True, due, due, due]


@pytest.mark.parametrize(
    ("on", "expected"),
    [
        ("all", [[1, 1, 1, 1, 0, 0, 0]] * 2),
        ("own", [[1, 1, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 0]]),
        ("none", [[0] * 7] * 2),
    ],
)
def test_smoothing_reaches_the_chosen_continuous_actions_only(on, expected):
    learner = tiny("MATD3", two_kinds).learners[0]
    part = parts.Smoothing(on=on, scale=0.2, clip=0.5)
    noise = np.broadcast_to(
        part.target_actions(learner, None, tf.zeros([1, 4000, 7])), (2, 4000, 7)
    )
    np.testing.assert_allclose(noise.std(1), 0.2 * np.array(expected), rtol=0.05)
    assert np.abs(noise).max() == (0 if on == "none" else 0.5)


def test_smoothing_gives_an_absent_agent_no_action():
    def targets(on):
        team, _ = scrambled("MATD3", Shifts, 6, parts=[parts.Smoothing(on=on, scale=1)])
        for learner in team.learners:  # sure choices, so that only the smoothing is random
            if learner.group.task.actions.discrete_size:
                copies = {id(weight): copy for weight, copy in learner.target_actor.pairs()}
                bias = copies[id(learner.actor.head.biases[-1])]
                bias.assign(1000 * np.eye(1, bias.shape[-1]))
        return targets_of(team, 0)[0]

    # `early`, the only agent with continuous actions, has a next action in the first row alone.
    assert (targets("all") != targets("none")).tolist() == [True] + [False] * 5


class OthersIdle(parts.Part):
    """Assumes that the others do nothing, and pulls the outputs toward `goal`."""

    goal: float = setting(0.0, "Where the actor's outputs should be.")

    def assume(self, learner, moment, actions, q):
        assert q(actions).shape == actions.shape[:2]
        return actions * own_columns(learner.group, learner.site.task)

    def actor_penalty(self, learner, policy):
        return 100 * tf.reduce_mean(tf.square(policy.outputs - self.goal), -1)


def test_a_users_part_changes_both_the_target_and_the_actor_loss():
    for given, changes in [([OthersIdle()], False), ([], True)]:
        team, rows = scrambled(parts=given)
        other = rows | {"action": rows["action"] * np.float32([-1, 1, 1, 1, 1])}
        assert (not close(actor_loss_of(team, other), actor_loss_of(team))) == changes
        before = targets_of(team)
        scramble(team.learners[0].target_actor, seed=2)
        assert (not close(targets_of(team), before)) == changes


def test_a_users_part_trains_and_is_saved_with_the_team(tmp_path):
    team = tiny("MADDPG", parts=[OthersIdle(goal=1.0)], learning_rate=0.03, train_freq=1)
    fit(team, Toy(), 120)
    loaded = reloaded(team, tmp_path)
    assert loaded.config.parts == (OthersIdle(goal=1.0),)
    actions = loaded.act(Toy().reset(seed=0)[0])
    np.testing.assert_allclose(list(actions.values()), np.tanh(1.0), atol=0.1)


def test_two_parts_for_one_job_are_refused():
    with pytest.raises(ValueError, match="do the same job"):
        MADDPG(parts=[parts.LocalCritic(), parts.CentralCritic()])


@pytest.mark.parametrize("kind", ["MADDPG", "MATD3"])
def test_the_update_holds_no_joint_action_for_each_member(kind):
    team = collect(kind, like(7, spaces.Discrete(3)), 11)
    with team.clock.at(np.zeros(2, np.int32), tf.constant(2, tf.int64)):
        graph = tf.function(lambda: team.train_step(prepared(team))["loss"], autograph=False)
        operations = graph.get_concrete_function().graph.get_operations()
    shapes = {tuple(t.shape) for op in operations for t in op.outputs if t.shape.rank == 3}
    assert (7, 11, 8) in shapes  # a hidden layer for each member
    assert not [shape for shape in shapes if shape[:2] == (7, 11) and shape[2] >= 7 * 3]


def test_a_choices_logits_pay_more_than_a_values_output():
    mixed = spaces.Dict(push=vector(1), say=spaces.Discrete(2))
    team = collect("MADDPG", like(1, mixed), 1)
    learner = team.learners[0]
    policy = learner.actor.distribution(tf.constant([[[1.0, 2.0, -3.0]]]), None)
    assert close(parts.LogitPenalty(0.3).actor_penalty(learner, policy), [[0.1 * (1 + 10 * 13)]])
