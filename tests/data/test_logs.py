"""Logged episodes: what reaches the replay, Minari, and the two agents that learn from logs."""

import dataclasses
import math
import warnings

import gymnasium as gym
import keras
import minari
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl.data import Episodes
from tests.agents import elsewhere
from tests.cases import observations
from tests.tiny import (
    assert_same_actions,
    bias,
    busy,
    fit,
    flat,
    linear,
    near,
    rows,
    set_outputs,
    stored,
    transitions,
)
from tests.toys.envs import Counter, Sampler
from tests.toys.spaces import EVERY_LEAF, MIXTURE, box

ACTIONS = box(0.0, 4.0)


@pytest.fixture(autouse=True)
def local_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def seven_steps(**changes):
    """Two steps and a termination, three and a truncation, and two that the logs stop in."""
    seen, step = np.float32([[0], [1], [10], [11], [12], [20], [21]]), np.arange(7)
    logs = Episodes(seen, np.full((7, 1), 3.0), step + 1, step == 1, step == 4)
    given = {"next_observations": seen + 1, "action_space": ACTIONS}
    return dataclasses.replace(logs, **given | changes)


def filled(logs, **settings):
    agent = busy("TD3BC", gamma=0.5, **settings)
    agent.fill_replay(logs)
    return agent


def test_only_a_termination_stops_the_bootstrap_and_no_window_crosses_an_end():
    found = transitions(filled(seven_steps(), n_step=2))
    assert found["reward"].tolist() == [2, 2, 5, 6.5, 5, 9.5, 7]
    assert found["discount"].tolist() == [0, 0, 0.25, 0.25, 0.5, 0.25, 0.5]
    assert found["next_observation"].ravel().tolist() == [2, 2, 12, 13, 13, 22, 22]
    assert found["action"].ravel().tolist() == [0.5] * 7


def test_without_next_observations_a_step_whose_outcome_is_unknown_is_left_out():
    found = transitions(filled(seven_steps(next_observations=None), n_step=2))
    assert found["observation"].ravel().tolist() == [0, 1, 10, 11, 20]
    assert found["discount"].tolist() == [0, 0, 0.25, 0.5, 0.5]
    assert found["next_observation"].ravel()[2:].tolist() == [12, 12, 21]


def test_a_gap_in_the_logs_is_a_truncation():
    agent = filled(seven_steps(truncations=None))
    assert np.flatnonzero(stored(agent, "truncated")).tolist() == [4, 6]


def test_logs_set_the_normaliser_and_are_stored_once():
    agent = filled(seven_steps())
    assert agent.fill_replay(seven_steps()) == len(agent.replay) == 7
    assert flat([agent.preprocessor.normalizers["observation"].shift]) == near([75 / 7])
    agent.fill_replay(seven_steps(rewards=np.zeros(7)))
    assert len(agent.replay) == 14


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, 0, np.nan, 0, 0, 0, 0]}, "step 2 .*`rewards` holds NaN"),
        ({"observations": np.full((7, 1), np.inf)}, "`observations` do not fit"),
        ({"observations": np.zeros((8, 1))}, "7 rewards, but 8 `observations`"),
        ({"actions": np.arange(7.0)}, "step 5 .*outside its space"),
        ({"actions": np.zeros((7, 2))}, r"must have shape \(7, 1\)"),
        ({"terminations": np.full(7, 0.99)}, "neither true nor false"),
        ({"action_space": box()}, "action space"),
        ({}, "`buffer_size=7` or more"),
    ],
)
def test_bad_logs_are_refused_and_nothing_is_stored(changes, message):
    agent = busy("BC", Sampler(box(), ACTIONS), buffer_size=6)
    with pytest.raises(ValueError, match=message):
        agent.fill_replay(seven_steps(**changes))
    assert len(agent.replay) == 0


def test_the_wrong_kind_of_data_for_an_agent_is_refused():
    with pytest.raises(TypeError, match="BC learns from offline data"):
        kerasrl.BC().fit("Pendulum-v1", 100)
    with pytest.raises(TypeError, match="PPO cannot learn from offline data"):
        kerasrl.PPO().fit(seven_steps())
    with pytest.raises(ValueError, match="offline data has no env"):
        kerasrl.SAC(hindsight=True).fit(seven_steps())
    with pytest.raises(ValueError, match="Give `Episodes` an `action_space`"):
        kerasrl.BC().fit(seven_steps(action_space=None))


