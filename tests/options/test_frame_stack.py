"""Stacked frames: what the state holds, what the networks see, and what they then learn."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from benchmarks.learning import env_named
from kerasrl.envs import Recall
from kerasrl.options import FrameStack
from tests.cases import toy
from tests.files import exported, reloaded
from tests.tiny import busy, collect, fit, fit_in_vain, near, prepared, stored
from tests.toys.envs import Stamped


class Clocked(Stamped):
    """A float64 clock, far from 0, that reads t² thousandths at step t, beside t as a choice."""

    def __init__(self):
        super().__init__(4, continuous=True)
        clock = spaces.Box(0, 2e9, (1,), np.float64)
        self.observation_space = spaces.Dict(clock=clock, step=spaces.Discrete(5))

    def observe(self):
        return {"clock": np.array([1.7e9 + self.time**2 / 1000]), "step": self.time}


def test_networks_see_standardised_changes_codes_and_played_actions_in_every_view():
    returns = {"n_step": 2, "n_step_decay": None}
    agent = collect("SAC", Clocked, 8, recurrent=FrameStack(3), **returns)
    slots = np.arange(8)
    agent.update_statistics(slots)
    change = np.append([np.nan] * 2, (np.array([1, 3, 5, 7]) - 4) / 5**0.5)  # of t², scaled
    action = np.append([0, 0], stored(agent, "action")[4:])
    codes = np.concatenate([np.zeros((2, 5)), np.eye(5)])

    def at(*steps):
        parts = np.nan_to_num(change), codes, ~np.isnan(change), action
        return [np.concatenate([part[t : t + 2].ravel() for part in parts]) for t in steps]

    batch = prepared(agent, agent.replay.batch_at(slots[4:], np.ones(4, np.float32), None))
    assert batch.observation.earlier.numpy() == near(at(0, 1, 2, 3), 1e-3)
    assert batch.between.observation.earlier.numpy()[:3] == near(at(1, 2, 3), 1e-3)
    assert batch.next_observation.earlier.numpy() == near(at(2, 3, 4, 4), 1e-3)


def test_the_state_holds_an_action_as_it_was_clipped():
    agent = busy("PPO", recurrent=FrameStack(2), rollout_steps=99, log_std_init=1.0)
    fit_in_vain(agent, Stamped(7, continuous=True), 14)
    assert abs(stored(agent, "action")).max() > 1
    assert stored(agent, "next_state")[:, -1:] == near(stored(agent, "action").clip(-1, 1))


def test_files_and_heirs_act_alike_on_every_kind_of_observation(tmp_path):
    parts = {
        "far": spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
        "image": spaces.Box(0, 255, (5, 5, 1), np.uint8),
        "flags": spaces.MultiBinary(99),
        "rest": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-9, 9, ())]),
    }
    env = toy("PPO", observation_space=spaces.Dict(parts), action_space=spaces.Box(-1, 1, (2,)))
    agent = busy("PPO", env, recurrent=FrameStack(first=True))
    fit(agent, env, 32)
    policy, state = exported(agent, tmp_path), agent.initial_state()
    others = reloaded(agent, tmp_path), kerasrl.SAC().warm_start(agent)
    for _ in range(3):
        seen = agent.task.observation_space.sample()
        action, following = agent.act(seen, state)
        assert all(other.act(seen, state)[0] == near(action, 1e-6) for other in others)
        served = policy.serve(*tf.nest.map_structure(lambda x: x[None], (seen, state)))
        assert served["action"][0].numpy() == near(action, 1e-6)
        assert served["state"][0].numpy() == near(following, 1e-6)
        state = following


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (1025,)), spaces.Sequence(spaces.Discrete(2))])
def test_what_cannot_be_stacked_is_refused(space):
    env = gym.wrappers.TransformObservation(Recall(), lambda _: space.sample(), space)
    assert FrameStack.takes(Recall().observation_space) and not FrameStack.takes(space)
    with pytest.raises(ValueError, match="Use `recurrent=True`"):
        kerasrl.DQN(env, recurrent=FrameStack(), action_masks=False)


def test_a_team_refuses_it():
    with pytest.raises(ValueError, match="HistoryMADDPG"):
        kerasrl.multiagent.MAPPO(recurrent=FrameStack())


def test_the_first_frame_recalls_a_cue():
    agent = kerasrl.DQN(seed=0, recurrent=FrameStack(1, first=True))
    fit(agent, Recall, 2000)
    assert agent.evaluate(Recall, 40, num_envs=4)["success_rate"] == 1


@pytest.mark.long_run
def test_frames_balance_a_pole_from_positions_alone():
    env, scores = env_named("CartPole-positions"), []
    for memory in (FrameStack(), False):
        agent = kerasrl.DQN(seed=0, recurrent=memory)
        fit(agent, env, 60_000)
        scores.append(agent.evaluate(env, 20)["return"])
    assert scores[0] >= 475 and scores[1] < 100
