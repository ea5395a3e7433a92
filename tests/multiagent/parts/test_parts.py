"""What each part computes, checked without training."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4

from kerasrl import multiagent
from kerasrl.multiagent import MADDPG, parts
from tests.files import reloaded
from tests.tiny import by_hand, close, collect, prepared, scramble, stored, tiny, transitions
from tests.toys import games
from tests.toys.spaces import vector
from tests.toys.teams import Secret, Shifts, Toy, like, two_kinds

NEIGHBOURS = "note/a/neighbours"


def nearest(positions, count):
    distances = np.linalg.norm(positions[:, :, None] - positions[:, None], axis=-1)
    return np.argsort(distances, -1)[..., 1 : 1 + count]


def test_without_positions_neighbours_form_a_ring():
    team = collect("GroupMADDPG", like(5, vector(1)), 1, parts=[parts.Neighbours(3)])
    ring = [[(i + step) % 5 for step in (1, -1, 2)] for i in range(5)]
    assert stored(team, NEIGHBOURS)[0].tolist() == ring


class Placed(Toy):
    def __init__(self):
        seen = spaces.Dict(position=vector(2), speed=vector(1))
        super().__init__(**{f"a_{i}": (seen, vector(1)) for i in range(5)})

    def observe(self, agent):
        position, speed = np.split(np.float32(self.np_random.uniform(-1, 1, 3)), [2])
        return {"position": position, "speed": speed}


@pytest.mark.parametrize("step", ["", "next_"])
def test_this_step_and_the_next_store_their_own_nearest_agents(step):
    team = collect("GroupMADDPG", Placed, 4)
    positions = stored(team, f"{step}observation/a/position")
    assert np.array_equal(stored(team, step + NEIGHBOURS), nearest(positions, 2))


def test_a_particle_env_gives_positions_where_its_observations_hold_them(tmp_path):
    team = collect("GraphMADDPG", simple_spread_v4.parallel_env(N=5), 3)
    expected = nearest(stored(team, "observation/agent")[..., 2:4], 2)
    assert np.array_equal(stored(team, "note/agent/neighbours"), expected)
    assert reloaded(team, tmp_path).task.position == [2, 3]
    assert tiny("GroupMADDPG", simple_tag_v4.parallel_env).task.position == [2, 3]
    assert tiny("GroupMADDPG", simple_speaker_listener_v4.parallel_env).task.position is None


def test_an_absent_agent_is_nobodys_neighbour():
    team = collect("GroupMADDPG", Shifts, 4)
    assert stored(team, "note/steady/neighbours")[:, 0].tolist() == [[1, -1]] * 2 + [
        [-1, -1],
        [2, -1],
    ]


@pytest.mark.parametrize("each_its_own", [False, True])
def test_a_neighbour_critic_sees_its_agent_and_then_its_neighbours(each_its_own):
    team = collect("GroupMADDPG", like(4, vector(2)), 4, parts=[parts.Neighbours(1)])
    batch, rows, critic = prepared(team), transitions(team), team.learners[0].critic
    actions = np.float32([rows["action"] * (1 - each_its_own * i / 4) for i in range(4)])
    found = critic(team.encoder(batch.observation), tf.constant(actions[: 1 + 3 * each_its_own]))
    critic.head = critic.heads[0]
    for i in range(4):
        seen, acted = rows["observation/a"], actions[i].reshape(4, 4, 2)
        tokens = [x for j in (i, (i + 1) % 4) for x in (seen[:, j], np.ones(4), acted[:, j])]
        assert close(found[0, i], by_hand(critic, i, *tokens))


def reached(kind, size, **settings):
    """Whose observations agent 0's action depends on, and whose actions its value does."""
    team = collect(kind, like(size, vector(1)), 4, activation="tanh", **settings)
    batch, learner = prepared(team), team.learners[0]
    seen, actions = batch.observation.observations["a"], batch.action
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([seen, actions])
        action = learner.policy(batch.observation).mode()[0]
        q = learner.critic(team.encoder(batch.observation), actions[None])[0, 0]
    slopes = (
        tape.gradient(action, seen).numpy().any((1, 2)),
        tape.gradient(q, actions).numpy().any(0),
    )
    return [np.flatnonzero(slope).tolist() for slope in slopes]


