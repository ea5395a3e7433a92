"""What an env returns is copied before it can change, and nothing of it is lost in silence."""

import decimal
import fractions
import threading
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.reading import one_number
from kerasrl.envs.adapters.snapshots import snapshot
from tests.toys.envs import FORMS, Counter, Says, Shows, Thrifty, in_form


def played(env, steps, masks=True):
    copies = opening.as_copies([env], None, opening.Expected(masks))
    copies.reset(0)
    return [copies.step([np.zeros(copies.count, int)]) for _ in range(steps)]


@pytest.mark.parametrize("mode", FORMS)
def test_an_episodes_last_info_and_observation_outlive_the_next_reset(agent, mode):
    figures = agent.evaluate(in_form(mode, Thrifty), 4, info_keys=["profit", "at"])
    assert (figures["success_rate"], figures["profit"], figures["at"]) == (1, 6, 3)
    last = played(in_form(mode, Thrifty), 5, masks=False)[2]
    assert last.ended[0]["deep"] == {"path": [0, 1, 2]} and last.ended[0]["at"] == 3
    assert last.next_view["observation"][0].tolist() == [0, 3]


def test_a_vector_env_keeps_its_own_copies():
    env = in_form(AutoresetMode.SAME_STEP, Thrifty)
    played(env, 4)
    assert [type(copy) for copy in env.envs] == [Thrifty] * 2


def test_a_partial_reset_cannot_wipe_the_last_reward():
    class OneArray(gym.vector.VectorWrapper):
        rewards = np.zeros(2)

        def step(self, actions):
            observation, self.rewards[:], *rest = self.env.step(actions)
            return observation, self.rewards, *rest

        def reset(self, **options):
            self.rewards[:] = 0
            return self.env.reset(**options)

    steps = played(OneArray(in_form(AutoresetMode.DISABLED, Counter)), 5)
    assert steps[-1].ended and steps[-1].reward.tolist() == [1, 1]


def test_a_snapshot_shares_other_objects_and_survives_a_cycle():
    info = {"lock": threading.Lock(), "pair": ([1], 2)}
    info["self"] = info
    kept = snapshot(info)
    info["pair"][0].clear()
    assert kept["lock"] is info["lock"] and kept["self"] is kept and kept["pair"] == ([1], 2)


@pytest.mark.parametrize(
    ("value", "space", "mode", "loss"),
    [
        (np.array([1, 0.75]), None, None, "0.75 becomes 0"),
        ([1, 2.5], None, None, "2.5 becomes 2"),
        (1.5, spaces.Discrete(3), None, "1.5 becomes 1"),
        (np.array([0.5]), spaces.MultiBinary(1), None, "0.5 becomes 0"),
        (np.array([-1]), spaces.Box(0, 255, (1,), np.uint8), None, "-1 becomes 255"),
        *[(np.array([300]), None, mode, "300 becomes 44") for mode in FORMS],
    ],
)
def test_a_cast_that_changes_a_value_is_refused(value, space, mode, loss):
    with pytest.raises(ValueError, match=f"`observation`.*{loss}"):
        played(in_form(mode, lambda: Shows(value, space)), 12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.array([3.0]), [3], np.int64([3])])
def test_a_cast_that_changes_nothing_is_silent(value):
    assert played(Shows(value), 2)[1].next_view["observation"] == 3


def test_nan_in_an_integer_space_is_refused():
    with pytest.raises(ValueError, match="`observation`.*NaN"):
        played(Shows(np.array([np.nan])), 2)


def test_one_observation_for_a_whole_vector_env_warns():
    class First(gym.vector.VectorObservationWrapper):
        def observations(self, observations):
            return observations[0]

    with pytest.warns(UserWarning, match=r"repeated to fill \(2, 2\)"):
        played(First(in_form(AutoresetMode.NEXT_STEP, Counter)), 1)


@pytest.mark.parametrize("mode", FORMS)
def test_a_mask_that_the_first_reset_lacked_is_refused_unless_masks_are_off(mode):
    env = in_form(mode, lambda: Says({"action_mask": np.int8([1, 0])}))
    with pytest.raises(ValueError, match="did not at its first `reset`"):
        played(env, 1)
    with warnings.catch_warnings(action="error"):
        played(env, 7, masks=False)


class Money:
    def __float__(self):
        return 0.25


@pytest.mark.parametrize("mode", FORMS)
@pytest.mark.parametrize("reward", [decimal.Decimal("0.25"), fractions.Fraction(1, 4), Money()])
def test_a_reward_is_whatever_supports_float(mode, reward):
    kind = type("Pays", (Counter,), {"reward": lambda self, action: reward})
    assert played(in_form(mode, kind), 1)[0].reward[0] == 0.25


@pytest.mark.parametrize("value", ["1", np.str_("1"), None, 1j, np.complex64(1), [1, 2], [], {}])
def test_what_is_no_number_is_still_refused(value):
    with pytest.raises(TypeError, match="must be one number"):
        one_number(value)


@pytest.mark.parametrize("mode", FORMS)
def test_info_keys_of_any_kind_arrive_as_they_were(mode):
    info = {3: 1.5, ("lane", 0): 2, "_own": 4, "stock": {0: 1.0, 1: 2.0}}
    assert played(in_form(mode, lambda: Says(info)), 5)[-1].ended[0] == info


@pytest.mark.parametrize(("count", "most_made"), [(10**12, 0), (2**16 + 1, 1)])
def test_too_many_copies_are_refused_before_they_are_made(agent, count, most_made):
    made = []
    with pytest.raises(ValueError, match="`num_envs` is .* at most 65,536"):
        agent.evaluate(lambda: made.append(Counter()) or made[-1], num_envs=count)
    assert len(made) == most_made


def test_thousands_of_copies_are_fine(agent):
    assert agent.evaluate(Counter, 2, num_envs=3000)["return"] == 5
