"""A discount per group, recordings, fixed members with memory, and pooled cross mapping."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.multiagent import IDDPG, Coordination, parts
from kerasrl.ops.batch import StepsBetween
from tests.tiny import collect, stored, tiny, transitions
from tests.toys.teams import Shifts, like, two_kinds


@pytest.mark.parametrize(("kind", "n_step"), [("MADDPG", 2), ("MAPPO", 1)])
def test_each_group_has_its_own_discount(kind, n_step):
    settings = {"n_step": n_step} if kind == "MADDPG" else {}
    team = collect(kind, two_kinds(), 5, groups={"b": {"gamma": 0.5}}, **settings)
    rows, rewards, gammas = transitions(team), stored(team, "reward"), np.array([0.9, 0.9, 0.5])
    assert rows["discount"][0] == pytest.approx(gammas**n_step)
    assert rows["reward"][0] == pytest.approx(rewards[0] + (n_step - 1) * gammas * rewards[1])


def test_so_do_the_steps_in_between_and_a_groups_default_is_no_choice():
    team = tiny("MADDPG", two_kinds(), groups={"b": {"gamma": 0.45}})
    between = StepsBetween(None, None, tf.constant([[0.9, 0.81]]))
    found = [learner.own_steps(between).discount.numpy()[0] for learner in team.learners]
    np.testing.assert_allclose(found, [[0.9, 0.81], [0.45, 0.2025]], 1e-6)
    assert tiny("MADDPG", two_kinds(), groups={"b": IDDPG()}).gammas() == pytest.approx([0.9] * 3)


def test_huber_loss_in_a_teams_critics():
    learner = tiny("MATD3", two_kinds(), huber_delta=1.0).learners[0]
    estimates, target = tf.constant([[[[0.5], [5.0]]]] * 2), tf.zeros([1, 2, 1])
    assert learner.critic_loss(estimates, target).numpy().tolist() == [[0.25, 9.0]]
    with pytest.warns(UserWarning, match="`huber_delta` has no effect"):
        tiny("MADDPG", two_kinds(), huber_delta=1.0, parts=[parts.CVaR()])


def test_a_recording_has_each_agents_own_steps(tmp_path):
    team, env = tiny("MADDPG"), Shifts()
    team.record(env, tmp_path / "play.npz", 2)
    found = np.load(tmp_path / "play.npz")
    assert found["late/step"].tolist() == [3, 4, 5] * 2
    assert found["late/episode"].tolist() == [0, 0, 0, 1, 1, 1]
    assert found["late/reward"].tolist() == [204, 205, 206] * 2
    assert found["early/terminated"].tolist() == [False, True] * 2
    assert found["steady/next_observation"][:6, 0].tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(
        found["early/action"], [p["early"] for p in env.played if "early" in p]
    )
    with pytest.raises(FileExistsError):
        team.record(env, tmp_path / "play.npz")
    with pytest.raises(ValueError, match="ends in .npz"):
        team.record(env, "mine/team-v0")


@pytest.mark.parametrize("form", ["team.keras", "export"])
def test_a_fixed_member_carries_its_memory(form, tmp_path):
    def make():
        return like(2, spaces.Box(-1, 1, (2,)))

    old = tiny("RecurrentMADDPG", make())
    old.save(tmp_path / form) if "keras" in form else old.export(tmp_path / form, agent="a_1")
    team = collect("MADDPG", make, 20, num_envs=2, groups={"a_1": tmp_path / form})
    seen, taken = stored(team, "observation/a_1")[1::2, 0], stored(team, "action")[1::2, 2:]
    for step, (observation, action) in enumerate(zip(seen, taken, strict=True)):
        if step % 5 == 0:
            states = old.initial_state(), team.initial_state()
        asked = {"a_0": observation, "a_1": observation}
        actions, states = zip(
            *(t.act(asked, s) for t, s in zip((old, team), states, strict=True)), strict=True
        )
        np.testing.assert_allclose([each["a_1"] for each in actions], [action] * 2, atol=1e-5)
    assert abs(old.act(asked, old.initial_state())[0]["a_1"] - action).max() > 1e-3
    with pytest.raises(ValueError, match="has a recurrent state"):
        team.act(asked)


def test_pooling_shows_a_drive_that_one_short_episode_cannot():
    def skills(episodes, follows):
        env = like(2, spaces.Box(-1, 1, (1,)))
        env.length = 8
        env, rng, found = (
            Coordination(env, "a_0", 1.0, episodes=episodes),
            np.random.default_rng(0),
            [],
        )
        for _ in range(60):
            env.reset()
            while env.agents:
                x, noise = rng.uniform(-1, 1, (2, 1)).astype(np.float32)
                infos = env.step({"a_0": x, "a_1": np.sin(3 * x) if follows else noise})[-1]
            found.append(infos["a_0"]["episode_figures"]["coordination"])
        return np.mean(found[30:])

    assert skills(30, True) > skills(1, True) + 0.3 and abs(skills(30, False)) < 0.15
