"""An env's own numbers never replace a built-in figure, and are not lost either."""

import math
import pickle

import keras
import pytest

from kerasrl.callbacks import Checkpoint
from kerasrl.envs.adapters.metric_names import Reported
from kerasrl.envs.signals import FIGURES
from kerasrl.rollouts.means import Means
from tests.tiny import Episodes, fit, tiny
from tests.toys.envs import Says

TAKEN = ["return", "episode_length", "loss", "steps", "val_return", "copy", "epoch", "q_mean"]


@pytest.mark.parametrize("reported", [False, True])
def test_a_fit_logs_taken_names_under_others(reported, tmp_path):
    numbers = {name: -100.0 - i for i, name in enumerate([*TAKEN, "success_rate"])}
    info = {"is_success": True, 7: 0.5} | ({FIGURES: numbers} if reported else numbers)
    options = {"info_keys": [7] if reported else [7, *numbers], "validation_episodes": 1}
    for steps in (15, 30):  # the second resumes
        episodes, log = Episodes(), keras.callbacks.CSVLogger(tmp_path / "log.csv")
        callbacks = episodes, log, Checkpoint(tmp_path / "run")
        with pytest.warns(UserWarning, match="is logged as") as caught:
            logs = fit(
                tiny("DQN"), Says(info), steps, *callbacks, validation_data=Says(info), **options
            )
        logs, told = (
            {name: values[-1] for name, values in logs.items()},
            str([w.message for w in caught]),
        )
        assert {name: logs[f"info_{name}"] for name in numbers} == numbers
        assert all(f"info_{name}" in told for name in numbers)
        assert logs["return"] == logs["val_return"] == logs["episode_length"] == 5
        assert (logs["steps"], logs["success_rate"], logs["7"]) == (steps, 1, 0.5)
        assert logs["loss"] >= 0 and abs(logs["q_mean"]) < 10
        assert (episodes.seen[-1]["copy"], episodes.seen[-1]["info_copy"]) == (0, numbers["copy"])


def test_evaluate_renames_only_what_it_has_itself(agent):
    info = {"return": 1, "info_return": 2, "return_std": 3, "loss": 4, "success_rate": 5, 0: 6}
    with pytest.warns(UserWarning, match="is logged as"):
        figures = agent.evaluate(Says(info), 1, info_keys=list(info))
    expected = {"return": 5, "return_std": 0, "episode_length": 5, "info_return": 1}
    expected |= {"info_info_return": 2, "info_return_std": 3, "loss": 4, "success_rate": 5, 0: 6}
    assert figures == expected and {type(key) for key in figures} == {str, int}


def test_an_info_key_does_not_replace_a_wrappers_figure(agent):
    env = Says({FIGURES: {"relaunches": 1}, "relaunches": 9})
    with pytest.warns(UserWarning, match="logged as 'info_relaunches'"):
        figures = agent.evaluate(env, 1, info_keys="relaunches")
    assert (figures["relaunches"], figures["info_relaunches"]) == (1, 9)


def test_a_figure_from_a_worker_gives_way_to_one_that_comes_later():
    means, name = Means(), pickle.loads(pickle.dumps(Reported("entropy")))
    means.add({name: (4, 1)})
    with pytest.warns(UserWarning, match="'info_entropy'"):
        means.expect(["entropy"])
    assert math.isnan(means.values["entropy"])
    means.add({name: (8, 1)})
    means.add({"entropy": (1, 1)})
    assert means.values == {"entropy": 1, "info_entropy": 6}
