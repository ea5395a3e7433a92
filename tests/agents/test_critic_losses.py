"""The losses of DDPG, TD3, SAC, SACV and TQC, against numbers worked by hand."""

import math

import numpy as np
import pytest

from kerasrl import heads
from kerasrl.exploration import Gaussian
from kerasrl.schedules import Linear
from tests.tiny import bias, flat, linear, near, prepared, rows, set_outputs, td_target
from tests.toys.envs import Recurring, Sampler
from tests.toys.spaces import box

LOGITS, ENTROPY = [0, math.log(3)], 0.562335  # of π = (¼, ¾)
NARROW, NARROW_ENTROPY = [0, -3], 1.418939 - 3 - math.exp(-6)  # ½ log 2πe + log σ − σ²


def continuous(size=1):
    return Sampler(box(), box(-10.0, 30.0, (size,)))


def ddpg(env=None, **settings):
    plain = {"twin_critics": False, "policy_delay": 1, "target_noise": 0.0}
    return linear("DDPG", env or continuous(), **plain | settings)


def test_ddpg_bootstraps_from_both_targets_and_its_actor_climbs_the_critic():
    agent = ddpg(rates={"actor": 1.0})
    set_outputs(agent.actor, math.atanh(-0.5), target=agent.target_actor)
    set_outputs(agent.critic, 5, slope=4, target=agent.target_critic)  # Q′(μ′) = 3
    set_outputs(agent.actor, math.atanh(0.5))
    set_outputs(agent.critic, 1, slope=2)
    logs = agent.train_on_batch(rows(agent, action=-0.25, reward=1, discount=0.5))
    assert (logs["critic_loss"], logs["actor_loss"]) == near([0.5 * (2.5 - 0.5) ** 2, -2])
    assert bias(agent.actor) == near([math.atanh(0.5) + 2 * (1 - 0.5**2)])


@pytest.mark.parametrize(("values", "actor_loss"), [([[1], [2]], -1), ([[2], [1]], -2)])
def test_twin_critics_bootstrap_from_the_lower_and_the_actor_follows_the_first(values, actor_loss):
    agent = ddpg(twin_critics=True)
    set_outputs(agent.critic, values, target=agent.target_critic)
    logs = agent.train_on_batch(rows(agent, reward=3, discount=1))  # y = 3 + 1
    assert (logs["critic_loss"], logs["actor_loss"]) == near([0.5 * (3**2 + 2**2), actor_loss])


@pytest.mark.parametrize("delay", [1, 3])
def test_the_actor_and_both_targets_move_at_every_kth_update(delay):
    agent = ddpg(policy_delay=delay, rates={"actor": 0.1, "critic": 0.1})
    parts = agent.critic, agent.actor, agent.target_critic, agent.target_actor
    for update in range(1, 7):
        before = [flat(part) for part in parts]
        agent.train_on_batch(rows(agent, reward=3))
        moved = [(flat(part) != old).any() for part, old in zip(parts, before, strict=True)]
        assert moved == [True] + [update % delay == 0] * 3


@pytest.mark.parametrize(("noise", "deviation"), [(0.0, 0.0), (0.2, 0.2 * 0.7184)])
def test_target_smoothing_is_per_value_clipped_and_apart_from_exploration(noise, deviation):
    """A standard normal clipped to ±1 has the deviation 0.7184."""
    settings = {"target_noise": noise, "target_noise_clip": 0.2, "exploration": Gaussian(0.9)}
    agent = ddpg(continuous(2), **settings)
    set_outputs(agent.actor, 0, target=agent.target_actor)
    set_outputs(agent.critic, 0, slope=1, target=agent.target_critic)
    batch = prepared(agent, rows(agent, 10_000, discount=1))
    action = agent.target_action(batch).numpy()
    assert np.cov(action.T) == near(deviation**2 * np.eye(2), 1e-3)
    assert np.abs(action).max() == near(noise)
    assert np.std(agent.td_target(batch)) == near(deviation, 0.005)


def test_a_discrete_target_action_is_a_hard_sample_of_the_target_policy():
    agent = ddpg(Recurring(), target_noise=0.2, logit_penalty=0.1)
    set_outputs(agent.actor, LOGITS, target=agent.target_actor)
    set_outputs(agent.actor, [3, 1])
    set_outputs(agent.critic, 2)
    batch = prepared(agent, rows(agent, 10_000))
    action = agent.target_action(batch).numpy()
    assert set(action.ravel()) == {0, 1} and action.mean(0) == near([0.25, 0.75], 0.015)
    assert float(agent.actor_loss(batch)) == near(-2 + 0.1 * (9 + 1) / 2)


