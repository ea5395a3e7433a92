"""Several choices, choices with values, and values in a sliver of their bounds."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.networks import ActionDistribution
from kerasrl.spaces.actions import Actions
from tests.tiny import fit, near, set_outputs, tiny
from tests.toys.spaces import box

SEEN, QUICK = np.zeros(1, np.float32), {"seed": 0, "train_freq": 16, "learning_starts": 200}


class OneStep(gym.Env):
    observation_space = box()

    def __init__(self, actions, pay):
        self.action_space, self.pay = actions, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return SEEN, {}

    def step(self, action):
        return SEEN, float(self.pay(action)), True, False, {}


def test_dqn_solves_twenty_switches_with_forty_values():
    worth = np.random.default_rng(0).choice([-2, -1, 1, 2], 20)
    env = OneStep(spaces.MultiBinary(20), lambda action: worth @ action)
    agent = kerasrl.DQN(**QUICK, gradient_steps=8, hidden_units=(32,))
    fit(agent, env, 3000)
    assert agent.act(SEEN).tolist() == (worth > 0).tolist()
    assert agent.value(SEEN) == near(worth.clip(0).sum(), 0.3)
    assert agent.q_network.head.biases[-1].shape == (41,)  # with the dueling value


def test_sac_finds_the_best_option_with_its_own_best_value():
    def pay(action):
        option, (value,) = action
        return [0.5, 1.0, 0.0][option] - (value - [-0.5, 0.4, 0.0][option]) ** 2

    env = OneStep(spaces.Tuple([spaces.Discrete(3), box()]), pay)
    agent = kerasrl.SAC(**QUICK, gradient_steps=16, hidden_units=(32, 32))
    fit(agent, env, 2000)
    option, value = agent.act(SEEN)
    assert (option, value) == (1, near([0.4], 0.1))
    assert agent.q_values(SEEN, action=(0, np.float32([0.4]))) == near(0.5 - 0.81, 0.1)


def test_ppo_learns_each_options_own_value_and_exports_it(tmp_path):
    best = np.array([-0.5, 0.6])
    actions = spaces.Tuple([spaces.Discrete(2), box()])
    env = OneStep(actions, lambda action: -abs(action[1][0] - best[action[0]]))
    # The entropy bonus keeps both options in play.
    agent = kerasrl.auto(env, 6000, 0, algorithm=kerasrl.PPO, ent_coef=0.1, learning_rate=3e-3)
    assert agent.config.values_by_option
    agent.fit(env, verbose=0)
    options, values = agent.act(np.zeros((2000, 1), np.float32), deterministic=False)
    assert [np.median(values[options == each]) for each in (0, 1)] == near(best, 0.15)
    agent.export(tmp_path / "export")
    for policy in (tmp_path / "export", kerasrl.PPO().warm_start(agent)):
        assert kerasrl.evaluate(policy, env, 1).mean == near(agent.evaluate(env, 1)["return"])
    with pytest.raises(ValueError, match="continuous actions depend on the discrete one"):
        agent.distribution(SEEN)


@pytest.mark.parametrize("mean", [-30.0, -9.0, -6.0, 0.0, 5.0, 12.0])
def test_a_squashed_draws_ratio_is_one_on_average_even_at_a_bound(mean):
    def policy(centre):
        outputs, log_std = tf.fill([20_000, 1], centre), tf.constant([-1.6])
        return ActionDistribution(Actions(box()), outputs, log_std, squash=True)

    old, new = policy(mean), policy(mean + 0.1)
    drawn = old.sample(tf.constant([0, 1]))
    assert np.exp(new.log_prob(drawn) - old.log_prob(drawn)).mean() == near(1, 0.02)


@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_a_policy_starts_among_the_typical_actions_and_can_leave_them(name):
    env = OneStep(box(0, 5000), lambda action: 0)
    agent = tiny(name, env, typical_actions=[(3290, 3310)])
    drawn = agent.act(np.zeros((500, 1)), deterministic=False)
    assert np.median(drawn) == near(3300, 10) and 2 < drawn.std() < 25
    set_outputs(agent.actor, [-2000, 0][: len(agent.actor.head.biases[-1].numpy())])
    assert agent.act(SEEN) == near([0], 1)


def test_sac_finds_a_sliver_among_the_typical_actions():
    env = OneStep(box(0, 5000), lambda action: -abs(action[0] - 3304))
    agent = kerasrl.SAC(**QUICK, gradient_steps=8, typical_actions=[(3290, 3310)])
    fit(agent, env, 1500)
    assert agent.act(SEEN) == near([3304], 0.7)


@pytest.mark.parametrize("ranges", [[(5, 1)], [(0, 6000)], [(0, 1), (0, 1)]])
def test_typical_actions_must_fit_the_bounds(ranges):
    with pytest.raises(ValueError, match="`typical_actions`"):
        kerasrl.SAC(OneStep(box(0, 5000), sum), typical_actions=ranges)
