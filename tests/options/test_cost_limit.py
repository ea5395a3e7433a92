"""`cost_limit`."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import AutoresetMode

import kerasrl
from benchmarks.work_envs import Overtime
from kerasrl.callbacks import Checkpoint
from tests.tiny import (
    assert_same_run,
    at_epoch_end,
    collect,
    fit,
    near,
    set_outputs,
    stored,
    tiny,
    transitions,
)
from tests.toys.envs import Counter
from tests.toys.work import Tempting


def test_a_limit_that_needs_a_random_policy_gets_one_everywhere(tmp_path):
    agent = kerasrl.auto(Tempting, 60_000, seed=0, cost_limit=0.3)
    agent.fit(Tempting, verbose=0)
    agent.export(tmp_path / "export")
    many, play = np.ones((20_000, 1), np.float32), agent.player()
    served = tf.saved_model.load(str(tmp_path / "export")).serve(many).numpy()
    for actions in (served, agent.act(many), [play(Tempting.seen) for _ in range(20_000)]):
        assert 0.27 < np.mean(np.equal(actions, 0)) < 0.33
    assert agent.evaluate(Tempting, 400, num_envs=100)["episode_cost"] == near(0.3, 0.08)


@pytest.mark.slow
def test_over_many_steps_it_keeps_the_limit_and_earns_the_optimum():
    agent = kerasrl.auto(Overtime, 200_000, seed=0, cost_limit=Overtime.LIMIT)
    agent.fit(Overtime, verbose=0)
    found = agent.evaluate(Overtime, 4000, num_envs=200)
    assert found["episode_cost"] < 1.05 * Overtime.LIMIT
    assert found["return"] > 0.95 * Overtime.OPTIMUM


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_costs_are_stored_and_summed_as_rewards_are(mode):
    def make():
        makers = [lambda: Tempting(3)] * 2
        return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode) if mode else Tempting(3)

    agent = collect("SAC", make, 24, cost_limit=1.0, n_step=2)
    cost, episode = stored(agent, "cost"), stored(agent, "episode")
    assert 0 < cost.mean() < 1 and cost == near(stored(agent, "reward"))
    assert stored(agent, "episode_cost")[episode == 0] == near(cost[episode == 0].cumsum())
    assert transitions(agent)["cost"] == near(transitions(agent)["reward"])


def test_a_whole_cost_in_one_copy_does_not_round_the_others():
    class Priced(Tempting):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 0.5 if action == 0 else 0}

    agent = collect("SAC", lambda: gym.vector.SyncVectorEnv([Priced] * 3), 60, cost_limit=1.0)
    assert stored(agent, "cost") == near(stored(agent, "reward") / 2)


def test_a_baseline_that_breaks_the_limit_is_not_the_better():
    agent = tiny("PPO", Tempting(), cost_limit=0.3, learning_rate=0.0)
    set_outputs(agent.actor, [-9, 9])
    verdict = agent.fit(Tempting(), 16, baseline=lambda _: 0, verbose=0).verdict
    assert (verdict.difference, verdict.outcome) == (-1, "better")
    assert "Only the agent keeps to the limit" in str(verdict)


def test_many_copies_get_an_agent_that_takes_a_limit():
    assert type(kerasrl.auto(Tempting, 1000, num_envs=256, cost_limit=1)) is kerasrl.PPO


def test_a_slack_limit_has_no_price_and_leaves_the_best_action_sure():
    agent = tiny("PPO", cost_limit=2.0)
    assert fit(agent, Tempting(), 64)["cost_price"] == [0]
    assert not np.ptp(agent.act(np.ones((100, 1))))


def test_a_limit_that_no_policy_keeps_draws_a_warning():
    class Dear(Tempting):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 1 + (action == 0)}

    with pytest.warns(kerasrl.TrainingWarning, match="over the limit of 0.5"):
        fit(tiny("PPO", cost_limit=0.5, rollout_steps=512, batch_size=512), Dear(), 2048)


def test_a_run_resumes_exactly(tmp_path):
    def run(*callbacks):
        agent = tiny("SAC", cost_limit=1.0)
        fit(agent, Tempting(3), 60, *callbacks, epochs=3)
        return agent

    def kill(epoch, logs):
        raise MemoryError

    with pytest.raises(MemoryError):
        run(Checkpoint(tmp_path, 20), at_epoch_end(kill))
    assert_same_run(run(Checkpoint(tmp_path, 20)), run())


def test_what_has_no_costs_is_refused_or_named():
    with pytest.raises(ValueError, match="needs a Gymnasium env"):
        kerasrl.PPO(kerasrl.envs.TensorCartPole(), cost_limit=1)
    with pytest.raises(ValueError, match="Offline data holds no costs"):
        tiny("SAC", cost_limit=1).fill_replay(kerasrl.collect("random", Tempting(), 3))
    with pytest.warns(UserWarning, match="`cost_limit` has no effect"):
        fit(tiny("PPO", cost_limit=1), Counter(), 32)
