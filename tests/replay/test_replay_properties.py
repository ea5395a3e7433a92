"""Replay, n-step returns, the sum tree, minibatches and GAE against plain reference code."""

import itertools
from unittest import mock

import numpy as np
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl import ops
from kerasrl.replay import Replay, Rollout, storage
from kerasrl.replay.priorities import SumTree
from kerasrl.spaces.task import Task
from tests.toys.spaces import box

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
VECTORS = Task(box(), box(), None).row_columns
IMAGES = Task(spaces.Box(0, 255, (2, 5, 5), np.uint8), box(), None).row_columns
ENDINGS = st.sampled_from([None] * 4 + ["terminated", "truncated"])
STEPS = st.lists(st.tuples(st.integers(0, 2), st.integers(-5, 5), ENDINGS), min_size=1, max_size=40)


def play(steps):
    """Rows from three copies that step in any order. A row's observation is its number."""
    episodes, fresh, rows = [0, 1, 2], itertools.count(3), []
    for number, (copy, reward, ending) in enumerate(steps):
        row = {"observation": number, "next_observation": number + 100, "action": -number}
        row |= {"reward": reward, "episode": episodes[copy]}
        rows.append(row | {flag: ending == flag for flag in ("terminated", "truncated")})
        if ending:
            episodes[copy] = next(fresh)
    return rows


def fill(store, rows, chunk):
    for start in range(0, len(rows), chunk):
        part = rows[start : start + chunk]
        store.add(
            {
                name: np.stack([np.full(column.shape, row[name], column.dtype) for row in part])
                for name, column in store.columns.items()
            }
        )
    return store


def numbers(array):
    return array.reshape(len(array), -1)[:, 0].tolist()


@seeded
@given(
    steps=STEPS,
    capacity=st.integers(1, 45),
    chunk=st.integers(1, 12),
    n_step=st.integers(1, 5),
    columns=st.sampled_from([VECTORS, IMAGES]),
    prioritized=st.booleans(),
    saved_at=st.integers(0, 40),
)
def test_samples_are_the_n_step_windows_of_the_newest_rows(
    steps, capacity, chunk, n_step, columns, prioritized, saved_at
):
    def new():
        return Replay(columns, capacity, gamma=0.5, n_step=n_step, prioritized=prioritized, seed=0)

    rows, replay = play(steps), new()
    replay.set_state(fill(new(), rows[:saved_at], chunk).get_state())
    fill(replay, rows[saved_at:], chunk)
    expected = set()
    for row in rows[-capacity:]:
        window = [r for r in rows[row["observation"] :] if r["episode"] == row["episode"]][:n_step]
        reward = sum(r["reward"] * 0.5**i for i, r in enumerate(window))
        discount = 0 if window[-1]["terminated"] else 0.5 ** len(window)
        end = window[-1]["next_observation"]
        expected.add((row["observation"], row["action"], reward, discount, end))
    batch = replay.sample(1000)
    names = ("observation", "action", "reward", "discount", "next_observation")
    assert len(replay) == len(expected)
    assert set(zip(*(numbers(batch[name]) for name in names), strict=True)) == expected


@seeded
@given(steps=STEPS, capacity=st.integers(1, 45), chunk=st.integers(1, 30))
def test_rows_are_linked_in_bulk_as_they_are_one_by_one(steps, capacity, chunk):
    states = []
    for few in 0, 100:
        with mock.patch.object(storage, "_FEW_ROWS", few):
            store = fill(storage.Storage(IMAGES, capacity), play(steps), chunk)
        slots = store.latest(capacity)
        states.append([store.get_state(), store.rewind(slots, 5), store.read("observation", slots)])
    np.testing.assert_equal(*states)


@seeded
@given(size=st.sampled_from([1, 2, 31, 32, 33, 1025, 65_537, 2_100_000]), data=st.data())
def test_the_sum_tree_draws_in_proportion(size, data):
    tree, values = SumTree(size), {}
    changes = st.dictionaries(st.integers(0, size - 1), st.integers(0, 100), min_size=1)
    for change in [*data.draw(st.lists(changes, max_size=4)), {size // 2: 1}]:
        tree.set(np.array(list(change)), np.array(list(change.values()), float))
        values |= change
    drawn = tree.draw(10_000, np.random.default_rng(0))
    assert all(values[slot] for slot in np.unique(drawn))
    for slot, value in values.items():
        assert abs(np.mean(drawn == slot) - value / sum(values.values())) < 0.02


@seeded
@given(st.lists(st.just(0.0) | st.floats(1e-12, 1e12), min_size=1, max_size=100).filter(any))
def test_rounding_never_leads_the_sum_tree_to_an_empty_slot(values):
    tree = SumTree(len(values))
    tree.set(np.arange(len(values)), values)
    extremes = mock.Mock(random=lambda shape: np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * (1 - 2**-53))
    assert all(values[slot] > 0 for slot in tree.draw(4, extremes))


@seeded
@given(steps=STEPS, chunk=st.integers(1, 12), gae_lambda=st.sampled_from([0.0, 0.5, 0.95, 1.0]))
def test_the_advantages_of_an_interleaved_rollout_are_the_textbook_sums(steps, chunk, gae_lambda):
    def annotate(columns):
        value, next_value = (np.sin(columns[k][:, 0]) for k in ("observation", "next_observation"))
        parts = columns["reward"], columns["discount"], value, next_value, columns["continues"]
        return {"advantage": ops.gae(*map(tf.constant, parts), gae_lambda).numpy()}

    def error(row):
        ahead = 0 if row["terminated"] else 0.9 * np.sin(row["next_observation"])
        return row["reward"] + ahead - np.sin(row["observation"])

    rows = play(steps)
    found = fill(Rollout(VECTORS, annotate, gamma=0.9), rows, chunk).annotated()
    expected = []
    for number, row in enumerate(rows):
        rest = [later for later in rows[number:] if later["episode"] == row["episode"]]
        expected.append(sum((0.9 * gae_lambda) ** i * error(r) for i, r in enumerate(rest)))
    order = np.argsort(numbers(found["observation"]))
    np.testing.assert_allclose(found["advantage"][order], expected, atol=1e-4)


@seeded
@given(size=st.integers(1, 130), batch_size=st.integers(1, 70), epochs=st.integers(1, 3))
def test_minibatches_hold_each_row_once_an_epoch_and_are_even(size, batch_size, epochs):
    rows, weights = Rollout(VECTORS, dict, gamma=0.9, seed=0).shuffled(size, batch_size, epochs)
    for epoch, weight in zip(np.split(rows, epochs), np.split(weights, epochs), strict=True):
        assert sorted(epoch[weight > 0]) == list(range(size))
    np.testing.assert_allclose(weights.mean(1), 1, rtol=1e-5)
    assert np.ptp((weights > 0).sum(1)) <= 1