def test_sac_with_exact_expectations():
    agent = linear("SAC", Recurring(), ent_coef=0.5, exact_expectation=True, rates={"actor": 1.0})
    set_outputs(agent.actor, LOGITS)
    set_outputs(agent.critic, [[1, 4], [2, 3]], target=agent.target_critic)
    set_outputs(agent.critic, [[0, 2], [1, 1]])
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=1, discount=0.5))
    y = 1 + 0.5 * (0.25 * 1 + 0.75 * 3 + 0.5 * ENTROPY)
    assert logs["critic_loss"] == near(0.5 * (y**2 + (y - 1) ** 2))
    assert logs["actor_loss"] == near(-(0.75 + 0.5 * ENTROPY))
    step = 0.25 * 0.75 * (1 - 0.5 * math.log(3))  # π₀ π₁ (ΔQ − α Δlog π)
    assert bias(agent.actor) - LOGITS == near([-step, step])


def test_sac_on_continuous_actions():
    agent = linear("SAC", continuous(), ent_coef=0.5, log_std_range=(-3.0, 2.0))
    set_outputs(agent.actor, [0, -9])  # held at the bound, −3
    set_outputs(agent.critic, [[2], [1]], target=agent.target_critic)
    set_outputs(agent.critic, [[5], [7]])
    batch = rows(agent, 40_000, reward=1, discount=0.5)
    y = td_target(agent, prepared(agent, batch))
    assert np.mean(y) == near(1 + 0.5 * (1 + 0.5 * NARROW_ENTROPY), 0.005)
    assert agent.train_on_batch(batch)["actor_loss"] == near(-5 - 0.5 * NARROW_ENTROPY, 0.01)


def test_the_log_probability_counts_the_squashing():
    agent = linear("SAC", continuous(), log_std_range=(-20.0, 2.0))
    set_outputs(agent.actor, [0.5, math.log(0.5)])
    policy = agent.actor.policy(prepared(agent, rows(agent, 50)).observation, None)
    action, log_prob = map(np.float64, agent.soft.sample(policy))
    z = (np.arctanh(action[:, 0]) - 0.5) / 0.5
    density = np.exp(-0.5 * z**2) / (0.5 * math.sqrt(2 * math.pi)) / (1 - action[:, 0] ** 2)
    assert log_prob == near(np.log(density))


@pytest.mark.parametrize(
    ("env", "outputs", "target", "gap"),
    [
        (Recurring(), LOGITS, None, ENTROPY - 0.5 * math.log(2)),
        (Recurring(), LOGITS, 0.65, ENTROPY - 0.65),
        (continuous(2), np.repeat(NARROW, 2), None, 2 * NARROW_ENTROPY + 2),
    ],
)
def test_the_temperature_descends_alpha_times_the_entropy_gap(env, outputs, target, gap):
    settings = {"ent_coef": "auto", "initial_ent_coef": 0.5, "target_entropy_fraction": 0.5}
    agent = linear("SAC", env, rates={"temperature": 1.0}, target_entropy=target, **settings)
    set_outputs(agent.actor, outputs)
    agent.train_on_batch(rows(agent, 40_000))
    assert agent.temperature.log_alpha.numpy() == near(math.log(0.5) - 0.5 * gap, 0.01)


def test_a_scheduled_temperature_follows_progress():
    agent = linear("SAC", Recurring(), ent_coef=Linear(1.0, 0.2))
    agent.progress.learned_at, agent.progress.total_steps = 75, 100
    assert agent.train_on_batch(rows(agent))["ent_coef"] == near(0.4)


def test_sac_v_bootstraps_from_its_only_target():
    agent = linear("SACV", Recurring(), ent_coef=0.5, exact_expectation=True)
    set_outputs(agent.actor, LOGITS)
    set_outputs(agent.value_network, 4, target=agent.target_value)
    set_outputs(agent.value_network, 2)
    set_outputs(agent.critic, [[0, 2], [1, 1]])
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=1, discount=0.5))
    soft_value = 0.75 + 0.5 * ENTROPY
    assert logs["critic_loss"] == near(0.5 * (3**2 + 2**2))
    assert logs["value_loss"] == near(0.5 * (2 - soft_value) ** 2)
    assert logs["actor_loss"] == near(-soft_value)
    assert agent.targets == [agent.target_value]


