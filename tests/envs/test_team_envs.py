"""A team's env is read with the same care, whatever its agents are called."""

import decimal

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.multiagent import IPPO
from tests.files import reloaded
from tests.tiny import Episodes, fit, stored
from tests.toys.spaces import vector
from tests.toys.teams import Toy

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")


def team(env=None, **settings):
    made = IPPO(env, **{"seed": 0, "hidden_units": (4,), "rollout_steps": 99} | settings)
    made.compile(jit_compile=False, run_eagerly=True)
    return made


class Named(Toy):
    """Each agent earns its place in the list, counted from 1, at each step."""

    def __init__(self, *names):
        super().__init__()
        self.possible_agents, self.resets = list(names or ("a_0", "a_1")), 0
        self.spaces = dict.fromkeys(self.possible_agents, (vector(1), spaces.Discrete(2)))

    def reset(self, seed=None, options=None):
        self.resets += 1
        return super().reset(seed)

    def reward(self, agent, actions):
        return decimal.Decimal(self.possible_agents.index(agent) + 1)


class Lingering(Named):
    """The agents end after 2 and 4 steps, but stay listed, and the env wants all their actions."""

    length = 10**6

    def terminates(self, agent):
        return self.time >= {"a_0": 2, "a_1": 4}[agent]


@pytest.fixture(scope="module")
def pair():
    return team(Named())


def test_agents_that_stay_listed_are_absent_and_their_episode_ends():
    learner = team()
    with pytest.warns(UserWarning, match="ended a_0, but keeps it in `env.agents`"):
        assert fit(learner, Lingering(), 8)["episode_length"] == [4]
    assert stored(learner, "present").T.tolist() == [[1, 1, 0, 0] * 2, [1] * 8]
    assert stored(learner, "terminated").T.tolist() == [[0, 1, 0, 0] * 2, [0, 0, 0, 1] * 2]


@pytest.mark.filterwarnings("ignore:The env has ended")
def test_a_listed_agent_whose_flags_clear_comes_back():
    class Respawning(Named):
        def terminates(self, agent):
            return agent == "a_0" and self.time == 2

    learner = team()
    fit(learner, Respawning(), 5)
    assert stored(learner, "present")[:, 0].tolist() == [1, 1, 0, 1, 1]


def test_the_info_of_an_agent_that_left_is_kept_as_it_was(pair):
    class OneInfo(Named):
        def playing(self):
            return self.possible_agents[self.time >= 2 :]

        def info(self, agent):
            kept = vars(self).setdefault("kept", {"log": {}})
            kept["time"] = kept["log"]["time"] = decimal.Decimal(self.time)
            return kept

    episodes = Episodes()
    assert fit(pair, OneInfo(), 5, episodes, info_keys="time")["time"] == [(2 + 5) / 2]
    assert [episodes.seen[0]["info"][a]["log"]["time"] for a in ("a_0", "a_1")] == [2, 5]


def test_a_late_mask_and_a_lossy_cast_are_refused(pair):
    class Late(Named):
        def info(self, agent):
            return {"action_mask": np.int8([1, 0])} if self.time else {}

    with pytest.raises(ValueError, match="did not at its first `reset`"):
        pair.evaluate(Late(), 1)
    env = Named()
    env.spaces = dict.fromkeys(env.spaces, (spaces.Discrete(3), spaces.Discrete(2)))
    env.observe = lambda agent: 1.5
    with pytest.raises(ValueError, match="`observation/a`.*1.5 becomes 1"):
        team().evaluate(env, 1)


def test_a_new_team_resets_once_for_its_first_episode():
    evaluated, trained = Named(), Named()
    team().evaluate(evaluated, 1)
    fit(team(), trained, 3)
    assert evaluated.resets == trained.resets == 1


def test_a_built_team_resets_once_for_each_episode_and_checks_the_masks(pair):
    env = Named()
    assert pair.evaluate(env, 3)["a_1_return"] == 10 and env.resets == 3
    env.info = lambda agent: {"action_mask": np.int8([1, 0])}
    with pytest.raises(ValueError, match="masks from nowhere"):
        pair.evaluate(env, 1)


@pytest.mark.parametrize("names", [(0, 1), (("red", 0), ("red", 1)), ("été", "冬/1")])
def test_agents_of_any_name_learn_act_and_are_saved(names, tmp_path):
    env, learner = Named(*names), team(rollout_steps=5, n_epochs=1)
    env.info = lambda agent: {names[0]: 3}  # a key that is also an agent's name
    logs = fit(learner, env, 5, info_keys=[names[0]])
    assert [logs[f"{name}_return"] for name in names] == [[5], [10]]
    assert logs[str(names[0])] == [3] and learner.progress.updates
    loaded, seen = reloaded(learner, tmp_path), env.reset()[0]
    assert loaded.act(seen) == learner.act(seen) and tuple(loaded.act(seen)) == names


def test_agents_with_the_same_name_as_text_are_refused():
    with pytest.raises(ValueError, match="agents 1 and '1' have the same name as text"):
        team(Named(1, "1"))


def test_an_agents_return_is_neither_validations_nor_an_info_key():
    env = Named("val", "b")
    env.info = lambda agent: {"b_return": -1}
    options = {"validation_data": Named("val", "b"), "validation_episodes": 1}
    with pytest.warns(UserWarning):
        logs = fit(team(), env, 5, info_keys="b_return", **options)
    names = ["agent_val_return", "val_return", "b_return", "info_b_return"]
    assert [logs[name] for name in names] == [[5], [7.5], [10], [-1]]
