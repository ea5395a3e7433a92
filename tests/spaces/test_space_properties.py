"""Random nested spaces, against Gymnasium's own checks and flattening."""

import json

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given, settings
from hypothesis import strategies as st

from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.spaces.task import Task

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
SHAPES = st.sampled_from([(1,), (3,), (2, 2)])


@st.composite
def grids(draw, shape, low, high):
    size = int(np.prod(shape))
    return np.reshape(draw(st.lists(st.integers(low, high), min_size=size, max_size=size)), shape)


@st.composite
def boxes(draw):
    shape = draw(SHAPES | st.just(()))
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int32, np.uint8]))
    low = draw(grids(shape, 0 if dtype == np.uint8 else -50, 50))
    high = low + draw(grids(shape, 0, 100))
    unit = 0.1 if np.dtype(dtype).kind == "f" else 1
    return spaces.Box(np.array(low * unit, dtype), np.array(high * unit, dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(SHAPES)
    return spaces.MultiDiscrete(draw(grids(shape, 1, 4)), start=draw(grids(shape, -3, 3)))


SPACES = st.recursive(
    boxes()
    | multi_discretes()
    | st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3))
    | st.builds(spaces.MultiBinary, SHAPES),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("cab"), parts, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def samples(space):
    """Three values as a batch, and one by one."""
    batched = batch_space(space, 3)
    batched.seed(0)
    batch = batched.sample()
    return batch, list(iterate(batched, batch))


def env_actions(task, flat):
    leaves = [leaf.numpy() for leaf in task.actions.decode(tf.constant(flat, tf.float32))]
    return [task.nest_action([leaf[row, ...] for leaf in leaves]) for row in range(len(flat))]


@seeded
@given(SPACES)
def test_any_output_decodes_to_an_action_in_the_space(space):
    task = Task(space, space, None)
    noise = np.random.default_rng(0).normal(size=(3, task.actions.size))
    for action in env_actions(task, np.concatenate([noise, np.sign(noise), 1e6 * noise])):
        assert action in space


@seeded
@given(SPACES)
def test_decoding_undoes_encoding(space):
    task, (batch, singles) = Task(space, space, None), samples(space)
    flat = task.actions.encode(batch)
    assert np.abs(flat).max() <= 1 + 1e-5
    for found, expected in zip(env_actions(task, flat), singles, strict=True):
        np.testing.assert_allclose(
            spaces.flatten(space, found), spaces.flatten(space, expected), atol=1e-5
        )


@seeded
@given(SPACES)
def test_networks_see_what_gymnasium_flattens(space):
    task, (batch, singles) = Task(space, space, None), samples(space)
    view, batched = task.read_view(batch, None)
    seen = Preprocessor(space, normalize=False).prepare(
        {k: tf.constant(v) for k, v in view.items()}
    )
    found = np.hstack([np.reshape(leaf, (3, -1)) for leaf in keras.tree.flatten(seen)])
    assert batched and not task.read_view(singles[0], None)[1]
    np.testing.assert_allclose(found, [spaces.flatten(space, x) for x in singles], atol=1e-6)


@seeded
@given(SPACES, SPACES)
def test_spaces_survive_json(observation_space, action_space):
    text = json.dumps(Task(observation_space, action_space, None).to_json())
    task = Task.from_json(json.loads(text))
    assert (task.observation_space, task.action_space) == (observation_space, action_space)
