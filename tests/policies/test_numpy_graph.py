"""The NumPy form of a traced function gives TensorFlow's numbers, or declines."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import threadpoolctl
from gymnasium import spaces

from kerasrl.policies.numpy_graph import NumpyGraph, Unsupported
from kerasrl.spaces.padding import padded
from tests.cases import NAMES
from tests.tiny import fit, output_only, tiny
from tests.toys.envs import Counter, Drift
from tests.toys.spaces import box

X = np.random.default_rng(0).normal(scale=2, size=(2, 6)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(6, 3)).astype(np.float32)

FUNCTIONS = {
    "arithmetic": lambda x: (-x + 1) * x / (2 + tf.square(x)) - tf.abs(x),
    "roots and logs": lambda x: tf.sqrt(tf.exp(x)) + tf.math.rsqrt(x * x) + tf.math.log(x * x),
    "activations": lambda x: tf.stack(
        [f(x) for f in (tf.nn.relu, tf.nn.elu, tf.tanh, tf.sigmoid, tf.nn.softplus, tf.nn.softmax)]
    ),
    "extremes": lambda x: tf.sigmoid(100 * x) + tf.nn.softmax(100 * x) + tf.nn.softplus(100 * x),
    "rounding": lambda x: tf.round(tf.sign(x) * 2.5) + tf.round(x),
    "clipping": lambda x: tf.clip_by_value(x, -1.0, 0.5),
    "logic": lambda x: tf.where((x > 0) & ~(x > 2) | (x < -2), x, 9.0),
    "any": lambda x: tf.reduce_any(x > 2, -1, keepdims=True),
    "reductions": lambda x: tf.reduce_sum(x, 0) + tf.reduce_mean(x) * tf.reduce_max(x, [0]),
    "kept axes": lambda x: x - tf.reduce_min(x, -1, keepdims=True),
    "dense": lambda x: tf.nn.bias_add(tf.matmul(x, KERNEL), KERNEL[0]),
    "stacked dense": lambda x: tf.matmul(x, np.stack([KERNEL, -KERNEL])),
    "turned product": lambda x: tf.matmul(x, x[::-1], transpose_b=True),
    "turned stack": lambda x: tf.matmul(tf.stack([x, -x]), x[None, :, :3], transpose_a=True),
    "argmax": lambda x: tf.one_hot(tf.argmax(x, -1), 6) + tf.cast(tf.argmax(x, 0), tf.float32),
    "ties": lambda x: tf.argmax(0 * tf.abs(x), -1),
    "cast": lambda x: tf.cast(x, tf.int32),
    "shapes": lambda x: tf.transpose(tf.reshape(tf.squeeze(x[None], 0), [3, 2, 2]), [2, 0, 1]),
    "split": lambda x: tf.concat(tf.split(x, [1, -1, 2], -1)[::-1] + tf.split(x, 3, 1)[1:], -1),
    "unstack": lambda x: tf.stack(tf.unstack(x, axis=-1)[::2], 1),
    "slices": lambda x: x[..., 1:5:2] + x[-1, None, :2] + x[::-1, -2:],
    "fill": lambda x: tf.fill([2, 6], x[0, 0]) + tf.broadcast_to(x[0], [2, 6]),
}
UNKNOWN = {
    "an unknown op": tf.math.erf,
    "a data-dependent shape": lambda x: tf.boolean_mask(x, x > 0),
    "a computed index": lambda x: x[tf.argmax(x[:, 0])],
    "one-hot with other values": lambda x: tf.one_hot(tf.argmax(x, -1), 6, 2.0, -1.0),
    "one-hot on another axis": lambda x: tf.one_hot(tf.argmax(x, -1), 6, axis=0),
    "a large product": lambda x: tf.matmul(
        tf.broadcast_to(x[0, 0], [300, 300]), tf.ones([300, 300])
    ),
}


def traced(function):
    wrapped = tf.function(lambda inputs: {"y": function(inputs["x"])}, autograph=False)
    return wrapped.get_concrete_function({"x": tf.TensorSpec(X.shape)})


def run(graph, seed=0):
    return graph({"x": X}, np.random.default_rng(seed))["y"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_agree_in_value_shape_and_type(name):
    found, expected = run(NumpyGraph(traced(FUNCTIONS[name]))), FUNCTIONS[name](tf.constant(X))
    np.testing.assert_allclose(found, expected.numpy(), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_it_cannot_do_is_declined(name):
    with pytest.raises(Unsupported):
        NumpyGraph(traced(UNKNOWN[name]))


def test_weights_are_a_copy_that_load_and_refresh_renew():
    scale = tf.Variable([1.0])
    graph = NumpyGraph(traced(lambda x: x * tf.square(scale)))
    graph.refresh()
    scale.assign([2.0])
    np.testing.assert_array_equal(run(graph), X)
    graph.refresh()
    np.testing.assert_array_equal(run(graph), 4 * X)
    graph.load(np.float32([4]))
    np.testing.assert_array_equal(run(graph), 16 * X)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [(tf.random.stateless_normal, 0, 1), (tf.random.stateless_uniform, 0.5, 12**-0.5)],
)
def test_random_ops_draw_from_the_given_generator(draw, mean, deviation):
    graph = NumpyGraph(traced(lambda x: draw([4000], [1, 2])))
    assert (run(graph).mean(), run(graph).std()) == pytest.approx((mean, deviation), abs=0.04)
    assert (run(graph) == run(graph)).all() and (run(graph) != run(graph, seed=1)).any()


def assert_one_by_one_equals_tensorflow(agent):
    observations = X.reshape(4, 3)
    expected = keras.tree.flatten(agent(tf.constant(observations)))
    for row, observation in enumerate(observations):
        for found, leaf in zip(keras.tree.flatten(agent.act(observation)), expected, strict=True):
            np.testing.assert_allclose(found, leaf.numpy()[row], atol=1e-5, strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_default_policies_run_in_numpy_and_agree(name):
    env = Drift()
    env.action_space = spaces.Discrete(5, start=-2)
    if name != "DQN":
        parts = [box(2, 10, (2,)), env.action_space, spaces.MultiDiscrete([2, 3])]
        env.action_space = spaces.Tuple(parts)
    agent = tiny(name, env)
    agent.preprocessor.observe(lambda _: KERNEL)
    for mode in ("best", "explore", "random"):
        assert isinstance(agent.policy.runner(mode, 1), NumpyGraph), mode
    assert_one_by_one_equals_tensorflow(agent)


def test_a_small_graphs_policy_runs_in_numpy_and_agrees():
    env = Drift()
    env.observation_space = space = spaces.Graph(box(-1, 1, (2,)), spaces.Discrete(2), seed=0)
    agent = tiny("PPO", env, max_items=6)
    assert isinstance(agent.policy.runner("best", 1), NumpyGraph)
    for nodes in (2, 4, 6):
        graph = space.sample(num_nodes=nodes, num_edges=5)
        batch = keras.tree.map_structure(
            lambda x: x[None], padded(agent.task.observation_space, graph)
        )
        np.testing.assert_allclose(agent.act(graph), agent(batch).numpy()[0], atol=1e-5)


def test_sampled_actions_have_the_policys_distribution_on_both_paths():
    agent = tiny("PPO", Counter(action_space=spaces.Tuple([box(-99, 99), spaces.Discrete(2)])))
    output_only(agent.actor, [0.1, 0, np.log(3)])
    agent.actor.log_std.assign([np.log(0.1)])
    singles = [agent.act(np.zeros(2), deterministic=False) for _ in range(1500)]
    batch = agent.act(np.zeros((1500, 2)), deterministic=False)
    for values, choices in (zip(*singles, strict=True), batch):
        assert (np.mean(values), np.std(values)) == pytest.approx((9.9, 9.9), abs=0.8)
        assert np.mean(choices) == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_training_acts_on_the_newest_weights_with_and_without_the_fallback(activation):
    class Checking(Drift):
        def step(self, action):
            if self.steps >= 8:
                expected = agent(tf.constant(self.position[None], tf.float32))[0]
                np.testing.assert_allclose(action, expected, atol=1e-5)
            return super().step(action)

    agent = tiny("DDPG", activation=activation, exploration=None, learning_rate=0.02)
    fit(agent, Checking(continuous=True), 20)
    assert isinstance(agent.policy.runner("explore", 1), NumpyGraph) == (activation == "relu")
    assert_one_by_one_equals_tensorflow(agent)


def test_a_wide_product_runs_on_one_blas_thread_and_the_limit_is_lifted(monkeypatch):
    def threads(*_):
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return max(pool["num_threads"] for pool in pools)

    wide = tf.function(lambda inputs: {"y": inputs["x"] @ tf.ones((256, 256))})
    traced = wide.get_concrete_function({"x": tf.TensorSpec((8, 256))})
    monkeypatch.setattr(np, "dot", threads)
    with threadpoolctl.threadpool_limits(2, "blas"):
        assert NumpyGraph(traced)({"x": np.ones((8, 256), np.float32)}, None) == {"y": 1}
        assert threads() == 2
