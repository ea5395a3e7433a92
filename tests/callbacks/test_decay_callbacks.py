"""NoiseDecay and PriorityAnnealing follow the saved step count, and end at their final value."""

import numpy as np
import pytest

from kerasrl.callbacks import NoiseDecay, PriorityAnnealing
from kerasrl.exploration import EpsilonGreedy
from kerasrl.schedules import Exponential, Hyperbolic, Linear, Piecewise
from tests.tiny import fit, output_only, tiny
from tests.toys.envs import Counter


def rare_updates(env=None, **settings):
    return tiny("DQN", env, **{"learning_starts": 0, "train_freq": 10} | settings, run_eagerly=True)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (None, [0.75, 0.5]),
        (0.3, [0.3, 0.3]),
        (Linear(1.0, 0.2), [0.6, 0.2]),
        (Exponential(1.0, 0.01), [0.1, 0.01]),
        (Hyperbolic(1.0, 0.2), [1 / 3, 0.2]),
        (Piecewise([(0, 1), (0.5, 0.1), (1, 0)]), [0.1, 0]),
    ],
    ids=str,
)
def test_noise_follows_the_callbacks_schedule_or_else_its_own(schedule, expected):
    agent = rare_updates(exploration=EpsilonGreedy(Linear(1.0, 0.5)))
    callbacks = [] if schedule is None else [NoiseDecay(schedule)]
    assert fit(agent, Counter(), 20, *callbacks, epochs=2)["noise_scale"] == pytest.approx(expected)


def test_the_decayed_noise_is_the_one_that_acts():
    env = Counter()
    agent = rare_updates(env, train_freq=50, dueling=False)
    output_only(agent.q_network, [100, 0])
    fit(agent, env, 100, NoiseDecay(Linear(1.0, 0.0, fraction=0.5)))
    assert 15 < sum(env.actions[:50]) < 35 and sum(env.actions[50:]) == 0


def test_a_short_trial_does_not_use_up_the_decay_of_a_long_run():
    agent = rare_updates(exploration=EpsilonGreedy(Linear(1.0, 0.0)))
    assert fit(agent, Counter(), 10)["noise_scale"] == [0]
    assert fit(agent, Counter(), 30, epochs=3)["noise_scale"] == pytest.approx([0.5, 0.25, 0])


def test_schedules_end_at_their_final_value_between_two_rounds():
    agent = rare_updates(exploration=EpsilonGreedy(Linear(1.0, 0.1)), prioritized=True)
    fit(agent, Counter(), 15)
    assert (agent.progress.noise_scale, agent.replay.priorities.beta) == (0.1, 1)


@pytest.mark.parametrize(
    ("callbacks", "expected"), [([], [0.7, 1]), ([PriorityAnnealing(Linear(0, 0.5))], [0.25, 0.5])]
)
def test_beta_is_annealed_and_sets_the_weights(callbacks, expected):
    agent = rare_updates(prioritized=True)
    history = fit(agent, Counter(), 20, *callbacks, epochs=2)
    assert history["priority_beta"] == pytest.approx(expected)
    agent.replay.update_priorities(np.arange(20), np.repeat([1.0, 2.0], 10))
    assert agent.replay.sample(99)["weight"].min() == pytest.approx(
        2 ** (-0.6 * expected[-1]), 1e-4
    )


@pytest.mark.parametrize(
    ("name", "callback", "message"),
    [
        ("PPO", NoiseDecay(0.1), "no exploration noise"),
        ("DQN", NoiseDecay(Linear(2.0, 0.0)), "at most 1"),
        ("DQN", PriorityAnnealing(), "prioritized=True"),
    ],
)
def test_a_callback_that_does_not_fit_the_agent_is_refused(name, callback, message):
    with pytest.raises(ValueError, match=message):
        fit(tiny(name), Counter(), 20, callback)
