"""What a team takes as an env, and what it reads from one."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4

from tests.files import reloaded
from tests.tiny import close, collect, fit, flat, stored, tiny, transitions
from tests.toys.spaces import vector
from tests.toys.teams import Secret, Shifts, Toy, two_kinds


def test_a_turn_by_turn_env_plays_as_its_parallel_form():
    team = tiny("MADDPG")
    assert team.evaluate(simple_spread_v4.env, 2) == team.evaluate(simple_spread_v4.parallel_env, 2)


def test_a_truly_turn_based_env_is_refused_with_the_reason():
    env = simple_spread_v4.raw_env()
    env.metadata = env.metadata | {"is_parallelizable": False}
    with pytest.raises(ValueError, match="turn-based: each move changes"):
        tiny("MADDPG", env)


def test_a_gymnasium_env_is_refused():
    with pytest.raises(TypeError, match="needs a PettingZoo env"):
        tiny("MADDPG", gym.make("CartPole-v1"))


def test_without_pettingzoo_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[multiagent\]"):
        tiny("MADDPG", Toy)


class OldReset(Toy):
    def reset(self, seed=None, options=None):
        return super().reset(seed)[0]


class Unlisted(Toy):
    def __init__(self):
        super().__init__()
        del self.possible_agents


class Stranger(Toy):
    def playing(self):
        return [*self.possible_agents, "stranger"]

    def observe(self, agent):
        return super().observe("a_0")


class Unseen(Shifts):
    def seen(self, agents):
        return super().seen([agent for agent in agents if agent != "late" or self.time > 3])


class Misshapen(Toy):
    def observe(self, agent):
        return np.zeros(1, np.float32)


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [
        (OldReset, TypeError, "old PettingZoo interface"),
        (Unlisted, ValueError, "`possible_agents`"),
        (Stranger, ValueError, "an agent 'stranger'"),
        (Unseen, ValueError, "no observation for late"),
        (Misshapen, ValueError, "does not fit its space"),
    ],
)
def test_a_faulty_env_is_explained(env, error, message):
    with pytest.raises(error, match=message):
        tiny("MADDPG").evaluate(env, 1)


def test_an_env_with_other_agents_is_refused():
    with pytest.raises(ValueError, match="built for the agents"):
        tiny("MADDPG", Toy).evaluate(two_kinds)


def test_copies_are_seeded_apart_and_each_gets_its_own_actions():
    envs = []
    team = collect("MADDPG", lambda: envs.append(Toy()) or envs[-1], 12, num_envs=3)
    seen, following = stored(team, "observation/a"), stored(team, "next_observation/a")
    assert len(np.unique(seen[:3], axis=0)) == 3
    np.testing.assert_array_equal(seen[3:], following[:-3])
    for copy, env in enumerate(envs):
        played = [np.concatenate(list(actions.values())) for actions in env.played]
        assert close(stored(team, "action")[copy::3], played)


def test_nested_actions_reach_the_right_agent():
    nested = spaces.Dict(move=vector(2), say=spaces.Discrete(3))
    env = Toy(
        b=(vector(1), spaces.Tuple([vector(1)])), a_0=(vector(1), nested), a_1=(vector(1), nested)
    )
    action, played = stored(collect("MADDPG", env, 1), "action")[0], env.played[0]
    assert close(played["b"][0], action[:1])
    assert close(played["a_1"]["move"], action[6:8])
    assert played["a_1"]["say"] == action[8:].argmax()


@pytest.mark.parametrize("kind", ["MADDPG", "MAPPO"])
def test_a_central_critic_can_use_the_state(kind):
    def error(use_state):
        settings = {"critic_learning_rate": 0.02, "batch_size": 32, "normalize_rewards": False}
        settings |= {"rollout_steps": 64, "n_epochs": 8} if kind == "MAPPO" else {"train_freq": 2}
        history = fit(tiny(kind, use_state=use_state, **settings), Secret, 384, epochs=3)
        return history["a_critic_loss"][-1]

    assert error(True) < 0.05
    assert error(False) > 0.25  # half the variance of the reward is 0.5


def test_the_state_is_saved_with_the_team_and_acting_needs_none(tmp_path):
    team = collect("COMA", Secret(a=(vector(2), spaces.Discrete(2))), 4, use_state=True)
    rows = transitions(team)
    np.testing.assert_array_equal(rows["env_state"], rows["reward"])
    loaded, seen = reloaded(team, tmp_path), {"a": np.ones(2)}
    assert loaded.act(seen) == team.act(seen)
    assert loaded.train_on_batch(rows) == pytest.approx(team.train_on_batch(rows))
    assert close(flat(loaded), flat(team))
