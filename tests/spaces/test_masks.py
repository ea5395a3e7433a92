"""Every form of a mask means the same."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from kerasrl.spaces.task import Task
from tests.files import exported
from tests.tiny import collect, tiny
from tests.toys.envs import Sampled
from tests.toys.spaces import vector
from tests.toys.teams import Apart

UNEVEN, EVEN = spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 2])
ARM, LEG = np.int8([1, 0]), np.int8([0, 0, 1])
NUMBERED = spaces.Dict({2: spaces.Discrete(3), 10: spaces.Discrete(2)})


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (UNEVEN, [ARM, LEG], [1, 0, 0, 0, 1]),
        (UNEVEN, [[1, 0], [0, 0, 1]], [1, 0, 0, 0, 1]),
        (UNEVEN, np.array([ARM, LEG], object), [1, 0, 0, 0, 1]),
        (UNEVEN, (1, 0, 0, 0, 1), [1, 0, 0, 0, 1]),
        (UNEVEN, [[ARM, LEG], (1 - ARM, LEG)], [[1, 0, 0, 0, 1], [0, 1, 0, 0, 1]]),
        (
            UNEVEN,
            [np.stack([ARM, 1 - ARM]), np.stack([LEG] * 2)],
            [[1, 0, 0, 0, 1], [0, 1, 0, 0, 1]],
        ),
        (EVEN, [ARM, 1 - ARM], [1, 0, 0, 1]),
        (EVEN, np.stack([ARM, 1 - ARM]), [1, 0, 0, 1]),
        (EVEN, (np.stack([ARM, ARM]), np.stack([1 - ARM, ARM])), [[1, 0, 0, 1], [1, 0, 1, 0]]),
        (spaces.Discrete(2), [ARM, 1 - ARM], [[1, 0], [0, 1]]),
        (spaces.Tuple([vector(1), spaces.Discrete(2)]), (None, ARM), [1, 0]),
        (spaces.Dict(a=NUMBERED), {"a": {2: LEG, 10: list(ARM)}}, [1, 0, 0, 0, 1]),
    ],
)
def test_forms(space, mask, flags):
    found = Task(vector(1), space, "info").find_mask(None, {"action_mask": mask})
    assert found.tolist() == flags


@pytest.mark.parametrize("mask", [[ARM, ARM], [ARM, LEG, LEG], [], "all", [None], {"a": ARM}])
def test_a_mask_of_another_size_is_refused(mask):
    with pytest.raises(ValueError, match="needs 5 flags"):
        Task(vector(1), UNEVEN, "info").find_mask(None, {"action_mask": mask})


def test_lists_hold_in_a_vector_env_and_in_calls():
    envs = [Sampled(does=UNEVEN, info={"action_mask": [ARM, LEG]}) for _ in range(2)]
    agent = collect("PPO", gym.vector.SyncVectorEnv([lambda env=env: env for env in envs]), 8)
    assert np.unique(envs[0].actions, axis=0).tolist() == [[0, 2]]
    seen = np.zeros((1, 2), np.float32)
    assert agent.act(seen[0], mask=[1 - ARM, LEG]).tolist() == [1, 2]
    assert agent(seen, mask=[1 - ARM[None], LEG[None]]).numpy().tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="one mask, or one for each"):
        agent.act(np.zeros((3, 2)), mask=np.ones((2, 5)))
    with pytest.raises(ValueError, match="Pass `mask="):
        agent(seen)


class Turns(Sampled):
    """At step t, option t % 3 of each choice is the only legal one."""

    def __init__(self, flags):
        sees = spaces.Dict(x=vector(1), action_mask=flags)
        super().__init__(sees, spaces.MultiDiscrete([3, 3]))

    def observe(self):
        legal, form = np.eye(3, dtype=np.int8)[self.t % 3], self.observation_space["action_mask"]
        mask = (legal, legal) if form.shape is None else np.resize(legal, form.shape)
        return {"x": np.float32([0]), "action_mask": mask}


@pytest.mark.parametrize(
    "flags",
    [spaces.MultiBinary(6), spaces.MultiBinary((2, 3)), spaces.Tuple([spaces.MultiBinary(3)] * 2)],
)
def test_the_newest_of_stacked_masks_holds(flags, tmp_path):
    env = gym.wrappers.FrameStackObservation(Turns(flags), 2)
    agent = collect("PPO", env, 5)
    assert np.array(env.unwrapped.actions).tolist() == [[t % 3] * 2 for t in range(5)]
    env.reset()
    seen = env.step(np.array([0, 0]))[0]
    batch = tf.nest.map_structure(lambda part: part[None], seen)
    assert agent.act(seen).tolist() == [1, 1]
    assert exported(agent, tmp_path).serve(batch).numpy().tolist() == [[1, 1]]


def test_a_team_takes_lists_too():
    members = {a: Sampled(does=UNEVEN, info={"action_mask": [ARM, LEG]}) for a in "ab"}
    fixed = {"b": lambda seen, mask: np.array([mask[:2].argmax(), mask[2:].argmax()])}
    team = tiny("IPPO", Apart(members), groups=fixed)
    masks = [np.stack([ARM, 1 - ARM, ARM]), np.stack([LEG] * 3)]
    actions = team.act(dict.fromkeys("ab", np.zeros((3, 2))), mask=dict.fromkeys("ab", masks))
    assert actions["a"].tolist() == actions["b"].tolist() == [[0, 2], [1, 2], [0, 2]]
