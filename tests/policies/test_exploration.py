"""What each kind of exploration sends to the envs, around a policy that is held still."""

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.exploration import EpsilonGreedy, Gaussian, OrnsteinUhlenbeck, PriorPull
from tests.tiny import collect, fit, output_only, tiny
from tests.toys.envs import Counter
from tests.toys.spaces import box

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")
WIDE = box(0, 20, (2,))  # noise of 0.1 is 1 here, around 10


def explore(noise, space=WIDE, steps=2000, length=5, output=0.0):
    """The actions of two copies, [copy, step, ...]."""
    envs = [Counter(length, action_space=space) for _ in range(2)]
    settings = {"exploration": noise, "learning_starts": 0, "train_freq": 10**6}
    if isinstance(space, spaces.Discrete):
        agent = tiny("DQN", envs[0], run_eagerly=True, dueling=False, **settings)
        output_only(agent.q_network, output)
    else:
        agent = tiny("DDPG", envs[0], run_eagerly=True, **settings)
        output_only(agent.actor, output)
    fit(agent, iter(envs).__next__, 2 * steps, num_envs=2)
    return np.array([env.actions for env in envs])


def correlation(x, y):
    return np.corrcoef(np.ravel(x), np.ravel(y))[0, 1]


def test_without_noise_the_action_is_the_policys():
    np.testing.assert_array_equal(explore(None, steps=10), 10)


def test_gaussian_noise_is_scaled_to_the_range_and_independent():
    actions = explore(Gaussian(0.1))
    assert (actions.mean(), actions.std()) == pytest.approx((10, 1), abs=0.05)
    assert abs(correlation(actions[0], actions[1])) < 0.06
    assert abs(correlation(actions[:, 1:], actions[:, :-1])) < 0.06
    assert abs(correlation(actions[..., 0], actions[..., 1])) < 0.06


def test_clipped_gaussian_noise():
    offsets = explore(Gaussian(0.1, clip=0.1)) - 10
    assert (offsets.min(), offsets.max()) == pytest.approx((-1, 1))
    assert np.mean(np.abs(offsets) > 0.9999) == pytest.approx(0.317, abs=0.02)


def test_ornstein_uhlenbeck_noise_persists_per_copy_and_restarts_with_the_episode():
    offsets = explore(OrnsteinUhlenbeck(0.1, theta=0.2), length=4).reshape(2, -1, 4, 2) - 10
    variances = np.cumsum(0.8 ** (2 * np.arange(4)))
    np.testing.assert_allclose(offsets.var((0, 1, 3)), variances, rtol=0.1)
    assert (offsets[:, :, 1:] - 0.8 * offsets[:, :, :-1]).std() == pytest.approx(1, abs=0.05)
    assert abs(correlation(offsets[:, :-1, -1], offsets[:, 1:, 0])) < 0.08
    assert abs(correlation(offsets[0], offsets[1])) < 0.08


def test_the_pull_toward_a_prior_is_per_dimension():
    actions = explore(PriorPull(0.1, prior=(20, 0), theta=(0.5, 0.1)), output=np.arctanh(0.2))
    # From 12: 12 + 0.5 (20 − 12), and 12 + 0.1 (0 − 12).
    np.testing.assert_allclose(actions.mean((0, 1)), [16, 10.8], atol=0.06)
    np.testing.assert_allclose(actions.std((0, 1)), 1, atol=0.05)


def test_a_prior_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match="`prior` needs one value or 2"):
        explore(PriorPull(prior=(1, 2, 3)), steps=1)


def test_epsilon_greedy_has_a_coin_for_each_copy():
    actions = explore(EpsilonGreedy(0.4), spaces.Discrete(4), output=[0, 0, 1, 0])
    np.testing.assert_allclose(np.bincount(actions.ravel()) / 4000, [0.1, 0.1, 0.7, 0.1], atol=0.02)
    assert np.mean((actions != 2).all(0)) == pytest.approx(0.09, abs=0.02)  # one coin gives 0.225


def test_warm_up_is_uniform_and_ends_at_learning_starts():
    env = Counter(action_space=box(0, 20))
    agent = tiny("DDPG", env, learning_starts=2000, train_freq=10**6, exploration=None)
    agent.compile(run_eagerly=True)
    output_only(agent.actor, 0.0)
    fit(agent, env, 2010)
    actions = np.ravel(env.actions)
    np.testing.assert_allclose(np.histogram(actions[:2000], 4, (0, 20))[0], 500, atol=60)
    assert actions[1999] != 10 and (actions[2000:] == 10).all()


def test_dqn_refuses_noise_that_cannot_change_a_choice():
    with pytest.raises((ValueError, TypeError), match="EpsilonGreedy"):
        collect("DQN", Counter(), 5, exploration=Gaussian(0.5))
