"""QMIX and VDN, memory for teams, and Gymnasium envs with a space for each agent."""

import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from benchmarks import games
from benchmarks.game_envs import SharedCue, TwoStep
from kerasrl.callbacks import Checkpoint
from kerasrl.multiagent import IPPO, MAPPO, QMIX, VDN
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit


def test_on_uniform_play_qmix_finds_eight_and_vdn_seven():
    assert games.two_step(12_000, seed=0) == {"QMIX": 8, "VDN": 7}


def test_the_teams_value_rises_with_every_agents():
    team, rng = busy("QMIX", TwoStep()), np.random.default_rng(0)
    q, state = (tf.constant(5 * rng.normal(size=(500, n)), tf.float32) for n in (2, 3))
    with tf.GradientTape() as tape:
        tape.watch(q)
        total = team.mixer(q, state)
    slopes = tape.gradient(total, q).numpy()
    assert slopes.min() >= 0 and slopes.std() > 0.01


@pytest.mark.parametrize(
    ("ended", "target"), [((0, 0), 3 + 0.5 * 14), ((1, 0), 3 + 0.5 * 7), ((1, 1), 3)]
)
def test_the_target_sums_rewards_and_values_the_online_choice_of_those_who_go_on(ended, target):
    team = busy("VDN", TwoStep(), hidden_units=(), normalize_rewards=False)
    head, columns = team.learners[0].actor.head, team.replay.example(1)
    head.kernels[0].assign(np.zeros(head.kernels[0].shape))
    head.biases[0].assign([[9, 7]] * 2)
    team.targets[0].move(1.0)
    head.biases[0].assign([[0, 1]] * 2)
    goes_on = ~np.array([ended], bool)
    columns |= {"reward": np.float32([[1, 2]]), "discount": np.float32(0.5 * goes_on)}
    columns |= {"present": np.ones((1, 2), bool), "next_present": goes_on}
    batch = team.prepare({name: tf.constant(array) for name, array in columns.items()})
    assert team.td_target(team.as_one(batch)).numpy().tolist() == [target]


def test_scaling_keeps_the_agents_rewards_in_proportion():
    team = busy("VDN", TwoStep())
    team.reward_normalizer.shift.assign([1.0, 99.0])
    team.reward_normalizer.scale.assign([5.0, 0.05])
    summed = team._inputs.scaled.summed(tf.eye(2))
    assert summed.numpy() == pytest.approx([0.05, 0.05])


def test_the_mixer_reads_the_state_where_there_is_one():
    class Undeclared(SharedCue):
        def state(self):
            return np.full(5, self._cue)

    sizes = [QMIX(env()).encoder.joint_size for env in (TwoStep, Undeclared, SharedCue)]
    assert sizes == [3, 5, 4] and QMIX(TwoStep(), use_state=False).encoder.joint_size == 6


@pytest.mark.long_run
@pytest.mark.parametrize("kind", [QMIX, VDN, MAPPO, IPPO])
def test_memory_solves_what_the_same_team_without_it_cannot(kind):
    found = games.memory(kind, 12_000, seed=0)
    assert found["with"] > 0.95 and found["without"] < 0.65


@pytest.mark.parametrize("name", slow_except(["QMIX", "VDN", "MAPPO", "COMA"], ["QMIX", "MAPPO"]))
def test_a_team_with_memory_resumes_exactly_and_exports(name, tmp_path):
    def team():
        return busy(name, recurrent=kerasrl.options.Recurrent(units=4, length=2, burn_in=1))

    whole, resumed = team(), team()
    fit(whole, SharedCue(), STEPS, Checkpoint(tmp_path, 26, keep=2))
    max(tmp_path.glob("*.zip")).unlink()
    fit(resumed, SharedCue(), STEPS, Checkpoint(tmp_path))
    np.testing.assert_equal(resumed.get_weights(), whole.get_weights())
    whole.export(tmp_path / "policy")
    scores = [kerasrl.evaluate(p, SharedCue(), 8).returns for p in (whole, tmp_path / "policy")]
    np.testing.assert_equal(*scores)


@pytest.mark.parametrize("env", [games.FORAGING, "rware:rware-tiny-2ag-v2"])
def test_an_env_with_a_tuple_of_spaces_goes_straight_into_fit(env):
    team = busy("QMIX", run_eagerly=True, learning_starts=56)
    fit(team, env, 60)
    seen = (made := kerasrl.envs.adapters.opening._make(env)).reset(seed=0)[0]
    assert made.action_space.contains(team.act(seen)) and team.progress.updates
    assert team.act(seen) == tuple(team.act({"agent_0": seen[0], "agent_1": seen[1]}).values())
    with pytest.raises(ValueError, match="unpack it first"):
        team.act(made.reset())
    with pytest.raises(TypeError, match="use a multi-agent algorithm"):
        fit(busy("PPO", run_eagerly=True), env, 5)


def test_refusals():
    with pytest.raises(ValueError, match="explores only by"):
        QMIX(exploration=None)
    with pytest.raises(ValueError, match="always use a GRU"):
        MAPPO(recurrent=kerasrl.options.Recurrent(cell="lstm"))
    with pytest.raises(ValueError, match="`mixer` applies to the whole team"):
        QMIX(groups={"agent": {"mixer": "sum"}})
