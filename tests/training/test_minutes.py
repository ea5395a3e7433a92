"""`fit(minutes=)`. The clock is one that only the envs and callbacks here move."""

import types

import gymnasium as gym
import numpy as np
import pytest

import kerasrl
from kerasrl.base import stopwatch
from kerasrl.callbacks import Callback, Checkpoint
from kerasrl.envs import TensorCartPole
from tests.tiny import at_epoch_end, collect, fit, near, tiny
from tests.toys.envs import Counter


class Clock:
    now = 0.0

    def pass_(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(stopwatch, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


class Slow(gym.Wrapper):
    """A step takes an eighth of a second, and from step `slower` on four times that."""

    def __init__(self, clock, slower=10**9):
        super().__init__(Counter())
        self.clock, self.slower, self.taken = clock, slower, 0

    def step(self, action):
        self.clock.pass_(0.5 if self.taken >= self.slower else 0.125)
        self.taken += 1
        return super().step(action)


class Shares(Callback):
    """The progress after each round of updates, beside the time. `cost` is a round's."""

    def __init__(self, clock, cost=0.0):
        super().__init__()
        self.clock, self.cost, self.seen = clock, cost, []

    def on_progress(self, progress):
        self.clock.pass_(self.cost)
        self.seen.append((self.clock.now, progress))

    def off_by(self, seconds, since=0):
        times, shares = np.transpose([each for each in self.seen if each[0] > since])
        return abs(shares - times / seconds).max()


@pytest.mark.parametrize("kind", ["DQN", "PPO"])
def test_it_ends_on_time_and_schedules_follow_the_clock_as_steps_slow_down(clock, kind):
    agent, shares = tiny(kind), Shares(clock)
    history = fit(agent, Slow(clock, slower=240), None, shares, minutes=1, epochs=4)
    assert clock.now == 60 and history["steps"] == [120, 240, 270, 300]
    assert shares.off_by(60, since=5) < 0.05 and shares.seen[-1] == (60, 1.0)


@pytest.mark.parametrize(("steps", "expected"), [(100, [50, 100]), (1000, [240, 480])])
def test_with_both_the_first_to_run_out_ends_it(clock, steps, expected):
    assert fit(tiny("DQN"), Slow(clock), steps, minutes=1, epochs=2)["steps"] == expected


def test_validation_does_not_count(clock):
    history = fit(tiny("DQN"), Slow(clock), None, minutes=1, epochs=2, validation_data=Slow(clock))
    assert history["steps"] == [240, 480] and clock.now > 61


def test_a_killed_run_goes_on_for_the_time_that_is_left_and_can_be_extended(
    clock, tmp_path, capsys
):
    def run(minutes, *more):
        agent, saving = tiny("DQN", keep_best=True), Checkpoint(tmp_path, every=120)
        return agent, fit(agent, Slow(clock), None, saving, *more, minutes=minutes, epochs=4)

    def kill(epoch, logs):
        if epoch == 1:
            raise MemoryError

    with pytest.raises(MemoryError):
        run(1, at_epoch_end(kill))
    clock.pass_(1000)
    agent, history = run(1)
    assert agent.progress.milliseconds == 60_000 and 480 - 10 < history["steps"][-1] <= 480
    assert len(agent.replay) > 400
    steps = history["steps"]
    assert run(1)[1]["steps"] == steps and "`minutes` is the total" in capsys.readouterr().out
    assert run(2)[0].progress.milliseconds == 120_000


def test_parts_of_a_timed_budget_follow_one_schedule_across_a_file(clock, tmp_path):
    agent, shares = tiny("DQN", budget_minutes=1), Shares(clock)
    fit(agent, Slow(clock), None, shares, minutes=0.25)
    fit(agent, Slow(clock), 120, shares)
    agent.save(tmp_path / "a.keras")
    agent = kerasrl.load(tmp_path / "a.keras")
    fit(agent, Slow(clock), None, shares)
    assert clock.now == 60 and shares.off_by(60) < 0.03
    with pytest.raises(ValueError, match="all of its budget of 1 minute"):
        fit(agent, Slow(clock), None)


def test_a_second_fit_anneals_over_its_own_time(clock):
    agent, seen = tiny("DQN"), []
    fit(agent, Slow(clock), None, minutes=0.5)
    noting = at_epoch_end(lambda *_: seen.append(agent.optimizer.annealing()))
    fit(agent, Slow(clock), None, noting, minutes=1, epochs=4)
    assert seen == near([0.75, 0.5, 0.25, 0], 0.01)


@pytest.mark.parametrize("epochs", [1, 100])
def test_the_best_policy_is_played_off_within_the_time(clock, epochs):
    agent = tiny("DQN", keep_best=True)
    fit(
        agent,
        Slow(clock),
        None,
        at_epoch_end(lambda *_: clock.pass_(0.3)),
        minutes=10,
        epochs=epochs,
    )
    record = agent._assembly.kept.record
    assert 600 <= clock.now < 601 and record.episodes and len(record.curve) > 20
    assert 80 <= record.steps_spent <= 0.09 * 4800  # it plans for 16 episodes at the least


def test_a_tensor_env_stays_on_its_device(clock):
    agent = tiny("DQN", buffer_size=1000)
    fit(agent, TensorCartPole(), None, Shares(clock, cost=0.5), minutes=1, num_envs=2)
    assert 60 <= clock.now <= 61 and len(agent.replay) == agent.progress.steps > 400


@pytest.mark.parametrize("source", ["logs", "dataset"])
def test_on_data(clock, source):
    agent = collect("DQN", Counter(), 16)
    data = agent.replay.as_dataset(8).take(3)
    data = kerasrl.collect("random", Counter(), 4) if source == "logs" else data
    agent, shares = tiny("DQN", Counter()), Shares(clock, cost=0.5)
    history = agent.fit(data, minutes=0.2, epochs=3, callbacks=[shares], verbose=0).history
    assert clock.now == 12 and np.diff(history["updates"], 2) == [0]
    assert shares.off_by(12) < 0.05
    agent.fit(data, minutes=0.05, steps_per_epoch=1, epochs=99, callbacks=[shares], verbose=0)
    assert clock.now == 15


def test_the_bar_shows_the_time_left(clock, capsys):
    fit(tiny("DQN"), Slow(clock), None, minutes=1, epochs=4, verbose=2)
    lines = [line.split(" - ")[:2] for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == ["120 steps", "00:45 left"] and lines[3] == ["480 steps", "01:00 in all"]


@pytest.mark.parametrize("minutes", [0, -1, "5", float("nan"), float("inf"), True])
def test_a_time_must_be_a_positive_number(minutes):
    with pytest.raises(ValueError, match="`minutes` must be a number above 0"):
        tiny("DQN").fit(Counter(), minutes=minutes)
