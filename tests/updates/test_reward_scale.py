"""Scaled returns stay within 5 for an agent with a replay, so Rainbow's support holds them."""

import keras
import numpy as np
import pytest
from pytest import approx

from kerasrl.callbacks import Checkpoint
from kerasrl.updates.rewards import RunningReturn
from tests.tiny import collect, fit, prepared, stored, tiny
from tests.toys.envs import Counter
from tests.toys.teams import Toy


class Paying(Counter):
    """`pay` is given the number of steps so far, over all episodes."""

    def __init__(self, pay, length=1, ending="terminated"):
        super().__init__(length, ending)
        self.pay = pay

    def reward(self, action):
        return float(self.pay(len(self.actions)))


def scale_after(kind, env, steps, **settings):
    agent = collect(kind, env, steps, normalize_rewards=True, **settings)
    agent.update_statistics(agent.replay.latest(steps))
    return float(agent.scaled(1.0)), stored(agent, "running_return")


@pytest.mark.parametrize("unit", [1e-3, 1, -1e3])
def test_rare_rewards_of_1_and_2_stay_apart_on_the_support(unit):
    env = Paying(lambda step: unit * {100: 1, 200: 2}.get(step, 0))
    scale, returns = scale_after("Rainbow", env, 600)
    assert scale * abs(unit) == approx(2.5)
    assert abs(unit) / returns.std() > 10  # by the deviation alone, both would be clipped


@pytest.mark.parametrize(
    ("length", "ending", "value"),
    [(1, "terminated", 1), (1, "both", 1), (200, "truncated", 10), (3, "truncated", 10)],
)
def test_a_constant_reward_is_worth_5_also_past_a_time_limit(length, ending, value):
    scale, _ = scale_after("Rainbow", Paying(lambda step: 1000, length, ending), 200, gamma=0.9)
    assert scale * 1000 * value == approx(5, rel=1e-4)


def test_the_deviation_counts_where_it_is_the_larger_and_nothing_is_centred():
    assert scale_after("DQN", Paying(lambda step: 4 * (step % 2)), 20)[0] == approx(1 / 2)
    assert scale_after("DQN", Paying(lambda step: 0), 20)[0] == 1


def test_an_episode_whose_start_is_overwritten_is_not_taken_for_a_short_one():
    env = Paying(lambda step: 1, 50, "truncated")
    assert scale_after("DQN", env, 50, gamma=0.9, buffer_size=4)[0] == approx(0.5, rel=0.01)


def test_an_on_policy_agent_divides_by_the_deviation_alone():
    scale, returns = scale_after("PPO", Paying(lambda step: step == 9), 60)
    assert scale == approx(1 / returns.std()) and scale > 5


def test_no_update_sees_a_first_reward_before_the_scale_does():
    """The other statistics are next due some 20 steps after it."""
    agent, seen = tiny("DQN", normalize_rewards=True, learning_starts=400), {}
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.update(
            {agent.progress.steps: float(agent.scaled(1.0))}
        )
    )
    fit(agent, Paying(lambda step: 1000 * (step == 406)), 412, watch)
    assert agent.progress.observed_at == 404
    assert (seen[404], seen[408]) == (1, approx(5 / 1000))


def test_a_file_with_the_mean_in_place_of_the_peak_finds_the_peak_in_its_replay(tmp_path):
    def run(steps, *callbacks):
        agent = tiny("DQN", normalize_rewards=True, learning_starts=40, run_eagerly=True)
        fit(agent, Paying(lambda step: -8 * (step == 3)), steps, *callbacks, Checkpoint(tmp_path))
        return agent.reward_normalizer

    def as_before(epoch, logs):
        weights = older.model.reward_normalizer
        _, mean, variance = weights.moments.numpy()
        weights.shift.assign(mean)
        weights.scale.assign(variance**-0.5)

    older = keras.callbacks.LambdaCallback(on_epoch_end=as_before)
    assert float(run(44, older).scale) > 0.8
    assert float(run(48).scale) == approx(5 / 8)


def test_each_member_of_a_team_has_its_own_bound():
    class Uneven(Toy):
        def reward(self, agent, actions):
            return [0.0, 1e-3, -1e3][int(agent[-1])]

    team = collect("MADDPG", Uneven, 10, normalize_rewards=True, gamma=0.5)
    team.update_statistics(team.replay.latest(10))
    np.testing.assert_allclose(prepared(team).reward[0], [0, 2.5, -2.5], rtol=1e-5)


def test_the_running_return_of_logs_starts_anew_with_each_episode():
    rewards, ends = np.float32([4, 2, 1, 8, 3]), np.array([0, 0, 1, 0, 0], bool)
    assert RunningReturn.along(0.5, rewards, ends).tolist() == [4, 4, 3, 8, 7]
