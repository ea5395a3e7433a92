"""Only what was really played, and played to its end, enters a figure."""

import gymnasium as gym
import keras
import numpy as np
import pettingzoo
import pytest

import kerasrl
from kerasrl.data import Episodes
from kerasrl.envs.signals import DISCARD_STEP, FIGURES
from kerasrl.evaluation.estimating import _first_rows
from kerasrl.rollouts import playing
from kerasrl.training import filling
from tests.tiny import fit, tiny

BIT = gym.spaces.Discrete(2)


class Toll(gym.Env):
    """Costs 1 a step. It signals a crash as `Relaunching` does, at step `crash(seed, episode)`."""

    observation_space = action_space = BIT
    render_mode = "rgb_array"

    def __init__(self, length=4, crash=lambda seed, episode: None):
        self.length, self.crash, self.seeds = length, crash, []

    def reset(self, *, seed=None, options=None):
        self.time, self.crashes_at = 0, self.crash(seed, len(self.seeds))
        self.seeds.append(seed)
        return 0, {}

    def step(self, action):
        self.time += 1
        crashes = self.time == self.crashes_at
        info = {DISCARD_STEP: crashes, FIGURES: {"relaunches": int(crashes)}}
        return 0, -1.0, self.time == self.length and not crashes, crashes, info

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)


@pytest.mark.parametrize("step", [1, 3])
def test_an_episode_that_crashes_is_played_again(step):
    env = Toll(crash=lambda seed, episode: step if episode == 1 else None)
    score = kerasrl.evaluate("random", env, 3)
    assert score.returns.tolist() == [-4] * 3 and env.seeds == [0, 1, 1, 2]
    assert score.info["relaunches"].tolist() == [0, 1, 0]


def test_one_that_always_crashes_is_replaced_and_fails_a_compared_run():
    env = Toll(crash=lambda seed, episode: 2 if seed in (1, 10_000) else None)
    with pytest.warns(UserWarning, match=r"seeds \[1\]"):
        assert len(kerasrl.collect("random", env, 2).rewards) == 8
    with pytest.warns(UserWarning, match="crashes again"):
        result = kerasrl.compare({"a": "random"}, env, seeds=2, episodes=1, verbose=0)
    np.testing.assert_equal(result.scores["a"], [np.nan, -4])
    with pytest.raises(RuntimeError, match="most episodes"):
        kerasrl.evaluate("random", Toll(crash=lambda *_: 2), 1)


def test_a_fit_logs_whole_episodes_only():
    def env():
        return Toll(crash=lambda seed, episode: 2 if episode % 2 else None)

    logs = fit(tiny("DQN"), env, 20, validation_data=env, validation_episodes=3)
    assert logs["return"] == logs["val_return"] == [-4] and logs["episode_length"] == [4]
    assert logs["relaunches"][0] > 0


@pytest.fixture
def _impatient(monkeypatch):
    monkeypatch.setattr(playing, "STEP_CAP", 10)
    monkeypatch.setattr(playing, "_PATIENCE", 30)
    monkeypatch.setattr("kerasrl.viewing.video._LONGEST", 10)


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("env, length", [(Toll(25), 25), (gym.wrappers.TimeLimit(Toll(0), 40), 40)])
def test_the_env_ends_its_own_episodes(env, length):
    assert kerasrl.evaluate("random", env, 2).lengths.tolist() == [length] * 2
    assert len(kerasrl.collect("random", env, 1).rewards) == length


@pytest.mark.usefixtures("_impatient")
def test_an_episode_that_we_cut_is_marked():
    with pytest.warns(UserWarning, match="2 of 2 .* stopped at 10 steps"):
        score = kerasrl.evaluate("random", env := Toll(0), 2)
    assert score.returns.tolist() == [-10] * 2 and score.figures["cut_rate"] == 1
    assert env.time == 10  # only the first was waited for
    with pytest.warns(UserWarning, match="stopped at"):
        assert np.flatnonzero(kerasrl.collect("random", env, 2).truncations).tolist() == [9, 19]


