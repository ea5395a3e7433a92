"""The losses of PPO, A2C, REINFORCE, ActorCritic and PPG, against numbers worked by hand."""

import functools
import math

import gymnasium as gym
import numpy as np
import pytest

from kerasrl.schedules import Linear
from tests.cases import toy
from tests.tiny import bias, busy, fit, flat, linear, near, prepared, rows, set_outputs
from tests.toys.envs import Counter, Recurring, Sampler
from tests.toys.spaces import box

LOGITS, ENTROPY = [0, math.log(3)], 0.562335  # of π = (¼, ¾)
LOG_P = np.log([0.25, 0.75])


def agent_with(name, value=1.0, env=None, **settings):
    agent = linear(name, env or Recurring(), **{"ent_coef": 0.0, "vf_coef": 0.5} | settings)
    set_outputs(agent.actor, LOGITS)
    if hasattr(agent, "critic"):
        set_outputs(agent.critic, value)
    return agent


def clipped(name="PPO", **settings):
    plain = {"normalize_advantage": False, "clip_range": 0.2, "clip_range_vf": None}
    return agent_with(name, **plain | settings)


def ratio_rows(agent, count=1, **columns):
    """Action 1 had the probability ½, so its ratio is 1.5, and that of action 0 is 0.5."""
    return rows(agent, count, **{"action": [0, 1], "log_prob": math.log(0.5)} | columns)


@pytest.mark.parametrize(
    ("action", "advantage", "loss", "step"),
    [
        ([0, 1], 2, -1.2 * 2, 0),
        ([0, 1], -2, 1.5 * 2, -2 * 1.5 * 0.25),  # A × ratio × ∂ log π / ∂ logit₁
        ([1, 0], 2, -0.5 * 2, 2 * 0.5 * -0.75),
        ([1, 0], -2, 0.8 * 2, 0),
    ],
)
def test_ppo_has_no_gradient_where_the_ratio_is_clipped(action, advantage, loss, step):
    agent = clipped(rates={"actor": 1.0})
    logs = agent.train_on_batch(ratio_rows(agent, action=action, advantage=advantage))
    assert logs["actor_loss"] == near(loss)
    assert bias(agent.actor) - LOGITS == near([-step, step])


@pytest.mark.parametrize(("done", "clip"), [(0, 0.4), (75, 0.1)])
def test_the_clip_range_follows_its_schedule(done, clip):
    agent = clipped(clip_range=Linear(0.4, 0.0))
    agent.progress.learned_at, agent.progress.total_steps = done, 100
    assert agent.train_on_batch(ratio_rows(agent, advantage=1))["actor_loss"] == near(-1 - clip)


@pytest.mark.parametrize(("clip", "error", "step"), [(None, 2.0, 1.0), (0.25, 2.75, 0.0)])
def test_ppo_sums_the_surrogate_the_entropy_and_the_clipped_value_loss(clip, error, step):
    agent = clipped(
        clip_range_vf=clip, ent_coef=0.1, normalize_advantage=True, rates={"critic": 1.0}
    )
    logs = agent.train_on_batch(ratio_rows(agent, 2, advantage=[7, 3], value=0, value_target=3))
    assert logs["loss"] == near((-1.2 + 1.5) / 2 - 0.1 * ENTROPY + 0.5 * 0.5 * error**2)
    assert bias(agent.critic) == near([1 + step])


@pytest.mark.parametrize(("target_kl", "updates"), [(None, 10), (1e-6, 2)])
def test_the_kl_stop_ends_a_round_at_the_first_minibatch_beyond_it(target_kl, updates):
    settings = {"n_epochs": 5, "learning_rate": 0.05, "target_kl": target_kl}
    agent = busy("PPO", **settings)
    fit(agent, toy("PPO"), 32)
    assert agent.progress.updates == 2 * updates  # the first of a round has a KL of zero


