"""Bounds, empty parts, flags, and what users pass to an agent."""

import warnings

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.data import Episodes
from kerasrl.networks.normalizer import Normalizer
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.spaces.actions import Actions
from tests.files import assert_same, batch_of, reloaded
from tests.tiny import fit, output_only, tiny
from tests.toys.envs import Sampled
from tests.toys.spaces import box, vector
from tests.toys.teams import Apart

LOW, HIGH = np.float32([10, -np.inf, -5, 2]), np.float32([np.inf, -20, np.inf, 4])


def test_a_new_policy_starts_inside_a_lone_bound():
    env = Sampled(does=spaces.Box(LOW, HIGH))
    agent, team = tiny("PPO", env), tiny("IPPO", Apart({"a_0": env, "a_1": env}))
    for action in (agent.act(np.zeros(2)), team.act({"a_1": np.zeros(2)})["a_1"]):
        np.testing.assert_allclose(action, [11, -21, 0, 3], atol=1e-6)
    output_only(agent.actor, [12, -30, -9, 0.5])  # stored weights mean what they always did
    assert agent.act(np.zeros(2)).tolist() == [12, -30, -5, 3.5]


def test_random_integers_are_equally_likely():
    parts = spaces.Box(np.array([-1, 0, 4]), np.array([1, 4, 4]), dtype=np.int8), vector(1)
    actions = Actions(spaces.Tuple(parts))
    flat = actions.uniform([20_000], None, [0, 1])
    whole, real = (leaf.numpy() for leaf in actions.decode(flat))
    for column, count in zip(whole.T, (3, 5, 1), strict=True):
        shares = np.unique(column, return_counts=True)[1] / len(column)
        np.testing.assert_allclose(shares, [1 / count] * count, atol=0.012)
    assert np.abs(flat).max() <= 1 and np.mean(np.abs(real) > 0.9) == pytest.approx(0.1, abs=0.01)


def test_empty_parts_add_nothing(tmp_path):
    empty = {
        "rows": box(shape=(0, 3)),
        "codes": spaces.MultiDiscrete([]),
        "picture": box(shape=(0, 5, 5)),
    }
    env = Sampled(
        spaces.Dict(empty | {"x": vector(2)}), spaces.Dict(empty | {"x": spaces.Discrete(2)})
    )
    agent, plain = tiny("PPO"), tiny("PPO", Sampled(does=spaces.Discrete(2)))
    fit(agent, env, 16)
    assert [w.shape for w in agent.actor.weights] == [w.shape for w in plain.actor.weights]
    seen = batch_of(env.observation_space)
    assert reloaded(agent, tmp_path).act(seen)["rows"].shape == (3, 0, 3)
    assert agent.actions.encode(agent.act(seen)).shape == (3, 2)
    with pytest.raises(ValueError, match="is empty"):
        tiny("PPO", Sampled(spaces.Dict(empty)))


@pytest.mark.parametrize(
    ("space", "lossy", "exact"),
    [
        (spaces.Discrete(3), 0.5, 2.0),
        (spaces.Discrete(3, dtype=np.int8), np.array(257), np.array(1)),
        (spaces.Box(0, 255, (2,), np.uint8), [0.5, 1], [3.0, 1]),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([-1, 1]), np.array([255, 1])),
        (spaces.MultiBinary(2), np.float32([0.9, 0]), [True, False]),
    ],
)
def test_a_cast_that_changes_an_observation_is_refused(space, lossy, exact):
    agent = tiny("PPO", Sampled(space))
    for call in (agent.act, lambda seen: agent(np.array([seen]))):
        with pytest.raises(ValueError, match="`observation` holds .* read as"):
            call(lossy)
        with warnings.catch_warnings(action="error", category=UserWarning):
            call(exact)


def test_a_call_on_one_observation_points_to_act():
    agent = tiny("PPO", Sampled(spaces.Dict(a=box(shape=(2, 3)))))
    with pytest.raises(ValueError, match="`observation/a` must have shape.*`agent.act`"):
        agent({"a": np.zeros((2, 3), np.float32)})
    seen = batch_of(agent.task.observation_space)
    assert_same(agent(seen), agent.act(seen))


def test_an_arrow_table_is_read_by_column_name():
    x, y = np.random.default_rng(0).normal(size=(2, 8))
    rows = kerasrl.envs.LabelledRows(pa.table({"x": x, "y": y, "label": [0, 1] * 4}), "label")
    agent, shuffled = tiny("TD3", rows), pa.table({"note": ["a"] * 8, "Y": y, "x": x})
    for table in (shuffled, shuffled.to_batches()[0]):
        assert_same(agent.predict(table), agent.predict(np.stack([x, y], 1)))
    with pytest.raises(ValueError, match="no column 'y'"):
        agent.predict(shuffled.drop_columns("Y"))


@pytest.mark.parametrize(("ours", "theirs"), [(np.int32, np.int64), (np.int64, np.int8)])
def test_choices_of_another_integer_type_are_the_same(ours, theirs):
    first, second = (spaces.Discrete(3, dtype=dtype) for dtype in (ours, theirs))
    agent, steps = tiny("DQN", Sampled(first, first)), np.array([0, 1, 2], theirs)
    given = {"observation_space": second, "action_space": second}
    assert agent.fill_replay(Episodes(steps, steps, np.ones(3), [0, 0, 1], **given)) == 3
    env = Sampled(second, second)
    agent.evaluate(env, 1)
    assert {action.dtype.type for action in env.actions} == {theirs}
    with agent.open(env) as copies:
        assert copies.reset(0)["observation"].dtype == ours
    with pytest.raises(ValueError, match="built for the action space"):
        agent.evaluate(Sampled(second, spaces.Discrete(4, dtype=theirs)), 1)


def seen_after(batches, row):
    preprocessor = Preprocessor(vector(len(row)), normalize=True)
    for rows in batches:
        preprocessor.observe(lambda name, rows=rows: np.float32(rows))
    return preprocessor.prepare({"observation": tf.constant([row], tf.float32)}).numpy()[0].tolist()


def test_flags_pass_unchanged_even_if_constant_at_first():
    batches = [[[1, 0, 1]] * 3, [[0, 1, 1], [1, 0, 1]], [[1, 1, 1]]]
    for count in (1, 2, 3):
        assert seen_after(batches[:count], [1, 1, 1]) == [1, 1, 1]
        assert seen_after(batches[:count], [0, 0, 0]) == [0, 0, 0]


@pytest.mark.parametrize("values", [[0, 1, 4, 1], [0.5, 0, 1, 1], [-1, 1, 1, 0]])
def test_one_other_value_ends_a_flag_for_good(values):
    expected = (1 - np.mean(values)) / np.std(values)
    assert seen_after(np.reshape(values, (4, 1, 1)), [1]) == pytest.approx([expected], rel=1e-5)


def test_rewards_and_stored_statistics_of_zeros_and_ones_stay_standardised():
    plain, loaded = Normalizer(()), Normalizer((), keeps_flags=True)
    plain.observe(np.float32([0, 1]))
    loaded.set_weights(plain.get_weights())
    for normalizer in (plain, loaded):
        normalizer.observe(np.float32([0, 1]))
        assert (normalizer.shift.numpy(), normalizer.scale.numpy()) == (0.5, 2)
