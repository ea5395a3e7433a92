"""Every form of a mask means the same."""

import contextlib
import functools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from pettingzoo.utils import parallel_to_aec

import kerasrl
from kerasrl.envs import Relaunching, SafetyLayer, TensorEnv, in_subprocesses
from kerasrl.spaces.task import Task
from tests.files import exported
from tests.marks import slow_except
from tests.tiny import collect, stored, tiny
from tests.toys.envs import FORMS, Asked, Counter, Sampled, in_form
from tests.toys.spaces import vector
from tests.toys.teams import Apart, like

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


class AskedAtOnce(gym.vector.VectorWrapper):
    def action_masks(self):
        return np.array([np.arange(3) != env.t % 3 for env in self.env.envs])


def hidden():
    return type("Hidden", (Asked,), {"action_masks": None})()


ASKED = {
    "in a wrapper": lambda: gym.wrappers.TimeLimit(Asked(), 9),
    **{mode.name: functools.partial(in_form, mode, Asked) for mode in AutoresetMode},
    "of a vector env": lambda: AskedAtOnce(in_form(AutoresetMode.SAME_STEP, hidden)),
    "under a safety layer": lambda: SafetyLayer(Asked(), lambda seen: seen[1] == 2, samples=4),
    "asynchronous": lambda: gym.vector.AsyncVectorEnv(
        [Asked], context="spawn", autoreset_mode=AutoresetMode.SAME_STEP
    ),
    "in subprocesses": lambda: in_subprocesses(Asked, 1),
    "relaunched": lambda: Relaunching(Asked),
}


@pytest.mark.parametrize("form", slow_except(ASKED, list(ASKED)[:6]))
def test_an_action_masks_method_holds(form):
    with contextlib.closing(ASKED[form]()) as env:
        assert kerasrl.evaluate("random", env, 6).mean == 4  # the env refuses what is illegal


@pytest.mark.parametrize("mode", FORMS)
def test_the_method_gives_a_cut_episodes_last_mask_unless_masks_are_off(mode):
    agent = collect("DQN", in_form(mode, lambda: Asked("truncated")), 16)
    for side in ("", "next_"):
        time = stored(agent, f"{side}observation")[:, 1:]
        np.testing.assert_array_equal(stored(agent, f"{side}mask"), np.arange(3) != time % 3)
    broken = type("Broken", (Counter,), {"action_masks": lambda self: 1 / 0})
    assert collect("DQN", in_form(mode, broken), 4, action_masks=False).task.mask_source is None


@pytest.mark.parametrize("takes_agent", [False, True])
@pytest.mark.parametrize("as_game", [False, True])
def test_the_method_of_a_pettingzoo_env_holds(takes_agent, as_game):
    team = like(2, spaces.Discrete(3))
    team.step = lambda actions, step=team.step: step(dict(actions))  # a game reuses its dict
    env = parallel_to_aec(team) if as_game else team

    def mask(agent):
        return np.arange(3) == (team.time + int(agent[-1])) % 3

    def of_all():
        return mask(env.agent_selection) if as_game else {a: mask(a) for a in team.agents}

    env.action_masks = mask if takes_agent else of_all
    collect("DQN" if as_game else "IPPO", env, 4)
    assert team.played[:3] == [{"a_0": t, "a_1": (t + 1) % 3} for t in range(3)]


def test_an_agent_that_never_saw_masks_plays_with_them_only_if_it_is_told_to(tmp_path):
    env = type("Hinting", (Counter,), {"action_masks": lambda self: [True, False]})
    for trained_on in (Counter, env):
        tiny("DQN", trained_on).save(tmp_path / f"{trained_on.__name__}.keras")
    with pytest.raises(ValueError, match="load the agent with `action_masks=False`"):
        kerasrl.evaluate(tmp_path / "Counter.keras", env, 1)
    told = kerasrl.load(tmp_path / "Counter.keras", action_masks=False)
    assert told.evaluate(env, 1)["return"] == 5
    with pytest.raises(ValueError, match="`action_masks` as given"):
        kerasrl.load(tmp_path / "Hinting.keras", action_masks=False)


def test_a_tensor_envs_method_is_refused():
    class Own(TensorEnv):
        observation_space, action_space = vector(1), spaces.Discrete(2)

        def action_masks(self, state):
            return state

    with pytest.raises(ValueError, match="Put the mask in a Dict observation"):
        kerasrl.DQN(Own())
