"""An illegal action is never taken, and never valued."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from tests.files import exported
from tests.tiny import collect, output_only, stored, tiny
from tests.toys.envs import Counter, Masked


class TwoOptions(Counter):
    def info(self):
        return {"action_mask": np.int8([1, self.t != 3])}


@pytest.mark.parametrize("double", [True, False])
def test_the_target_ignores_an_illegal_next_action(double):
    settings = {"dueling": False, "double": double, "learning_rate": 0.0, "gap_scale": 1.0}
    agent = tiny("DQN", TwoOptions(), run_eagerly=True, **settings)
    output_only(agent.q_network, [1, 100])
    agent.target_network.move(1.0)

    def loss(next_mask, discount):
        row = {"action": [[1, 0]], "next_mask": [next_mask], "discount": [discount]}
        return agent.train_on_batch(agent.replay.example(1) | row)["loss"]

    # Squared losses of Q = 1 against the targets 0.9, 90 and 0.
    assert loss([True, False], 0.9) == pytest.approx(0.005, rel=1e-4)
    assert loss([True, True], 0.9) == pytest.approx(89**2 / 2)
    assert loss([False, False], 0.0) == pytest.approx(0.5)


def test_without_masks_the_same_env_is_sent_an_illegal_action():
    with pytest.raises(AssertionError, match="is illegal"):
        collect("DQN", Masked(), 64, action_masks=False)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks_hold_in_a_vector_env(mode):
    makers = [Masked, lambda: gym.wrappers.TimeLimit(Masked(), 3)]
    agent = collect("DQN", gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), 60)
    times = stored(agent, "next_observation")[:, 1:]
    expected = (np.arange(3) != times % 3) & (times < 4)
    np.testing.assert_array_equal(stored(agent, "next_mask"), expected)


def test_a_mask_inside_the_observation_is_honoured():
    class Inside(gym.Wrapper):
        def __init__(self):
            super().__init__(Masked())
            parts = {"action_mask": spaces.MultiBinary(3), "x": self.env.observation_space}
            self.observation_space = spaces.Dict(parts)

        def reset(self, **options):
            x, info = self.env.reset(**options)
            return info | {"x": x}, {}

        def step(self, action):
            x, *outcome, info = self.env.step(action)
            return info | {"x": x}, *outcome, {}

    agent = collect("DQN", Inside(), 40, dueling=False)
    output_only(agent.q_network, [1, 100, 2])
    assert agent.act({"x": np.zeros(2), "action_mask": np.int8([1, 0, 1])}) == 2


def test_masks_hold_in_act_predict_and_export(tmp_path):
    agent = tiny("DQN", Masked(), dueling=False)
    output_only(agent.q_network, [1, 100, 2])
    observations, masks = np.zeros((3, 2), np.float32), np.int8([[1, 1, 1], [1, 0, 1], [1, 0, 0]])
    assert [agent.act(observations[0], mask=mask) for mask in masks] == [1, 2, 0]
    assert agent.predict(observations, mask=masks).tolist() == [1, 2, 0]
    served = exported(agent, tmp_path).serve(observations, masks)
    assert served.numpy().tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match="Pass `mask="):
        agent.act(observations[0])


def test_an_empty_mask_within_an_episode_is_refused():
    class Stuck(Counter):
        def info(self):
            return {"action_mask": np.full(2, self.t != 2)}

    with pytest.raises(ValueError, match="allows no action"):
        collect("DQN", Stuck(), 10)
