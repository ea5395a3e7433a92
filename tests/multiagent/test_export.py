import numpy as np
import pytest
import tensorflow as tf

from tests.tiny import close, collect, scramble, tiny
from tests.toys.teams import two_kinds


def trained(kind, **settings):
    """A team with telling weights and normalisers, and a batch of observations."""
    team, rng = (
        collect(kind, two_kinds, 10, normalize_observations=True, **settings),
        np.random.default_rng(0),
    )
    team.update_statistics(team.replay.latest(10))
    scramble(*team.learners)
    sizes = {"a_0": 3, "a_1": 3, "b_0": 4}
    return team, {
        agent: rng.uniform(-1, 1, (6, n)).astype(np.float32) for agent, n in sizes.items()
    }


@pytest.mark.parametrize(("kind", "shared"), [("MADDPG", False), ("MAPPO", False), ("MAPPO", True)])
def test_exports_act_as_the_team_does(kind, shared, tmp_path):
    team, seen = trained(kind, share_parameters=shared)
    expected = team.predict(seen, batch_size=4)
    team.export(tmp_path / "team")
    team.export(tmp_path / "a_1", agent="a_1")
    found = tf.saved_model.load(tmp_path / "team").serve(seen)
    assert set(found) == set(seen)
    assert all(close(found[agent], expected[agent]) for agent in seen)
    assert close(tf.saved_model.load(tmp_path / "a_1").serve(seen["a_1"]), expected["a_1"])
    assert close(team.act({"a_1": seen["a_1"][0]})["a_1"], expected["a_1"][0])
    assert close(team.act({"a_0": seen["a_1"]})["a_0"], expected["a_1"]) == shared


def test_one_agents_export_holds_only_its_own_actor(tmp_path):
    team, _ = trained("MADDPG")
    team.export(tmp_path, agent="a_1")
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    a, b = team.learners
    kernels = [network.head.kernels[0].numpy() for network in (a.actor, b.actor, a.critic)]
    held = [[copy.tobytes() in content for copy in kernel] for kernel in kernels]
    assert held == [[False, True], [False], [False, False]]


def test_fixed_and_unknown_agents_are_not_exported(tmp_path):
    team = tiny("MADDPG", two_kinds, groups={"b": lambda seen: 0})
    with pytest.raises(ValueError, match="b_0 plays a fixed policy"):
        team.export(tmp_path, agent="b_0")
    with pytest.raises(ValueError, match="no agent 'c'. It has: a_0, a_1, b_0"):
        team.export(tmp_path, agent="c")
    team.export(tmp_path)
    seen = dict.fromkeys(["a_0", "a_1"], np.zeros((1, 3), np.float32))
    assert set(tf.saved_model.load(tmp_path).serve(seen)) == set(seen)


def test_act_explains_what_it_takes():
    env = two_kinds()
    team = tiny("MADDPG", env)
    with pytest.raises(ValueError, match="unpack it first"):
        team.act(env.reset())
    with pytest.raises(ValueError, match="differ in batch size"):
        team.act({"a_0": np.zeros((2, 3)), "a_1": np.zeros(3)})
