import pytest

from kerasrl.saving.identity import differences


def layers(**config):
    return {"encoder": [{"class_name": "Dense", "config": config}]}


@pytest.mark.parametrize(
    "saved, ours, differ",
    [
        (layers(units=3), layers(units=3, added_by_keras=None), False),
        (layers(units=3, dropped_by_keras=None), layers(units=3), False),
        (layers(units=3), layers(units=4), True),
        (layers(units=3), {"encoder": []}, True),
        ({"groups": {"a": 1}}, {"groups": {"a": 1, "b": 1}}, True),
        ({"groups": {"config": {"tau": 1}}}, {"groups": {"config": {}}}, True),
    ],
)
def test_a_run_outlives_a_change_of_keras_but_not_of_settings(saved, ours, differ):
    assert bool(differences(saved, ours)) == differ
