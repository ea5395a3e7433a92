"""The benchmark suite's tasks and runner, as far as they need no extra package."""

import dataclasses
import warnings

import numpy as np
import pytest

import kerasrl
from benchmarks import keeping
from benchmarks.suite import ends, report, running
from benchmarks.suite.parts import PARTS
from benchmarks.suite.peer_envs import ForPeers
from benchmarks.suite.playing import returns_of
from benchmarks.suite.task import Kind, by_name

TUNING = PARTS["tuning"]
SPLIT = [TUNING, PARTS["test"]]
OURS = [task for part in SPLIT for task in part.values() if isinstance(task.env, type)]


@pytest.mark.parametrize("part", SPLIT)
def test_each_part_has_every_kind_of_task_and_its_ends(part):
    assert {kind for task in part.values() for kind in task.kinds} == set(Kind)
    assert all(task.ends[0] < task.ends[1] for task in part.values())


def test_no_test_task_is_in_another_part():
    others = {name for key, part in PARTS.items() if key != "test" for name in part}
    assert len(PARTS["test"]) >= 20 and not others & set(PARTS["test"])


@pytest.mark.parametrize("task", OURS, ids=range(len(OURS)))
def test_a_rule_earns_the_same_in_kerasrl_as_where_the_ends_are_measured(task):
    ours = kerasrl.evaluate(task.reference, task.env, 3, seed=task.seeds[0]).returns
    theirs = returns_of(lambda seen, _: task.reference(seen), task.make(), task.seeds[:3])
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.parametrize("name", ["Dosing", "Golf"])
def test_the_kept_ends_are_those_that_are_measured(name):
    found = ends.measured(TUNING[name])
    assert (found["zero"], found["one"]) == pytest.approx(TUNING[name].ends, rel=1e-4)


def test_a_peer_can_take_a_mixed_action_as_a_box():
    task = TUNING["Golf"]

    def boxed(observation, _):
        action = task.reference(observation)
        return np.append(np.eye(3)[action["club"]], 2 * action["swing"] - 1)

    env = ForPeers(task.make(), several_choices=False)
    assert task.score(returns_of(boxed, env, task.seeds).mean()) == pytest.approx(1)


def test_runs_are_kept_as_they_end_with_only_their_training_warnings(tmp_path):
    task, made = TUNING["Dosing"], []

    def make(env, steps, seed):
        made.append(seed)
        if made == [0, 1]:
            raise ValueError("no agent")
        if made == [0, 1, 2]:
            raise KeyboardInterrupt

        def policy(observation):
            return task.reference(observation)

        def fit(*_, **__):
            warnings.warn("of no account", stacklevel=1)
            warnings.warn("stuck", kerasrl.TrainingWarning, stacklevel=1)

        policy.fit = fit
        return policy

    arguments = make, by_name(task), [0, 1, 2], tmp_path, running.Units(rewards=10)
    with pytest.raises(KeyboardInterrupt):
        running.train(*arguments)
    assert keeping.recorded(tmp_path, task.name)[1]["error"] == "ValueError: no agent"
    running.train(*arguments)
    assert made == [0, 1, 2, 1, 2]
    runs = report.runs_in(tmp_path, by_name(task))[task.name]
    assert [run["warnings"] for run in runs] == [["stuck"]] * 3
    assert task.score([run["return"] for run in runs]) == pytest.approx([1] * 3, abs=1e-4)


def test_the_report_by_hand():
    scaled = dataclasses.replace(TUNING["CartPole"], zero=100, reference=200)
    tasks = by_name(*(dataclasses.replace(scaled, name=name) for name in "abc"))

    def runs(**returns):
        return {
            name: [{"return": r, "warnings": ["w"] * (r in (0, 190))} for r in each]
            for name, each in returns.items()
        }

    ours = runs(a=[900, 190, 200], b=[0, np.nan, 160])  # 1.1, 0.9 and 1; 0, 0 and 0.6
    peers = {"p": runs(a=[150], b=[110]), "q": runs(a=[120], b=[130])}
    text = report.report(tasks, ours, peers, earlier=runs(a=[205], b=[140]))
    for said in (
        "on 2 tasks: **0.60**. Runs under 0.5: 2 of 6 (33%)",
        "1 of 2 (50%) under 0.3, and 1 of 3 (33%) over 0.8",
        "want of runs: c.",
        "0.40, and the best peer's 0.60",
        "auto-0.2: b of 2 tasks",
        "| 0.50 (p) | -0.05 |",
        "| 0.30 (q) | -0.20 |",
    ):
        assert said in text
