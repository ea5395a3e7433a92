"""Parts in combination, in hard envs, and in exports."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl import multiagent
from kerasrl.multiagent import parts
from tests.agents.elsewhere import act, served
from tests.cases import observations, toy
from tests.files import exported
from tests.tiny import assert_same_actions, close, collect, fit, scramble, tiny
from tests.toys import games
from tests.toys.spaces import EVERY_LEAF, MIXTURE, vector
from tests.toys.teams import Masked, Shifts, Toy, like, two_kinds

# Between them, these hold every part of a variant.
STACKS = {
    "recurrent": [
        *(parts.Recurrence(4, 2, 1), parts.Intent(2), parts.Channel(units=4), parts.Minimax()),
        *(parts.NeighbourCritic(), parts.CVaR(-1.0, quantiles=4), parts.TwinCritics()),
    ],
    "soft": [
        *(parts.History(), parts.GraphAttention(4), parts.AttentionCritic(4), parts.SoftValue()),
        *(parts.MixtureActor(2), parts.InferredPolicies(), parts.FollowLeaders()),
    ],
    "asleep": [
        *(parts.CapacityLimit(sleep=True, sleep_updates=2), parts.Variance(1.0)),
        *(parts.LocalCritic(), parts.DelayedActor(), parts.ExactChoices(5), parts.Tags()),
    ],
}
ENVS = {
    "agents come and go": Shifts,
    "masks": lambda: Masked("info"),
    "every kind of space": lambda: toy("MADDPG", EVERY_LEAF, MIXTURE),
}


@pytest.mark.slow
@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize("stack", STACKS)
def test_many_parts_train_together(stack, env, tmp_path):
    given = {"parts": STACKS[stack], "n_step": 2, "prioritized": True, "buffer_size": 20}
    team = tiny("MADDPG", ENVS[env], share_parameters=env == "masks", **given)
    team.compile(jit_compile=env == "masks")
    logs = fit(team, ENVS[env], 32)
    assert np.isfinite([values[-1] for values in logs.values()]).all() and team.is_finite()
    if env == "every kind of space":
        seen = observations(ENVS[env](), 2)
        assert_same_actions(served(exported(team, tmp_path), seen, 2), act(team, seen, 2))


def test_tags_tell_members_apart_that_share_an_actor_also_when_one_is_exported(tmp_path):
    env, seen = Toy(**like(3, vector(2)).spaces), np.ones((1, 3), np.float32)
    plain, tagged = (
        tiny("MADDPG", env, share_parameters=True, parts=given) for given in ([], [parts.Tags()])
    )
    same, apart = (team.act(dict.fromkeys(env.possible_agents, seen)) for team in (plain, tagged))
    assert np.array_equal(same["a_0"], same["a_2"]) and not np.allclose(apart["a_0"], apart["a_2"])
    policy = exported(tagged, tmp_path, agent="a_2")
    np.testing.assert_allclose(policy.serve(seen), apart["a_2"], atol=1e-6)


def test_each_group_can_have_its_own_variant():
    groups = {"a": multiagent.RecurrentMADDPG(), "b": multiagent.SoftMADDPG()}
    team = collect("MADDPG", two_kinds, 4, groups=groups)
    logs = team.train_on_batch(team.replay.sample(8))
    assert {"a_prediction_loss", "b_entropy"} <= set(logs)
    assert not {"b_prediction_loss", "a_entropy"} & set(logs)


def episode(steps=3):
    rng, sizes = np.random.default_rng(0), {"a_0": 3, "a_1": 3, "b_0": 4}
    for _ in range(steps):
        yield {a: rng.uniform(-1, 1, (2, n)).astype(np.float32) for a, n in sizes.items()}


def sign_of_first(seen):
    return int(seen[0] > 0)


def test_an_export_takes_what_it_needs_of_a_fixed_member(tmp_path):
    given = [parts.Intent(2), parts.Channel(units=4), parts.History(1)]
    team = tiny("MADDPG", two_kinds, parts=given, groups={"b": sign_of_first})
    scramble(team.learners[0].part_layers[0])
    policy = exported(team, tmp_path)
    state, result = team.initial_state(2), {"state": policy.initial_state(2)}
    for seen in episode():
        expected, state = team.act(seen, state)
        taken = {"b_0_action": np.eye(3, dtype=np.float32)[expected["b_0"]]}
        result = policy.serve(seen | taken, result["state"])
        assert set(result["action"]) == {"a_0", "a_1"} and close(result["state"], state)
        assert close(result["action"]["a_1"], expected["a_1"])
    assert not close(team.act(seen, 0 * state)[0]["a_1"], expected["a_1"])


@pytest.mark.parametrize("kind", ["RecurrentMADDPG", "HistoryMADDPG"])
def test_one_member_is_exported_with_its_own_memory(kind, tmp_path):
    team = tiny(kind, two_kinds)
    policy = exported(team, tmp_path, agent="a_1")
    state, result = team.initial_state(2), {"state": policy.initial_state(2)}
    for seen in episode():
        expected, state = team.act(seen, state)
        result = policy.serve(seen["a_1"], result["state"])
        assert close(result["action"], expected["a_1"])
    with pytest.raises(ValueError, match="has a recurrent state"):
        team.act(seen)


@pytest.mark.parametrize("kind", ["IBMAC", "GraphMADDPG", "IntentMADDPG"])
def test_a_member_that_needs_the_others_cannot_play_alone(kind, tmp_path):
    team = tiny(kind, Toy)
    with pytest.raises(ValueError, match="cannot be exported alone"):
        team.export(tmp_path, agent="a_1")
    team.save(tmp_path / "team.keras")
    other = tiny("MADDPG", Toy, groups={"a_1": tmp_path / "team.keras"})
    with pytest.raises(ValueError, match="communicates|has a recurrent state"):
        other.act(Toy().reset()[0])


def test_a_rule_is_part_of_the_export_and_is_found_by_name_on_loading(tmp_path):
    team = tiny("GraphMADDPG", games.Pairs(4), parts=[parts.Neighbours(1, games.to_partner)])
    seen = {
        f"a_{i}": np.float32([[2], [3], [1]]) if i == 0 else np.full((3, 1), i, "f")
        for i in range(4)
    }
    team.save(tmp_path / "team.keras")
    team.export(tmp_path / "policy")
    loaded = keras.saving.load_model(tmp_path / "team.keras", {"to_partner": games.to_partner})
    for found in (loaded.act(seen), tf.saved_model.load(tmp_path / "policy").serve(seen)):
        assert close(found["a_0"], team.act(seen)["a_0"])
    moved = team.act(seen | {"a_3": -seen["a_3"]})["a_0"] != team.act(seen)["a_0"]
    assert moved.ravel().tolist() == [False, True, False]  # only where `a_3` is the partner


def test_the_examples_in_the_guide_run():
    text = (Path(__file__).parents[3] / "docs/team-variants.md").read_text("utf-8")
    names = {"__name__": "guide"}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    given = [names["Effort"](), names["Surprise"]()]
    team = collect("MADDPG", Toy(a=(spaces.Discrete(2), spaces.Box(-1, 1, (2,)))), 4, parts=given)
    losses = [team.train_on_batch(team.replay.sample(4))["a_surprise"] for _ in range(2)]
    assert np.isfinite(losses).all() and team.optimizer["a_surprise"].iterations == 2


def test_a_trained_channel_can_be_capped_afterwards(tmp_path):
    team, seen = tiny("IBMAC", Toy), Toy().reset()[0]
    scramble(team.learners[0].actor.stages[0].channel)
    team.save_weights(tmp_path / "team.weights.h5")
    for deviation, changes in [(100.0, False), (0.01, True)]:
        capped = tiny("IBMAC", Toy, parts=[parts.Channel(deviation=deviation)])
        capped.load_weights(tmp_path / "team.weights.h5")
        assert (not close(capped.act(seen)["a_0"], team.act(seen)["a_0"])) == changes
