"""Every algorithm against every kind of space: it trains, saves and exports, or refuses at once."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.cases import ALGORITHMS, PAIRS, TEAMS, VARIANTS, observations, table, takes, toy
from tests.files import assert_files_act_alike
from tests.marks import slow_except
from tests.tiny import busy, fit, prepared
from tests.toys.spaces import image

FAST = {
    ("Rainbow", "Discrete"),
    ("SAC", "Dict or Tuple"),
    ("TD3", "Integer Box"),
    ("PPO", "MultiDiscrete"),
    ("A2C", "Unbounded Box"),
    ("MAPPO", "MultiBinary"),
}
# The parts of the variants meet every kind of space in tests/multiagent/parts/test_together.py.
MATRIX = [(name, kind) for kind in PAIRS for name in ALGORITHMS if name not in VARIANTS]
TAKEN = [pair for pair in MATRIX if takes(pair[0], PAIRS[pair[1]][1])]


@pytest.mark.parametrize(("name", "kind"), slow_except(TAKEN, FAST, spread=True))
def test_a_supported_pair_trains_saves_and_exports(name, kind, tmp_path):
    agent, env = busy(name), toy(name, *PAIRS[kind])  # it checks each action
    assert np.isfinite(fit(agent, env, 32)["loss"]).all()
    seen = observations(env, 3)
    first = tf.nest.map_structure(lambda leaf: leaf[0], agent.act(seen))
    assert all(map(PAIRS[kind][1].contains, first.values() if name in TEAMS else [first]))
    assert_files_act_alike(agent, tmp_path, seen)


@pytest.mark.parametrize(("name", "kind"), [pair for pair in MATRIX if pair not in TAKEN])
def test_any_other_pair_is_refused_before_a_step_naming_one_that_fits(name, kind):
    env = toy(name, *PAIRS[kind])
    with pytest.raises(ValueError, match="cannot take") as refusal:
        fit(busy(name), env, 32)
    assert not any(own.steps for own in (env.envs.values() if name in TEAMS else [env]))
    advice = set(re.findall(r"\w+", str(refusal.value).rpartition("Use ")[2])) & set(ALGORITHMS)
    assert advice
    for other in advice:
        assert (other, kind) in TAKEN and (other in TEAMS) == (name in TEAMS)


def test_the_documented_table_is_the_tested_one():
    assert table() in (Path(__file__).parents[2] / "docs/spaces.md").read_text("utf-8")


@pytest.mark.parametrize(
    "name, role",
    [("PPO", "action_space"), ("MAPPO", "action_space"), ("MAPPO", "observation_space")],
)
def test_a_space_of_no_fixed_shape_is_refused(name, role):
    env = toy(name, **{role: spaces.Sequence(spaces.Discrete(2))})
    with pytest.raises(ValueError, match="Wrap the env"):
        fit(busy(name), env, 32)


def test_an_integer_box_without_bounds_counts_as_unbounded():
    assert not takes("SAC", spaces.Box(-np.inf, np.inf, (1,), np.int64))


@pytest.mark.parametrize(
    ("shape", "seen"),
    [
        ((6, 7), (6, 7, 1)),
        ((6, 7, 3), (6, 7, 3)),
        ((3, 6, 7), (6, 7, 3)),
        ((4, 20, 17, 3), (20, 17, 12)),
        ((4, 3, 20, 17), (20, 17, 12)),
        ((8, 8, 12), (8, 8, 12)),  # a board, with a plane for each kind of piece
        ((12, 8, 8), (8, 8, 12)),
        ((4, 36, 40), (36, 40, 4)),
    ],
)
def test_the_cnn_slides_over_height_and_width(shape, seen):
    agent = busy("DQN", toy("DQN", image(*shape)))
    assert agent.q_network.encoder.cnns[0].input_shape[1:] == seen
    observation = prepared(agent, agent.replay.example(2)).observation
    assert agent.q_network.encode(observation).shape[0] == 2