def test_demonstrations_seed_an_online_run():
    env = Sampler(box(), ACTIONS)
    agent = busy("TD3", env, n_step=2, n_step_decay=None, learning_starts=7, run_eagerly=True)
    agent.fill_replay(seven_steps())
    before = transitions(agent)
    fit(agent, env, 3)
    assert (agent.progress.steps, agent.progress.updates, len(agent.replay)) == (3, 3, 10)
    np.testing.assert_equal({name: x[:7] for name, x in transitions(agent).items()}, before)


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_a_minari_round_trip_keeps_terminations_and_truncations_apart(ending):
    player = busy("DQN", gamma=0.5, n_step=1)
    player.record(Counter(2, ending), "counter/test-v0", 2)
    dataset = minari.load_dataset("counter/test-v0")
    ends = {"terminated": ending != "truncated", "truncated": ending != "terminated"}
    for episode in dataset:
        assert episode.observations[:, 1].tolist() == [0, 1, 2]
        assert episode.terminations.tolist() == [False, ends["terminated"]]
        assert episode.truncations.tolist() == [False, ends["truncated"]]
    assert player.fill_replay(dataset) == 4
    assert transitions(player)["discount"].tolist() == [0.5, 0 if ends["terminated"] else 0.5] * 2
    assert stored(player, "truncated").tolist() == [False, ends["truncated"]] * 2


def test_a_recording_holds_what_evaluate_scores_and_is_never_overwritten():
    agent, options = busy("PPO"), {"seed": 3, "num_envs": 2}
    dataset = agent.record("CartPole-v1", "pole-v0", 3, **options)
    returns = [episode.rewards.sum() for episode in dataset]
    assert len(returns) == 3
    assert np.mean(returns) == agent.evaluate("CartPole-v1", 3, **options)["return"]
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    with pytest.raises(FileExistsError, match="another id"):
        agent.record("CartPole-v1", "pole-v0")
    with pytest.raises(ValueError, match="a name and a version"):
        agent.record("CartPole-v1", "pole")


@pytest.mark.filterwarnings("ignore:.*Casting input x")
def test_nested_spaces_and_images_survive_minari():
    seen = spaces.Dict({key: EVERY_LEAF[key] for key in ("cameras", "deep", "counts", "vector")})
    player = busy("TD3", normalize_observations=False)
    player.fill_replay(player.record(Sampler(seen, MIXTURE), "nested-v0", 1, seed=0))
    env = Sampler(seen, MIXTURE)
    observation, _ = env.reset(seed=0)
    found = transitions(player)
    for name, value in player.task.read_view(observation, None)[0].items():
        np.testing.assert_array_equal(found[name][:1], value)
    assert found["action"][0] == near(player.actions.encode(player.act(observation))[0])


def test_masks_survive_minari():
    env = gym.make("Taxi", max_episode_steps=5)  # the version that is installed
    dataset = busy("DQN").record(env, "taxi-v0", 1)
    agent = filled(dataset)
    for prefix in ("", "next_"):
        expected = [env.unwrapped.action_mask(x) for x in stored(agent, f"{prefix}observation")]
        np.testing.assert_array_equal(stored(agent, f"{prefix}mask"), expected)


def test_bc_minimises_squared_error_and_cross_entropy():
    agent = linear("BC", Sampler(box(), spaces.Tuple([ACTIONS, spaces.Discrete(2)])))
    set_outputs(agent.actor, [math.atanh(0.5), 0, math.log(3)])
    loss = agent.train_on_batch(rows(agent, action=[-0.25, 1, 0]))["loss"]
    assert loss == near(0.75**2 + math.log(4))


@pytest.mark.parametrize("size", [1, 100])
def test_td3bc_weighs_q_against_imitation_whatever_the_size_of_q(size):
    agent = linear("TD3BC", Sampler(box(), ACTIONS), rates={"actor": 1.0}, policy_delay=1)
    set_outputs(agent.actor, math.atanh(0.5))
    set_outputs(agent.critic, -5 * size, slope=2 * size)  # Q(π) = −4 × size
    assert agent.train_on_batch(rows(agent, action=-0.25))["actor_loss"] == near(2.5 + 0.75**2)
    slope = 2.5 / 4 * 2 - 2 * 0.75
    assert bias(agent.actor) == near([math.atanh(0.5) + slope * (1 - 0.5**2)])


