"""Logs and labelled rows, as they come in a DataFrame."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from kerasrl.data import Episodes
from kerasrl.envs import LabelledRows
from tests.files import reloaded
from tests.tiny import fit, stored, tiny
from tests.toys.spaces import box

NOW = 1_700_000_000
ROWS = np.array([[50.0, 1], [60, 2], [40, 4], [55, 3]])
TABLE = pd.DataFrame(ROWS, columns=["level", "flow"])


def filled(observations, agent=None, actions=((0.0,),) * 4, **more):
    agent = agent or tiny("TD3")
    actions = np.array(actions) if isinstance(actions, tuple) else actions
    agent.fill_replay(Episodes(observations, actions, [1] * 4, [1] * 4, action_space=box(), **more))
    return agent


def test_an_agent_keeps_the_names_of_logged_columns(tmp_path):
    agent, swapped = filled(TABLE), TABLE[["flow", "level"]].assign(note="text")
    for each in (agent, reloaded(agent, tmp_path)):
        np.testing.assert_array_equal(each.act(swapped), agent.act(ROWS))
    np.testing.assert_array_equal(
        stored(filled(swapped[::-1], agent), "observation")[4:], ROWS[::-1]
    )
    with pytest.raises(ValueError, match="no column 'flow'"):
        agent.act(TABLE.rename(columns={"flow": "speed"}))
    assert filled(pd.DataFrame(ROWS)).task.columns is None


@pytest.mark.parametrize(
    "following",
    [
        (TABLE + 1)[["flow", "level"]],
        (TABLE + 1)[["flow", "level"]].add_prefix("next_"),
        TABLE.join((TABLE + 1).add_suffix(" Next")),
        pd.DataFrame(ROWS + 1, columns=["b", "a"]),
    ],
)
def test_next_observations_are_matched_to_the_observations(following):
    agent = filled(TABLE, next_observations=following)
    np.testing.assert_array_equal(stored(agent, "next_observation"), ROWS + 1)


def test_cells_that_hold_arrays_are_stacked():
    steps = pd.DataFrame([{"seen": row, "action": [0.5], "parts": {"a": row}} for row in ROWS])
    for column in (steps.seen, steps[["seen"]]):
        agent = filled(column, actions=steps.action, next_observations=column)
        np.testing.assert_array_equal(stored(agent, "next_observation"), ROWS)
    space = spaces.Dict(a=spaces.Box(0, 99, (2,)))
    agent = filled(steps.parts, observation_space=space)
    np.testing.assert_array_equal(stored(agent, "observation/a"), ROWS)
    with pytest.raises(ValueError, match="`observations` differ in shape"):
        filled(pd.Series([*ROWS[:3], None]))


@pytest.mark.parametrize("name", ["BC", "TD3", "PPO"])
@pytest.mark.parametrize("data", [TABLE, ROWS, {"observations": ROWS}])
def test_bare_data_is_pointed_to_its_classes(name, data):
    with pytest.raises(TypeError, match="Episodes.*LabelledRows"):
        tiny(name).fit(data, steps_per_epoch=4)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_logs_are_float64_only_where_float32_would_blur_them(dtype):
    times = (ROWS + NOW).astype(dtype)
    np.testing.assert_array_equal(stored(filled(times), "observation"), times)
    assert filled(ROWS.astype(dtype) / 10).task.observation_space.dtype == np.float32


def test_a_table_is_float64_only_where_float32_would_blur_it(tmp_path):
    labels, path = [0, 1, 0, 1], tmp_path / "times.csv"
    (TABLE + NOW).assign(label=labels).to_csv(path, index=False)
    times, usual = LabelledRows(path, "label"), LabelledRows(TABLE.assign(flow=0.1) / 3, labels)
    np.testing.assert_array_equal(next(times.batches())[0], ROWS + NOW)
    assert usual.observation_space.dtype == next(usual.batches())[0].dtype == np.float32
    agent = tiny("TD3")
    fit(agent, times, 16, num_envs=4, validation_data=usual)
    assert len(set(agent.predict(times).ravel())) == 4
    alike = LabelledRows(TABLE.iloc[[1, 1]] + NOW, [0, 1])  # alone, it would pass for float32
    np.testing.assert_allclose(agent.predict(alike)[0], agent.predict(times)[1], 1e-5)
