"""What a new user may pass for an env either works, or is told what it is."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList
from pettingzoo.classic import tictactoe_v3

import kerasrl
from tests.tiny import Episodes, assert_same_run, collect
from tests.toys.envs import Counter, Masked, Scoring


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [Masked, Scoring])
def test_a_list_of_infos_gives_the_same_run(make, mode):
    agents, episodes = [], [Episodes(), Episodes()]
    for wrap, seen in zip((DictInfoToList, lambda env: env), episodes, strict=True):
        env = wrap(SyncVectorEnv([make] * 2, autoreset_mode=mode))
        agents.append(collect("DQN", env, 24, seen))
    assert_same_run(*agents)
    assert episodes[0].seen
    np.testing.assert_equal(episodes[0].seen, episodes[1].seen)


def env_with(base=gym.Env, **attributes):
    return type("Mine", (base,), {"reset": lambda *_, **__: (0, {}), "step": print} | attributes)


OLD, NEW = type("Discrete", (), {"__module__": "gym.spaces.discrete"})(), gym.spaces.Discrete(2)


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (env_with(observation_space=NEW, action_space=OLD), "old `gym` package"),
        (env_with(observation_space=OLD, action_space=NEW), "old `gym` package"),
        (env_with(observation_space={"a": NEW}, action_space=NEW), "is not a Gymnasium space"),
        (env_with(observation_space=NEW, action_space=2), "is not a Gymnasium space"),
        (env_with(observation_space=NEW), "Mine has no `action_space`"),
        (env_with(object), "Subclass that"),
        (env_with(object, step_async=print), "Stable-Baselines3"),
        (tictactoe_v3, "`tictactoe_v3.env`"),
        ([Counter, Counter], "`num_envs`"),
        ((np.zeros((4, 2)), np.zeros(4)), "LabelledRows"),
    ],
)
def test_what_is_no_env_is_named(env, said):
    with pytest.raises((TypeError, ValueError), match=said):
        kerasrl.DQN(env)


def test_swapped_arguments_and_a_file_for_a_directory():
    with pytest.raises(TypeError, match="an agent and then an env"):
        kerasrl.watch("CartPole-v1", kerasrl.DQN())
    with pytest.raises(FileNotFoundError, match="give the policy first"):
        kerasrl.evaluate("CartPole-v1", kerasrl.DQN())
    with pytest.raises(ValueError, match="takes a directory"):
        kerasrl.callbacks.Checkpoint(__file__)
