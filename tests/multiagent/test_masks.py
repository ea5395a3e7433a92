"""`Masked` fails the test at any illegal action."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrl.exploration import EpsilonGreedy
from tests.tiny import collect, fit, prepared, tiny, transitions
from tests.toys.teams import Masked

SOURCES = ("info", "observation")


@pytest.mark.parametrize(
    ("kind", "source", "settings"),
    [
        ("MADDPG", "info", {}),
        ("MADDPG", "observation", {"exploration": EpsilonGreedy(0.5)}),
        ("MAPPO", "observation", {}),
        ("COMA", "info", {}),
    ],
)
def test_warm_up_exploration_and_evaluation_are_legal(kind, source, settings):
    env, team = Masked(source), tiny(kind, **settings)
    assert np.isfinite(fit(team, env, 48)["loss"]).all()
    team.evaluate(env, 4)
    team.evaluate(env, 4, deterministic=False)
    assert len(env.played) == 48 + 2 * 20
    assert len({int(actions["a_0"]) for actions in env.played}) == 5


@pytest.mark.parametrize("source", SOURCES)
def test_without_masks_the_same_env_catches_an_illegal_action(source):
    with pytest.raises(AssertionError, match="an illegal action"):
        collect("MADDPG", Masked(source), 20, action_masks=False)


def test_target_actions_are_legal():
    team = collect("MADDPG", Masked("info"), 4)
    policy = team.learners[0].target_policy(prepared(team).next_observation)
    chosen = policy.sample(team.next_seed()).numpy()
    assert (chosen.swapaxes(0, 1) * transitions(team)["next_mask/a"]).sum(-1).all()


@pytest.mark.parametrize("source", SOURCES)
def test_act_and_exports_take_the_one_legal_action(source, tmp_path):
    team, masks = tiny("MADDPG", Masked(source)), np.eye(5, dtype=np.int8)
    values = np.zeros((5, 2), np.float32)
    one = [values, masks] if source == "info" else [{"observation": values, "action_mask": masks}]
    both = [dict.fromkeys(["a_0", "a_1"], part) for part in one]
    team.export(tmp_path / "team")
    team.export(tmp_path / "one", agent="a_1")
    found = [
        *team.act(both[0], mask=both[1] if source == "info" else None).values(),
        *tf.saved_model.load(tmp_path / "team").serve(*both).values(),
        tf.saved_model.load(tmp_path / "one").serve(*one),
    ]
    np.testing.assert_array_equal(found, [range(5)] * 5)


def test_act_asks_for_masks_by_agent():
    env = Masked("info")
    team, observations = tiny("MADDPG", env), env.reset()[0]
    with pytest.raises(ValueError, match="trained with masks"):
        team.act(observations)
    with pytest.raises(ValueError, match=r"mask=\{agent"):
        team.act(observations, mask=np.ones(5))


def test_a_function_gets_the_mask_if_it_takes_one():
    env = Masked("info")
    collect("MADDPG", env, 10, groups={"a_0": lambda seen, mask: np.flatnonzero(mask)[0]})
    collect("MADDPG", env, 10, groups={"a_0": lambda seen: env.masks["a_0"].argmax()})
    assert len(env.played) == 20


@pytest.mark.parametrize("source", SOURCES)
def test_a_frozen_policy_is_legal_and_is_not_asked_once_nothing_is(source, tmp_path):
    env = Masked(source)
    trained = tiny("MADDPG", env)
    trained.save(tmp_path / "team.keras")
    trained.export(tmp_path / "export", agent="a_0")
    for path in ("team.keras", "export"):
        collect("MADDPG", env, 10, groups={"a_0": tmp_path / path})
    assert len(env.played) == 20


def test_a_present_agent_with_no_legal_action_is_an_error():
    class Stuck(Masked):
        def info(self, agent):
            return {"action_mask": self.masks[agent] * (self.time != 2 or agent == "a_0")}

    with pytest.raises(ValueError, match="allows no action"):
        collect("MADDPG", Stuck("info"), 5)
