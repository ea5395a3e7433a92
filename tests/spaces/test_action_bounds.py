"""Every action stays within uneven bounds, and reaches them."""

import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.exploration import Gaussian
from tests.files import exported
from tests.tiny import collect, output_only, prepared, tiny, transitions
from tests.toys.envs import Clockless, Counter
from tests.toys.spaces import box

LOW, HIGH = np.float32([2, -1]), np.float32([10, 0])
OBSERVATION = np.zeros(1, np.float32)


def uneven():
    return Clockless(action_space=spaces.Box(LOW, HIGH))


def assert_spans_the_bounds(actions):
    shares = (np.array(actions) - LOW) / (HIGH - LOW)
    assert (shares >= 0).all() and (shares <= 1).all()
    assert (shares.min(0) < 0.05).all() and (shares.max(0) > 0.95).all()


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC", "PPO"])
def test_a_zero_output_is_the_middle_and_a_huge_one_the_bound(name):
    agent = tiny(name, uneven())
    for output, expected in [(0, [6, -0.5]), (100, HIGH), (-100, LOW)]:
        output_only(agent.actor, output)
        np.testing.assert_allclose(agent.act(OBSERVATION), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("TD3", {"warm_up": True}),
        ("TD3", {"warm_up": False, "exploration": Gaussian(3.0)}),
        ("SAC", {"warm_up": False}),
        ("PPO", {"log_std_init": 1.0}),
    ],
)
def test_warm_up_and_noisy_actions_stay_in_range(name, settings):
    env = uneven()
    collect(name, env, 500, **settings)
    assert_spans_the_bounds(env.actions)


def test_smoothed_target_actions_stay_in_range():
    agent = collect("TD3", uneven(), 200, target_noise=5.0, target_noise_clip=5.0)
    action = agent.target_action(prepared(agent, transitions(agent))).numpy()
    assert (action.min(), action.max()) == (-1, 1)  # critics see the bounds as ±1


def test_exported_actions_stay_in_range(tmp_path):
    agent = tiny("PPO", uneven(), hidden_units=())  # its network is not squashed
    agent.actor.head.kernels[0].assign([[1.0, -1.0]])
    actions = exported(agent, tmp_path).serve(np.float32([[9], [-9], [0]]))
    np.testing.assert_allclose(actions, [[10, -1], [2, 0], [6, -0.5]])


@pytest.mark.parametrize("name", ["DDPG", "TD3", "SAC"])
@pytest.mark.parametrize("space", [box(-np.inf, np.inf), box(0, np.inf)], ids=["both", "upper"])
def test_squashing_agents_refuse_infinite_bounds_before_a_step(name, space):
    env = Counter(action_space=space)
    with pytest.raises(ValueError, match="finite action bounds.*Use PPO"):
        getattr(kerasrl, name)().fit(env, 10)
    assert not env.actions


def test_ppo_leaves_unbounded_actions_unclipped():
    agent = tiny("PPO", Clockless(action_space=box(-np.inf, np.inf)))
    output_only(agent.actor, 100)
    assert agent.act(OBSERVATION).tolist() == [100]
