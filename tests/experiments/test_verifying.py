"""A run from a directory or another process counts only if it would be the same here."""

import functools
import json
import random

import gymnasium as gym
import keras
import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3

import kerasrl
from kerasrl.envs import LabelledRows, TensorCartPole
from kerasrl.experiments import runs
from kerasrl.experiments.origin import origin_of
from kerasrl.multiagent import IPPO, MADDPG
from tests.toys.envs import Drift
from tests.toys.games import Cycle

pytestmark = pytest.mark.filterwarnings("ignore:.*Nothing has been learned yet")
compare = functools.partial(kerasrl.compare, seeds=1, episodes=1, processes=0, verbose=0)
DQN = functools.partial(kerasrl.DQN, hidden_units=())
BONUS = {}  # by the step of an env object at which it is paid


class Till(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, BONUS.get(self.steps, 0.0), self.steps % 4 == 0, False, {}


class Dice(Till):
    def step(self, action):
        return 0, random.random() + np.random.random(), *super().step(action)[2:]


class Unseeded(Till):
    def step(self, action):
        return 0, np.random.default_rng().random(), *super().step(action)[2:]


def table():
    return LabelledRows((np.arange(16.0).reshape(8, 2), np.arange(8) % 2))


def trains(candidate, env, directory, steps=12, **options):
    """Whether it had to."""
    before = set(directory.glob("*.json"))
    compare({"a": candidate}, env, steps, directory=directory, **options)
    return before != set(directory.glob("*.json"))


@pytest.mark.parametrize(
    "candidate, env",
    [
        (DQN, Dice),
        (DQN, lambda: gym.make_vec("CartPole-v1", 2)),
        (DQN, tictactoe_v3.env),
        (functools.partial(IPPO, hidden_units=()), Cycle),
        (functools.partial(kerasrl.DDPG, hidden_units=()), table),
    ],
)
def test_every_kind_of_env_is_known_again(candidate, env, tmp_path):
    assert trains(candidate, env, tmp_path)
    assert not trains(candidate, env, tmp_path)


def test_one_reward_late_in_training_is_noticed(tmp_path, monkeypatch):
    trains(DQN, Till, tmp_path, 300)
    monkeypatch.setitem(BONUS, 299, 1e-6)
    with pytest.warns(UserWarning, match="differ in the env"):
        assert trains(DQN, Till, tmp_path, 300)


def test_a_change_that_only_the_scored_episodes_meet_is_noticed(tmp_path, monkeypatch):
    run = functools.partial(compare, {"a": DQN}, Till, 4, episodes=2, directory=tmp_path)
    assert run().scores["a"] == [0]
    monkeypatch.setitem(BONUS, 8, 6.0)
    with pytest.warns(UserWarning, match="differ in the env"):
        assert run().scores["a"] == [3]


def test_another_process_does_not_lose_what_the_script_set(tmp_path, monkeypatch):
    monkeypatch.setitem(BONUS, 2, 5.0)
    with pytest.warns(UserWarning, match="trained in this process"):
        result = compare({"a": DQN}, Till, 4, processes=1, directory=tmp_path)
    (stored,) = tmp_path.glob("*.json")
    assert (
        result.scores["a"]
        == [5]
        == [json.loads(stored.read_text())["outcome"]["figures"]["return"]]
    )


def test_another_process_with_the_same_env_is_believed(monkeypatch):
    monkeypatch.setattr(kerasrl.Agent, "fit", None)  # in this process only
    encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    candidates = {"shared": kerasrl.DQN(encoder=encoder, hidden_units=()), "auto": kerasrl.auto}
    assert not compare(candidates, "CartPole-v1", 8, seeds=2, processes=1).failures()


@pytest.mark.parametrize("changes", [False, True])
def test_a_checkpoint_is_used_only_on_the_same_env(changes, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "CHECKPOINT_EVERY", 20)
    env, begun = lambda: gym.wrappers.TransformReward(Drift(), lambda r: r * scale), []

    def stop(self, epoch, logs):
        begun.append(logs["steps"])
        if len(begun) == 15:
            raise KeyboardInterrupt

    monkeypatch.setattr(runs._Clock, "on_epoch_end", stop)
    scale = 1
    with pytest.raises(KeyboardInterrupt):
        trains(DQN, env, tmp_path, 60)
    scale = 1 + changes
    assert trains(DQN, env, tmp_path, 60) and (begun[15] == 3 if changes else begun[15] >= 40)
    assert not trains(DQN, env, tmp_path, 60)


class Own(kerasrl.DQN):
    pass


@pytest.mark.parametrize(
    "candidate, env, why",
    [
        (functools.partial(Own, hidden_units=()), Till, "Own has code of your own"),
        (DQN, TensorCartPole(), "a tensor env"),
        (DQN, Unseeded, "must be deterministic given its seed"),
    ],
)
@pytest.mark.filterwarnings("ignore:Runs of")
def test_what_cannot_be_checked_is_used_only_on_the_users_word(candidate, env, why, tmp_path):
    options = {"max_episode_steps": 500}
    trains(candidate, env, tmp_path, 4, **options)
    assert not trains(candidate, env, tmp_path, 4, verify=False, **options)
    with pytest.warns(UserWarning, match=why):
        assert trains(candidate, env, tmp_path, 4, **options)


def test_an_origin_has_the_weights_the_optimizer_and_the_replay():
    agent, twin = DQN(Drift, seed=0), DQN(Drift, seed=0)
    seen = [origin_of(agent)]
    assert origin_of(twin) == seen[0]
    for change in (
        lambda: agent.set_weights([each + 1 for each in agent.get_weights()]),
        lambda: agent.compile("sgd"),
        lambda: agent.fill_replay(kerasrl.collect("random", Drift, 1)),
    ):
        change()
        seen.append(origin_of(agent))
    assert len(set(seen)) == 4 and not any(each.unknown for each in seen)


def test_code_of_ones_own_is_found_within_the_settings():
    def encoder(activation):
        return keras.Sequential([keras.layers.Dense(2, activation)])

    assert origin_of(DQN(encoder=encoder("relu"))) == origin_of(DQN(encoder=encoder("relu")))
    for agent in (
        DQN(encoder=encoder("relu")),
        kerasrl.Rainbow(),
        MADDPG(),
        kerasrl.auto(Drift, 9),
    ):
        assert not origin_of(agent).unknown
    for own in (encoder(table), keras.layers.Lambda(lambda x: x)):
        assert "`encoder`" in origin_of(DQN(encoder=own)).unknown


def test_a_changed_digit_in_a_stored_run_is_damage(tmp_path):
    trains(DQN, Till, tmp_path, 4)
    (path,) = tmp_path.glob("*.json")
    path.write_text(path.read_text().replace('"return": 0.0', '"return": 9.0'))
    with pytest.warns(UserWarning, match="damaged"):
        assert trains(DQN, Till, tmp_path, 4)
