"""Agents that end early or join late, with spaces that differ."""

import numpy as np
import pytest

from tests.tiny import close, collect, fit, flat, prepared, stored, tiny, transitions
from tests.toys.teams import Shifts

PRESENT = np.array([[1, 1, 0], [1, 1, 0], [1, 0, 0], [1, 0, 1], [1, 0, 1], [1, 0, 1]], bool)
REWARDS = (np.arange(1, 7)[:, None] + [0, 100, 200]) * PRESENT


def test_each_reward_is_stored_once_and_only_present_agents_act():
    env = Shifts()
    team = collect("MADDPG", env, 12)
    np.testing.assert_array_equal(stored(team, "reward"), np.tile(REWARDS, (2, 1)))
    np.testing.assert_array_equal(stored(team, "present"), np.tile(PRESENT, (2, 1)))
    asked = [[agent in actions for agent in env.possible_agents] for actions in env.played]
    np.testing.assert_array_equal(asked, np.tile(PRESENT, (2, 1)))
    assert np.argwhere(stored(team, "terminated")[:6]).tolist() == [[1, 1]]
    assert np.argwhere(stored(team, "truncated")[:6]).tolist() == [[5, 0], [5, 2]]


def test_an_agent_that_ends_on_a_rollouts_last_step_is_learned_from_once(monkeypatch):
    team, rollouts = tiny("MAPPO", Shifts, rollout_steps=2, normalize_rewards=False), []
    annotated = team.replay.annotated
    monkeypatch.setattr(
        team.replay, "annotated", lambda: rollouts.append(annotated()) or rollouts[-1]
    )
    history = fit(team, Shifts, 6)
    np.testing.assert_array_equal(np.concatenate([r["reward"] for r in rollouts]), REWARDS)
    assert close(rollouts[0]["value_target/early"][-1], [102])
    returns = [history[f"{agent}_return"][0] for agent in ("steady", "early", "late")]
    assert returns == REWARDS.sum(0).tolist()
    assert history["return"] == [pytest.approx(np.mean(returns))]


@pytest.mark.parametrize("kind", ["MATD3", "MAPPO", "COMA"])
def test_an_absent_agent_adds_nothing_to_any_loss(kind):
    def after_an_update(spoiled):
        team = collect(kind, Shifts(choices_only=kind == "COMA"), 6)
        rows = transitions(team)
        for group in team.task.groups:
            where, start = spoiled[:, group.start], group.action_start
            rows["reward"][where, group.start] = 50
            rows["action"][where, start : start + group.task.action_size] = 0.5
            for name in rows:
                if name.endswith(f"/{group.name}") and not name.startswith("next_"):
                    rows[name] = np.where(where, 7, rows[name].T).T.astype(np.float32)
        return [team.train_on_batch(rows) for _ in range(2)], flat(team)

    logs, weights = after_an_update(np.zeros_like(PRESENT))
    same_logs, same_weights = after_an_update(~PRESENT)
    assert same_logs == logs
    np.testing.assert_array_equal(same_weights, weights)
    assert after_an_update(PRESENT)[0] != logs


def test_a_batch_without_a_group_leaves_it_finite_and_unchanged():
    team = collect("MAPPO", Shifts, 2)
    before = flat(team.learners[2])
    assert np.isfinite(list(team.train_on_batch(transitions(team)).values())).all()
    np.testing.assert_array_equal(flat(team.learners[2]), before)


def test_n_step_returns_stop_where_an_agent_leaves():
    rows = transitions(collect("MADDPG", Shifts, 6, n_step=3, gamma=0.5))
    assert close(rows["reward"][0], REWARDS[0] + 0.5 * REWARDS[1])
    assert close(rows["discount"][0, :2], [0.25, 0])
    assert close(rows["reward"][3], REWARDS[3] + 0.5 * REWARDS[4] + 0.25 * REWARDS[5])
    assert close(rows["discount"][3, ::2], [0.125, 0.125])


def test_an_agent_that_joins_within_an_n_step_window_is_seen_at_the_time_limit():
    batch = prepared(collect("MADDPG", Shifts, 6, n_step=4))
    assert batch.observation.present[2].numpy().tolist() == [1, 0, 0]
    assert batch.next_observation.present[2].numpy().tolist() == [1, 0, 1]


def test_an_agent_that_is_cut_off_alone_bootstraps_and_then_stays_away():
    class CutOff(Shifts):
        def terminates(self, agent):
            return False

    rows = transitions(collect("MADDPG", CutOff, 6))
    np.testing.assert_array_equal(rows["present"], PRESENT)
    assert rows["next_present"][:3, 1].tolist() == [True, True, False]
    assert close(rows["discount"][1, 1], 0.9)
    assert close(rows["next_observation/early"][1], [[2, 2]])


def test_what_an_env_says_of_absent_agents_is_ignored():
    class Talkative(Shifts):
        def seen(self, agents):
            observations, infos = super().seen(agents)
            return dict.fromkeys(self.possible_agents) | observations, infos

    asked = []
    collect("MADDPG", Talkative, 6, groups={"late": lambda seen: asked.append(seen[0]) or 0})
    assert asked == [3, 4, 5, 6]  # the last is for the others' targets at the time limit


def test_the_last_info_of_an_agent_that_left_early_counts():
    class Judged(Shifts):
        def info(self, agent):
            return {"is_success": agent == "early", "time": self.time}

    figures = tiny("MADDPG").evaluate(Judged, 2, info_keys=["time"])
    assert figures["success_rate"] == pytest.approx(1 / 3)
    assert figures["time"] == pytest.approx((6 + 2 + 6) / 3)


def test_observations_are_normalised_over_the_steps_when_the_agent_was_there():
    team = collect("MADDPG", Shifts, 6, normalize_observations=True)
    team.update_statistics(team.replay.latest(6))
    means = [
        layer.moments.numpy()[1, 0] for p in team.preprocessors for layer in p.normalizers.values()
    ]
    assert close(means, [2.5, 0.5, 4])
