"""An export of any format plays as its agent does, or says why it cannot."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.evaluation.scoring import scores
from tests.evaluation.test_evaluate import MaskedDrift
from tests.files import assert_same
from tests.marks import slow_except
from tests.tiny import scramble, tiny
from tests.toys import teams
from tests.toys.envs import Counter, Drift, Sampled
from tests.toys.spaces import box, keyed, vector

FLAT = ["policy.onnx", "policy.tflite"]


def lively(kind, env, **settings):
    """Its actions depend on all that it is given."""
    agent = tiny(kind, env, **settings)
    scramble(*(layer for layer in agent.layers if layer.trainable_weights))
    return agent


@pytest.fixture(scope="module")
def agent():
    return lively("DQN", Drift)


@pytest.fixture(scope="module", params=["policy", *FLAT])
def path(agent, request, tmp_path_factory):
    agent.export(path := tmp_path_factory.mktemp("export") / request.param)
    return path


def test_it_is_scored_compared_and_a_baseline(agent, path):
    own = agent.evaluate(Drift, 5, seed=2)
    assert scores(path, Drift, 5, 2) == own != scores("random", Drift, 5, 2)
    assert kerasrl.evaluate(str(path), Drift, 5, seed=2, num_envs=2).mean == own["return"]
    compared = kerasrl.compare({"file": path}, Drift, seeds=1, episodes=5, evaluation_seed=2)
    assert compared.scores["file"].tolist() == [own["return"]]
    with pytest.warns(UserWarning, match="Nothing has been learned"):
        verdict = agent.fit(Drift, 1, epochs=1, verbose=0, baseline=path).verdict
    assert verdict.agent_return == verdict.baseline_return


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (Counter, r"takes .*\(3,\).* gives .*\(2,\)"),
        (Drift(continuous=True), "actions are int64, but this env takes Box"),
        (Sampled(keyed("a"), spaces.Discrete(2)), r"this env (needs \(observation_a\)|gives)"),
        (teams.Toy, "one member's export"),
    ],
)
def test_an_env_that_does_not_fit_is_refused(path, env, said):
    with pytest.raises(ValueError, match=said):
        kerasrl.evaluate(path, env, 1)


@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_file_that_is_cut_short_is_called_damaged(path, share, tmp_path):
    whole = path / "saved_model.pb" if path.is_dir() else path
    content = whole.read_bytes()
    (tmp_path / whole.name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="is damaged"):
        kerasrl.evaluate(tmp_path if path.is_dir() else tmp_path / whole.name, Drift, 1)


@pytest.mark.parametrize("path", FLAT[:1], indirect=True)
def test_a_flat_file_is_no_fixed_member(path):
    with pytest.raises(ValueError, match="cannot play here"):
        team = tiny("IPPO", teams.Toy, groups={"a_1": path})
        team.evaluate(teams.Toy, 1)


def nested():
    items = spaces.Sequence(vector(2), stack=True)
    sees = spaces.Dict({"a b": vector(2), "A": keyed("x", "é"), "items": items})
    sees = spaces.Tuple([sees, spaces.Discrete(3, start=1), spaces.Box(0, 1, (1,), float)])
    parts = {"state": vector(2), "pick": spaces.MultiDiscrete([3, 2]), "none": box(shape=(0,))}
    return Sampled(sees, spaces.Dict(parts))


@pytest.mark.slow
@pytest.mark.parametrize("file", FLAT)
def test_nested_observations_and_compound_actions(file, tmp_path):
    agent, ours, theirs = lively("PPO", nested, max_items=40), nested(), nested()
    agent.export(tmp_path / file)
    kerasrl.evaluate(agent, ours, 2)
    kerasrl.evaluate(tmp_path / file, theirs, 2)
    assert_same(theirs.actions, ours.actions)
    assert len({str(action) for action in ours.actions}) == 10


def rows():
    return kerasrl.envs.LabelledRows(np.random.default_rng(0).normal(size=(8, 2)), [0, 1] * 4)


CASES = {
    "masks and memory": ("DQN", MaskedDrift, {"recurrent": True}),
    "unused masks": (
        "DQN",
        lambda: Sampled(None, spaces.Discrete(2), {"action_mask": np.int8([1, 0])}),
        {"action_masks": False},
    ),
    "table": ("DDPG", rows, {}),
    "team with masks": ("MAPPO", functools.partial(teams.Masked, "info"), {}),
    "team with memory": ("RecurrentMADDPG", lambda: teams.Apart({"state": Drift(True)}), {}),
}


@pytest.mark.parametrize(
    ("case", "file"),
    slow_except(
        [(case, file) for case in CASES for file in FLAT],
        [("masks and memory", "policy.onnx")],
        spread=True,
    ),
)
def test_it_has_the_agents_scores(case, file, tmp_path):
    kind, env, settings = CASES[case]
    agent = lively(kind, env, **settings)
    agent.export(tmp_path / file)
    assert scores(tmp_path / file, env, 4, 1) == pytest.approx(agent.evaluate(env, 4, seed=1), 1e-4)


@pytest.mark.slow
def test_members_exports_play_as_their_team(tmp_path):
    team = lively("MAPPO", env := functools.partial(teams.Masked, "observation"))
    files = {name: tmp_path / file for name, file in zip(["a_0", "a_1"], FLAT, strict=True)}
    for name, path in files.items():
        team.export(path, agent=name)
    assert scores(files, env, 4, 1) == team.evaluate(env, 4, seed=1)
