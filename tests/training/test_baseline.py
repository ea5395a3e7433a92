"""`fit(baseline=)`, and learning from one."""

import numpy as np
import pytest

import kerasrl
from kerasrl.experiments.origin import origin_of
from kerasrl.options import Imitation
from kerasrl.rollouts.playing import Played
from kerasrl.training.verdict import Verdict
from tests.tiny import assert_same_run, busy, fit, near, stored, tiny
from tests.toys.work import Aim, Pick


def exact(observation):
    return observation


def test_a_hopeless_run_is_called_worse_and_trains_as_it_would_have(capsys):
    agent, plain = tiny("PPO"), tiny("PPO")
    with pytest.warns(kerasrl.TrainingWarning, match="worse than the baseline"):
        history = agent.fit(Aim(), 48, epochs=2, baseline=exact, verbose=2)
    fit(plain, Aim(), 48, epochs=2)
    assert_same_run(agent, plain)
    verdict = history.verdict
    assert verdict.outcome == "worse" and str(verdict) in capsys.readouterr().out
    assert history.history["baseline_return"] == [verdict.baseline_return] * 2
    # The episodes are shared, so their noise of deviation 1 is not in the interval.
    assert verdict.high - verdict.low < 0.4
    assert [line.get_ydata()[0] for line in kerasrl.plot(history).lines[1:]] == near(
        [verdict.baseline_return]
    )


def test_it_can_be_better_and_is_too_close_to_itself():
    agent = tiny("PPO", learning_rate=0.0, normalize_observations=False)
    assert agent.fit(Aim, 16, baseline=lambda x: -x, verbose=0).verdict.outcome == "better"
    assert agent.fit(Aim, 16, baseline=agent, verbose=0).verdict.outcome == "too close to tell"
    assert agent.fit(Aim, 16, verbose=0).verdict is None


@pytest.mark.parametrize("draw", ["normal", "exponential", "standard_cauchy"])
def test_equal_policies_are_seldom_told_apart(draw):
    returns = getattr(np.random.default_rng(0), draw)(size=(100, 2, 20))
    pairs = ([[Played({"return": x}, {}) for x in each] for each in pair] for pair in returns)
    assert sum(Verdict.of(*pair).outcome != "too close to tell" for pair in pairs) <= 10


def test_on_logs_it_plays_the_validation_env():
    logs, agent = kerasrl.collect(exact, Aim(), 20), kerasrl.BC(hidden_units=(8,), seed=0)
    with pytest.raises(ValueError, match="needs an env"):
        agent.fit(logs, baseline="random")
    history = agent.fit(logs, baseline=lambda x: -x, validation_data=Aim(), verbose=0)
    assert history.verdict.outcome == "better"


@pytest.mark.filterwarnings("ignore::kerasrl.TrainingWarning")
@pytest.mark.parametrize(
    ("name", "steps"), [("PPO", 6000), pytest.param("SAC", 2500, marks=pytest.mark.slow)]
)
def test_auto_learns_values_from_a_baseline_where_rewards_tell_nothing(name, steps):
    how = {"algorithm": getattr(kerasrl, name), "imitation": Imitation(fade=1.0), "gamma": 0.0}
    how |= {"normalize_advantage": False} if name == "PPO" else {}  # which would magnify nothing
    agent = kerasrl.auto(
        Aim(prize=0), steps, seed=0, baseline=exact, normalize_rewards=False, **how
    )
    assert agent.fit(Aim(prize=0), verbose=0).verdict
    targets = np.float32([[-0.5], [0.0], [0.5]])
    assert agent.act(targets) == near(targets, 0.15)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::kerasrl.TrainingWarning")
def test_dqn_learns_choices_from_a_baseline_too():
    class Silent(Pick):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, 0.0, *rest

    agent = kerasrl.DQN(seed=0, items="jobs", max_items=12, imitation=Imitation(fade=1.0))
    agent.fit(Silent, 4000, baseline=Pick.rule, verbose=0)
    assert kerasrl.evaluate(agent, Pick).mean > 0.8  # at random, 0.24


@pytest.mark.filterwarnings("ignore::kerasrl.TrainingWarning")
def test_a_rule_that_reads_the_env_teaches_nothing():
    env, agent = Aim(), busy("SAC", imitation=Imitation(fade=1.0))
    with pytest.warns(UserWarning, match="does not learn from it"):
        agent.fit(env, 12, baseline=lambda _: env.target, verbose=0)
    assert not stored(agent, "advised").any()


@pytest.mark.filterwarnings("ignore::kerasrl.TrainingWarning")
def test_a_longer_second_fit_does_not_begin_the_lessons_anew():
    agent = busy("SAC", imitation=Imitation(fade=0.5))
    for steps in (16, 48):
        agent.fit(Aim(), steps, baseline=exact, verbose=0)
    assert stored(agent, "advised")[:16].any() and not stored(agent, "advised")[16:].any()


@pytest.mark.filterwarnings("ignore::kerasrl.TrainingWarning", "ignore:.*were stopped at 1,000")
def test_an_endless_env_is_judged_on_short_episodes():
    class Endless(Aim):
        def step(self, action):
            return self.target, 1.0, False, False, {}

    assert tiny("PPO").fit(Endless, 16, baseline=exact, verbose=0).verdict.agent_return == 1000


def test_what_learns_from_a_rule_is_not_taken_for_a_stored_run():
    assert "baseline" in origin_of(kerasrl.auto(Aim, 1000, baseline=exact)).unknown


def test_auto_imitates_only_where_it_has_a_baseline():
    assert kerasrl.auto(Aim, 1000, baseline=exact).config.imitation
    assert not kerasrl.auto(Aim, 1000).config.imitation
    with pytest.warns(UserWarning, match="cannot learn from it"):
        kerasrl.auto(Aim, 1000, algorithm=kerasrl.TD3, baseline=exact)
    with pytest.warns(UserWarning, match="no `baseline` to learn from"):
        fit(busy("PPO", imitation=Imitation()), Aim(), 16)