def test_a_continuous_policy_is_a_normal_of_the_unclipped_action():
    settings = {"log_std_init": math.log(0.5), "normalize_advantage": False, "ent_coef": 0.0}
    agent = linear("A2C", Sampler(box(), box()), **settings)
    agent.actor.head.biases[-1].assign([0.5])
    logs = agent.train_on_batch(rows(agent, action=1.5, advantage=1))
    assert logs["actor_loss"] == near(2 + math.log(0.5 * math.sqrt(2 * math.pi)))
    assert logs["entropy"] == near(1.418939 + math.log(0.5))


def annotated(agent):
    """V is the observation. Row 1 terminates, row 3 is truncated, and row 4 ends the rollout."""
    if hasattr(agent, "critic"):
        set_outputs(agent.critic, 0, slope=1)
    columns = {
        "observation": [[1], [2], [3], [4], [5]],
        "next_observation": [[2], [9], [4], [8], [6]],
        "reward": [1, 1, 2, 2, 3],
        "discount": [0.5, 0, 0.5, 0.5, 0.5],
        "continues": [1, 0, 1, 0, 0],
        "action": [[1, 0]] * 5,
        "weight": [1] * 5,
    }
    notes = agent.annotate(prepared(agent, {k: np.float32(v) for k, v in columns.items()}))
    return {name: column.numpy() for name, column in notes.items()}


@pytest.mark.parametrize("name", ["A2C", "PPO", "PPG"])
@pytest.mark.parametrize(
    ("gae_lambda", "expected"),
    [(0.0, [1, -1, 1, 2, 1]), (0.5, [0.75, -1, 1.5, 2, 1]), (1.0, [0.5, -1, 2, 2, 1])],
)
def test_advantages_across_a_termination_and_a_truncation(name, gae_lambda, expected):
    notes = annotated(agent_with(name, gae_lambda=gae_lambda))
    assert notes["advantage"] == near(expected)
    assert notes["value_target"] == near(np.add(expected, [1, 2, 3, 4, 5]))


def test_returns_are_completed_only_where_there_is_a_critic():
    assert annotated(agent_with("A2C", critic="none"))["advantage"] == near([1.5, 1, 3, 2, 3])
    assert annotated(agent_with("REINFORCE", baseline=False))["return"] == near([1.5, 1, 3, 2, 3])
    assert annotated(agent_with("REINFORCE", baseline=True))["return"] == near([1.5, 1, 5, 6, 6])


@pytest.mark.parametrize("critic", ["separate", "shared", "none"])
def test_a2c_loss(critic):
    agent = agent_with("A2C", critic=critic, ent_coef=0.1, normalize_advantage=False)
    targets = {} if critic == "none" else {"value_target": 4}
    logs = agent.train_on_batch(rows(agent, 2, action=np.eye(2), advantage=[2, -1], **targets))
    actor_loss = -LOG_P @ [2, -1] / 2 - 0.1 * ENTROPY
    assert logs["loss"] == near(actor_loss + 0.5 * 4.5 * bool(targets))


@pytest.mark.parametrize("critic", ["separate", "shared"])
def test_the_value_loss_reaches_the_actor_only_through_shared_layers(critic):
    agent = busy("A2C", Recurring(), critic=critic, ent_coef=0.0)
    before = flat(agent.actor)
    agent.train_on_batch(rows(agent, observation=1, action=[1, 0], value_target=4))
    assert (flat(agent.actor) != before).any() == (critic == "shared")


@pytest.mark.parametrize("baseline", [False, True])
@pytest.mark.parametrize("discounted", [False, True])
def test_reinforce_loss(baseline, discounted):
    agent = agent_with("REINFORCE", gamma=0.5, baseline=baseline, discount_gradient=discounted)
    logs = agent.train_on_batch(rows(agent, 2, action=np.eye(2), time=[0, 2], **{"return": [3, 5]}))
    scores = (np.array([3, 5]) - baseline) * [1, 0.25 if discounted else 1]
    assert logs["actor_loss"] == near(-LOG_P @ scores / 2)
    assert logs["loss"] - logs["actor_loss"] == near(baseline * 0.5 * (2 + 8) / 2)


