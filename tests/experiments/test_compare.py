"""Candidates, results and the directory, with trainings in this process."""

import functools

import keras
import numpy as np
import pytest
from matplotlib.figure import Figure

import kerasrl
from benchmarks.everyday_envs import Inventory
from kerasrl.experiments import runs
from kerasrl.experiments.candidates import Factory, sorted_out
from kerasrl.experiments.result import Comparison
from tests.toys.envs import Drift

pytestmark = pytest.mark.filterwarnings("ignore:.*Nothing has been learned yet")
compare = functools.partial(kerasrl.compare, episodes=2, processes=0, verbose=0)
TINY = {"hidden_units": ()}
NAME = "_=$\\oops$ <b>/..|"


@pytest.fixture
def fits(monkeypatch):
    seeds = []

    def fit(self, *args, _fit=kerasrl.Agent.fit, **options):
        seeds.append(self.progress.seed)
        return _fit(self, *args, **options)

    monkeypatch.setattr(kerasrl.Agent, "fit", fit)
    return seeds


def test_results_are_those_of_a_loop_by_hand():
    def fragile(seed):
        return kerasrl.DQN(seed=seed, **TINY) if seed != 4 else 1 / 0

    candidates = {NAME: fragile, "left": lambda _: 0, "right": lambda _: 1}
    with pytest.warns(UserWarning, match=r"failed on seeds \[4\].*ZeroDivisionError"):
        result = compare(candidates, Drift, 40, seeds=[3, 4, 5])
    agent = fragile(5)
    history = agent.fit(Drift, 40, verbose=0).history
    assert result.scores[NAME][2] == agent.evaluate(Drift, 2, seed=10_010)["return"]
    np.testing.assert_equal(result.outcomes[NAME, 5].training_returns, history["return"])
    assert result.scores["left"][2] == kerasrl.evaluate(lambda _: 0, Drift, 2, seed=10_010).mean
    assert result.table.loc[NAME, ["runs", "failed"]].tolist() == [2, 1]
    assert result.table.iqm["left"] == pytest.approx(result.scores["left"].mean())
    assert result.table.iqm.is_monotonic_decreasing and result.runs.error.count() == 1
    assert result.pairs.probability["left", "right"] == pytest.approx(
        1 - result.probability("right", "left")
    )
    assert result.curves.steps.max() == 40
    page = result._repr_html_()
    assert (
        "&lt;b&gt;" in page and "<b>" not in page and "image/png" in page and NAME in repr(result)
    )
    legend = result.plot(Figure().subplots()).get_legend()
    assert {text.get_text() for text in legend.get_texts()} == set(candidates)


def test_a_clear_lead_is_called_different_and_none_is_not():
    candidates = {"rule": Inventory.rule, "twin": Inventory.rule, "random": "random"}
    pairs = compare(candidates, Inventory).pairs
    assert pairs.different["rule", "random"] and not pairs.different["rule", "twin"]
    same = compare({"rule": Inventory.rule}, Inventory, seeds=2, evaluation_seed=3)
    assert set(same.scores["rule"]) == {kerasrl.evaluate(Inventory.rule, Inventory, 2, seed=3).mean}


