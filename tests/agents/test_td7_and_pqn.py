"""TD7 and PQN against numbers worked by hand, and on tasks whose values are known."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl import TD7
from kerasrl.exploration import EpsilonGreedy
from kerasrl.replay import Prioritized
from kerasrl.schedules import Linear
from tests.agents.test_known_answers import PLACES, long_running, shown
from tests.cases import toy
from tests.tiny import (
    busy,
    fit,
    fit_in_vain,
    flat,
    linear,
    near,
    output_only,
    prepared,
    rows,
    set_outputs,
)
from tests.toys.envs import Chain
from tests.toys.spaces import box

CHOOSING = toy("PQN", box(-9.0, 9.0, (1,)), spaces.Discrete(2))


def critics_give(agent, *values):
    body = agent.critic.head.body
    body.kernels[-1].assign(0 * body.kernels[-1])
    body.biases[-1].assign(np.float32(values)[:, None])
    agent.target_critic.move(1.0)


@pytest.mark.parametrize(("highest", "expected"), [(10, 10.9), (100, 50.5), (0, 1)])
def test_td7_clips_the_lower_target_to_the_range_at_the_last_copy(highest, expected):
    agent = linear("TD7", toy("TD7"))
    critics_give(agent, 50, 70)
    agent.value_range.widen(np.float32([highest]))
    agent.target_range.move(1.0)
    agent.value_range.widen(np.float32([1000]))
    target = agent.td_target(prepared(agent, rows(agent, reward=1, discount=0.99)))
    assert target.numpy() == near([expected])


@pytest.mark.parametrize(("floor", "ratio"), [(True, 4.0), (False, 5.28)])
def test_td7_draws_small_errors_as_if_they_were_one(floor, ratio):
    agent = linear("TD7", toy("TD7"), learning_starts=2, prioritized=Prioritized(0.4, 0.0))
    fit_in_vain(agent, toy("TD7"), 2)
    critics_give(agent, 0, 0.25)
    logs = agent.train_step(prepared(agent, rows(agent, 2, reward=[0.5, 32])))
    assert float(logs["loss"]) == near((0.125 + 31.5 + 0.03125 + 31.25) / 2)  # Huber's
    agent.replay.update_priorities(np.arange(2), logs["td_error"].numpy() if floor else [0.5, 32])
    batch = agent.replay.sample(100_000)
    share = batch["slot"].mean()
    assert share / (1 - share) == pytest.approx(ratio, rel=0.03) and (batch["weight"] == 1).all()


def test_td7s_targets_read_embeddings_one_generation_older():
    agent = busy("TD7", toy("TD7"), target_update_interval=2, run_eagerly=True)

    def older():
        frozen = set(map(id, agent.frozen.copies))
        return flat([copy for own, copy in agent.target_critic.pairs() if id(own) in frozen])

    first = flat(agent.embeddings)
    fit(agent, toy("TD7"), 9)
    assert (flat(agent.frozen) == first).all() and (flat(agent.embeddings) != first).any()
    fit(agent, toy("TD7"), 1)
    second = flat(agent.embeddings)
    assert (flat(agent.frozen) == second).all() and (older() == first).all()
    fit(agent, toy("TD7"), 2)
    assert (older() == second).all()


@pytest.mark.parametrize("settings", [{}, {"logit_penalty": 0.0}], ids=["default", "control"])
def test_td7s_actor_is_led_back_from_where_tanh_is_flat(settings):
    penalty = TD7.Config(**settings).logit_penalty
    agent = linear("TD7", toy("TD7"), rates={"actor": 1.0}, logit_penalty=penalty)
    body = agent.actor.head.body
    body.kernels[-1].assign(0 * body.kernels[-1])
    body.biases[-1].assign(0 * body.biases[-1] + 22.5)
    agent.update_actor(prepared(agent, rows(agent)))
    moved = 22.5 * agent.actions.size - body.biases[-1].numpy().sum()
    assert moved == pytest.approx(0 if settings else 1e-3 * 2 * 20, abs=1e-4)


def test_td7s_embeddings_learn_from_their_own_loss_alone():
    agent = linear("TD7", toy("TD7"), rates={"critic": 1.0, "actor": 1.0})
    batch, before = (
        rows(agent, 2, observation=[[1, 2, 3], [0, 1, 0]], reward=1),
        flat(agent.embeddings),
    )
    agent.train_on_batch(batch)
    assert (flat(agent.embeddings) == before).all()
    output_only(agent.embeddings.state, [2, -2, 6, 6])  # so z = (0.5, -0.5, 1.5, 1.5)
    agent.embeddings.pair.set_weights([0 * w for w in agent.embeddings.pair.get_weights()])
    assert float(agent.embedding_loss(prepared(agent, batch))) == near(1.25)


@pytest.mark.slow
@pytest.mark.optimized_graphs
@pytest.mark.parametrize(("actor_rate", "expected"), [(0.003, 0.729), (0.0, 0.729 / 8)])
def test_td7_finds_the_chains_value_and_a_uniform_actor_does_not(actor_rate, expected):
    rates = {"learning_rate": Linear(actor_rate, 0), "critic_learning_rate": Linear(0.01, 0)}
    sizes = {"hidden_units": (16,), "embedding_size": 8, "target_update_interval": 25, "tau": 1.0}
    agent = long_running("TD7", Chain(), exploration=EpsilonGreedy(0.5), **rates, **sizes)
    last = agent.actor.head.body
    for weight in (last.kernels[-1], last.biases[-1]):
        weight.assign(0 * weight)
    fit(agent, Chain(), 800)
    q = np.min(agent.critic(PLACES[:1], np.float32([[0, 1]])))
    assert shown("TD7", q) == near(expected, 0.03)


@pytest.mark.parametrize(
    ("continues", "second_mask", "expected"),
    [(1, [1, 1], [2.25, 3]), (0, [1, 1], [2, 3]), (1, [0, 1], [1.875, 1.5])],
)
def test_pqns_targets_are_lambda_returns_of_the_best_legal_q(continues, second_mask, expected):
    agent = linear("PQN", CHOOSING, td_lambda=0.5)
    set_outputs(agent.q_network, [0, 1], slope=[1, 0])  # Q = (observation, 1)
    steps = {"observation": [[7], [2]], "next_observation": [[2], [4]], "continues": [continues, 0]}
    columns = {"reward": [1, 1], "discount": [0.5, 0.5], "weight": [1, 1], "action": [[1, 0]] * 2}
    batch = prepared(agent, {k: np.float32(v) for k, v in (steps | columns).items()})
    batch = dataclasses.replace(batch, next_mask=np.array([[1, 1], second_mask], bool))
    assert agent.annotate(batch)["q_target"].numpy() == near(expected)


@pytest.mark.optimized_graphs
@pytest.mark.parametrize(
    ("traces", "expected"),
    [
        ({}, 0.729),
        ({"td_lambda": 0.0}, 0.729),
        ({"td_lambda": 1.0, "cut_traces": False}, 0.729 / 8),
    ],
)
def test_pqn_learns_the_best_value_from_random_play_and_whole_returns_do_not(traces, expected):
    settings = {"gamma": 0.9, "hidden_units": (16,), "learning_rate": Linear(0.01, 0)}
    settings |= {"exploration": EpsilonGreedy(1.0), "normalize_rewards": False, "n_epochs": 4}
    agent = busy("PQN", rollout_steps=2000, batch_size=100, **settings | traces)
    fit(agent, Chain(), 24_000)
    assert shown("PQN", float(agent.q_network(PLACES[:1])[0, 1])) == near(expected, 0.03)
