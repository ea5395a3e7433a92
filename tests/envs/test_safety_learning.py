from statistics import median

import pytest

from benchmarks.safety import SEEDS, run


@pytest.mark.long_run
def test_the_task_is_learned_without_a_collision():
    runs = [run(seed, layer=True) for seed in SEEDS]
    assert [figures["collisions in training"] for figures in runs] == [0] * len(SEEDS)
    assert median(figures["success before training"] for figures in runs) <= 0.5
    assert median(figures["success"] for figures in runs) >= 0.9


@pytest.mark.long_run
def test_without_the_layer_training_collides():
    assert all(run(seed, layer=False)["collisions in training"] > 0 for seed in SEEDS)
