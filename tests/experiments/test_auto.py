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
from kerasrl.experiments.recipes import Situation
from kerasrl_cli.__main__ import main
from tests.experiments.test_survey import Contexts, at_once, seeing
from tests.tiny import assert_same_run, at_epoch_end, fit, flat, stored, tiny
from tests.toys.envs import Crash, Drift, Sampler, crash
from tests.toys.spaces import box
from tests.toys.teams import Pair

CHOICE, VALUE = spaces.Discrete(3), box()
SMALL = {"hidden_units": (4,), "batch_size": 4}


class Steady(Sampler):
    """Its reward has no noise."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, 1.0, *rest


def making(actions, observations=VALUE, kind=Steady):
    return lambda: kind(observations, actions)


def image(side):
    return spaces.Box(0, 255, (side, side, 3), np.uint8)


def chosen(env, steps=100_000, on_gpu=False):
    found = describe(env)
    given = Situation(found, steps, found.copies, on_gpu)
    return choosing.choose(*choosing._class_for(given, {}), given, {})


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
        (making(spaces.MultiDiscrete([2, 3])), None, "DQN"),
        (making(spaces.Tuple([CHOICE, VALUE])), None, "SAC"),
        (making(CHOICE, kind=Sampler), None, "PPO"),
        (making(VALUE, kind=Sampler), None, "PPO"),
        (lambda: Pair(making(CHOICE)), None, "MATD3"),
        (lambda: Pair(making(box(0, np.inf))), None, "MAPPO"),
        (lambda: Pair(making(CHOICE, image(32))), None, "MAPPO"),
        (LabelledRows(np.eye(4), [0, 1, 0, 1]), None, "TD3"),
    ],
)
def test_the_class_follows_from_the_problem_and_no_choice_is_idle(env, num_envs, name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        agent = kerasrl.auto(env, 5000, num_envs=num_envs)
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
    def unnamed():
        env = gym.Wrapper(gym.make("CartPole-v1").unwrapped)
        env.unwrapped.spec = None
        return gym.wrappers.TimeLimit(env, 500)

    assert kerasrl.auto("CartPole-v1", 3000, 0).config == kerasrl.auto(unnamed, 3000, 0).config


def test_a_goal_env_gets_hindsight_if_it_can_reward_any_goal():
    env = BitFlipping(3)
    assert chosen(env).settings["hindsight"]
    assert not chosen(making(env.action_space, env.observation_space)).settings["hindsight"]


def test_settings_win_and_the_summary_shows_the_choice(capsys):
    agent = kerasrl.auto(making(CHOICE), 1e5, 3, n_step=2, gamma=0.5)
    assert (agent.config.seed, agent.config.n_step, agent.config.gamma) == (3, 2, 0.5)
    agent.summary()
    shown = capsys.readouterr().out
    assert "Chosen for 100,000 steps" in shown and "DQN, for discrete actions" in shown
    assert "num_envs=8" in shown and "The time limit is part of the task" in shown
    assert type(kerasrl.auto(making(CHOICE), 100, clip_range=0.1)) is kerasrl.PPO
    with pytest.raises(TypeError, match="DQN has no setting 'clip_range'"):
        kerasrl.auto(making(CHOICE), 100, algorithm=kerasrl.DQN, clip_range=0.1)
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
    assert later.config == first.config.changed({"budget": 10**6}) and len(later.weights) == count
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


def noisy(env, action):
    return at_once(env, action) + env.np_random.normal(0, 9)


@pytest.mark.parametrize(("pay", "steps"), [(at_once, None), (noisy, 2000)])
def test_the_survey_and_the_scoring_count_against_the_budget(pay, steps):
    env = Contexts(pay, length=4)
    agent = kerasrl.auto(env, 2000, 0, hidden_units=(8,))
    assert 200 <= env.steps <= 400
    fit(agent, env, steps)
    assert env.steps == agent.progress.steps == 2000
    assert agent.evaluate(env, 200)["return"] > 1.5  # of at most 3.2


def test_a_surveyed_run_resumes_exactly_and_keeps_its_class(tmp_path):
    def made(pay):
        return kerasrl.auto(Contexts(pay, length=4), 2000, 0, hidden_units=(4,))

    env, whole = Contexts(at_once, length=4), made(at_once)
    fit(whole, env, None, epochs=4)
    killed = at_epoch_end(lambda epoch, _: epoch == 2 and crash())
    with pytest.raises(Crash):
        fit(made(at_once), env, None, killed, Checkpoint(tmp_path / "run", 500), epochs=4)
    later, loading = made(noisy), made(noisy)  # as if these surveys had gone otherwise
    assert (type(whole), type(later)) == (kerasrl.DQN, kerasrl.PPO)
    fit(later, env, None, Checkpoint(tmp_path / "run", 500), epochs=4)
    assert_same_run(later, whole)
    whole.save_weights(tmp_path / "own.weights.h5")
    loading.load_weights(tmp_path / "own.weights.h5")
    assert type(loading) is kerasrl.DQN and (flat(loading) == flat(whole)).all()


def test_it_adds_a_memory_says_so_and_can_be_forbidden_to(capsys):
    env = seeing("CartPole-v1", np.s_[::2])
    agent = kerasrl.auto(env, 10_000, 0)
    assert "agent.player()" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"player\(\)"):
        agent.act(np.zeros(2))
    assert agent.player()(np.zeros(2)) in (0, 1)
    assert kerasrl.auto(env, 10_000, 0, recurrent=False).act(np.zeros(2)) in (0, 1)
    assert not capsys.readouterr().out


CLASSES = "DQN Rainbow MaxSQN PQN SAC SACV TQC DDPG TD3 TD7 PPO PPG A2C REINFORCE"


@pytest.mark.parametrize("name", CLASSES.split())
def test_any_class_can_be_asked_for(name):
    kind = getattr(kerasrl, name)
    env = "Pendulum-v1" if kind.takes == "bounded" else "MountainCar-v0"
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        agent = kerasrl.auto(env, 2000, 0, algorithm=kind)
    assert type(agent) is kind and (agent.config.budget, agent.config.keep_best) == (2000, True)


@pytest.mark.parametrize("algorithm", ["SAC", kerasrl.BC])
def test_an_algorithm_must_be_a_class_that_plays(algorithm):
    with pytest.raises(TypeError, match=r"must be a class|learns from offline data"):
        kerasrl.auto("Pendulum-v1", 2000, algorithm=algorithm)


def test_a_time_limit_that_the_agent_can_see_ends_the_task():
    def make():
        return gym.wrappers.TimeAwareObservation(gym.make("Pendulum-v1", max_episode_steps=20))

    agent = kerasrl.auto(make, 2000, 0, learning_starts=10**6)
    fit(agent, make, 300)
    is_last = stored(agent, "next_observation")[:, -1] == 20
    assert is_last.any() and (stored(agent, "terminated") == is_last).all()
    assert kerasrl.auto("Pendulum-v1", 2000, 0).config.bootstrap_truncated
