"""The `budget` setting, and steps that were played before the first fit."""

import warnings

import numpy as np
import pytest

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.exploration import EpsilonGreedy
from kerasrl.rollouts.collector import Collector
from kerasrl.schedules import Linear
from kerasrl.training.surveyed import Surveyed
from tests.tiny import fit, near, stored
from tests.toys.envs import Counter
from tests.updates.test_annealing import Scales, on_dataset, rates, sloped

FALLING = [1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125]


def budgeted(budget=8, **settings):
    settings |= {"budget": budget} if budget else {}
    return sloped(eager=True, learning_rate=1.0, anneal=1.0, **settings)


def part(agent, steps, *callbacks):
    return list(rates(agent, lambda given: fit(agent, Counter(), steps, *given), *callbacks))


def test_parts_follow_one_schedule_across_a_file_and_a_fit_beyond_them_learns(tmp_path):
    agent, scales = budgeted(exploration=EpsilonGreedy(Linear(1.0, 0.0))), Scales()
    seen = part(agent, 2) + part(agent, 3)
    agent.save(tmp_path / "a.keras")
    agent = kerasrl.load(tmp_path / "a.keras")
    assert seen + part(agent, None, scales) == near(FALLING)
    assert scales.seen == near(FALLING[5:])
    with pytest.raises(ValueError, match="all of its budget of 8 steps"):
        fit(agent, Counter(), None)
    assert part(agent, 4) == near([1, 0.75, 0.5, 0.25])
    assert on_dataset(agent) == near([1, 0.75, 0.5, 0.25])
    with pytest.raises(ValueError, match="Say how long"):
        fit(budgeted(None), Counter(), None)


def test_a_checkpoint_brings_its_budget_and_a_larger_one_extends_it(tmp_path, capsys):
    def moved(agent, steps):
        first = agent.q_network.trainable_weights[-1].numpy()[0]
        fit(agent, Counter(), steps, Checkpoint(tmp_path))
        return agent.q_network.trainable_weights[-1].numpy()[0] - first

    assert moved(budgeted(), 3) == near(sum(FALLING[:3]))
    assert moved(budgeted(None), None) == near(sum(FALLING))
    assert moved(budgeted(), None) == near(sum(FALLING))
    assert "has already finished" in capsys.readouterr().out
    assert moved(budgeted(10), None) == near(sum(FALLING) + 0.2 + 0.1)
    assert fit(budgeted(), Counter(), 12, Checkpoint(tmp_path))["steps"] == [3, 8, 10, 12]


def test_parts_make_up_for_their_overshoot_and_only_the_last_one_warns():
    agent = budgeted(20, learning_starts=99)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Nothing has been learned")
        ends = [fit(agent, Counter, 5, num_envs=4)["steps"] for _ in range(3)]
    with pytest.warns(UserWarning, match="Nothing has been learned"):
        ends.append(fit(agent, Counter, 5, num_envs=4)["steps"])
    assert ends == [[8], [12], [16], [20]]


def surveyed(env, steps=7):
    agent = budgeted(15, learning_starts=4, normalize_rewards=False)
    scratch = kerasrl.base.progress.Progress(0)
    with agent.open(env) as copies:
        collector = Collector(agent.policy, copies, scratch, scratch.rng("survey"))
        collector.use("random")
        collector.reset()
        for _ in range(steps):
            collector.step()
    agent._assembly.surveyed = Surveyed(steps, env, collector.drain())
    return agent


@pytest.mark.parametrize("steps", [None, 15])
def test_surveyed_steps_are_the_first_of_the_fit_and_fill_the_replay(steps, tmp_path):
    agent = surveyed(env := Counter())
    assert fit(agent, env, steps, Checkpoint(tmp_path), epochs=4)["steps"] == [9, 11, 13, 15]
    assert (len(env.actions), agent.progress.updates) == (15, 8)
    assert stored(agent, "episode").tolist() == [0] * 5 + [1] * 2 + [2] * 5 + [3] * 3
    assert np.flatnonzero(stored(agent, "truncated")).tolist() == [4, 6, 11]
    fit(agent := surveyed(env), env, 17, Checkpoint(tmp_path))
    assert agent.progress.steps == len(agent.replay) == 17


def test_rows_of_another_env_are_dropped_and_a_short_fit_takes_its_own_steps():
    agent, env = surveyed(Counter()), Counter()
    assert fit(agent, env, 2)["steps"] == [9] and len(agent.replay) == 2
    feed = agent._assembly.learner.plan.feed(agent.replay, agent.progress, 1)
    assert feed.mode() == ("random", 11)
    assert fit(agent, env, None)["steps"] == [15] and agent.progress.updates == 4