@pytest.mark.parametrize(("drop", "kept"), [(0, [0, 2, 4, 9]), (1, [0, 2])])
def test_tqc_drops_the_highest_of_the_pooled_quantiles(drop, kept):
    sizes = {"n_critics": 2, "n_quantiles": 2, "top_quantiles_to_drop_per_net": drop}
    agent = linear("TQC", Recurring(), ent_coef=0.5, **sizes)
    set_outputs(agent.actor, 0)  # log π = −log 2, whichever action is drawn
    set_outputs(agent.critic, [[9, 4], [0, 2]], target=agent.target_critic)
    atoms = agent.target_atoms(prepared(agent, rows(agent, reward=1, discount=0.5)))
    assert np.sort(atoms[0]) == near(1 + 0.5 * (np.array(kept) + 0.5 * math.log(2)))


def test_tqc_losses():
    sizes = {"n_critics": 2, "n_quantiles": 2, "top_quantiles_to_drop_per_net": 1}
    agent = linear("TQC", Recurring(), ent_coef=0.5, **sizes)
    set_outputs(agent.actor, 0)
    set_outputs(agent.critic, [[0, 1], [3, 4]])
    logs = agent.train_on_batch(rows(agent, action=[1, 0], reward=0.5))  # every atom is ½
    assert logs["critic_loss"] == near((0.25 * 0.125 + 0.25 * 0.125 + 0.75 * 2 + 0.25 * 3) / 4)
    assert logs["actor_loss"] == near(-0.5 * math.log(2) - 2)


def categorical_sac(exact, **settings):
    """The first twin's target has half on 0 and 3, and the second's all on 2."""
    head = heads.Categorical(0, 3, 4)
    agent = linear("SAC", Recurring(), head=head, exact_expectation=exact, **settings)
    twins = np.tile([[0, -50, -50, 0], [-50, -50, 0, -50]], 2 if exact else 1)  # for each action
    set_outputs(agent.actor, 0)
    set_outputs(agent.critic, twins, target=agent.target_critic)
    set_outputs(agent.critic, 0)
    return agent


@pytest.mark.parametrize(
    ("alpha", "row", "target"),
    [
        (0.0, {"reward": 0, "discount": 1}, [0.5, 0, 0, 0.5]),
        (0.0, {"reward": 0.25, "discount": 0}, [0.75, 0.25, 0, 0]),
        (1 / math.log(2), {"reward": 0, "discount": 0.5}, [0.25, 0.25, 0.5, 0]),  # αH = 1
    ],
)
@pytest.mark.parametrize("exact", [True, False])
def test_sac_with_a_head_learns_the_whole_distribution_of_the_lower_twin(exact, alpha, row, target):
    agent = categorical_sac(exact, ent_coef=alpha, rates={"critic": 1.0})
    agent.train_on_batch(rows(agent, action=[1, 0], **row))
    assert bias(agent.critic) == near([[*np.subtract(target, 0.25), *[0] * 4 * exact]] * 2)


@pytest.mark.parametrize("delay", [1, 2])
def test_sacs_actor_and_alpha_move_at_every_kth_update(delay):
    rates = dict.fromkeys(["actor", "critic", "temperature"], 0.1)
    agent = linear("SAC", continuous(), policy_delay=delay, rates=rates)
    parts = agent.critic, agent.target_critic, agent.actor, agent.temperature
    for update in range(1, 5):
        before = [flat(part) for part in parts]
        agent.train_on_batch(rows(agent, reward=3))
        moved = [(flat(part) != old).any() for part, old in zip(parts, before, strict=True)]
        assert moved == [True] * 2 + [update % delay == 0] * 2


@pytest.mark.parametrize(("pessimism", "value"), [(1.0, 1.0), (0.5, 1.5), (0.0, 2.0)])
@pytest.mark.parametrize("head", [None, heads.Mean(None)])
def test_pessimism_leads_from_the_twins_mean_to_the_lower(head, pessimism, value):
    settings = {"head": head, "pessimism": pessimism, "ent_coef": 0.0, "rates": {"critic": 1.0}}
    agent = linear("SAC", continuous(), **settings)
    set_outputs(agent.critic, [[3], [1]], target=agent.target_critic)
    assert float(agent.actor_loss(prepared(agent, rows(agent)))[0]) == near(-value)
    agent.train_on_batch(rows(agent, 4000, discount=1))
    assert bias(agent.critic) == near([[value]] * 2, 0.05)
