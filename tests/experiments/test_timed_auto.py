"""`auto(minutes=)` with made-up costs, and copies in subprocesses."""

import warnings

import gymnasium as gym
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.experiments.timing import Costs
from kerasrl_cli.__main__ import main
from tests.experiments.test_auto import CHOICE, VALUE, making
from tests.tiny import assert_same_run, fit, stored, tiny
from tests.toys import work


@pytest.fixture
def costing(monkeypatch):
    def set_step(seconds):
        monkeypatch.setattr(Costs, "measured", lambda *_: Costs(seconds, 1e-11, cores=4))

    return set_step


class Paying(work.Aim):
    def __init__(self, actions):
        super().__init__()
        self.action_space = actions

    def step(self, action):
        return self.target, float(self.target[0]), False, self.np_random.random() < 0.02, {}


@pytest.mark.parametrize(
    ("actions", "step", "name", "processes"),
    [
        (VALUE, 1e-5, "PPO", False),
        (spaces.Box(-1, 1, (3,)), 1e-5, "SAC", False),
        (VALUE, 0.1, "SAC", True),
        (CHOICE, 0.03, "DQN", True),
    ],
)
def test_the_choice_follows_what_a_step_costs(costing, actions, step, name, processes):
    costing(step)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        agent = kerasrl.auto(lambda: Paying(actions), minutes=5, seed=0)
    config = agent.config
    assert (type(agent).__name__, config.subprocesses) == (name, processes)
    assert (config.budget, config.budget_minutes) == (None, 5)
    assert not processes or (config.num_envs, config.gradient_steps / config.train_freq) == (4, 2)


def test_an_env_object_stays_in_the_process_and_the_summary_says_why(costing, capsys):
    costing(0.03)
    agent = kerasrl.auto(making(VALUE)(), minutes=1)
    agent.summary()
    assert not agent.config.subprocesses and "Given an id or a function" in capsys.readouterr().out


def test_a_timed_choice_can_be_repeated_in_steps(costing):
    costing(5e-4)
    chosen = kerasrl.auto(lambda: Paying(CHOICE), minutes=0.05, seed=0)
    settings = chosen.config.values() | {"budget": 900, "budget_minutes": None}
    runs = [type(chosen)(**settings) for _ in range(2)]
    for each in runs:
        each.fit(lambda: Paying(CHOICE), verbose=0)
    assert runs[0].config.overlap and runs[0].progress.updates
    assert_same_run(*runs)


def test_with_steps_alone_nothing_is_timed(monkeypatch):
    monkeypatch.delattr(Costs, "measured")
    assert kerasrl.auto(making(VALUE), 1000).config.budget_minutes is None
    with pytest.raises(ValueError, match="Say how long"):
        kerasrl.auto(making(VALUE))


@pytest.mark.slow
def test_a_timed_run_on_the_command_line_and_in_a_comparison(tmp_path, capsys):
    """The steps run out first, so nothing here depends on the machine's speed."""
    length = ["--minutes", "30", "--steps", "300"]
    assert not main(["train", "auto", "CartPole-v1", *length, "--out", str(tmp_path / "run")])
    assert kerasrl.load(tmp_path / "run/agent.keras").config.budget_minutes == 30
    how = {"minutes": 30, "seeds": 1, "episodes": 2, "processes": 0, "directory": tmp_path / "c"}
    for _ in range(2):
        result = kerasrl.compare({"auto": kerasrl.auto}, "CartPole-v1", 300, **how)
    assert (
        "1 finished runs" in capsys.readouterr().out and result.outcomes["auto", 0].steps[-1] == 300
    )


@pytest.mark.slow
def test_subprocesses_see_what_the_script_set_or_are_not_used(monkeypatch):
    monkeypatch.setattr(work.Tempting, "seen", work.Tempting.seen / 4)
    agent, how = tiny("DQN", subprocesses=True, num_envs=2), {"subprocesses": True, "num_envs": 2}
    with warnings.catch_warnings(action="error", category=UserWarning):
        fit(agent, work.Tempting, 16)
    assert set(stored(agent, "observation").ravel()) == {0.25}

    installed = type(gym.make("CartPole-v1").unwrapped)
    step = installed.step
    monkeypatch.setattr(installed, "step", lambda *x: (step(*x)[0], 7.0, False, True, {}))
    with pytest.warns(UserWarning, match="stay in this process.*gave different results"):
        fit(agent := tiny("DQN", **how), "CartPole-v1", 16)
    assert set(stored(agent, "reward")) == {7}
