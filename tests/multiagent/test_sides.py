"""Whose rewards a team learns from, and is judged by."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

from kerasrl import TrainingWarning
from kerasrl.multiagent.algorithms.qmix import _opponents
from tests.tiny import busy, fit, prepared
from tests.toys.teams import Toy

STILL = {"other": lambda seen: 0}


class Stakes(Toy):
    """One step, in which each agent is paid its stake if `own_0` chooses 1."""

    length = 1

    def __init__(self, own, other):
        super().__init__(**dict.fromkeys(["own_0", "other_0"], (spaces.Discrete(2),) * 2))
        self.stakes = {"own_0": own, "other_0": other}

    def reward(self, agent, actions):
        return self.stakes[agent] * float(actions["own_0"])

    def terminates(self, agent):
        return True

    def info(self, agent):
        paid = self.stakes[agent] * self.played[-1]["own_0"] if self.played else 0
        return {"is_success": paid > 0} | ({"energy": 3.0} if agent == "other_0" else {})


def always_one(name, env, **settings):
    team = busy(name, env, groups=STILL, **settings)
    head = team.learners[0].actor.head
    head.biases[-1].assign([[0, 99]])
    return team


@pytest.mark.parametrize(
    ("name", "stakes", "rewards_of"),
    [("QMIX", (1, -20), None), ("VDN", (-1, 3), ["own", "other_0"])],
)
def test_a_team_plays_against_a_fixed_opponent_and_for_a_named_teammate(name, stakes, rewards_of):
    team = busy(name, groups=STILL, rewards_of=rewards_of, learning_rate=0.01)
    fit(team, Stakes(*stakes), 200)
    assert [team.act({"own_0": seen})["own_0"] for seen in (0, 1)] == [1, 1]


def test_a_fixed_opponent_moves_neither_the_teams_reward_nor_its_scale():
    team = busy("VDN", groups=STILL, run_eagerly=True, learning_starts=30)
    fit(team, Stakes(2, -1000), 31)
    assert np.unique(team.as_one(prepared(team)).reward).tolist() == [0, 5]


@pytest.mark.parametrize("name", ["MADDPG", "COMA", "VDN"])
def test_a_fixed_opponent_is_left_out_of_the_teams_figures(name):
    env = Stakes(1, -2)
    found = always_one(name, env).evaluate(env, 2, info_keys=["energy"])
    names = "return", "success_rate", "other_0_return", "energy"
    assert [found[name] for name in names] == [1, 1, -2, 3]


def test_a_named_teammate_counts_in_the_return_of_a_saved_team(tmp_path):
    env = Stakes(0, 4)
    always_one("VDN", env, rewards_of=["own", "other"]).save(tmp_path / "team.keras")
    team = keras.saving.load_model(tmp_path / "team.keras")
    team.set_policy("other", STILL["other"])
    assert team.evaluate(env, 2)["return"] == 2


def test_a_fixed_members_reward_does_not_hide_that_the_learners_get_none():
    team = busy("MADDPG", groups=STILL, run_eagerly=True, train_freq=500)
    with pytest.warns(TrainingWarning, match="No reward other than 0"):
        fit(team, Stakes(0, 1), 1010)


def test_opposed_learners_are_refused_unless_they_are_named_as_one_team():
    settings = {"run_eagerly": True, "learning_starts": 80}
    team = busy("VDN", **settings)
    with pytest.raises(ValueError, match="other_0 loses whatever own_0 gains.*`rewards_of`"):
        fit(team, Stakes(1, -1), 88)
    assert not team.progress.updates
    team = busy("VDN", rewards_of=["own", "other"], **settings)
    fit(team, Stakes(1, -1), 88)
    assert team.progress.updates


def test_costs_that_a_team_may_share_are_not_taken_for_opposition():
    prize = np.float32(np.arange(200) % 4 == 0)
    steady, worth_it, opposed = np.full(200, -5.0), -0.5 * prize, -2 * prize - 0.1
    assert list(_opponents(np.stack([prize, steady, worth_it, prize, opposed], 1))) == [
        (0, 4),
        (3, 4),
    ]


@pytest.mark.parametrize(("names", "message"), [([], "is empty"), (["owm"], "owm")])
def test_rewards_of_must_name_agents(names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        busy("VDN", Stakes(1, 1), rewards_of=names)
