"""A seat's transition runs to its own next turn. Opponents, results and the pool."""

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import kerasrl
from benchmarks import game_envs
from kerasrl.callbacks import Checkpoint, SelfPlay
from kerasrl.callbacks.self_play import Snapshot
from tests.cases import AGENTS
from tests.marks import slow_except
from tests.tiny import busy, collect, fit

pytestmark = pytest.mark.filterwarnings("ignore:Nothing has been learned")
TIC_TAC_TOE = tictactoe_v3.env


class Script(AECEnv):
    """Plays `moves`: (who, the rewards, who is then out). It shows (seat, moves so far)."""

    metadata = {}

    def __init__(self, moves, seats="AB", cut=False):
        self.moves, self.possible_agents, self.cut = moves, list(seats), cut

    def observation_space(self, agent):
        return spaces.Box(0, 99, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return np.array([self.possible_agents.index(agent), self.time], np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.agent_selection = [*self.possible_agents], 0, self.moves[0][0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self._show_masks()

    def step(self, action):
        seat = self.agent_selection
        if self.terminations[seat] or self.truncations[seat]:
            return self._was_dead_step(action)
        assert self.infos[seat]["action_mask"][action]
        _, rewards, out = self.moves[self.time]
        self.time += 1
        self._cumulative_rewards[seat] = 0
        self.rewards = {agent: rewards.get(agent, 0) for agent in self.agents}
        self._accumulate_rewards()
        (self.truncations if self.cut else self.terminations).update(dict.fromkeys(out, True))
        self._show_masks()
        self.agent_selection = self.moves[min(self.time, len(self.moves) - 1)][0]
        self._deads_step_first()

    def _show_masks(self):
        mask = (np.arange(3) != self.time % 3).astype(np.int8)
        self.infos = {agent: {"action_mask": mask} for agent in self.agents}


def stored(env):
    """{(seat, time): (reward, next time, terminated)}, and the mean return."""
    agent = busy("DQN", learning_starts=999, run_eagerly=True)
    fit(agent, env, 80, num_envs=2)
    slots, found = np.arange(len(agent.replay)), {}
    names = "observation", "reward", "next_observation", "terminated"
    for seen, reward, then, ended in zip(
        *(agent.replay.read(n, slots) for n in names), strict=True
    ):
        key, outcome = ("ABC"[int(seen[0])], int(seen[1])), (reward, then[1], ended)
        assert found.setdefault(key, outcome) == outcome and then[0] == seen[0]
    return found, agent


def test_a_reward_on_anothers_turn_goes_to_the_last_own_move():
    moves = [("A", {"A": 1, "B": 10}, ""), ("B", {"A": 2, "B": -5}, "AB")]
    found, agent = stored(lambda: Script(moves))
    assert found == {("A", 0): (3, 2, True), ("B", 1): (-5, 2, True)}  # B's 10 came before it moved
    scores = agent.evaluate(Script(moves), 2)
    assert scores["return"] == (3 + 5) / 2 and scores["win_rate"] == scores["loss_rate"] == 0.5


THREE = [
    ("A", {"A": 1}, ""),
    ("A", {"A": 2, "C": 100}, ""),
    ("B", {"A": 4, "B": 8}, ""),
    ("C", {"B": -16, "A": 32}, "B"),
    ("A", {"C": 64}, "AC"),
]


def test_three_players_a_double_move_and_one_who_drops_out():
    assert stored(lambda: Script(THREE, "ABC"))[0] == {
        ("A", 0): (1, 1, False),
        ("A", 1): (2 + 4 + 32, 4, False),
        ("A", 4): (0, 5, True),
        ("B", 2): (8 - 16, 4, True),
        ("C", 3): (64, 5, True),
    }


def test_a_truncated_game_is_not_terminal():
    found, _ = stored(lambda: Script([("A", {}, ""), ("B", {"A": 2}, "AB")], cut=True))
    assert found == {("A", 0): (2, 2, False), ("B", 1): (0, 2, False)}


def test_a_game_that_ends_before_the_learners_turn_counts_but_is_not_stored():
    moves = [("A", {"A": -1, "B": 1}, "AB")]
    found, agent = stored(lambda: Script(moves))
    assert found == {("A", 0): (-1, 1, True)}
    assert (
        kerasrl.evaluate(agent, lambda: Script(moves), 4, num_envs=3).returns.tolist()
        == [-1, 1] * 2
    )


def test_seats_with_other_spaces_are_refused():
    class Uneven(Script):
        def action_space(self, agent):
            return spaces.Discrete(3 + (agent == "B"))

    with pytest.raises(ValueError, match="One agent controls every player"):
        kerasrl.PPO(Uneven(THREE, "ABC"))


@pytest.mark.parametrize("name", slow_except([n for n in AGENTS if n != "BC"], ("DQN", "PPO")))
def test_every_agent_plays_itself_and_its_pool_without_an_illegal_move(name):
    pool = SelfPlay(every=16)
    history = fit(busy(name), lambda: Script(THREE, "ABC"), 80, pool)
    assert np.isfinite([history[key] for key in ("loss", "rating", "win_rate")]).all()
    assert [snapshot.steps for snapshot in pool.pool] == list(range(0, 81, 16))


def first_free(observation):
    return int(observation["action_mask"].argmax())


def test_opponents_and_rotating_seats():
    def rates(policy, opponent, games):
        found = kerasrl.evaluate(policy, TIC_TAC_TOE, games, opponent=opponent).figures
        return [found[f"{result}_rate"] for result in ("win", "draw", "loss")]

    assert rates(first_free, first_free, 4) == [0.5, 0, 0.5]  # whoever starts wins
    assert rates("random", "random", 600) == pytest.approx([0.4365, 0.127, 0.4365], abs=0.05)
    agent = busy("DQN", TIC_TAC_TOE)
    assert rates(agent, first_free, 2) == rates(first_free, agent, 2)[::-1]
    assert agent.evaluate(TIC_TAC_TOE, 2, opponent=agent)["return"] == 0


def test_a_fixed_opponent_plays_every_other_seat_in_training_and_validation():
    seen = []

    def opponent(observation, mask):
        seen.append(observation[0])
        return mask.argmax()

    env = lambda: Script(THREE, "ABC")  # noqa: E731
    fit(busy("DQN", learning_starts=99), env, 30, opponent=opponent)
    assert set(seen) == {0, 1, 2}


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (TIC_TAC_TOE, {"opponent": "best"}, '`opponent` must be "random"'),
        (TIC_TAC_TOE, {"opponent": lambda _: 4}, "which the mask forbids"),
        (TIC_TAC_TOE, {"opponent": "random", "callbacks": [SelfPlay()]}, "not several"),
        (TIC_TAC_TOE, {"opponent": "random", "workers": 2}, "with `workers`"),
        ("CartPole-v1", {"opponent": "random"}, "turn-based"),
        ("CartPole-v1", {"callbacks": [SelfPlay()]}, "Leave out `SelfPlay`"),
    ],
)
def test_refusals(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        busy("DQN", run_eagerly=True, learning_starts=99).fit(env, 40, verbose=0, **options)


@pytest.mark.parametrize(
    ("favour", "chances"),
    [("hard", (0.688, 0.269, 0.043)), ("even", (0.281, 0.439, 0.281)), ("none", [1 / 3] * 3)],
)
def test_how_often_each_snapshot_is_drawn(favour, chances):
    pool = SelfPlay(latest=0.25, favour=favour)
    agent = busy("DQN", TIC_TAC_TOE)
    pool.set_model(agent)
    opponents, rng = pool._seated(), np.random.default_rng(0)
    pool.pool = [Snapshot(i, 0.0, [], wins=p) for i, p in enumerate((0.2, 0.5, 0.8))]
    shares = np.bincount([opponents.draw(rng) + 1 for _ in range(4000)]) / 4000
    assert shares == pytest.approx([0.25, *(0.75 * np.array(chances))], abs=0.025)
    for score in (1, 1, 1, 0) * 500:  # three wins in four are 191 points
        opponents.report(1, score)
    assert pool.rating == pytest.approx(191, abs=5)
    assert pool.pool[1].win_rate == pytest.approx(0.75, abs=0.01)


def test_a_snapshot_stays_frozen_and_a_full_pool_stays_spread():
    agent, pool = busy("PPO", TIC_TAC_TOE, learning_rate=0.05), SelfPlay(every=16, size=4)
    untrained = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(agent))
    fit(agent, TIC_TAC_TOE, 192, pool)
    times = [snapshot.steps for snapshot in pool.pool]
    assert (len(times), times[0], times[-1]) == (4, 0, 192) and np.diff(times).min() >= 32

    (env := TIC_TAC_TOE()).reset()
    view = agent.task.read_view(env.last()[0], None)[0] | agent.policy.current_scalars()

    def moves(runner):
        rng = np.random.default_rng(0)
        return [runner(view, rng)["action"].argmax() for _ in range(30)]

    first = moves(untrained.policy.runner("explore", 1))
    assert first == moves(pool._opponents.runners[0]) != moves(agent.policy.runner("explore", 1))
    assert first == moves(pool.agent(0).policy.runner("explore", 1))


def test_a_second_learner_meets_every_snapshot_of_a_pool_with_a_clean_record():
    pool, at_start = SelfPlay(every=40, latest=0.0, favour="none"), []
    look = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: at_start.append((pool.rating, {s.games for s in pool.pool}))
    )
    for seed, steps in enumerate((40, 200)):
        collect("DQN", TIC_TAC_TOE, steps, pool, look, seed=seed)
    assert [snapshot.steps for snapshot in pool.pool] == list(range(0, 281, 40))
    assert all(snapshot.games > 1 for snapshot in pool.pool[:4]) and at_start == [(0, {1})] * 2


