"""Whatever the spaces, keys and types: a fit, a file and an export agree, or nothing begins."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from kerasrl.spaces import keys, tree
from tests.files import assert_same, batch_of, exported, reloaded
from tests.tiny import fit, tiny
from tests.toys.envs import Sampled
from tests.toys.teams import Apart

pytestmark = pytest.mark.filterwarnings("ignore:The agent cannot read text")

WORDS = ["observation", "next_", "state", "mask", "class_name", "config", "action", "class", "self"]
NAMES = st.sampled_from(
    [*WORDS, "a", "A", "b", "a/b", "a_b", "a b", "a:0", "θ", "é", "", "2", 2, 10]
)
KEYS = NAMES | st.sampled_from([("lane", 0), ("lane", "x"), np.int64(7), -1, 0.5, None])
SHAPES = st.sampled_from([(2,), (), (1,), (2, 2), (0,), (0, 3)])
FLOATS, INTEGERS = ["float32", "float64", "float16"], ["int64", "int32", "int8", "uint8", "uint16"]
RANGES = [(-1, 1), (0, 1), (3, 3), (10, np.inf), (-np.inf, -4), (-np.inf, np.inf)]


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([*FLOATS, *INTEGERS, "bool"]))
    whole = [(0, 1)] if dtype == "bool" else [(0, 1), (2, 9)]
    return spaces.Box(
        *draw(st.sampled_from(RANGES if dtype in FLOATS else whole)), draw(SHAPES), dtype
    )


@st.composite
def choices(draw):
    dtype, shape, start = draw(st.sampled_from(INTEGERS)), draw(SHAPES), draw(st.integers(0, 2))
    if not shape:
        return spaces.Discrete(draw(st.integers(1, 4)), start=start, dtype=dtype)
    sizes = np.resize(draw(st.sampled_from([[3], [2, 3]])), shape)
    return spaces.MultiDiscrete(sizes, dtype, start=np.full(shape, start))


def nested(leaves):
    def containers(parts):
        entries = st.dictionaries(KEYS, parts, min_size=1, max_size=4)
        tuples = st.lists(parts, max_size=2).map(spaces.Tuple)
        return st.one_of(*[entries.map(lambda d: spaces.Dict(list(d.items())))] * 2, tuples)

    return containers(leaves | containers(leaves)).filter(lambda s: len(tree.leaves(s)) <= 5)


ARRAYS = boxes() | choices() | st.builds(spaces.MultiBinary, st.sampled_from([2, (1, 2)]))
IMAGES = st.builds(spaces.Box, st.just(0), st.just(255), st.just((5, 5)), st.just(np.uint8))
SEEN = nested(st.one_of(boxes(), ARRAYS, IMAGES | st.builds(spaces.Text, st.just(4))))
DONE = nested(ARRAYS) | ARRAYS
REFUSALS = "is empty|cannot take"


def check_agent(kind, sees, does, **options):
    env, agent = Sampled(sees, does), tiny(kind, **options)
    if fits(agent, env, [env]):
        check_files(agent, batch_of(sees))


def check_team(kind, names, sees, does):
    members = {name: Sampled(sees, does) for name in names}
    team = tiny(kind)
    if fits(team, Apart(members), members.values()):
        check_files(team, dict.fromkeys(names, batch_of(sees)))


def fits(agent, env, members):
    try:
        with agent.open(env):
            pass
    except ValueError as error:
        assert any(words in str(error) for words in REFUSALS.split("|")), error
        assert not any(member.actions for member in members)
        return False
    fit(agent, env, 16)
    assert agent.progress.updates
    return True


def check_files(agent, seen):
    state = [agent.initial_state(3)] if agent.state_size else []
    expected = agent.act(seen, *state)
    with tempfile.TemporaryDirectory() as folder:
        assert_same(reloaded(agent, Path(folder)).act(seen, *state), expected)
        served = exported(agent, Path(folder)).serve(keys.with_text_keys(seen), *state)
    assert_same((served["action"], served["state"]) if state else served, expected)


def seeded(examples):
    """Each example takes seconds, so a failing one is not shrunk."""
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    return settings(derandomize=True, max_examples=examples, phases=[Phase.generate], **quiet)


@seeded(9)
@given(st.sampled_from(["PPO", "TD3"]), SEEN, DONE)
def test_an_agent(kind, sees, does):
    check_agent(kind, sees, does)


@seeded(3)
@given(st.lists(NAMES, min_size=2, max_size=2, unique_by=str), SEEN, DONE)
def test_a_team(names, sees, does):
    check_team("IPPO", names, sees, does)
