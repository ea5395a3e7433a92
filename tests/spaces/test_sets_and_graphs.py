"""Sequence and Graph observations: padded and masked."""

import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from benchmarks import games
from benchmarks.game_envs import Dearest, Neighbours
from kerasrl.callbacks import Checkpoint
from kerasrl.options import RND, Recurrent
from tests.files import runtime
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit

POINT = spaces.Box(-9, 9, (2,))
SET, GRAPH = spaces.Sequence(POINT, stack=True), spaces.Graph(POINT, spaces.Discrete(3, start=2))
MIXED = spaces.Dict(
    own=POINT,
    mask=spaces.MultiBinary(3),  # named as a part of a padded Sequence is
    words=spaces.Sequence(spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)])),
    map=GRAPH,
    bare=spaces.Graph(spaces.Discrete(2), None),
)
RNG = np.random.default_rng(0)


def points(count):
    return RNG.normal(size=(count, 2)).astype(np.float32)


def chain(count):
    links = np.array([[n, n + 1] for n in range(count - 1)])
    if count < 2:
        return spaces.GraphInstance(points(count), None, None)
    return spaces.GraphInstance(points(count), RNG.integers(2, 5, count - 1), links)


class Showing(gym.Env):
    """Shows these observations in turn, from one that follows from the seed."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, space, shown):
        self.observation_space, self.shown = space, shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.integers(len(self.shown))
        return self.shown[self.at], {}

    def step(self, action):
        self.at += 1
        is_over = self.at >= len(self.shown)
        return self.shown[self.at % len(self.shown)], float(action[0]), is_over, False, {}


SHOWN = [
    {
        "own": points(1)[0],
        "mask": np.ones(3, np.int8),
        "words": ((3, np.array([0, 1], np.int8)),) * n,
        "map": chain(n),
        "bare": spaces.GraphInstance(np.ones(n + 1, np.int64), None, None),
    }
    for n in range(5)
]


def features(space, observation, **settings):
    agent = busy("TD3", Showing(space, [observation]), **settings)
    view = agent.task.read_view(observation, None)[0]
    return agent.actor.encode(agent.observe(tf.nest.map_structure(tf.constant, view))[0]).numpy()


@pytest.mark.parametrize("settings", [{}, {"ordered_items": False}])
def test_padding_changes_nothing_size_does_and_so_does_order_except_in_a_set(settings):
    items, read = points(5), functools.partial(features, SET, **settings)
    found = read(items)
    for order in ([4, 3, 2, 1, 0], [0, 1, 3, 2, 4]):
        change = abs(read(items[order]) - found).max()
        assert change < 1e-5 if settings else change > 1e-3
    np.testing.assert_allclose(read(items, max_items=5), found, atol=1e-5)
    assert abs(read(np.tile(items, (2, 1))) - found).max() > 0.1
    assert not read(items[:0]).any()


def test_a_saved_agent_takes_other_limits(tmp_path):
    agent = busy("TD3", Showing(MIXED, SHOWN), max_items=5)
    agent.save(tmp_path / "agent.keras")
    loaded = kerasrl.load(tmp_path / "agent.keras", max_items=40, max_edges=50)
    np.testing.assert_allclose(loaded.act(SHOWN[4]), agent.act(SHOWN[4]), atol=1e-5)
    larger = SHOWN[4] | {"map": chain(40), "words": SHOWN[4]["words"] * 10}
    found = loaded.evaluate(Showing(MIXED, [larger]), 1)["return"]
    assert found == pytest.approx(loaded.act(larger)[0], abs=1e-5)


def test_a_graphs_labels_and_padding_change_nothing_but_its_links_do():
    (nodes, edges, links), order = chain(6), RNG.permutation(6)
    found = features(GRAPH, (nodes, edges, links))
    relabelled = nodes[np.argsort(order)], edges[::-1], order[links][::-1]
    np.testing.assert_allclose(features(GRAPH, relabelled), found, atol=1e-5)
    tight = features(GRAPH, (nodes, edges, links), max_items=6, max_edges=5)
    np.testing.assert_allclose(tight, found, atol=1e-5)
    for other in (order[links], links[:, ::-1]):
        assert abs(features(GRAPH, (nodes, edges, other)) - found).max() > 0.01


def test_a_large_graph_is_read_as_a_small_one_is():
    graphs = [chain(6), chain(1), (points(3), [2, 3, 4], [[0, 1], [0, 1], [2, 2]])]
    found = []
    for limit in (6, 40):
        agent = busy("TD3", Showing(GRAPH, graphs), max_items=limit)
        batch = tf.nest.map_structure(lambda *x: np.stack(x), *map(agent.task.pad, graphs))
        with tf.GradientTape() as tape:
            actions = agent.actor.encode(agent.observe(agent.task.view_of_tensors(batch, None))[0])
        found.append([actions, *tape.gradient(actions, agent.actor.encoder.trainable_weights)])
    for small, large in zip(*found, strict=True):
        np.testing.assert_allclose(large, small, atol=1e-4)


def test_a_limit_that_memory_cannot_hold_is_refused():
    with pytest.raises(MemoryError, match="Lower `max_items`"):
        busy("TD3", Showing(GRAPH, [chain(2)]), max_items=2**16, batch_size=2**14)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("limit", [6, 40])
def test_other_runtimes_take_them(limit, suffix, tmp_path):
    space, shown = spaces.Dict(a=SET, b=GRAPH), [{"a": points(n), "b": chain(n)} for n in (3, 5)]
    agent = busy("TD3", Showing(space, shown), max_items=limit)
    batch = tf.nest.map_structure(lambda *x: np.stack(x), *map(agent.task.pad, shown))
    inputs = {"_".join(["observation", *at]): x for at, x in keras.tree.flatten_with_path(batch)}
    found = runtime(agent, tmp_path / f"policy.{suffix}")(inputs)["action"]
    np.testing.assert_allclose(found, [agent.act(each) for each in shown], atol=1e-5)


def test_padding_stays_out_of_the_statistics():
    agent = busy("TD3")
    fit(agent, Showing(SET, [np.float32([[5, 1], [7, 1]])]), 12)
    assert agent.preprocessor.normalizers["observation/items"].shift.numpy().tolist() == [6, 0]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (SET, points(33), "has 33 items, but this agent takes at most 32.*max_items=33"),
        (GRAPH, chain(33), "has 33 nodes"),
        (GRAPH, (points(2), np.full(129, 2), np.zeros((129, 2), int)), "max_edges=129"),
        (GRAPH, (points(2), [2], [[0, 2]]), "between nodes 0 to 1"),
        (GRAPH, (points(2), [5], [[0, 1]]), "outside its space"),
        (GRAPH, (points(4), [2, 2, 2], [[0, 0, 0], [1, 2, 3]]), r"shape \(2, 3\); transpose"),
        (GRAPH, (points(4), [2, 2], [0, 0, 1, 2]), "a row for each edge"),
        (GRAPH, (points(2), [2], [[0, 0.5]]), "between nodes 0 to 1"),
        (GRAPH, (points(2), [2], None), "each edge needs one link"),
        (SET, np.ones((3, 1)), "have shape"),
        (spaces.Sequence(SET), (), "cannot itself vary"),
    ],
)
def test_what_does_not_fit_is_refused_and_never_cut(space, observation, message):
    with pytest.raises(ValueError, match=message):
        fit(busy("TD3", run_eagerly=True), Showing(space, [observation]), 3)
    with pytest.raises(ValueError, match=message):
        busy("TD3", Showing(space, [observation])).act(observation)


def test_a_users_encoder_gets_the_mask():
    class Count(keras.Layer):
        def call(self, inputs):
            return keras.ops.sum(inputs["mask"], 1, keepdims=True)

    assert features(SET, points(3), encoder=Count()).tolist() == [[3]]


CASES = {
    "SAC": ("SAC", {}),
    "PPO with a memory": ("PPO", {"recurrent": Recurrent(units=4, length=2, burn_in=1)}),
    "TD3 with curiosity and XLA": ("TD3", {"curiosity": RND(), "jit_compile": True}),
}


@pytest.mark.parametrize("case", slow_except(CASES, ["SAC"]))
def test_checkpoints_files_and_exports_carry_them(case, tmp_path):
    (name, settings), env = CASES[case], Showing(MIXED, SHOWN)
    whole, resumed = (busy(name, max_items=6, **settings) for _ in range(2))
    fit(whole, env, STEPS, Checkpoint(tmp_path, 26))
    max(tmp_path.glob("*.zip")).unlink()
    fit(resumed, env, STEPS, Checkpoint(tmp_path))
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())
    whole.save(tmp_path / "agent.keras")
    whole.export(tmp_path / "policy")
    expected = kerasrl.evaluate(whole, env, 4).returns
    for path in ("agent.keras", "policy"):
        found = kerasrl.evaluate(tmp_path / path, env, 4).returns
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("vector", [gym.vector.SyncVectorEnv, kerasrl.envs.in_subprocesses])
def test_vector_envs_give_what_plain_ones_do(vector):
    def make():
        return Neighbours(range(3, 6))

    env = vector([make] * 2) if vector is gym.vector.SyncVectorEnv else vector(make, 2)
    agent = busy("DQN", make, max_items=6)
    found = [kerasrl.evaluate(agent, each, 12).returns for each in (env, make)]
    env.close()
    np.testing.assert_equal(*found)


def test_a_function_is_given_the_envs_own_form():
    def dearest(items):
        return max(items, key=lambda item: item["price"])["kind"]

    def linked(graph):
        return int((graph.nodes[graph.edge_links].sum(1) == 2).any())

    assert kerasrl.evaluate(dearest, Dearest([50]), 5).mean == 1
    assert kerasrl.evaluate(linked, Neighbours([5]), 9).mean == 1


@pytest.mark.long_run
@pytest.mark.parametrize("case", ["set", "queue", "graph"])
def test_a_task_stays_solved_at_sizes_never_seen(case):
    function, *arguments = games.CASES[case]
    assert min(function(*arguments, seed=0).values()) > 0.9
