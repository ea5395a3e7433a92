"""Members that are plain functions or frozen policies."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from mpe2 import simple_spread_v4

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.multiagent.scripted import head_for_landmark
from tests.files import reloaded
from tests.tiny import close, collect, fit, fit_in_vain, prepared, scramble, tiny, transitions
from tests.toys.spaces import vector
from tests.toys.teams import Landmarks, Toy, two_kinds


def test_a_learner_takes_the_landmark_that_its_partner_leaves():
    for partner, expected in [(lambda cue: cue, [1, 0]), (lambda cue: 1 - cue, [0, 1])]:
        settings = {"batch_size": 32, "train_freq": 1, "learning_starts": 64, "learning_rate": 3e-3}
        settings["critic_learning_rate"] = 0.01
        team = tiny("MADDPG", groups={"partner": partner}, hidden_units=(16,), **settings)
        fit(team, Landmarks, 500)
        assert team.act({"learner": np.arange(2)})["learner"].tolist() == expected


def test_critics_know_a_functions_actions_now_and_next():
    team = collect("MADDPG", two_kinds, 5, groups={"a": lambda seen: seen[:2]})
    rows, batch = transitions(team), prepared(team)
    assert [learner.group.name for learner in team.learners] == ["b"]
    assert close(batch.action[:, :4], rows["observation/a"][..., :2].reshape(5, 4))
    following = batch.next_observation.fixed_actions["a"].numpy().swapaxes(0, 1)
    assert close(following, rows["next_observation/a"][..., :2])


def test_an_action_beyond_the_bounds_is_stored_as_it_was_played():
    env = Toy(a=(vector(1), vector(2, 2.0)), b=(vector(1), vector(1)))
    team = collect("MADDPG", env, 1, groups={"a": lambda seen: [6.0, 1.0]})
    assert env.played[0]["a"].tolist() == [2, 1]
    assert transitions(team)["action"][0, :2].tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("group", "action"), [("b", 3), ("b", [0, 1]), ("a", [0.0]), ("a", [np.nan, 0]), ("a", None)]
)
def test_a_function_that_returns_no_action_is_named(group, action):
    with pytest.raises(ValueError, match=f"The fixed policy of {group}_0 returned"):
        tiny("MADDPG", groups={group: lambda seen: action}).evaluate(two_kinds, 1)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    directory, team = tmp_path_factory.mktemp("frozen"), tiny("MADDPG", Toy, seed=5)
    scramble(team.learners[0].actor)
    team.save(directory / "team.keras")
    team.export(directory / "a_1", agent="a_1")
    team.export(directory / "whole")
    return team, directory


@pytest.mark.parametrize("name", ["team.keras", "a_1"])
def test_a_frozen_policy_plays_as_it_did_while_the_others_train(frozen, name):
    class Doubles(Toy):
        def observe(self, agent):
            return super().observe(agent).astype(np.float64)

    (original, directory), env = frozen, Doubles()
    team = tiny("MADDPG", groups={"a_1": directory / name}, run_eagerly=True)
    fit(team, env, 16)
    seen = {"a_1": transitions(team)["observation/a_1"][:, 0]}
    expected = original.act(seen)["a_1"]
    assert team.progress.updates == 2
    assert close([actions["a_1"] for actions in env.played], expected)
    assert close(team.act(seen)["a_1"], expected)


def test_a_single_agent_can_be_frozen_into_a_team(tmp_path):
    class Alone(gym.Env):
        observation_space, action_space = vector(3), vector(2)

    agent = kerasrl.DDPG(Alone(), hidden_units=(4,), seed=0)
    agent.save(tmp_path / "agent.keras")
    team = tiny("MADDPG", two_kinds, groups={"a": tmp_path / "agent.keras"})
    seen = two_kinds().reset()[0]
    assert close(team.act(seen)["a_1"], agent.act(seen["a_1"]))


def test_a_single_agent_with_memory_plays_and_act_asks_for_its_state(tmp_path):
    kerasrl.DQN("CartPole-v1", recurrent=True, hidden_units=(4,), seed=0).save(tmp_path / "a.keras")
    team = tiny("MADDPG", groups={"b": tmp_path / "a.keras"})
    assert np.isfinite(team.evaluate(two_kinds, 1)["return"])
    with pytest.raises(ValueError, match="has a recurrent state"):
        team.act(two_kinds().reset(seed=0)[0])


def test_a_whole_teams_export_is_refused_as_one_member(frozen):
    with pytest.raises(ValueError, match=r"cannot play a_1.*export\(path, agent="):
        tiny("MADDPG", groups={"a_1": frozen[1] / "whole"}).evaluate(Toy, 1)


def test_a_saved_team_keeps_paths_and_asks_for_functions_again(frozen, tmp_path):
    def still(seen):
        return np.zeros(2)

    team = tiny("MADDPG", Toy, groups={"a_1": frozen[1] / "a_1", "a_2": still})
    loaded, seen = reloaded(team, tmp_path), Toy().reset()[0]
    loaded.set_policy("a_1", frozen[1] / "a_1")
    assert close(loaded.act({"a_1": seen["a_1"]})["a_1"], team.act(seen)["a_1"])
    with pytest.raises(RuntimeError, match=r"set_policy\('a_2'"):
        loaded.act(seen)
    with pytest.raises(ValueError, match="not one of this team's fixed"):
        loaded.set_policy("a_0", still)
    with pytest.raises(TypeError, match="a function or the path"):
        loaded.set_policy("a_2", 3)
    loaded.set_policy("a_2", still)
    assert close(list(loaded.act(seen).values()), list(team.act(seen).values()))


@pytest.mark.parametrize("way", ["file", "member", "checkpoint"])
def test_no_file_can_have_an_export_opened(way, frozen, tmp_path, monkeypatch):
    team, path = tiny("MADDPG", Toy, groups={"a_1": frozen[1] / "a_1"}), tmp_path / "team.keras"
    team.save(path)
    fit_in_vain(team, Toy, 2, Checkpoint(tmp_path))
    opened = []
    monkeypatch.setattr(tf.saved_model, "load", opened.append)
    with pytest.raises(
        RuntimeError, match=r"not run just because a file names it.*set_policy\('a_1'"
    ):
        if way == "checkpoint":
            fit(tiny("MADDPG"), Toy, 4, Checkpoint(tmp_path))
        kerasrl.evaluate(path if way == "file" else tiny("MADDPG", Toy, groups={"a_1": path}), Toy)
    assert not opened


@pytest.mark.parametrize("name", ["team.keras", "a_1"])
def test_a_keras_member_and_a_copied_team_need_no_consent(name, frozen, tmp_path):
    team, seen = tiny("MADDPG", Toy, groups={"a_1": frozen[1] / name}), Toy().reset()[0]
    again = copy.deepcopy(team) if name == "a_1" else reloaded(team, tmp_path)
    assert close(again.act(seen)["a_1"], frozen[0].act(seen)["a_1"])


@pytest.mark.parametrize("continuous", [False, True])
def test_the_scripted_member_reaches_its_landmark(continuous):
    env = simple_spread_v4.parallel_env(continuous_actions=continuous)
    policies = {f"agent_{i}": head_for_landmark(2 - i, continuous) for i in range(3)}
    distances = []
    for seed in range(10):
        seen, _ = env.reset(seed=seed)
        while env.agents:
            seen, *_ = env.step({agent: policies[agent](seen[agent]) for agent in env.agents})
        distances.append(np.linalg.norm(seen["agent_0"][4:10].reshape(3, 2), axis=1))
    *others, own = np.median(distances, 0)
    assert own < 0.15 and min(others) > 0.4
    with pytest.raises(ValueError, match="There are 3 landmarks"):
        head_for_landmark(3)(seen["agent_0"])
