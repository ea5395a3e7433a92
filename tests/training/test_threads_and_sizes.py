"""Several threads, many agents in one process, and sizes that cannot fit."""

import contextlib
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from kerasrl import heads
from kerasrl.distributed import Workers
from kerasrl.updates import programs
from tests.cases import observations, toy
from tests.tiny import assert_same_run, busy, close, fit, flat


@pytest.mark.parametrize(
    ("name", "settings"), [("SAC", {}), ("PPO", {"recurrent": True}), ("MADDPG", {})]
)
@pytest.mark.parametrize("rows", [0, slice(2)], ids=["one", "batch"])
def test_each_thread_gets_its_own_action_from_the_first_call_on(name, settings, rows):
    agent, seen = busy(name, toy(name), **settings), observations(toy(name), 8)

    def act(first):
        state = agent.initial_state(2 if rows else None)
        own = tf.nest.map_structure(lambda leaf: leaf[first:][rows], seen)
        return {flat(tf.nest.flatten(agent.act(own, state))).tobytes() for _ in range(repeats)}

    interval, repeats = sys.getswitchinterval(), 3 if rows else 400
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(act, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(act, range(4))) and len(set.union(*together)) == 4


def test_a_sweep_compiles_one_program_and_frees_its_agents(monkeypatch):
    def trained(**settings):
        agent = busy("DQN", jit_compile=True, **settings)
        fit(agent, toy("DQN"), 12)
        return agent

    monkeypatch.setattr(programs, "_recent", [])
    first = trained(seed=0)
    before, second = flat(first), trained(seed=1, learning_rate=0.01)
    assert len(programs._recent) == 1 and (flat(first) == before).all()
    first = weakref.ref(first)
    gc.collect()
    assert first() is None
    programs._recent.clear()
    assert_same_run(second, trained(seed=1, learning_rate=0.01))
    trained(seed=1, activation="tanh")  # an op deep within the program
    assert len(programs._recent) == 2


@pytest.mark.parametrize(
    ("name", "setting"), [("SAC", "tau"), ("PPO", "clip_range"), ("DQN", "max_grad_norm")]
)
def test_agents_share_a_program_and_each_keeps_its_own_settings(name, setting, monkeypatch):
    def trained(seed, value):
        agent = busy(name, jit_compile=True, seed=seed, learning_rate=0.05, **{setting: value})
        fit(agent, toy(name), 16)
        return flat(agent)

    monkeypatch.setattr(programs, "_recent", [])
    first, second = trained(0, 0.37), trained(0, 0.0013)
    trained(1, 0.05)  # which another setting has too
    assert len(programs._recent) == 1 and not close(first, second)
    monkeypatch.setattr(programs.SettingsTable, "as_inputs", lambda _: contextlib.nullcontext())
    assert close(second, trained(0, 0.0013))


def test_a_setting_may_equal_a_constant_within_a_loop_and_its_gradient():
    table = programs.SettingsTable(busy("SAC", tau=0.25).config).as_inputs()

    @tf.function(autograph=False)
    def slope(x):
        with tf.init_scope():  # as where a layer is built late
            assert float(tf.constant(0.25) * 2) == 0.5

        def step(y):
            return [tf.cond(x > 0, lambda: tf.sqrt(y * y) * 0.25, lambda: y)]

        with tf.GradientTape() as tape:
            tape.watch(x)
            (y,) = tf.while_loop(lambda _: True, step, [x], maximum_iterations=2)
        return tape.gradient(y, x)

    with table:
        traced = slope.get_concrete_function(tf.TensorSpec([]))
    assert float(traced(3.0)) == 0.0625 and len(traced.captured_inputs) == 1


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("PPO", {"hidden_units": (10**7, 10**7)}, "hidden_units"),
        ("MAPPO", {"critic_hidden_units": (10**14,)}, "hidden_units"),
        ("SAC", {"hidden_units": (1,) * 10**4}, "at most 1000 layers"),
        ("DQN", {"head": heads.Quantile(10**13)}, "what sets its outputs"),
        ("TQC", {"n_critics": 10**12}, "hidden_units"),
        ("DQN", {"batch_size": 10**13}, "batch_size"),
        ("PPO", {"rollout_steps": 10**13}, "rollout"),
    ],
)
def test_an_absurd_size_is_refused_by_name(name, settings, cause):
    with pytest.raises((ValueError, MemoryError), match=cause):
        fit(busy(name, **settings), toy(name), 10)


def test_an_absurd_number_of_workers_is_refused():
    with pytest.raises(ValueError, match="at most 10000"):
        Workers(10**6)


def test_a_dropped_agent_leaves_no_graph_behind():
    def graphs():
        fit(busy("TD3"), toy("TD3"), 10)
        for _ in range(3):  # a function's graph goes only once the function has
            gc.collect()
        return sum(type(each).__name__ == "FuncGraph" for each in gc.get_objects())

    assert graphs() >= graphs()
