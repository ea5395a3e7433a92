"""Exploration that keeps an action or a noise for some steps."""

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.callbacks import Checkpoint
from kerasrl.exploration import (
    EpsilonGreedy,
    Gaussian,
    HeldEpsilonGreedy,
    HeldGaussian,
    HeldSampling,
)
from kerasrl.policies.numpy_graph import NumpyGraph
from tests.files import reloaded
from tests.tiny import assert_same_run, busy, collect, fit, fit_in_vain, output_only, stored, tiny
from tests.toys.envs import Clockless, Counter, Drift, Masked
from tests.toys.spaces import box
from tests.toys.teams import Pair

CHOICE, VALUE = spaces.Discrete(2), box()


def played(name, actions, noise, steps, mode="explore", rows=20_000):
    """Flat actions [steps, rows, A] in as many episodes, from a network whose outputs are 0."""
    agent = tiny(name, Clockless(action_space=actions), exploration=noise, hidden_units=(1,))
    output_only(agent.q_network if name == "DQN" else agent.actor, 0)
    runner, rng = agent.policy.runner(mode, rows), np.random.default_rng(0)
    inputs = {"observation": np.zeros((rows, 1), np.float32), "progress": np.float32(0)}
    inputs |= {name: column.zeros(rows) for name, column in agent.policy.memory(mode).items()}
    found = []
    for _ in range(steps):
        inputs |= runner(inputs | {"noise_scale": np.float32(noise.scale)}, rng)
        found.append(inputs["action"])
    return np.array(found)


@pytest.mark.parametrize("mode", ["explore", "random"])
@pytest.mark.parametrize(
    ("noise", "chance"), [(HeldEpsilonGreedy(1.0, 1000), 0.0385), (EpsilonGreedy(1.0), 1e-6)]
)
def test_the_chance_that_twenty_random_moves_all_go_right(noise, chance, mode):
    rights = played("DQN", CHOICE, noise, 20, mode, rows=8000)[..., 1]
    assert rights.all(0).mean() == pytest.approx(chance, abs=0.006)


def test_a_run_starts_with_chance_epsilon_and_then_counts_for_more():
    """Runs of mean length m take up εm / (εm + 1 − ε) of the steps. Half of them go right."""
    lengths = np.arange(1, 17)
    mean = (1 / lengths).sum() / (1 / lengths**2).sum()
    shares = 2 * played("DQN", CHOICE, HeldEpsilonGreedy(0.1, 16), 40)[..., 1].mean(1)
    assert shares[0] == pytest.approx(0.1, abs=0.01)
    assert shares[20:].mean() == pytest.approx(mean / (mean + 9), abs=0.01)


@pytest.mark.parametrize(
    ("name", "noise", "deviation", "correlation"),
    [
        ("TD3", HeldGaussian(0.1, 16), 0.1, 0.531),
        ("TD3", Gaussian(0.1), 0.1, 0),
        ("SAC", HeldSampling(), 1, 0.531),
        ("SAC", HeldSampling(0.5, 1), 0.5, 0),
    ],
)
def test_held_noise_keeps_its_size_and_is_correlated(name, noise, deviation, correlation):
    actions = played(name, VALUE, noise, 30)[-2:, :, 0]
    draws = np.arctanh(actions) if name == "SAC" else actions
    assert draws.std() == pytest.approx(deviation, rel=0.03)
    assert np.corrcoef(draws)[0, 1] == pytest.approx(correlation, abs=0.02)


@pytest.mark.parametrize("warm_up", [True, False])
def test_a_run_ends_with_its_episode_and_is_each_copys_own(warm_up):
    def env():
        return Counter(2, action_space=VALUE)

    noise = HeldEpsilonGreedy(1.0)
    agent = collect("TD3", env, 800, num_envs=2, warm_up=warm_up, exploration=noise)
    actions = stored(agent, "action").reshape(-1, 2, 2)  # [episode, step, copy]
    assert np.mean(actions[:, 0] == actions[:, 1]) == pytest.approx(0.388, abs=0.07)  # P(n > 1)
    assert not (actions[:-1, 1] == actions[1:, 0]).any()
    assert not (actions[..., 0] == actions[..., 1]).any()


@pytest.mark.parametrize("warm_up", [True, False])
def test_a_run_ends_when_its_action_is_illegal(warm_up):
    env = Masked()  # which asserts it
    agent = collect("DQN", env, 200, warm_up=warm_up, exploration=HeldEpsilonGreedy(1.0))
    assert len(np.unique(env.actions)) == 3
    assert isinstance(agent.policy.runner("explore", 1), NumpyGraph)


def test_updates_draw_their_own_noise():
    agents = [
        tiny("SAC", Drift(True), exploration=e, run_eagerly=True) for e in (None, HeldSampling())
    ]
    fit(agents[1], Drift(True), 8 + 1)
    batch = agents[1].replay.sample(8)
    agents[0].set_state_tree(agents[1].get_state_tree())
    assert agents[0].train_on_batch(batch) == agents[1].train_on_batch(batch)


def test_a_deterministic_actor_has_no_sampling_to_hold():
    with pytest.raises(ValueError, match="HeldGaussian"):
        fit(tiny("TD3", exploration=HeldSampling()), Drift(True), 10)


def test_a_resumed_run_goes_on_within_a_held_draw(tmp_path):
    def run(directory, *stops):
        for steps in stops:
            steady = {"anneal": 0.0, "n_step_decay": None}  # extending a run would stretch these
            agent = tiny("DQN", exploration=HeldEpsilonGreedy(0.9), run_eagerly=True, **steady)
            fit(agent, Drift(length=50), steps, Checkpoint(tmp_path / directory))
        return agent

    resumed = run("parts", 9, 14, 15, 16, 30)
    assert_same_run(resumed, run("whole", 30))
    assert reloaded(resumed, tmp_path).config == resumed.config


@pytest.mark.parametrize("warm_up", [0, 1000])
@pytest.mark.parametrize(
    ("name", "noise"), [("MADDPG", HeldGaussian(0.1)), ("SoftMADDPG", HeldSampling(0.1))]
)
def test_each_member_of_a_team_holds_its_own(name, noise, warm_up):
    env = Pair(lambda: Clockless(50, action_space=VALUE))
    never = {"learning_starts": warm_up, "train_freq": 1000, "run_eagerly": True}
    fit_in_vain(busy(name, exploration=noise, **never), env, 400)
    first, second = (np.diff(np.ravel(each.actions)) == 0 for each in env.envs.values())
    assert 0.1 < first.mean() < 0.8 and 0.1 < second.mean() < 0.8 and (first != second).any()
