import numpy as np
import pytest

import kerasrl
from kerasrl.multiagent import COMA, IDDPG, MADDPG, MAPPO, MATD3
from tests.files import reloaded
from tests.tiny import collect, fit, flat, tiny, transitions
from tests.toys.spaces import vector
from tests.toys.teams import Landmarks, Toy, two_kinds


def groups_of(team):
    return {group.name: group.agents for group in team.task.groups}


def test_groups_follow_names_and_then_spaces():
    small, large = (vector(2), vector(1)), (vector(3), vector(1))
    team = tiny("MADDPG", Toy(cat_0=small, dog_0=small, cat_1=small, dog_1=large, bird=small))
    assert groups_of(team) == {
        "cat": ("cat_0", "cat_1"),
        "dog_0": ("dog_0",),
        "dog_1": ("dog_1",),
        "bird": ("bird",),
    }


def test_members_regroup_agents_and_each_still_gets_its_own_reward_and_action():
    class Numbered(Toy):
        def reward(self, agent, actions):
            return float(agent[-1])

    env, groups = Numbered(), {"middle": lambda seen: np.float32([0.25, 0.5])}
    team = tiny("MADDPG", env, members={"middle": ["a_1"]}, groups=groups)
    assert groups_of(team) == {"a": ("a_0", "a_2"), "middle": ("a_1",)}
    figures = team.evaluate(env, 1)
    assert [figures[f"a_{i}_return"] for i in range(3)] == [0, 5, 10]
    assert all(actions["a_1"].tolist() == [0.25, 0.5] for actions in env.played)


def test_agents_may_be_numbers():
    env = Toy()
    env.spaces = dict(enumerate(env.spaces.values()))
    env.possible_agents = list(env.spaces)
    team = collect("MADDPG", env, 5, groups={2: lambda seen: seen[:2]})
    assert groups_of(team) == {"agent": ("0", "1"), "2": ("2",)}
    assert list(team.act(env.reset()[0])) == [0, 1, 2]


def test_a_group_has_its_own_algorithm_and_it_is_saved(tmp_path):
    team = tiny("MATD3", groups={"b": IDDPG(hidden_units=(5,)), "a": {"share_parameters": True}})
    assert {"a_critic_loss", "b_actor_loss"} <= set(fit(team, two_kinds, 20))
    loaded = reloaded(team, tmp_path)
    a, b = loaded.learners
    assert a.critic.head.kernels[0].shape == (2, 3 + 3 + 4 + 2 + 2 + 3, 8)  # twins, shared, central
    assert b.critic.head.kernels[0].shape == (1, 4 + 3, 5)
    assert (a.delay, b.delay) == (2, 1)
    np.testing.assert_array_equal(flat(loaded), flat(team))


def test_on_policy_algorithms_train_side_by_side():
    history = fit(tiny("MAPPO", groups={"b": COMA}), two_kinds, 16)
    assert np.isfinite([history["a_approx_kl"], history["b_critic_loss"]]).all()
    assert "b_approx_kl" not in history


def test_a_group_has_its_own_learning_rates():
    team = collect(
        "MADDPG", two_kinds, 8, groups={"b": {"learning_rate": 0}}, critic_learning_rate=1
    )
    networks = [network for each in team.learners for network in (each.actor, each.critic)]
    before = [flat(network) for network in networks]
    team.train_on_batch(transitions(team))
    moved = [(flat(network) != old).any() for network, old in zip(networks, before, strict=True)]
    assert moved == [True, True, False, True]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"groups": {"a": {"n_step": 7}}}, ValueError, "`n_step` applies to the whole team"),
        ({"groups": {"a": MATD3(batch_size=3)}}, ValueError, "`batch_size` applies to the whole"),
        ({"groups": {"a": {"hiden_units": (4,)}}}, TypeError, "Did you mean 'hidden_units'"),
        ({"groups": {"a": {"tau": 2}}}, ValueError, "`tau` must be"),
        ({"groups": {"a": MAPPO()}}, ValueError, "this team learns off-policy"),
        ({"groups": {"a": kerasrl.DDPG()}}, ValueError, "Give a team algorithm"),
        ({"groups": {"a": "nowhere.keras"}}, FileNotFoundError, "no saved policy"),
        ({"groups": {"a_00": {}}}, TypeError, "Did you mean 'a_0'"),
        ({"groups": {"a": abs, "b": abs}}, ValueError, "Leave at least one to learn"),
        ({"members": {"x": ["c_7"]}}, TypeError, "has no agent 'c_7'"),
        ({"members": {"x": ["a_0"], "y": ["a_0"]}}, ValueError, "in two groups"),
        ({"members": {"x": ["a_0", "b_0"], "a_0": ["a_1"]}}, ValueError, "Two groups would be"),
        ({"use_state": True}, ValueError, "needs an env with `state"),
    ],
)
def test_bad_groups_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        MADDPG(two_kinds, **settings)


def test_a_built_agent_is_refused_as_a_group():
    built = tiny("MADDPG", Landmarks)
    with pytest.raises(ValueError, match="save it and give the path"):
        MADDPG(groups={"partner": built})
    with pytest.raises(ValueError, match="save it and give the path"):
        tiny("MADDPG", Landmarks, groups={"partner": abs}).set_policy("partner", built)


def test_a_groups_algorithm_may_leave_out_a_team_setting_but_not_give_another():
    with pytest.raises(ValueError, match="`n_step` applies to the whole team"):
        MADDPG(n_step=1, groups={"a": MATD3(n_step=3)})
    team = MADDPG(n_step=1, groups={"a": MATD3()})
    assert team.config.n_step == 1
