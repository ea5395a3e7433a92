"""`tune`. Its search is tested on made-up scores, and once on real trainings."""

import math

import pytest

import kerasrl
from kerasrl.experiments import tuning
from kerasrl.experiments.result import Comparison
from kerasrl.experiments.runs import Outcome
from kerasrl.options.cost_limit import OVER_THE_LIMIT
from tests.toys.work import Aim

SMALL = {"algorithm": kerasrl.PPO, "verbose": 0}


def scoring(monkeypatch, score):
    """Runs score `score(settings, seed)`."""

    def compare(candidates, env, steps, seeds, **_):
        def outcome(factory, seed):
            make, own = factory.args
            given = make.keywords | own
            is_over = given.get("cost_limit") and given.get("gae_lambda", 0) > 0.5
            return Outcome(
                {"return": score(given, seed)}, warnings=[OVER_THE_LIMIT] * bool(is_over)
            )

        return Comparison(
            {(n, s): outcome(each, s) for n, each in candidates.items() for s in seeds}
        )

    monkeypatch.setattr(tuning, "compare", compare)
    monkeypatch.setattr(kerasrl.PPO, "fit", lambda *_, **__: None)


def test_it_recovers_from_a_poor_start(monkeypatch):
    scoring(monkeypatch, lambda given, seed: seed - abs(math.log(given["learning_rate"] / 2e-3)))
    result = kerasrl.tune(Aim, 1000, learning_rate=1e-6, **SMALL)
    assert result.found_gain and 1e-3 < result.agent.config.learning_rate < 4e-3
    assert result.settings["learning_rate"] == result.agent.config.learning_rate
    assert len(result.table) == 20 and result.table["return"].is_monotonic_decreasing
    assert "A gain was found" in result._repr_html_()


def test_luck_is_not_reported_as_a_gain(monkeypatch):
    def score(given, seed):
        """Any other settings are lucky on the seeds of the search, and then on every other one."""
        return ("gamma" in given) * (9 if seed < 3 else (-1) ** seed)

    scoring(monkeypatch, score)
    result = kerasrl.tune(Aim, 1000, space={"gamma": (0.5, 0.9), "n_epochs": [1, 2]}, **SMALL)
    assert result.table["return"].max() > 1 and set(result.table["n_epochs"]) == {1, 2}
    assert "No gain" in repr(result) and result.settings == {"algorithm": kerasrl.PPO}


def test_one_lucky_run_of_the_start_does_not_hide_a_gain(monkeypatch):
    def score(given, seed):
        return 500 if "gamma" in given else {3: 500, 4: 200}.get(seed, 10 + seed)

    scoring(monkeypatch, score)
    result = kerasrl.tune(Aim, 1000, trials=3, space={"gamma": (0.5, 0.9)}, **SMALL)
    assert result.found_gain and "on 10 fresh seeds" in repr(result)


def test_the_winner_keeps_to_a_cost_limit(monkeypatch):
    scoring(monkeypatch, lambda given, seed: seed + given.get("gae_lambda", -1))
    result = kerasrl.tune(Aim, 1000, space={"gae_lambda": (0, 1)}, cost_limit=1, **SMALL)
    assert 0.3 < result.settings["gae_lambda"] <= 0.5


@pytest.mark.parametrize(
    ("space", "said"),
    [
        ({"lr": [0.1]}, "Did you mean 'learning_rate'"),
        ({"gamma": 0.9}, "a list of values"),
        ({"gamma": (0.9, 2.0)}, "gamma"),
        ({}, "is empty"),
    ],
)
def test_a_bad_space_is_refused_before_any_training(space, said):
    with pytest.raises((TypeError, ValueError), match=said):
        kerasrl.tune(Aim, 1000, space=space, **SMALL)


@pytest.mark.slow
def test_real_trainings_and_a_second_call_that_repeats_none(tmp_path, monkeypatch):
    how = {"trials": 1, "space": {"learning_rate": [0.01]}, "directory": tmp_path, "processes": 0}
    first = kerasrl.tune(Aim, 1500, learning_rate=0.0, **how | SMALL)
    assert first.found_gain and first.agent.progress.steps >= 1500
    fits = []
    monkeypatch.setattr(kerasrl.PPO, "fit", lambda *_, **__: fits.append(1))
    assert kerasrl.tune(Aim, 1500, learning_rate=0.0, **how | SMALL).gain == first.gain
    assert fits == [1]  # for its `agent`