class Stop(kerasrl.callbacks.Callback):
    interval = 1

    def on_interval(self, steps):
        if steps > 70:
            raise ConnectionAbortedError


@pytest.mark.parametrize(
    ("name", "settings"), [("DQN", {}), ("PPO", {"recurrent": kerasrl.options.Recurrent(units=4)})]
)
def test_it_resumes_exactly_with_its_pool_and_exports(name, settings, tmp_path):
    def run(*callbacks):
        agent, pool = busy(name, **settings), SelfPlay(every=20)
        history = fit(agent, TIC_TAC_TOE, 120, *callbacks, pool, num_envs=2)
        return agent, [agent.get_weights(), pool.get_state(), history["return"]]

    with pytest.raises(ConnectionAbortedError):
        run(Checkpoint(tmp_path, 60), Stop())
    with pytest.raises(ValueError, match="Give `fit` a `SelfPlay` callback again"):
        fit(busy(name, **settings), TIC_TAC_TOE, 120, Checkpoint(tmp_path), num_envs=2)
    agent, resumed = run(Checkpoint(tmp_path, 60))
    np.testing.assert_equal(resumed, run()[1])
    agent.export(tmp_path / "policy")
    played = [
        kerasrl.evaluate(each, TIC_TAC_TOE, 6).lengths.tolist()
        for each in (agent, tf.saved_model.load(tmp_path / "policy"))
    ]
    assert played[0] == played[1]


