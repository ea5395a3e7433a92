"""Wide actions and masks are stored packed, and come back as they went in."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

from kerasrl.replay import Replay
from kerasrl.saving import archive
from kerasrl.spaces.columns import Column
from kerasrl.spaces.task import Task
from tests.tiny import collect, stored
from tests.toys.envs import Sampled
from tests.toys.spaces import vector
from tests.toys.teams import like

OPTIONS = 1500
SEEN = spaces.Dict(action_mask=spaces.Box(0, 1, (OPTIONS,)), place=spaces.Discrete(10**6))
COLUMNS = Task(SEEN, spaces.Tuple([vector(2), spaces.Discrete(OPTIONS)]), "observation").row_columns


def some_rows(rng, count):
    rows = {name: column.zeros(count) for name, column in COLUMNS.items()}
    for name in (name for name in rows if name.endswith("mask")):
        rows[name][:] = rng.random((count, OPTIONS)) < 0.5
    rows["action"][:, :2] = rng.uniform(-1, 1, (count, 2))
    rows["action"][np.arange(count), 2 + rng.integers(OPTIONS, size=count)] = 1
    return rows


def assert_holds(replay, parts):
    slots = replay.latest(6).reshape(2, 3)
    for name, column in COLUMNS.items():
        expected = np.concatenate([part[name] for part in parts])[-6:].reshape(2, 3, *column.shape)
        np.testing.assert_array_equal(replay.read(name, slots), expected, strict=True)


def test_any_values_come_back_through_the_ring_a_checkpoint_and_a_pickle(tmp_path):
    rng, replay = np.random.default_rng(0), Replay(COLUMNS, 6, gamma=0.9)
    parts = [some_rows(rng, 4) for _ in range(3)]
    parts[1]["action"][1] = rng.random(OPTIONS + 2)  # as an agent with soft choices stores
    parts[1]["observation/action_mask"][2, [0, -1]] = -7, 0.5
    parts[2]["action"][3] = 0  # as an absent member's
    replay.add(parts[0])
    for count in (2, 3):
        replay.add(parts[count - 1])
        archive.write(tmp_path / "replay.zip", replay.get_state())
        restored = Replay(COLUMNS, 6, gamma=0.9)
        restored.set_state(archive.read(tmp_path / "replay.zip"))
        for each in (replay, restored, pickle.loads(pickle.dumps(replay))):
            assert_holds(each, parts[:count])


def test_the_state_of_a_replay_that_was_not_packed_is_taken():
    plain = Replay({n: Column(c.shape, c.dtype) for n, c in COLUMNS.items()}, 6, gamma=0.9)
    plain.add(rows := some_rows(np.random.default_rng(0), 8))
    replay = Replay(COLUMNS, 6, gamma=0.9)
    replay.set_state(plain.get_state())
    assert_holds(replay, [rows])


@pytest.mark.parametrize("name", ["DQN", "PPO", "IPPO"])
def test_a_stored_choice_is_the_one_played_and_takes_a_few_bytes(name):
    space = spaces.Discrete(OPTIONS)
    env = like(2, space) if name == "IPPO" else Sampled(does=space)
    agent = collect(name, env, 10)
    played = [list(a.values()) for a in env.played] if name == "IPPO" else np.c_[env.actions]
    np.testing.assert_array_equal(stored(agent, "action"), np.eye(OPTIONS)[played].reshape(10, -1))
    assert len(pickle.dumps(agent.replay.get_state()["arrays"])) < 2000