@pytest.mark.parametrize("name", ["BC", "TD3BC"])
def test_from_logs_to_fit_save_load_next_update_and_export(name, tmp_path):
    agent, env = busy(name), Sampler(box(), ACTIONS)
    best = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras")
    options = {"epochs": 2, "steps_per_epoch": 35, "validation_data": env}
    history = fit(agent, seven_steps(), None, best, **options)
    assert history["updates"] == [35, 70] and np.isfinite(history["val_return"]).all()
    assert (agent.progress.steps, len(agent.replay)) == (0, 7)
    agent.export(tmp_path / "policy")
    question = {"observations": observations(env, 7), "batch": agent.replay.sample(8)}
    expected = elsewhere.carry_on(agent, question)
    loaded = keras.saving.load_model(tmp_path / "last.keras")
    np.testing.assert_equal(elsewhere.carry_on(loaded, question), expected)
    served = tf.saved_model.load(tmp_path / "policy").serve(question["observations"])
    assert_same_actions(served, expected["actions"])


def test_epochs_and_calls_do_not_change_what_is_learned_from_logs():
    once, twice = busy("BC"), busy("BC")
    fit(once, seven_steps(), None, steps_per_epoch=40)
    for _ in range(2):
        fit(twice, seven_steps(), None, epochs=2, steps_per_epoch=10)
    np.testing.assert_array_equal(flat(once), flat(twice))
    assert fit(once, seven_steps(), None)["updates"] == [41]  # one pass


def test_a_schedule_follows_the_updates():
    agent = busy("BC", learning_rate=kerasrl.schedules.Linear(1e-3, 0), run_eagerly=True)
    agent.fit(seven_steps(), epochs=4, steps_per_epoch=1, verbose=0)
    assert float(agent.optimizer.learning_rate) == pytest.approx(2.5e-4)


@pytest.mark.parametrize("has_next", [True, False])
@pytest.mark.parametrize("ids", [[7, 7, 2, 2, 2, 5, 5], [*"bbaaa", "nan 1", "nan 1"]])
def test_interleaved_episodes_are_the_same_episodes(ids, has_next):
    whole, mixed = seven_steps(), [0, 2, 5, 3, 1, 6, 4]
    whole = whole if has_next else seven_steps(next_observations=None)
    fields = ["observations", "actions", "rewards", "terminations"]
    fields += ["next_observations"] * has_next
    changes = {name: getattr(whole, name)[mixed] for name in fields}
    logs = dataclasses.replace(whole, truncations=None, episode_ids=np.array(ids)[mixed], **changes)
    np.testing.assert_equal(*(transitions(filled(each, n_step=2)) for each in (logs, whole)))
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (
            kerasrl.estimate_return("random", each, updates=2) for each in (logs, whole)
        )
    assert ours == theirs


def test_episode_ids_alone_mark_truncations():
    logs = seven_steps(terminations=None, truncations=None, episode_ids=[0, 0, 1, 1, 1, 2, 2])
    assert transitions(filled(logs, n_step=2))["discount"].tolist()[:3] == [0.25, 0.5, 0.25]
    with pytest.raises(TypeError, match="where episodes end"):
        dataclasses.replace(logs, episode_ids=None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episode_ids": [0, 0, 1, None, 1, 2, 2]}, "step 3 .*`episode_ids` has no value"),
        ({"episode_ids": [0, 0, 1, 1, np.nan, 2, 2]}, "step 4 .*`episode_ids` has no value"),
        ({"episode_ids": np.zeros((7, 2))}, "Join several columns"),
        ({"actions": pd.Series(["heat"] * 7)}, "pandas.factorize"),
        ({"observations": pd.DataFrame({"at": range(7), "site": "a"})}, r"number in \['site'\]"),
        (
            {"observations": pd.DataFrame({"at": 1.5, "day": pd.date_range("2020", periods=7)})},
            r"number in \['day'\]",
        ),
    ],
)
def test_a_column_that_cannot_be_read_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        filled(seven_steps(**changes))


def test_a_log_file_gets_no_animated_bar(capsys):
    busy("BC").fit(seven_steps(), epochs=2, steps_per_epoch=2)
    output = capsys.readouterr().out
    assert output.count("loss") == 2 and "\x1b" not in output
