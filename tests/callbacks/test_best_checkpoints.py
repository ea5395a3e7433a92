"""BestCheckpoints."""

import math

import keras
import numpy as np
import pytest

from kerasrl.callbacks import BestCheckpoints, Checkpoint
from tests.tiny import Scores, fit, flat, tiny
from tests.toys.envs import Drift


def scores_of(best):
    return [float(path.stem.split("=")[1]) for path in best.paths]


def test_it_keeps_the_top_few_across_a_resume_and_leaves_other_files(tmp_path):
    (tmp_path / "best-model.keras").write_text("mine")
    scores = Scores(math.nan, 5, 9, -1, 7, 2)
    for steps, kept in ((48, [9, 5]), (96, [9, 7])):
        best = BestCheckpoints(tmp_path, keep=2, monitor="score_return")
        fit(tiny("DQN"), Drift(), steps, scores, best, Checkpoint(tmp_path), epochs=4)
        assert scores_of(best) == kept
    np.testing.assert_array_equal(flat(keras.saving.load_model(best.paths[0])), scores.weights[2])
    assert (tmp_path / "best-model.keras").read_text() == "mine"


def test_low_can_be_best(tmp_path):
    best = BestCheckpoints(tmp_path, keep=1, monitor="score_return", mode="min")
    fit(tiny("DQN"), Drift(), 36, Scores(3, -1e-7, 2), best, epochs=3)
    assert scores_of(best) == [-1e-7]


def test_a_figure_of_unknown_direction_or_a_missing_one_is_refused(tmp_path):
    with pytest.raises(ValueError, match="mode="):
        BestCheckpoints(tmp_path, monitor="entropy")
    with pytest.raises(ValueError, match="validation_data"):
        fit(tiny("DQN"), Drift(), 12, BestCheckpoints(tmp_path))