def test_a_graph_reaches_two_hops_and_its_critic_one():
    assert reached("GraphMADDPG", 8) == [[0, 1, 2, 6, 7], [0, 1, 7]]
    assert reached("GroupMADDPG", 8) == [[0], [0, 1, 7]]
    assert reached("IBMAC", 3) == [[0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize(
    ("part", "directions"),
    [
        (parts.Minimax(0.2), [[0, -1, -1], [-1, 0, -1], [-1, -1, 0]]),
        (parts.FollowLeaders(0.2), [[0, 0, 0], [1, 0, 0], [1, 1, 0]]),
    ],
)
def test_each_other_action_moves_by_its_own_length_along_its_own_slope(part, directions):
    team = collect("MADDPG", Toy, 1, parts=[part])
    action, slope = np.float32([[0.3, 0.4, 0, 1, 0.1, 0], [1, 0, 30, 40, 0, -2]])
    actions = tf.constant(np.tile(action, (3, 1, 1)))
    with tf.GradientTape() as tape:
        tape.watch(actions)
        moment = prepared(team).observation
        moved = part.assume(
            team.learners[0], moment, actions, lambda a: tf.reduce_sum(a * slope, -1)
        )
    steps = np.repeat(directions, 2, 1) * 0.2 * np.float32([0.5, 0, 0.6, 0.8, 0, -0.1])
    assert close(moved[:, 0], action + steps)
    assert close(tape.gradient(moved, actions), np.ones((3, 1, 6)))  # the step is held constant


def test_inferred_targets_take_the_others_from_the_models_and_not_from_their_actors():
    team = collect("InferredMADDPG", two_kinds, 4)
    ours, theirs = team.learners

    def target():
        with team.clock.at(np.zeros(2, np.int32)):  # the same choices are drawn each time
            return team.td_targets(prepared(team))[1].numpy()

    found = [target()]
    for changed in (
        ours.target_actor,
        *theirs.part_layers[0].networks,
        *theirs.part_layers[0].targets,
    ):
        scramble(changed)
        found.append(target())
    assert [close(each, found[0]) for each in found[1:]] == [True, True, False]
    assert team.train_on_batch(team.replay.sample(4))["b_model_kl"] > 0


def test_the_latest_rows_are_the_newest_also_after_the_ring_wraps():
    team = collect("InferredMADDPG", Toy, 13, buffer_size=8, parts=[parts.InferredPolicies(3)])
    drawn = team.replay.sample(64)["latest_3/action"]
    assert np.array_equal(np.unique(drawn, axis=0), np.unique(stored(team, "action")[-3:], axis=0))


def test_intent_is_predicted_anew_for_actor_and_critic():
    team = collect("IntentMADDPG", two_kinds, 4)
    moment, learner = prepared(team).observation, team.learners[0]
    before = learner.policy(moment).mode(), team.encoder(moment).joint
    scramble(*learner.part_layers)
    after = learner.policy(moment).mode(), team.encoder(moment).joint
    assert not any(map(close, before, after))


def test_the_state_holds_the_actions_taken_and_starts_empty_in_each_episode():
    team = collect("IntentMADDPG", Toy, 7, parts=[parts.Intent(2)], n_step=2)
    state, action = stored(team, "state").reshape(7, 2, 6), stored(team, "action")
    assert np.array_equal(state[4], action[2:4]) and np.array_equal(
        state[6], [0 * action[5], action[5]]
    )
    assert np.array_equal(transitions(team)["next_state"][0], action[:2].ravel())


def test_history_gives_critics_earlier_observations_and_actions_by_todays_statistics():
    team = collect("HistoryMADDPG", Toy, 3, normalize_observations=True)
    team.update_statistics(team.replay.latest(3))
    batch = prepared(team)
    found = team.encoder(batch.observation).own["a"][1].numpy()
    seen, action = batch.observation.observations["a"][1].numpy(), batch.action[:, 2:4].numpy()
    steps = [np.concatenate([seen[t], [1], action[t]]) for t in (0, 1)]
    assert close(found[2], np.concatenate([seen[2], *steps]))
    assert close(found[0], np.concatenate([seen[0], np.zeros(12)]))


class Long(Toy):
    length = 12


def test_a_window_gives_the_actions_that_acting_gave_and_burns_in_unless_it_starts_an_episode():
    team = collect("RecurrentMADDPG", Long, 12, parts=[parts.Recurrence(4, 2, 2)], n_step=2)
    seen, state, acted = stored(team, "observation/a"), stored(team, "state"), []
    for time in range(12):
        actions, _ = team.act({f"a_{i}": seen[time, i] for i in range(3)}, state[time])
        acted.append(actions["a_1"])
    rows = team.replay.batch_at(np.array([1, 6]), np.ones(2), None)
    assert (rows["weight"] > 0).tolist() == [[1, 1, 1, 1], [0, 0, 1, 1]]
    batch, learner, times = prepared(team, rows), team.learners[0], np.arange(8)
    assert close(learner.policy(batch.observation).mode()[1], np.array(acted)[times])
    assert close(learner.policy(batch.next_observation).mode()[1], np.array(acted)[times + 2])

    first = batch.observation.view["sequence/observation/a"]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(first)
        last = (
            learner.policy(batch.observation).mode()[:, 3],
            team.encoder(batch.observation).joint[3],
        )
    assert all(tape.gradient(each, first).numpy()[0, 0].any() for each in last)

    before = team.td_targets(batch)[0]
    scramble(*learner.actor.stages, *team.encoder.stages)
    assert close(team.td_targets(batch)[0], before)  # the targets run memories of their own


def test_the_prediction_of_the_next_observation_is_scored_and_fed_back():
    team = collect("RecurrentMADDPG", Long, 4, parts=[parts.Recurrence(4, 3, 0)])
    batch, actor = (
        prepared(team, team.replay.batch_at(np.array([0]), np.ones(1), None)),
        team.learners[0].actor,
    )
    policy, reading = actor.decide(batch.observation)
    predicted = stored(team, "next_state").reshape(4, 3, 7)[:3, :, 4:]
    error = np.mean((predicted - stored(team, "next_observation/a")[:3]) ** 2, -1)
    assert close(reading.losses["prediction_loss"][1], error.T)
    scramble(actor.stages[0].predictor)
    moved = actor.decide(batch.observation)[0].mode() != policy.mode()
    assert moved.numpy().any((0, 2)).tolist() == [False, True, True]


def test_messages_are_capped_at_the_set_deviation_in_execution_only():
    team = collect(
        "IBMAC", Toy, 200, parts=[parts.Channel(units=4, deviation=0.01)], learning_rate=0
    )
    stage, rows = team.learners[0].actor.stages[0], transitions(team)
    scramble(stage.channel)
    team.train_on_batch(rows)

    def deviation(sampled):
        reading = team.learners[0].actor.decide(prepared(team).observation, sampled=sampled)[1]
        message = stage.read(reading.plain, reading) - stage.codes(reading.plain, reading)["a"]
        return message.numpy().std(1)

    np.testing.assert_allclose(deviation(sampled=False), 0.01, rtol=0.01)
    assert deviation(sampled=True).min() > 0.05


def test_the_mixtures_entropy_is_that_of_its_samples():
    team = collect("SoftMADDPG", lambda: games.Bandit(lambda action, rng: 0), 1)
    learner = team.learners[0]
    outputs = np.float32([[0, -1, -2], [1, 0.3, -1], [-1, 0.4, -2], [-9, 2, -2]]).ravel()
    policy = learner.actor.distribution(tf.constant(np.tile(outputs, (1, 40_000, 1))), None)
    density, _ = np.histogram(policy.sample(team.next_seed()), 100, (-1, 1), density=True)
    measured = -np.sum(density * np.log(density + 1e-12)) * 0.02
    assert np.mean(policy.entropy()) == pytest.approx(measured, abs=0.02)
    assert close(policy.mode()[0, 0], np.tanh([0.3]))


def test_soft_agents_share_one_cnn_for_their_maps():
    seen = spaces.Tuple([vector(2), spaces.Box(0, 255, (6, 6, 2), np.uint8)])
    team = tiny("SoftMADDPG", Toy(a_0=(seen, vector(1)), a_1=(seen, vector(1))))
    assert [len(w.shape) for w in team.trainable_weights].count(4) == 1


def test_the_capacity_price_is_taken_from_the_next_value():
    plain, limited = (
        collect("MADDPG", games.Choices, 3, parts=given)
        for given in ([], [parts.CapacityLimit(2.0)])
    )
    rows = transitions(plain) | {"discount": np.full((3, 2), 0.9, np.float32)}
    chance = limited.learners[0].policy(prepared(limited, rows).next_observation).probabilities()
    gap = (
        plain.td_targets(prepared(plain, rows))[0] - limited.td_targets(prepared(limited, rows))[0]
    )
    assert close(gap[..., 0], 0.9 * 2 * np.sum(chance * np.log(chance / 0.5), -1))
    assert np.min(gap) > 1e-3


@pytest.mark.parametrize(("weight", "rate", "count"), [(1e-3, 1e-4, 11), (100.0, 1.0, 1)])
def test_sleep_lasts_while_the_loss_stays_within_its_tolerance(weight, rate, count):
    given = [parts.CapacityLimit(weight, sleep=True), parts.LogitPenalty(1.0)]
    team = collect("MADDPG", Toy, 4, parts=given, learning_rate=rate)
    assert team.train_on_batch(transitions(team))["a_sleep_updates"] == count
    assert team.optimizer["a_actor"].iterations == 1 + count


def test_a_multiplier_rises_only_for_the_member_that_breaks_its_bound():
    team = collect("RiskAverseMADDPG", Toy, 4, parts=[parts.Variance(5.0, penalty=0.05, rate=0.1)])
    team.learners[0].critic.head.biases[-1].assign([[0, 50], [0, 0], [0, 0]])
    team.train_on_batch(transitions(team))
    assert close(team.learners[0].part_layers[0].value.numpy()[:, 0], [0.15, 0, 0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([parts.Minimax(), parts.LocalCritic()], "never sees"),
        ([parts.InferredPolicies(), parts.LocalCritic()], "never sees"),
        ([parts.Minimax(), parts.FollowLeaders()], "same job"),
        ([parts.History(), parts.Recurrence()], "same job"),
        ([parts.Channel(), parts.GraphAttention()], "same job"),
        ([parts.SoftValue(), parts.CVaR()], "same job"),
        ([parts.SoftValue(), parts.DeterministicActor()], "needs a stochastic policy"),
        ([parts.SoftValue(), parts.CapacityLimit()], "MixtureActor"),
        ([parts.Neighbours()], "no part reads them"),
    ],
)
def test_a_combination_that_cannot_work_is_refused_at_construction(given, message):
    for settings in ({"parts": given}, {"groups": {"a": {"parts": given}}}):
        with pytest.raises(ValueError, match=message):
            MADDPG(**settings)


def test_a_critic_over_neighbours_refuses_the_envs_state():
    with pytest.raises(ValueError, match="Leave out `use_state`"):
        tiny("GroupMADDPG", Secret, use_state=True)


def test_groups_that_disagree_on_windows_are_refused():
    with pytest.raises(ValueError, match="same windows"):
        multiagent.RecurrentMADDPG(groups={"a": {"parts": [parts.Recurrence(length=3)]}})


@pytest.mark.parametrize(
    ("kind", "part", "env", "message"),
    [
        ("GroupMADDPG", parts.Neighbours(distances=lambda seen: seen["a_0"]), Toy, "batch, 3"),
        ("GroupMADDPG", parts.Neighbours(position=(2, 3)), Toy, "not within a_0's observation"),
        ("LeaderMADDPG", parts.FollowLeaders(rank=lambda seen: seen), Toy, "`rank` must return"),
        ("GroupMADDPG", parts.Neighbours(), lambda: like(1, vector(1)), "alone"),
        ("MADDPG", parts.Intent(), lambda: like(1, vector(1)), "alone"),
        ("MADDPG", parts.InferredPolicies(), lambda: like(1, vector(1)), "alone"),
    ],
)
def test_a_part_that_does_not_fit_the_env_is_refused_before_a_step(kind, part, env, message):
    with pytest.raises(ValueError, match=message):
        tiny(kind, env, parts=[part])


@pytest.mark.parametrize("kind", [MADDPG, multiagent.MAPPO, multiagent.COMA, multiagent.IBMAC])
def test_a_team_shows_just_the_settings_that_it_takes(kind):
    shown = set(inspect.signature(kind).parameters) - {"env", "name"}
    hidden = set(kind.Config.defaults()) - shown
    refused = {"curiosity", "hindsight", "inheritance"}
    refused |= {"recurrent", "plain", "preset"} if issubclass(kind, MADDPG) else set()
    assert hidden == refused & set(kind.Config.defaults())
    assert not any(f"{name}:" in kind.__doc__ for name in hidden)
    if "recurrent" in shown:
        assert kind(recurrent=True).config.slots()["memory"]
    else:
        with pytest.raises(ValueError, match="cannot use `recurrent`.*RecurrentMADDPG"):
            kind(recurrent=True)
