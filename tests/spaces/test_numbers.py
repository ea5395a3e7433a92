"""Large offsets, rare sizes and the units of images all reach the networks."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.envs import TensorEnv
from kerasrl.multiagent import parts
from kerasrl.multiagent.task import STATE
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.options import RND
from kerasrl.spaces.actions import Actions
from tests.files import reloaded, runtime
from tests.tiny import collect, fit, flat, prepared, stored, tiny
from tests.toys.envs import Sampled
from tests.toys.teams import Apart, Pair

NOW = 1_700_000_000
STEPS = np.array([[0, 5], [30, 5], [10, 6], [20, 9]])


class Offset(Sampled):
    """Shows `STEPS`, in turn from a random one on, on top of `offset`."""

    def __init__(self, offset, dtype=np.float64):
        super().__init__(spaces.Box(-4e9, 4e9, (2,), dtype))
        self.rows = (STEPS + offset).astype(dtype)

    def observe(self):
        return self.rows[self.np_random.integers(4)]


def seen(rows, asked=None, in_graph=False, pieces=1, **options):
    """What networks are given for `asked`, after the statistics have taken in `rows`."""
    bounds = (-np.inf, np.inf) if rows.dtype.kind == "f" else (0, np.iinfo(rows.dtype).max)
    preprocessor = Preprocessor(spaces.Box(*bounds, rows.shape[1:], rows.dtype), True, **options)
    for piece in np.array_split(rows, pieces):
        if in_graph:
            padded, is_real = np.concatenate([piece, piece[-1:]]), [True] * len(piece) + [False]
            preprocessor.normalizers["observation"].observe_tensors(tf.constant(padded), is_real)
        else:
            preprocessor.observe(lambda name, piece=piece: piece)
    asked = rows if asked is None else np.asarray(asked, rows.dtype)
    return preprocessor.prepare({"observation": tf.constant(asked)}).numpy()


def standard(rows, axis=0):
    return (rows - rows.mean(axis, keepdims=True)) / rows.std(axis, keepdims=True)


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        STEPS + float(NOW),
        STEPS * 1e-3 - NOW,
        STEPS * 1e-8 + 47.3,
        STEPS * 1e-9 + 1,
        (STEPS + NOW).astype(np.int32),
        (STEPS + NOW).astype(np.uint64),
        STEPS + NOW * 10**9,
    ],
)
def test_small_steps_are_standardised_as_without_the_offset(rows, in_graph):
    pieces = 1 if rows[0, 1] < 10 else 4  # near 0, one row alone shows no need for an origin
    np.testing.assert_allclose(seen(rows, None, in_graph, pieces), standard(STEPS), atol=1e-3)


def test_ordinary_values_reach_the_networks_as_they_would_in_float32():
    rows = np.random.default_rng(0).normal([0, 50, 1, 7], [1, 5, 0, 0], (50, 4)).astype(np.float32)
    clipped = seen(rows, lossless=False)
    np.testing.assert_array_equal(seen(rows), clipped)
    np.testing.assert_array_equal(seen(rows.astype(float)), clipped)


def test_rounding_noise_on_a_constant_is_not_magnified():
    assert np.abs(seen(1e6 + np.spacing(1e6) * STEPS[:, 1:])).max() < 1e-6


def test_rare_values_keep_their_order_and_stay_small():
    rows, asked = np.float32([[-0.5], [0.5]]), np.c_[[-50, 2, 5, 25, 50, 3e38]]
    expected = [-10 - np.log(91), 4, 10, 10 + np.log(41), 10 + np.log(91), 10 + np.log(1e12)]
    np.testing.assert_allclose(seen(rows, asked)[:, 0], expected, 1e-6)
    assert seen(rows, asked, lossless=False)[:, 0].tolist() == [-10, 4, 10, 10, 10, 10]


@pytest.mark.parametrize("in_graph", [False, True])
@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [
        (3, 101_000, np.float32),
        (1e-4, 1.013, np.float32),
        (1e-9, 0, np.float32),
        (1, NOW, np.float64),
        (1, 0, np.uint16),
    ],
)
def test_an_image_is_standardised_by_channel(unit, offset, dtype, in_graph):
    levels = np.random.default_rng(0).integers(100, size=(4, 5, 6, 2)) * [1, 3]
    found = seen((levels * unit + offset).astype(dtype), None, in_graph, pieces=2)
    np.testing.assert_allclose(found, standard(levels, (0, 1, 2)), atol=1e-3)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_channel_of_about_unit_size_passes_unchanged(in_graph):
    images = np.zeros((4, 4, 6, 6), np.float32)  # channels first; the third stays flat
    images[2:, 0, 1, 1], images[:, 1, 0], images[:, 2], images[:, 3, 0] = 1, -2, 0.5, 900
    images[3, 0, 1, 1] = 0.01  # a dark picture, after a bright one
    found = seen(images, None, in_graph, pieces=4)
    np.testing.assert_array_equal(found[:, :3], images[:, :3])
    np.testing.assert_allclose(found[:, 3], standard(images[:, 3], (0, 1, 2)), atol=1e-5)


def test_float64_pictures_are_stored_as_float32():
    env = Sampled(spaces.Box(0, 1, (5, 5, 1), np.float64))
    assert stored(collect("TD3", env, 2), "observation").dtype == np.float32


@pytest.fixture(scope="module", params=[np.float64, np.int64])
def far(request):
    agent, env = tiny("TD3"), Offset(NOW, request.param)
    fit(agent, env, 16)
    return agent, env.rows


def test_an_agent_acts_on_small_steps_in_every_way(far, tmp_path):
    (agent, rows), near = far, tiny("TD3")
    fit(near, Offset(0, np.float32), 16)
    expected = near.predict(STEPS)
    assert np.diff(np.sort(expected, 0), axis=0).min() > 1e-3
    for found in (
        [agent.act(row) for row in rows],
        agent.predict(rows.tolist()),
        agent(rows),
        reloaded(agent, tmp_path).predict(rows),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("file", ["policy", "policy.onnx", "policy.tflite"])
def test_an_export_sees_small_steps(far, file, tmp_path):
    agent, rows = far
    rows = np.concatenate([rows, rows + rows.dtype.type(0.37), -rows, 0 * rows])
    found = runtime(agent, tmp_path / file)({"observation": rows})["action"]
    np.testing.assert_allclose(found, agent.predict(rows), atol=1e-5)


def test_hiro_pursues_the_same_goals_at_any_offset():
    agents = [tiny("HIRO", goal_range=30.0, goal_steps=2) for _ in range(2)]
    for agent, offset in zip(agents, (0, NOW), strict=True):
        fit(agent, Offset(offset), 14)
    np.testing.assert_allclose(*(flat(agent.manager) for agent in agents), atol=1e-3)
    learned = [stored(agent, "action")[9:] for agent in agents]  # once there are statistics
    np.testing.assert_allclose(*learned, atol=1e-3)


def test_curiosity_is_the_same_at_any_offset():
    agents = [collect("TD3", Offset(offset), 8, curiosity=RND()) for offset in (0, NOW)]
    for agent in agents:
        agent.update_statistics(agent.replay.latest(8))
    assert np.ptp(stored(agents[0], "bonus")) > 0
    np.testing.assert_allclose(*(stored(agent, "bonus") for agent in agents), 1e-3)


def test_hindsight_keeps_the_goals_exact():
    class Goals(Offset):
        def __init__(self):
            super().__init__(NOW)
            keys = "achieved_goal", "desired_goal"
            self.observation_space = spaces.Dict(dict.fromkeys(keys, self.observation_space))

        def observe(self):
            return {"achieved_goal": super().observe(), "desired_goal": self.rows[0] + 1}

        def compute_reward(self, achieved, goal, info):
            return -np.abs(achieved - goal).sum(-1)

    agent = collect("TD3", Goals(), 20, hindsight=True, n_step=1)
    agent.update_statistics(agent.replay.latest(20))
    batch = agent.replay.sample(64)
    gaps = batch["next_observation/achieved_goal"] - batch["observation/desired_goal"]
    relabelled = batch["relabelled"] > 0
    np.testing.assert_array_equal(batch["reward"][relabelled], -np.abs(gaps[relabelled]).sum(1))
    assert set(np.abs(gaps[relabelled, 0])) == {0, 10, 20, 30}
    assert np.ptp(prepared(agent, batch).observation["desired_goal"][:, 0]) > 2


def test_a_team_with_a_state_and_a_history_is_the_same_at_any_offset(tmp_path):
    class Watched(Pair):
        def state(self):
            return self.envs["agent_0"].rows[self.envs["agent_0"].t % 4]

    teams = [tiny("MADDPG", parts=[parts.History()], use_state=True) for _ in range(2)]
    for team, offset in zip(teams, (0, NOW), strict=True):
        fit(team, Watched(lambda offset=offset: Offset(offset)), 16)
    assert set(stored(teams[1], STATE)[:, 0] - NOW) == {0, 10, 20, 30}
    near, far = (dict.fromkeys(teams[0].task.agents, Offset(x).rows) for x in (0, NOW))
    states = [team.initial_state(4) for team in teams]
    served = runtime(teams[1], tmp_path / "team.tflite")
    for _ in range(2):
        exported = served(far | {"state": states[1]})
        expected, states[0] = teams[0].act(near, states[0])
        found, states[1] = teams[1].act(far, states[1])
        np.testing.assert_allclose(found["agent_0"], expected["agent_0"], atol=1e-3)
        np.testing.assert_allclose(exported["action_agent_0"], found["agent_0"], atol=1e-5)
        np.testing.assert_allclose(exported["next_state"], states[1], atol=1e-5)


def test_the_nearest_neighbour_is_found_far_from_zero():
    envs = {f"agent_{i}": Offset(NOW) for i in range(3)}
    for env, place in zip(envs.values(), (0, 20, 3), strict=True):
        env.rows[:] = NOW + place
    near = parts.Neighbours(count=1, position=(0,))
    team = collect("MADDPG", Apart(envs), 2, parts=[near, parts.NeighbourCritic()])
    view = {name: tf.constant(stored(team, name)) for name in team.task.view_columns}
    assert near.note(team.sites()[0], view)[0, :, 0].numpy().tolist() == [2, 2, 0]


class Rising(TensorEnv):
    """Counts up in steps of 100 from `first`."""

    action_space, max_episode_steps = spaces.Discrete(2), 5

    def __init__(self, first, space):
        self.first, self.observation_space = first, space

    def reset(self, n, seed):
        return tf.fill([n, 1], tf.constant(self.first, tf.int64))

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        return state + 100, tf.cast(action, tf.float32), state[:, 0] < 0


def test_a_tensor_env_keeps_small_steps():
    agent = tiny("DQN", jit_compile=True)
    fit(agent, Rising(1000 * NOW, spaces.Box(0, np.inf, (1,), np.float64)), 12)
    assert (stored(agent, "observation")[:3, 0] - 1000 * NOW).tolist() == [0, 100, 200]
    np.testing.assert_allclose(np.std(prepared(agent).observation), 1, atol=0.1)


def test_a_tensor_envs_value_that_would_wrap_is_refused():
    agent, env = tiny("DQN", jit_compile=True), Rising(0, spaces.Box(0, 255, (1,), np.uint8))
    with pytest.raises(ValueError, match="`observation`.*300 becomes 44"):
        fit(agent, env, 12)
    assert stored(agent, "next_observation")[:, 0].tolist() == [100, 200]
    with pytest.raises(ValueError, match="`observation`.*300 becomes 44"):
        kerasrl.evaluate("random", env, 1)


def test_the_setting_that_earlier_agents_have_rounds_first():
    agent, env = tiny("TD3", lossless_observations=False), Offset(NOW)
    fit(agent, env, 12)
    np.testing.assert_array_equal(agent.predict(env.rows), agent.predict(np.float32(env.rows)))
    assert len(np.unique(agent.predict(env.rows))) == 1


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_narrow_range_of_actions_far_from_zero_can_be_chosen_from(dtype):
    actions = Actions(spaces.Box(NOW, NOW + 60, (1,), dtype))
    flat_actions = np.float32([[-1], [-0.5], [0], [1]])
    (chosen,) = actions.decode(tf.constant(flat_actions))
    assert (chosen.numpy().ravel() - NOW).tolist() == [0, 15, 30, 60]
    np.testing.assert_array_equal(actions.encode(chosen.numpy()), flat_actions)
    env = Sampled(spaces.Box(-1, 1, (2,)))
    env.action_space = actions.space
    played = [tiny("SAC", env).act(np.zeros((64, 2)), deterministic=False)]
    assert len(np.unique(played)) > 10
