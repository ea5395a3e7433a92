"""Common mistakes get a message that names the cause and the fix."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

import kerasrl
from tests.tiny import collect, fit, tiny
from tests.toys.envs import Counter, Drift
from tests.toys.spaces import box


def test_a_step_with_four_values_is_explained():
    class FourValues(Counter):
        def step(self, action):
            observation, reward, _, done, info = super().step(action)
            return observation, reward, done, info

    with pytest.raises(TypeError, match="old Gym.*4 values.*terminated, truncated"):
        collect("DQN", FourValues(), 5)


def test_a_reset_without_info_is_explained():
    class NoInfo(Counter):
        def reset(self, **options):
            return super().reset(**options)[0]

    with pytest.raises(TypeError, match=r"old Gym.*\(observation, info\)"):
        collect("DQN", NoInfo(), 5)


def test_a_reset_without_a_seed_argument_is_explained():
    class NoSeed(Counter):
        def reset(self):
            return super().reset()[0]

    with pytest.raises(TypeError, match=r"old Gym.*reset\(seed="):
        collect("DQN", NoSeed(), 5)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_the_pair_from_reset_passed_to_act_is_explained(env_id):
    env = gym.make(env_id)
    agent, pair = tiny("DQN", env), env.reset(seed=0)
    with pytest.raises(ValueError, match=r"observation, info = env.reset\(\)"):
        agent.act(pair)
    assert agent.act(pair[0]) in env.action_space


@pytest.mark.parametrize(
    ("env", "message"),
    [(Drift(), r"observation space .*\(2,\).*\(3,\)"), (Counter(action_space=box()), "action sp")],
)
def test_an_env_that_does_not_match_the_agent_is_refused(env, message):
    agent = tiny("PPO", Counter())
    with pytest.raises(ValueError, match=message):
        fit(agent, env, 5)
    with pytest.raises(ValueError, match=message):
        agent.evaluate(env)


def test_an_observation_that_does_not_fit_its_space_is_not_broadcast():
    env = Counter()
    env.observe = lambda episode, t: np.zeros(1, np.float32)
    with pytest.raises(ValueError, match=r"does not fit its space.*\(1,\)"):
        collect("DQN", env, 5)


def test_an_agent_that_has_seen_no_env_says_so(tmp_path):
    agent = kerasrl.SAC()
    for use in (lambda: agent.act([0.0]), agent.summary, lambda: agent.save(tmp_path / "a.keras")):
        with pytest.raises(RuntimeError, match=r"fit\(env, steps\).*SAC\(env\)"):
            use()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda agent: agent.fit(Counter(), epochs=3), r"fit\(env, steps\)"),
        (lambda agent: agent.fit(Counter(), 5, batch_size=8), r"a setting: `PPO\(batch_size="),
        (lambda agent: agent.fit(Counter(), 5, validation_split=0.1), "as `validation_data`"),
        (lambda agent: agent.fit(Counter(), 5, callback=[]), "Did you mean 'callbacks'"),
        (lambda agent: agent.fit(Counter(), 5, steps_per_epoch=5), "`steps_per_epoch` and"),
        (lambda agent: agent.evaluate(Counter(), verbose=0), "prints nothing"),
        (lambda agent: agent.compile(loss="mse"), "in its `train_step`"),
        (lambda agent: kerasrl.PPO("MlpPolicy", Counter()), "hyperparameters as keyword arguments"),
        (lambda agent: kerasrl.PPO("CnnPolicy", env=Counter()), 'no "CnnPolicy" to choose'),
        (lambda agent: kerasrl.PPO(policy="MlpPolicy"), 'no "MlpPolicy" to choose'),
        (lambda agent: kerasrl.PPO(Counter(), 0.1), "hyperparameters as keyword arguments"),
        (lambda agent: kerasrl.SAC(policy_kwargs={}), "`hidden_units` for `net_arch`"),
        (lambda agent: agent.predict([0, 0], deterministic=True), r"agent.act\(observation\)"),
    ],
)
def test_an_argument_from_another_library_is_explained(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use(kerasrl.PPO())


def test_learn_points_to_fit_and_is_no_attribute():
    agent = kerasrl.PPO()
    with pytest.raises(AttributeError, match=r"PPO has no `learn`.*agent.fit\(env, steps\)"):
        agent.learn(total_timesteps=100)
    assert not hasattr(agent, "learn") and not hasattr(kerasrl.PPO, "learn")


@pytest.mark.parametrize(
    ("name", "kind"),
    [("Unheard-v0", gym.error.NameNotFound), ("unheard/Maze-v0", gym.error.NamespaceNotFound)],
)
def test_an_unknown_env_id_points_to_its_module(name, kind):
    for use in (
        kerasrl.PPO,
        lambda env: kerasrl.watch(kerasrl.PPO(Counter), env),
        lambda env: kerasrl.envs.in_subprocesses(env, 2),
    ):
        with pytest.raises(kind, match=f"`module:{name}`"):
            use(name)
    with pytest.raises(kind) as caught:
        kerasrl.PPO(f"math:{name}")
    assert "module:" not in str(caught.value)


@pytest.mark.parametrize("env", [None, Counter])
def test_assigning_a_setting_is_refused_since_it_would_change_nothing(env):
    agent = kerasrl.A2C(env)
    with pytest.raises(AttributeError, match=r"A2C\(gamma=...\)"):
        agent.gamma = 0.5
    agent.note = "mine"
    assert agent.config.gamma == 0.99 and not hasattr(agent, "gamma")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_an_agent_that_has_seen_no_env_can_be_copied(clone):
    agent = kerasrl.DQN(gamma=0.5, name="template")
    agent.compile("sgd")
    twin = clone(agent)
    with twin.open(Counter()):
        assert (twin.config, twin.name, agent.built) == (agent.config, "template", False)
    assert type(twin.optimizer["q_network"]).__name__ == "SGD"


@pytest.mark.parametrize("result", [None, (np.zeros(2, np.float32), 0.0, False, False, None)])
def test_a_step_without_a_result_or_an_info_is_explained(result):
    env = Counter()
    env.step = lambda action: result
    with pytest.raises(TypeError, match="`info` is a dict"):
        collect("DQN", env, 5)


def test_an_array_for_a_dict_space_is_explained():
    env = Counter()
    env.observation_space = gym.spaces.Dict({"x": env.observation_space})
    with pytest.raises(ValueError, match="is a ndarray.*a dict for a Dict"):
        collect("DQN", env, 5)


def test_a_misspelt_info_key_is_reported():
    agent = tiny("DQN")
    with pytest.warns(UserWarning, match="held 'enrgy'"):
        fit(agent, Counter(), 30, info_keys=["enrgy"])
    with pytest.warns(UserWarning, match="held 'enrgy'"):
        agent.evaluate(Counter(), 1, info_keys=["enrgy"])


@pytest.mark.filterwarnings("ignore:Nothing has been learned")
def test_an_env_without_a_time_limit_is_reported():
    endless = gym.make("Pendulum-v1").unwrapped
    with pytest.warns(UserWarning, match="No episode ended in 2,001 steps.*TimeLimit"):
        fit(tiny("PPO", rollout_steps=4000), endless, 2001)


def test_an_interval_hook_without_an_interval_is_refused():
    class Never(kerasrl.callbacks.Callback):
        def on_interval(self, steps):
            pass

    with pytest.raises(ValueError, match="Never defines `on_interval`"):
        fit(tiny("DQN"), Counter(), 5, Never())