def test_a_video_shows_every_move():
    video = kerasrl.watch(busy("DQN", TIC_TAC_TOE), TIC_TAC_TOE, opponent=first_free)
    assert video.returns[0] in (-1, 0, 1) and len(video.data) > 1000


def test_the_judges_know_the_answers():
    uniform, never = np.full(12, 0.5), np.zeros(12)
    equilibrium = np.array([0, 0, 0, 1 / 3, 0, 1, 0, 1 / 3, 1, 0, 1 / 3, 1])
    assert game_envs.kuhn_value(equilibrium, equilibrium) == pytest.approx(-1 / 18)
    found = [game_envs.exploitability([each]) for each in (equilibrium, uniform, never)]
    assert found == pytest.approx([0, 11 / 24, 1])
    assert min(game_envs.losing_lines(first_free)) > 0
    played = kerasrl.evaluate(lambda _: 1, game_envs.Kuhn, 100, opponent=lambda _: 0)
    assert played.mean == 1


def test_auto_tells_games_teams_and_single_agents_apart():
    class OneReward(gym.RewardWrapper):
        reward = staticmethod(sum)

    assert type(kerasrl.auto(TIC_TAC_TOE, 1000)) in (kerasrl.DQN, kerasrl.PPO)
    assert isinstance(kerasrl.auto(game_envs.SharedCue, 1000), kerasrl.multiagent.Team)
    assert type(kerasrl.auto(OneReward(game_envs.SharedCue()), 1000)) is kerasrl.DQN


@pytest.mark.filterwarnings("error:.*no effect")
def test_auto_reads_a_large_board_with_a_convolution():
    agent = kerasrl.auto(connect_four_v3.env, 850_000)
    assert type(agent) is kerasrl.PPO and (128,) in [tuple(w.shape[3:]) for w in agent.weights]
    assert agent.config.num_envs * agent.config.rollout_steps == 2048
    assert kerasrl.auto(TIC_TAC_TOE, 850_000).config.convolutions is None
