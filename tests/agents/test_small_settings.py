"""Huber's loss, `random_steps`, the figures of Q, `PriorPull` and HIRO's levels, by hand."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl import envs, ops
from kerasrl.exploration import PriorPull
from kerasrl.schedules import Linear
from tests.cases import toy
from tests.tiny import STEPS, busy, fit, fit_in_vain, fixed_batch


def test_hubers_loss_over_an_ensemble_and_a_clipped_value():
    q, target = tf.constant([[0.5, 3.0], [-1.0, -5.0]]), tf.zeros(2)
    assert ops.ensemble_loss(q, target, 2.0).numpy().tolist() == [0.625, 4 + 8]
    assert ops.clipped_value_loss(q[0], q[1], target, 1.0, 2.0).numpy().tolist() == [0.125, 6]


@pytest.mark.parametrize(("random_steps", "random"), [(None, 8), (0, 0), (20, 20)])
def test_random_steps_apart_from_the_first_update(random_steps, random):
    agent = busy(
        "DDPG",
        exploration=None,
        learning_rate=0.0,
        hidden_units=(),
        random_steps=random_steps,
        normalize_observations=False,
    )
    fit(agent, toy("DDPG"), 30)
    seen, taken = (agent.replay.read(name, np.arange(30)) for name in ("observation", "action"))
    is_own = np.isclose(agent.actions.encode(agent.act(seen)), taken, atol=1e-5).all(1)
    assert (
        is_own.tolist() == [False] * random + [True] * (30 - random)
        and agent.progress.updates == 22
    )


@pytest.mark.parametrize("name", ["DDPG", "SAC", "TQC", "MADDPG"])
def test_the_logged_slope_is_the_critics(name):
    agent = busy(name, hidden_units=(), learning_rate=0.0)
    fit(agent, toy(name), 9)
    head = (agent.learners[0] if name == "MADDPG" else agent).critic.head
    head.kernels[0].assign(np.full(head.kernels[0].shape, -3.0))
    logs = {
        k.removeprefix("agent_"): v for k, v in agent.train_on_batch(fixed_batch(agent)).items()
    }
    assert logs["dq_da"] == pytest.approx(3) and logs["q_min"] < logs["q_mean"] < logs["q_max"]


def test_a_pull_that_fades_with_a_scale_for_each_dimension():
    noise = PriorPull((0.01, 0.1), prior=(2.0, 0.0), theta=Linear(1.0, 0.0))
    agent = busy("DDPG", exploration=noise, hidden_units=(), learning_starts=99)
    fit_in_vain(agent, toy("DDPG"), 4)
    seen = np.zeros((2000, 3), np.float32)
    for done in (0, 2, 4):
        agent.progress.learned_at = done
        acted, own = agent.act(seen, deterministic=False), agent.act(seen[0])
        assert acted.mean(0) == pytest.approx(own + (1 - done / 4) * ([2, 0] - own), abs=0.02)
        assert acted.std(0) == pytest.approx([0.02, 0.2], rel=0.1)


def test_hiros_levels_have_their_own_sizes_batches_and_buffers():
    sizes = {"manager_batch_size": 300, "manager_buffer_size": 20, "worker_buffer_size": 5}
    agent = busy("HIRO", manager_hidden_units=(3, 3), goal_steps=1, **sizes)
    fit(agent, envs.PointMaze(), STEPS)
    assert [len(level.actor.head.kernels) for level in (agent.worker, agent.manager)] == [2, 3]
    batch, seen = agent.replay.sample(200), agent.replay.read("observation", np.arange(STEPS))
    assert (
        set(batch["slot"]) == set(range(STEPS - 5, STEPS)) and len(batch["segment/weight"]) == 300
    )
    assert set(map(bytes, batch["segment/observation"][:, 0])) == set(map(bytes, seen[-20:]))
    assert np.isfinite(agent.train_on_batch(batch)["loss"])
