"""`agent.player()` carries the state in a user's loop, and lends none to what else plays it."""

import gymnasium as gym
import numpy as np
import pytest

import kerasrl
from kerasrl.options import FrameStack
from tests.cases import toy
from tests.policies.test_turns import TIC_TAC_TOE
from tests.tiny import busy, near, scramble


def own_loop(player, env, seed, steps):
    player.reset()
    (observation, _), total = env.reset(seed=seed), 0.0
    for _ in range(steps):
        observation, reward, *_ = env.step(player(observation))
        total += reward
    return total


@pytest.mark.parametrize("memory", [False, FrameStack()])
def test_a_loop_scores_what_evaluation_does_on_the_current_weights(memory):
    env = gym.make("Pendulum-v1", max_episode_steps=6)
    agent = busy("PPO", env, recurrent=memory)
    player = agent.player()
    before = own_loop(player, env, 0, 6)
    scramble(agent.actor)
    returns = [own_loop(player, env, seed, 6) for seed in range(2)]
    assert returns[0] != before
    assert kerasrl.evaluate(player, env, 2).returns == near(returns)
    exploring = agent.player(deterministic=False)
    assert own_loop(exploring, env, 0, 6) != near(returns[0])
    explored = agent.evaluate(env, 2, seed=0, deterministic=False)["return"]
    assert kerasrl.evaluate(exploring, env, 2).mean == near(explored) != np.mean(returns)


def test_as_an_opponent_it_has_a_state_for_each_game():
    agent = busy("DQN", TIC_TAC_TOE, recurrent=FrameStack())
    scramble(agent.q_network)
    lengths = [
        kerasrl.evaluate("random", TIC_TAC_TOE, 12, num_envs=3, opponent=each).lengths.tolist()
        for each in (agent, agent.player())
    ]
    assert lengths[0] == lengths[1]


def test_a_teams_player_carries_its_state_and_act_alone_names_it():
    env = toy("HistoryMADDPG")
    team = busy("HistoryMADDPG", env)
    player, state, seen = team.player(), team.initial_state(), env.reset(seed=0)[0]
    for _ in range(2):
        actions, state = team.act(seen, state)
        np.testing.assert_equal(player(seen), actions)
    with pytest.raises(ValueError, match=r"player\(\)"):
        team.act(seen)
