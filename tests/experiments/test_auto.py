"""What `auto` chooses, and that a run keeps its first choice."""

import dataclasses
import warnings

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.envs import BitFlipping, LabelledRows
from kerasrl.envs.adapters.info import describe
from kerasrl.experiments import choosing
from kerasrl_cli.__main__ import main
from tests.tiny import assert_same_run, fit, tiny
from tests.toys.envs import Drift, Sampler
from tests.toys.spaces import box
from tests.toys.teams import Pair

CHOICE, VALUE = spaces.Discrete(3), box()
SMALL = {"hidden_units": (4,), "batch_size": 4}


def making(actions, observations=VALUE):
    return lambda: Sampler(observations, actions)


def image(side):
    return spaces.Box(0, 255, (side, side, 3), np.uint8)


def chosen(env, steps=100_000, on_gpu=False):
    found = describe(env)
    return choosing.choose(choosing.Situation(found, steps, found.copies, on_gpu))


@pytest.mark.parametrize(
    ("env", "num_envs", "name"),
    [
        (making(CHOICE), None, "DQN"),
        (making(CHOICE, image(7)), None, "DQN"),
        (making(CHOICE), 256, "PQN"),
        (making(VALUE), None, "SAC"),
        (making(VALUE, image(16)), None, "SAC"),
        (making(VALUE), 256, "PPO"),
        (making(box(0, np.inf)), None, "PPO"),
        (making(spaces.MultiDiscrete([2, 3])), None, "PPO"),
        (making(spaces.Tuple([CHOICE, VALUE])), None, "PPO"),
        (lambda: Pair(making(CHOICE)), None, "MATD3"),
        (lambda: Pair(making(box(0, np.inf))), None, "MAPPO"),
        (lambda: Pair(making(CHOICE, image(32))), None, "MAPPO"),
        (LabelledRows(np.eye(4), [0, 1, 0, 1]), None, "TD3"),
    ],
)
def test_the_class_follows_from_the_spaces_and_no_choice_is_idle(env, num_envs, name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        agent = kerasrl.auto(env, 50_000, num_envs=num_envs)
    assert type(agent).__name__ == name and agent.built and not agent.progress.steps


@pytest.mark.parametrize("seen", [VALUE, spaces.Box(-1, 1, (9,))])
@pytest.mark.parametrize("actions", [CHOICE, VALUE, spaces.MultiBinary(2)])
def test_any_budget_and_device_gives_one_class_and_valid_settings(actions, seen):
    budgets = [(steps, gpu) for steps in (1, 7, 3000, 10**5, 10**9) for gpu in (False, True)]
    choices = [chosen(making(actions, seen), *each) for each in budgets]
    assert len({(c.algorithm, *sorted(c.settings)) for c in choices}) == 1
    for choice in choices:
        choice.algorithm.Config(**choice.settings)


def test_a_long_run_gets_fewer_updates_a_step_unless_there_is_a_gpu():
    def share(*how):
        settings = chosen(making(VALUE), *how).settings
        return settings["gradient_steps"] / settings["train_freq"]

    assert share(10**6, False) < share(10**6, True) == share(10**4, False)


def test_an_envs_name_and_class_play_no_part():
    known = gym.make("CartPole-v1")
    assert chosen("CartPole-v1") == chosen(making(known.action_space, known.observation_space))


def test_a_goal_env_gets_hindsight_if_it_can_reward_any_goal():
    env = BitFlipping(3)
    assert chosen(env).settings["hindsight"]
    assert not chosen(making(env.action_space, env.observation_space)).settings["hindsight"]


def test_settings_win_and_the_summary_shows_the_choice(capsys):
    agent = kerasrl.auto(making(CHOICE), 1e5, 3, n_step=2, gamma=0.5)
    assert (agent.config.seed, agent.config.n_step, agent.config.gamma) == (3, 2, 0.5)
    agent.summary()
    shown = capsys.readouterr().out
    assert "Chosen for 100,000 steps and one choice" in shown and "num_envs=8" in shown
    with pytest.raises(TypeError, match="DQN has no setting 'clip_range'"):
        kerasrl.auto(making(CHOICE), 100, clip_range=0.1)
    with pytest.raises(ValueError, match="`steps` must be"):
        kerasrl.auto(making(CHOICE), 0)


def test_fit_makes_the_chosen_copies_where_it_can():
    made = []

    def make():
        made.append(Drift())
        return made[-1]

    def stepped(agent, env, **options):
        made.clear()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Nothing has been learned")
            warnings.filterwarnings("error", ".*no effect")
            fit(agent, env, 8, **options)
        return [env.steps for env in made]

    agent = kerasrl.auto(make, 100_000, **SMALL)
    agent.compile(run_eagerly=True)
    assert stepped(agent, make) == [1] * 8
    assert stepped(agent, make, num_envs=2) == [4, 4]
    assert stepped(agent, Drift()) == []
    with pytest.raises(UserWarning, match="`num_envs` has no effect"):
        stepped(tiny("DQN", num_envs=2), Drift())
    for fixed in (Drift(), lambda: gym.vector.SyncVectorEnv([Drift] * 3)):
        assert kerasrl.auto(fixed, 100_000, **SMALL).config.num_envs is None


def test_an_extended_run_keeps_its_first_choice(tmp_path):
    def made(budget, **settings):
        agent = kerasrl.auto(lambda: Drift(True), budget, 0, batch_size=4, **settings)
        agent.compile(run_eagerly=True)
        return agent

    first = made(30)
    for directory in ("ours", "theirs"):
        fit(made(30), lambda: Drift(True), 8, Checkpoint(tmp_path / directory))
    fit(first, lambda: Drift(True), 16, Checkpoint(tmp_path / "theirs"))
    refused, later = made(10**6, n_step=2), made(10**6)
    config, count = later.config, len(first.weights)
    assert config.num_envs != first.config.num_envs
    with pytest.raises(ValueError, match="n_step was"):
        fit(refused, lambda: Drift(True), 16, Checkpoint(tmp_path / "ours"))
    assert refused.config == dataclasses.replace(config, n_step=2)
    fit(later, lambda: Drift(True), 16, Checkpoint(tmp_path / "ours"))
    assert later.config == first.config and len(later.weights) == count
    assert_same_run(later, first)
    later.save(tmp_path / "agent.keras")
    loaded, seen = keras.saving.load_model(tmp_path / "agent.keras"), np.ones(3)
    assert loaded.act(seen) == later.act(seen) == first.act(seen)


def test_the_command_line_keeps_its_first_choice(tmp_path):
    for steps in ("40", "200"):
        command = ["train", "auto", "CartPole-v1", "--steps", steps, "--out", str(tmp_path)]
        assert main([*command, "--set", "hidden_units=4,"]) == 0
    agent = keras.saving.load_model(tmp_path / "agent.keras")
    assert (type(agent), agent.progress.steps) == (kerasrl.DQN, 200)
    first, second = (chosen("CartPole-v1", n).settings["learning_starts"] for n in (40, 200))
    assert agent.config.learning_starts == first != second


def test_it_is_a_candidate_in_a_comparison(tmp_path):
    how = {"seeds": 1, "episodes": 2, "processes": 0, "verbose": 0, "directory": tmp_path}
    result = kerasrl.compare({"auto": kerasrl.auto}, "CartPole-v1", 40, **how)
    assert result.runs["return"].min() >= 8
