"""A run that goes wrong says so once, and a sound one says nothing."""

import itertools
import warnings

import keras
import numpy as np
import pytest

import kerasrl
from kerasrl.callbacks import Checkpoint
from kerasrl.envs import TensorPendulum
from kerasrl.exploration import EpsilonGreedy
from kerasrl.schedules import Linear
from kerasrl.training.surveyed import Surveyed
from tests.tiny import busy, fit, output_only, tiny
from tests.toys.envs import Clockless
from tests.toys.spaces import box
from tests.toys.teams import Pair

RARELY = {"train_freq": 50, "gradient_steps": 10, "jit_compile": True}


class Paying(Clockless):
    """A step pays `pay(action)`, with noise of that deviation."""

    def __init__(self, pay, noise=0.0, **options):
        super().__init__(**options)
        self.pay, self.noise = pay, noise

    def reward(self, action):
        return float(self.pay(np.sum(action)) + self.np_random.normal(0, self.noise))


def said(agent, env, steps=2000, *callbacks):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(agent, env, steps, *callbacks, epochs=4)
    return [str(each.message) for each in caught if each.category is kerasrl.TrainingWarning]


def dqn(env=None, **settings):
    usual = {"exploration": EpsilonGreedy(Linear(1.0, 0.1)), "learning_starts": 200, "gamma": 0.5}
    return tiny("DQN", env, **RARELY | usual | {"learning_rate": 0.01} | settings)


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e3])
@pytest.mark.parametrize("scaled", [False, True])
def test_a_sound_run_says_nothing(size, scaled):
    assert said(dqn(normalize_rewards=scaled), Paying(lambda a: size * a, 0.3 * size)) == []


def test_values_beyond_the_rewards():
    class Bootstrapping(kerasrl.DQN):
        def next_outputs(self, batch):
            return 3 * super().next_outputs(batch)  # as if γ were 1.5

    settings = dqn(learning_rate=0.1, n_step=1, tau=1.0, normalize_rewards=False).config.values()
    agent = tiny(Bootstrapping, jit_compile=True, **settings)
    (message,) = (each for each in said(agent, Paying(lambda a: a)) if "values" in each)
    assert "allow at most 2:" in message and "`learning_rate`" in message


def test_an_entropy_bonus_counts_as_reward():
    agent = tiny("MaxSQN", ent_coef=50.0, gamma=0.5, learning_rate=0.1, tau=0.5, **RARELY)
    assert not any("values" in each for each in said(agent, Paying(lambda a: a)))
    assert np.mean(agent.q_network(np.zeros((1, 1), np.float32))) > 30


@pytest.mark.parametrize(("output", "is_pinned"), [(-5.0, True), (0.5, False)])
def test_a_pinned_action_is_named_as_the_cause_of_a_failure(output, is_pinned):
    env = Paying(lambda a: 0, 1.0, action_space=box(shape=(2,)))
    agent = tiny("DDPG", env, learning_rate=0.0, learning_starts=200, **RARELY)
    output_only(agent.actor, [0, output])
    (message,) = said(agent, env)
    assert "no gain" in message and ("action 1 has been pinned" in message) == is_pinned


def test_a_best_action_at_its_bound_is_no_fault():
    env = Paying(lambda a: a, action_space=box())
    agent = tiny("DDPG", env, learning_rate=0.0, learning_starts=200, **RARELY)
    output_only(agent.actor, 5)
    assert said(agent, env) == []


def test_an_unbounded_action_has_no_bound_to_be_pinned_at():
    env = Paying(lambda a: 0, 1.0, action_space=box(-np.inf, np.inf))
    agent = tiny("PPO", env, learning_rate=0.0, rollout_steps=250, batch_size=250)
    output_only(agent.actor, 5)
    (message,) = said(agent, env)
    assert "pinned" not in message


@pytest.mark.parametrize(
    ("reward", "ending", "is_barren"),
    [(0, "terminated", True), (-1, "truncated", True), (-1, "terminated", False)],
)
def test_no_reward(reward, ending, is_barren):
    found = said(dqn(), Paying(lambda a: reward, ending=ending), 1000)
    assert [each[:22] for each in found] == [f"No reward other than {reward} "[:22]] * is_barren


def test_a_team_with_no_reward():
    team = busy("IPPO", rollout_steps=250, batch_size=250)
    (message,) = said(team, Pair(lambda: Paying(lambda a: 0)), 1000)
    assert "No reward other than 0" in message


def test_no_gain_is_said_once_over_further_fits_and_resumes(tmp_path):
    env, agent = Paying(lambda a: 0, 1.0), dqn()
    (message,) = said(agent, env, 2000, Checkpoint(tmp_path))
    assert "no gain" in message and "`steps`" in message
    assert said(agent, env) == said(dqn(), env, 3000, Checkpoint(tmp_path)) == []


def test_a_trained_agent_is_still_held_to_its_first_episodes(tmp_path):
    env, agent = Paying(lambda a: a, 0.1), dqn()
    assert said(agent, env) == said(agent, env) == []
    agent.save_weights(tmp_path / "agent.weights.h5")
    (loaded := dqn(env)).load_weights(tmp_path / "agent.weights.h5")
    assert said(loaded, env) == []  # whose first episodes are not untrained ones


def test_the_cost_of_effort_is_told_from_a_reward_on_a_tensor_env_too():
    class Tiring(TensorPendulum):
        max_episode_steps = 20

        def step(self, state, action, seed):
            state, _, terminated = super().step(state, action, seed)
            return state, -0.1 * action[:, 0] ** 2, terminated

    for env in Tiring(), Paying(lambda a: -abs(a), action_space=box(), length=20):
        (message,) = said(tiny("DDPG", learning_starts=200, **RARELY), env)
        assert "the cost of the action's size" in message and "HeldGaussian" in message


def test_a_surveys_episodes_are_the_untrained_ones():
    env, agent = Paying(lambda a: a, 0.1), dqn()
    agent._assembly.surveyed = Surveyed(5000, env, returns=[9.0, 11.0] * 500)
    (message,) = said(agent, env, 7000)
    assert "no gain" in message


def test_the_returns_of_rivals_say_nothing():
    pays = itertools.cycle([1, -1])
    env = Pair(lambda: Paying(lambda a, pay=next(pays): pay))  # noqa: B008
    team = busy("IPPO", rollout_steps=500, batch_size=500)
    assert said(team, env) == []
    team.summary((lines := []).append)
    assert lines[0].endswith("do not show whether the agent was improving.")


def test_a_fit_in_parts_is_judged_at_its_end_and_says_its_trend(capsys, tmp_path):
    env, agent = Paying(lambda a: 0, 1.0), dqn(budget=6000, keep_best=True)
    assert said(agent, env, 3000) == []
    with pytest.warns(kerasrl.TrainingWarning, match="no gain"):
        agent.fit(env, verbose=2)
    last = capsys.readouterr().out.splitlines()[-1]
    agent.save(tmp_path / "agent.keras")
    for each in agent, keras.saving.load_model(tmp_path / "agent.keras"):
        each.summary()
        assert " at the end" in last and " at the end" in capsys.readouterr().out.splitlines()[-1]