@pytest.mark.usefixtures("_impatient")
def test_a_video_shows_the_episodes_of_evaluate(tmp_path):
    class Paid(Toll):
        def step(self, action):
            return 0, float(action) * 2**self.time, *super().step(action)[2:]

    env = gym.wrappers.TimeLimit(Paid(0), 20)
    agent, path = tiny("PPO", env), tmp_path / "play.gif"
    shown = kerasrl.watch(agent, env, path, seed=3, deterministic=False).returns
    assert shown == [agent.evaluate(env, 1, seed=3, deterministic=False)["return"]]
    with pytest.warns(UserWarning, match="stopped at 10 steps"):
        assert np.isnan(kerasrl.watch(agent, Toll(0), path).returns).all()


class Bids(pettingzoo.AECEnv):
    """Two of the seats bid once, and both lose 5 less their lead. It has no `metadata`."""

    def __init__(self, seats="ab", leaves="at once"):
        self.possible_agents, self.leaves = list(seats), leaves

    def observation_space(self, agent):
        return BIT

    action_space = observation_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.bids = ["a", "b"], "a", []
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = (
            dict.fromkeys("ab", value) for value in (0, 0, False, False, {})
        )

    def step(self, action):
        seat = self.agent_selection
        if action is None and self.leaves != "in turn":
            return self._was_dead_step(None) if self.leaves == "at once" else None
        self.agent_selection = "b" if seat == "a" else "a"
        self.bids.append(action)
        if len(self.bids) == 2:
            lead = self.bids[0] - self.bids[1]
            self._cumulative_rewards = {"a": lead - 5, "b": -lead - 5}
            self.terminations = dict.fromkeys("ab", True)


@pytest.mark.parametrize("game", [Bids(), Bids("abc"), Bids("xaby"), Bids(leaves="in turn")])
def test_a_game_is_scored_among_those_who_played_it(game):
    score = kerasrl.evaluate(lambda _: 1, game, 6, opponent=lambda _: 0)
    assert score.returns.tolist() == [-4] * 6 and score.figures["win_rate"] == 1


def test_a_games_results_can_be_monitored():
    stop = keras.callbacks.EarlyStopping("val_win_rate", mode="max")
    assert "val_win_rate" in fit(tiny("DQN"), Bids, 8, stop, validation_data=Bids)


def test_a_game_that_is_stuck_on_an_ended_player_is_refused():
    with pytest.raises(ValueError, match="keeps it in `agents`"):
        kerasrl.evaluate("random", Bids(leaves="never"), 1)


def test_a_teams_return_leaves_out_an_agent_that_never_came():
    class Understaffed(pettingzoo.ParallelEnv):
        possible_agents = ("a", "b")
        observation_space = action_space = Bids.observation_space

        def reset(self, seed=None, options=None):
            self.agents = ["a"]
            return {"a": 0}, {"a": {}}

        def step(self, actions):
            self.agents = []
            return tuple({"a": value} for value in (0, -6.0, True, False, {}))

    figures = kerasrl.evaluate("random", Understaffed, 2).figures
    assert figures["return"] == figures["a_return"] == -6 and np.isnan(figures["b_return"])


def test_no_episode_begins_after_a_gap_in_the_logs():
    def first(terminations, truncations):
        seen = np.array([0.0, 1, 5, 0, 1, 0])[:, None]
        more = {"next_observations": seen + 1, "action_space": BIT}
        logs = Episodes(seen, [0] * 6, [0.0] * 6, terminations, truncations, **more)
        (rows,) = filling.checked(logs, filling.task_of(logs, False), 6)
        return _first_rows(logs, rows).tolist()

    assert first([0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 1, 0]) == [0, 3, 5]
    with pytest.raises(ValueError, match="`truncations`"):
        first([0] * 6, None)