@pytest.mark.parametrize(
    "make",
    [
        lambda: kerasrl.DQN,
        lambda: kerasrl.DQN(gamma=0.5),
        lambda: lambda: kerasrl.DQN(),
        lambda: lambda seed: kerasrl.DQN(seed=seed),
        lambda: functools.partial(kerasrl.DQN, gamma=0.5),
        lambda: kerasrl.presets.load("dqn-acrobot").agent,
    ],
)
def test_each_kind_of_factory_gets_the_seed(make):
    factory = sorted_out(make())
    assert isinstance(factory, Factory)
    assert [(a.config.seed, a.progress.seed) for a in map(factory, (7, 8))] == [(7, 7), (8, 8)]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: lambda s: kerasrl.DQN(seed=s), "makes an agent from its argument"),
        (lambda: lambda env: kerasrl.DQN(env), "makes an agent from its argument"),
        (lambda: lambda *args: 0, "A factory takes"),
        (lambda: lambda observation, seed: 0, "A factory takes"),
        (lambda: lambda seed: 0, "not an agent"),
        (lambda: lambda seed: kerasrl.DQN(seed=0), "the same seed"),
        (lambda: kerasrl.DQN(seed=0), "already has a seed"),
        (lambda: functools.partial(kerasrl.DQN, seed=0), "already has a seed"),
        (lambda: kerasrl.DQN(Drift, **TINY), "whether to train it or to score it"),
        (lambda: kerasrl.DQN(encoder=keras.layers.Dense(2)), "the same encoder"),
        (lambda: 3, "A policy must be"),
    ],
)
def test_an_unclear_candidate_is_refused_before_any_training(make, message, fits):
    with pytest.raises(TypeError, match=f"'odd' cannot be compared.*{message}"):
        compare({"sound": kerasrl.DQN, "odd": make()}, Drift, 8)
    assert not fits


def test_other_refusals():
    with pytest.raises(ValueError, match="how long"):
        compare({"a": kerasrl.DQN}, Drift)
    with pytest.raises(ValueError, match="all differ"):
        compare({"a": "random"}, Drift, seeds=[1, 1])
    with pytest.raises(RuntimeError, match="Every run failed"), pytest.warns(UserWarning):
        compare({"a": lambda _: 9}, Drift)


def test_a_directory_reuses_only_what_matches(tmp_path, fits):
    def run(length=7, gamma=0.9, steps=8, seeds=1):
        fits.clear()
        candidates = {NAME: kerasrl.DQN(gamma=gamma, **TINY)}
        result = compare(
            candidates, lambda: Drift(length=length), steps, seeds=seeds, directory=tmp_path
        )
        return result.scores[NAME].tolist()

    first = run()
    assert run(seeds=2)[:1] == first and fits == [1]
    for change, word in [
        ({"length": 70}, "env"),
        ({"gamma": 0.5}, "candidate"),
        ({"steps": 9}, "steps"),
    ]:
        with pytest.warns(UserWarning, match=f"differ in (the )?{word}\\."):
            run(**change)
        assert fits == [0]
    assert run() == first and not fits
    for path in tmp_path.glob("*.json"):
        path.write_text("{")
    with pytest.warns(UserWarning, match="damaged"):
        assert run() == first and fits == [0]


def test_a_long_run_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "CHECKPOINT_EVERY", 20)
    run = functools.partial(compare, {"a": kerasrl.DQN(**TINY)}, Drift, 60, seeds=1)
    whole, begun = run(), []

    def stop(self, epoch, logs):
        begun.append(logs["steps"])
        if len(begun) == 15:
            raise KeyboardInterrupt

    monkeypatch.setattr(runs._Clock, "on_epoch_end", stop)
    with pytest.raises(KeyboardInterrupt):
        run(directory=tmp_path)
    assert run(directory=tmp_path).curves.equals(whole.curves) and begun[15] >= 40
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_run_that_fails_counts_as_the_lowest():
    outcomes = {
        (name, seed): runs.Outcome({"return": score}) if score else runs.Outcome(error="It raised.")
        for name, scores in {"brittle": [0, 0, 0, 8], "steady": [2, 3, 4, 9]}.items()
        for seed, score in enumerate(scores)
    }
    result = Comparison(outcomes)
    assert result.table.iqm.to_dict() == {"steady": 3.5, "brittle": 2}
    assert result.pairs.difference["steady", "brittle"] == 1.5
    assert result.probability("brittle", "steady") == 3 / 16


def test_a_figure_keeps_a_column_beside_one_of_its_name():
    outcome = runs.Outcome({"return": 1.0, "error": 2.0, "info_error": 3.0})
    row = Comparison({("a", 0): outcome}).runs.iloc[0]
    assert (row.error, row.info_info_error, row.info_error) == (None, 2, 3)