@pytest.mark.parametrize("lengths", [(5,), (3, 7, 11)])
def test_reinforce_learns_from_each_whole_episode_once(lengths, monkeypatch):
    makers = [functools.partial(Counter, length, "terminated") for length in lengths]
    env, seen = gym.vector.SyncVectorEnv(makers), []
    monkeypatch.setattr(
        "kerasrl.REINFORCE.passes", lambda _, rows: seen.append(rows) or [(rows, 1)]
    )
    agent = linear("REINFORCE", env, gamma=0.5, rollout_steps=2, batch_size=None)
    fit(agent, env, 30 * len(lengths), epochs=4)
    found = []
    for rollout in seen:
        assert rollout["time"] == near(rollout["observation"][:, 1])
        starts = np.flatnonzero(rollout["time"] == 0)
        assert starts[0] == 0
        for returns in np.split(rollout["return"], starts[1:]):
            assert returns == near(2 - 0.5 ** np.arange(len(returns))[::-1])
            found.append(len(returns))
    assert set(found) == set(lengths)
    assert sum(found) + len(agent.replay) == agent.progress.steps


@pytest.mark.parametrize(("discounted", "weight"), [(False, 1), (True, 0.25)])
def test_actor_critic_follows_the_td_error(discounted, weight):
    rates = {"actor": 1.0, "critic": 1.0}
    agent = agent_with("ActorCritic", gamma=0.5, discount_gradient=discounted, rates=rates)
    set_outputs(agent.critic, 1, slope=3)
    batch = rows(agent, action=[1, 0], reward=1, discount=0.5, next_observation=1, time=2)
    logs = agent.train_on_batch(batch)  # δ = 1 + ½ × 4 − 1 = 2
    assert (logs["actor_loss"], logs["critic_loss"]) == near([-2 * weight * LOG_P[0], 2])
    assert bias(agent.actor) - LOGITS == near(2 * weight * np.array([0.75, -0.75]))
    assert flat(agent.critic) == near([3, 1 + 0.5 * 2])  # no gradient through V(s′)


@pytest.mark.parametrize(
    ("phase", "moved", "figures"),
    [
        (0, [True, False, False], {"actor_loss": 3.0}),
        (1, [False, True, False], {"critic_loss": 2.0}),
        (2, [True, True, True], {"auxiliary_loss": 4.5, "auxiliary_kl": 0.5 * math.log(4 / 3)}),
    ],
)
def test_each_phase_of_ppg_trains_its_own_networks(phase, moved, figures):
    agent = clipped("PPG", clone_coef=2.0, rates={"actor": 1.0, "critic": 1.0})
    set_outputs(agent.auxiliary_value, 0)
    parts = agent.actor, agent.critic, agent.auxiliary_value
    before = [flat(part) for part in parts]
    logs = agent.train_on_batch(ratio_rows(agent, phase=phase, advantage=-2, value_target=3))
    assert [logs[name] for name in figures] == near(list(figures.values()))
    assert [(flat(part) != old).any() for part, old in zip(parts, before, strict=True)] == moved
    if phase == 2:  # back toward the recorded (½, ½)
        assert bias(agent.actor) - LOGITS == near([2 * 0.25, -2 * 0.25])


def test_the_auxiliary_phase_does_not_clip_values_to_those_of_long_ago():
    agent = clipped("PPG", clip_range_vf=0.25, rates={"critic": 1.0})
    agent.train_on_batch(ratio_rows(agent, phase=2, value=0, value_target=3))
    assert bias(agent.critic) == near([1 + 0.5 * 2])


def test_ppg_counts_its_epochs_apart():
    epochs = {"n_epochs": 1, "value_epochs": 3, "auxiliary_epochs": 5, "policy_iterations": 2}
    agent = busy("PPG", **epochs)
    fit(agent, Recurring(), 5 * 16)
    assert agent.progress.updates == 5 * 2 * (1 + 3) + 2 * 4 * 5
    assert int(agent.optimizer["actor"].iterations) == 5 * 2 * 1 + 2 * 4 * 5
