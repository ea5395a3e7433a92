"""Tensor envs as ordinary envs, and the four that ship."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import kerasrl
from kerasrl import envs
from tests.toys.tensor import Counter, Doors, Drift

TWINS = {
    "CartPole-v1": envs.TensorCartPole,
    "Pendulum-v1": envs.TensorPendulum,
    "Acrobot-v1": envs.TensorAcrobot,
    "MountainCar-v0": envs.TensorMountainCar,
}
SEED = tf.constant([1, 2])


def swinging(name, env, observation, step):
    """Actions that reach each task's ends, walls and top speeds."""
    if name == "MountainCar-v0":
        return 2 * int(observation[1] > 0)
    if name == "Acrobot-v1" and step % 10:
        return 2 * int(observation[5] > 0)
    if name == "Pendulum-v1" and step % 10:
        return np.float32([3 * np.sign(observation[2])])
    return env.action_space.sample()


@pytest.mark.parametrize("name", TWINS)
def test_a_shipped_env_steps_as_gymnasiums_does(name):
    theirs, ours, rows = gym.make(name), TWINS[name](), []
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    theirs.action_space.seed(0)
    observation, _ = theirs.reset(seed=0)
    for step in range(1500):
        state = np.array(theirs.unwrapped.state, np.float32)
        action = swinging(name, theirs, observation, step)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        rows.append((state, action, observation, reward, terminated))
        if terminated or truncated:
            observation, _ = theirs.reset()
    states, actions, observations, rewards, ends = map(np.array, zip(*rows, strict=True))
    following, reward, terminated = ours.step(tf.constant(states), tf.constant(actions), SEED)
    np.testing.assert_allclose(ours.observe(following), observations, atol=2e-4)
    np.testing.assert_allclose(reward, rewards, atol=2e-4)
    assert (terminated.numpy() == ends).all() and ends.any() == (name != "Pendulum-v1")


@pytest.mark.parametrize("name", TWINS)
def test_a_shipped_env_starts_where_gymnasiums_does(name):
    theirs, ours = gym.make(name), TWINS[name]()
    wanted = np.array([theirs.reset(seed=seed)[0] for seed in range(2000)])
    found = ours.observe(ours.reset(2000, SEED)).numpy()
    gaps = np.quantile(found, [0, 0.25, 0.75, 1], 0) - np.quantile(wanted, [0, 0.25, 0.75, 1], 0)
    assert (np.abs(gaps) <= 0.06 * np.ptp(wanted, 0)).all()


@pytest.mark.parametrize("kind", [Counter, Drift, Doors])
@pytest.mark.filterwarnings("ignore:.*WARN")
def test_as_gymnasium_passes_gymnasiums_checks(kind):
    check_env(kind().as_gymnasium(), skip_render_check=True)


def test_as_gymnasium_keeps_the_time_limit_and_can_be_pickled_midway():
    env = Counter().as_gymnasium()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(5)
    env.reset(seed=0)
    env.step(7)
    for each in env, pickle.loads(pickle.dumps(env)):
        steps = [each.step(5) for _ in range(4)]
        assert steps[-1][0].tolist() == [5, 27, 1] and steps[-1][1] == 5 - 6.5
        assert [step[2:4] for step in steps] == [(False, False)] * 3 + [(False, True)]


def test_an_evaluation_plays_the_episodes_of_the_ordinary_env():
    agent = kerasrl.PPO(Drift(), seed=0)
    wanted = agent.evaluate(Drift().as_gymnasium(), 6, seed=3)
    assert agent.evaluate(Drift, 6, seed=3, num_envs=4) == pytest.approx(wanted, rel=1e-4)
    assert kerasrl.evaluate(agent, Drift(), 6, seed=3).mean == pytest.approx(wanted["return"])
    assert agent.evaluate(Drift(), 6, seed=4) != wanted


def changed(**parts):
    return type("Mine", (Drift,), parts)()


def stepping(change):
    return changed(step=lambda *given: change(*Drift.step(*given)))


MISTAKES = {
    "needs an `action_space`": changed(action_space=None),
    "`max_episode_steps`": changed(max_episode_steps=0),
    "`n` rows": changed(reset=lambda self, n, seed: (tf.zeros([n, 2]), 0.0)),
    r"a part of its state the shape \(9, 2\)": changed(reset=lambda *_: tf.zeros([9, 2])),
    r"`observation` the shape \(4,\)": changed(observe=lambda self, state: state[:, 0]),
    "no tensor for `observation/at`": changed(
        observation_space=spaces.Dict(at=Drift.observation_space)
    ),
    "gave floats": changed(observation_space=spaces.MultiDiscrete([9, 9])),
    r"`reward` the shape \(4, 1\)": stepping(lambda s, r, t: (s, r[:, None], t)),
    r"`terminated` the shape \(\)": stepping(lambda s, r, t: (s, r, False)),
    "no `truncated`": stepping(lambda s, r, t: (s, r, t, t)),
    "same nesting": stepping(lambda s, r, t: ({"at": s}, r, t)),
    "shapes and dtypes": stepping(lambda s, r, t: (tf.cast(s, tf.float64), r, t)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_an_env_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        kerasrl.A2C(hidden_units=()).fit(MISTAKES[message], 8, num_envs=4, verbose=0)


def test_auto_may_choose_the_copies_of_a_tensor_env():
    assert kerasrl.auto(envs.TensorCartPole(), 60_000).config.num_envs == 8
    assert type(kerasrl.auto(envs.TensorCartPole(), 10**6, num_envs=1024)) is kerasrl.PQN
