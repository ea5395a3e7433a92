import minari
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.data import Episodes, minari_files
from tests.tiny import stored

pytestmark = pytest.mark.filterwarnings("ignore:.* is (set to )?None")
LINE, PLACES = spaces.Box(0, 9, (1,)), np.float32([[0], [1], [2], [3]])
FIRST = np.zeros(3, np.int64)


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """Makes one of a single episode of three steps."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def make(seen=(LINE, PLACES), done=None, infos=None, form="hdf5"):
        done = done or (spaces.Discrete(2), FIRST)
        ends = {"terminations": [False, False, True], "truncations": [False] * 3}
        episode = minari.data_collector.EpisodeBuffer(
            observations=seen[1], actions=done[1], rewards=[1.0] * 3, infos=infos, **ends
        )
        return minari.create_dataset_from_buffers(
            "toy-v0", [episode], observation_space=seen[0], action_space=done[0], data_format=form
        )

    return make


def filled(logs):
    agent = kerasrl.BC(seed=0, hidden_units=(4,))
    assert agent.fill_replay(logs) == 3
    return agent


def masks(choices):
    """[4 observations, 2] for each choice. Option 0 is always legal."""
    flags = np.random.default_rng(0).integers(2, size=(choices, 4, 2), dtype=np.int8)
    flags[..., 0] = 1
    return list(flags)


def assert_masks(agent, parts):
    expected = np.concatenate(parts, -1)
    np.testing.assert_array_equal(stored(agent, "mask"), expected[:-1])
    np.testing.assert_array_equal(stored(agent, "next_mask"), expected[1:])


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_a_dict_of_masks(form, dataset):
    space, (arm, leg) = spaces.Dict(arm=spaces.Discrete(2), leg=spaces.Discrete(2)), masks(2)
    infos = {"action_mask": {"leg": leg, "arm": arm}, "more": {"speed": np.ones((4, 1))}}
    logs = dataset(done=(space, {"arm": FIRST, "leg": FIRST}), infos=infos, form=form)
    assert_masks(filled(logs), [arm, leg])


@pytest.mark.parametrize("choices", [1, 2, 12])
def test_a_tuple_of_masks_keeps_its_order(choices, dataset):
    done = spaces.MultiDiscrete([2] * choices), np.zeros((3, choices), np.int64)
    logs = dataset(done=done, infos={"action_mask": tuple(masks(choices))})
    assert_masks(filled(logs), masks(choices))


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_tuple_observations_without_infos(form, dataset):
    space = spaces.Tuple([spaces.Discrete(4), spaces.Dict(place=LINE)])
    agent = filled(dataset((space, (np.arange(4), {"place": PLACES})), form=form))
    assert stored(agent, "observation/0").tolist() == [0, 1, 2]
    assert stored(agent, "next_observation/1/place").tolist() == [[1], [2], [3]]


@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_text_is_cut_by_step_and_not_by_letter(form, dataset):
    space, words = spaces.Dict(place=LINE, task=spaces.Text(9)), ["up", "on", "off", "stop"]
    ((_, logs),) = minari_files.read(dataset((space, {"place": PLACES, "task": words}), form=form))
    assert (logs.observations["task"], logs.next_observations["task"]) == (words[:3], words[1:])
    assert logs.next_observations["place"].tolist() == [[1], [2], [3]]


def test_a_missing_part_of_the_actions_is_named():
    space = spaces.Dict(arm=spaces.Discrete(2), leg=spaces.Discrete(2))
    logs = Episodes(PLACES[:3], {"arm": FIRST}, np.ones(3), [0, 0, 1], action_space=space)
    with pytest.raises(ValueError, match="`actions` have no part leg"):
        filled(logs)
