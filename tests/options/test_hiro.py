"""HIRO's goals, segments and relabelling."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.envs import PointMaze
from tests.tiny import busy, fit, fit_in_vain, output_only, prepared
from tests.toys.envs import Stamped


def collected(env, steps, **settings):
    agent = busy("HIRO", learning_starts=10**6, run_eagerly=True, **settings)
    fit_in_vain(agent, env, steps, num_envs=2)
    return agent


def test_a_goal_holds_its_place_until_the_next_decision():
    agent = busy("HIRO", PointMaze(), goal_steps=3, goal_range=2.0, goal_dims=(1,))
    output_only(agent.manager.actor, np.arctanh(0.5))
    state, aims = agent.initial_state(), []
    for height in range(7):
        _, state = agent.act(np.float32([0, height]), state)
        aims.append(2 * state[0])
    np.testing.assert_allclose(aims, [1, 1, 1, 4, 4, 4, 7], rtol=1e-6)


def test_segments_run_from_decision_to_decision_and_short_ones_are_masked():
    batch = collected(lambda: Stamped(5), 24, goal_steps=3, gamma=0.5).replay.sample(300)
    names = ("reward", "discount", "weight")
    found = {
        (steps[0, 1], end[1], real.sum(), *values)
        for steps, end, real, *values in zip(
            *(batch[f"segment/{name}"] for name in ("observation", "end", "real", *names)),
            strict=True,
        )
    }
    still_being_played = (0, 2, 2, 2, 0.25, 0)
    assert found == {(0, 3, 3, 3, 0.125, 1), (3, 5, 2, 2, 0.25, 1.5), still_being_played}


@pytest.mark.parametrize(("relabel", "expected"), [(True, 0.6), (False, -0.6)])
def test_relabelling_recovers_the_goal_that_made_the_data(relabel, expected):
    """The worker plays a = 0.1 g. The data was made with g = 0.6, and stored as −0.6."""
    settings = {"goal_dims": (1,), "goal_range": 1.0, "hidden_units": (), "relabel": relabel}
    agent = collected(lambda: Stamped(20, continuous=True), 40, **settings)
    output_only(agent.worker.actor, 0.0)
    agent.worker.actor.head.kernels[0].assign([[0], [0], [0.1]])
    z = 0.6 * (1 - 0.9 ** np.arange(11))  # each action moves z
    batch = agent.replay.sample(200)
    batch["segment/observation"][..., 1], batch["segment/end"][:, 1] = z[:10], z[10]
    batch["segment/action"][..., 0] = 0.1 * (0.6 - z[:10])
    batch["segment/carried"][:, 0] = -0.6
    goals = agent.relabelled_goal(prepared(agent, batch))
    assert np.median(goals) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("kind", "reward"), [("distance", -4.0), ("direction", 0.6)])
def test_worker_rewards(kind, reward):
    agent = busy("HIRO", worker_reward=kind)
    found = agent.worker_reward(tf.constant([[3.0, 4.0]]), tf.constant([[3.0, 0.0]]))
    assert found.numpy() == pytest.approx([reward])


def test_a_discrete_worker_trains():
    agent = busy("HIRO", goal_steps=3)
    logs = fit(agent, Stamped(5), 40)
    assert np.isfinite([logs["manager_actor_loss"], logs["worker_actor_loss"]]).all()
    assert agent.act(np.zeros(2), agent.initial_state())[0] in spaces.Discrete(2)


def test_the_worker_looks_ahead_even_if_the_manager_does_not():
    rows = collected(lambda: Stamped(5, continuous=True), 10, gamma=0.0).replay.sample(16)
    assert np.sign(rows["discount"]).all() and rows["segment/discount"].max() < 1e-20
