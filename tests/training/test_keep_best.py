"""A fit ends with the best policy that it had, and training goes on from the latest."""

import signal

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from pettingzoo.classic import tictactoe_v3

import kerasrl
from kerasrl.callbacks import Callback, Checkpoint, KeepBest
from kerasrl.exploration import EpsilonGreedy
from kerasrl.training.keeping.play_off import LATEST, PlayOff
from tests.tiny import assert_same_run, fit, flat, output_only, tiny
from tests.toys.envs import At, Counter, Crash, crash, in_form
from tests.toys.games import Game
from tests.toys.spaces import vector
from tests.toys.tensor import Stay

pytestmark = pytest.mark.filterwarnings("ignore::kerasrl.training.diagnostics.TrainingWarning")
GOOD, BAD, SEEN = [0, 9], [9, 0], np.zeros(2, np.float32)


class Pays(Counter):
    """Action 1 pays 1 more, under noise. Episodes have one to `longest` steps."""

    def __init__(self, taken=None, longest=3):
        super().__init__(ending="terminated")
        self.actions, self.longest = [] if taken is None else taken, longest

    def observe(self, episode, t):
        return SEEN

    def reset(self, **options):
        result = super().reset(**options)
        self.length = self.np_random.integers(self.longest // 2 + 1, self.longest + 1)
        return result

    def reward(self, action):
        return float(action + 0.1 * self.np_random.normal())


class From(Callback):
    """Calls `event` with the model at that step, or with the first that is beyond it."""

    def __init__(self, step, event):
        super().__init__()
        self.interval, self.event = step, event

    def on_interval(self, steps):
        if steps < 2 * self.interval:
            self.event(self.model)


def prefers(values, step):
    return From(step, lambda model: output_only(model.q_network, values))


def chooser(**settings):
    small = {"dueling": False, "body": "plain", "train_freq": 20, "gradient_steps": 2, "n_step": 1}
    steady = {"exploration": EpsilonGreedy(0.1), "keep_best": True}
    return tiny(kerasrl.DQN, **small | steady | settings)


def wrecked(agent, env, *callbacks, **options):
    """The best policy at first, and the worst from step 700 on."""
    return fit(agent, env, 1000, prefers(GOOD, 20), prefers(BAD, 700), *callbacks, **options)


def record(agent):
    return agent._assembly.kept.record


def first_weights(agent, env, steps=20):
    """Those that a further fit begins with."""
    seen = []
    fit(
        agent,
        env,
        steps,
        keras.callbacks.LambdaCallback(on_train_begin=lambda _: seen.append(flat(agent))),
    )
    return seen[0]


@pytest.fixture(scope="module")
def whole():
    agent, env = chooser(), Pays()
    wrecked(agent, env)
    assert len(env.actions) == agent.progress.steps == 1000
    return agent


def test_a_learned_policy_outlives_a_late_wreck_and_training_goes_on_from_the_latest(tmp_path):
    settings = {"learning_rate": 0.05, "gradient_steps": 4, "gamma": 0.0}
    agent, plain = chooser(**settings), chooser(**settings, keep_best=False)
    history = fit(agent, Pays(), 1000, prefers([99, 0], 800), validation_data=Pays())
    kept, latest, lines = record(agent), [], []
    watch = From(1000 - kept.steps_spent, lambda model: latest.append(flat(model)))
    fit(plain, Pays(), 1000, prefers([99, 0], 800), watch)
    assert (agent.act(SEEN), plain.act(SEEN)) == (1, 0) and history["val_return"][-1] > 2
    assert kept.step <= 800 and 0 < kept.steps_spent <= 80
    assert 2 < kept.score < 3 and abs(kept.latest_score) < 0.3
    agent.summary(lines.append)
    assert f"those of step {kept.step}. In an evaluation of {kept.steps_spent} steps" in lines[0]

    agent.save(tmp_path / "a.keras")
    agent.save_weights(tmp_path / "a.weights.h5")
    plain.load_weights(tmp_path / "a.weights.h5")
    loaded = kerasrl.load(tmp_path / "a.keras")
    assert record(loaded) == record(plain) == kept and loaded.act(SEEN) == plain.act(SEEN) == 1
    np.testing.assert_array_equal(first_weights(plain, Pays()), latest[0])
    assert record(plain) is None
    # The kept policy outlasts a fit with no room for a play-off, and wins the next one again.
    np.testing.assert_array_equal(first_weights(agent, Pays()), latest[0])
    fit(agent, Pays(), 500, prefers([99, 0], 1040))
    assert record(agent).step == kept.step and record(agent).episodes and agent.act(SEEN) == 1

    agent.train_on_batch(agent.replay.sample(8))
    assert agent.act(SEEN) == 0
    plain.load_weights(tmp_path / "a.weights.h5")
    output_only(plain.q_network, GOOD)
    written = flat(plain)
    np.testing.assert_array_equal(first_weights(plain, Pays()), written)


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_every_step_of_every_copy_counts(mode):
    agent, taken = chooser(run_eagerly=True, train_freq=300, gradient_steps=1), []
    env = in_form(mode, lambda: Pays(taken), 3) if mode else lambda: Pays(taken)
    wrecked(agent, env, num_envs=3)
    assert 1000 <= len(taken) == agent.progress.steps < 1003
    assert record(agent).episodes >= 3 and agent.act(SEEN) == 1


def test_a_policy_that_lasts_far_longer_than_the_latest_is_scored_in_full():
    class Lasts(Pays):
        def step(self, action):
            self.length = 16 if action else 0
            return super().step(action)

    wrecked(agent := chooser(exploration=EpsilonGreedy(0.0)), Lasts())
    assert record(agent).episodes and record(agent).score == pytest.approx(16, abs=0.9)


def test_a_tensor_env_is_played_off_too():
    class Paying(Stay):
        def step(self, state, action, seed):
            return state, tf.cast(action, tf.float32), action >= 0

    wrecked(agent := chooser(), Paying(terminates=True), num_envs=20)
    assert 1000 <= agent.progress.steps < 1020
    assert (record(agent).score, record(agent).latest_score) == (1, 0) and record(agent).episodes


@pytest.mark.parametrize("event", [crash, lambda: signal.raise_signal(signal.SIGINT)])
def test_a_run_that_is_killed_in_its_play_off_resumes_exactly(
    whole, event, tmp_path, default_sigint
):
    """Neither do epochs or validation change it."""
    options, env = {"epochs": 100, "validation_data": Pays, "validation_episodes": 1}, Pays()
    killed, step = chooser(), 1000 - record(whole).steps_spent // 3
    with pytest.raises((Crash, KeyboardInterrupt)):
        wrecked(killed, At(env, step, event), Checkpoint(tmp_path, every=97), **options)
    assert len(env.actions) <= step and killed.act(SEEN) == 1
    for _ in range(2):  # the second finds the run finished
        wrecked(agent := chooser(), Pays(), Checkpoint(tmp_path, every=97), **options)
        assert_same_run(agent, whole)
        assert record(agent) == record(whole)
    acts = []
    watch = From(1001, lambda model: acts.append(model.act(SEEN)))
    fit(agent, Pays(), 1400, Checkpoint(tmp_path), watch)
    assert (acts, agent.act(SEEN), agent.progress.steps) == ([0], 1, 1400)


def test_without_room_or_time_for_a_play_off_the_training_returns_decide():
    wrecked(agent := chooser(), Pays(longest=20))
    assert record(agent).steps_spent == 0 and record(agent).step < 700 and agent.act(SEEN) == 1
    stop, env = From(850, lambda model: setattr(model, "stop_training", True)), Pays()
    wrecked(agent := chooser(), env, stop)
    assert len(env.actions) == 850 and agent.act(SEEN) == 1


def test_restored_weights_are_the_users_choice():
    stopping = keras.callbacks.EarlyStopping("return", 0, 9, mode="min", restore_best_weights=True)
    with pytest.warns(UserWarning, match="`keep_best` has no effect"):
        wrecked(agent := chooser(), Pays(), stopping, epochs=5)
    assert agent.act(SEEN) == 0 and len(agent.replay) == 1000


def test_moving_averages_do_not_overwrite_the_kept_policy():
    agent = chooser(keep_best=False)
    agent.compile(keras.optimizers.SGD(1e-3, use_ema=True, ema_momentum=0.5), jit_compile=False)
    history = wrecked(
        agent, Pays(), KeepBest(), keras.callbacks.SwapEMAWeights(), validation_data=Pays
    )
    assert history["val_return"][-1] > 2 and record(agent).step < 700


def played_off(rng, means, episodes=120):
    """The final of entrants with these mean returns, the latest last, under unit noise."""
    play_off = PlayOff.planned(episodes, episodes, episodes, 1, 1, 0)
    play_off.open(list(range(len(means) - 1)), steps := 0)
    while (steps := steps + play_off.batch) <= episodes:
        mean = np.array(means[play_off.next_turn()[0]], float, ndmin=1)
        play_off.note(rng.normal(mean, 1, (play_off.batch, len(mean))).tolist(), steps)
    return play_off.final()


def test_noise_seldom_replaces_the_latest_and_hardly_flatters_the_score():
    rng = np.random.default_rng(0)
    finals = [played_off(rng, [0] * 7) for _ in range(300)]
    assert np.mean([winner == LATEST for winner, _, _ in finals]) > 0.85
    assert abs(np.mean([scores.mean() for _, scores, _ in finals])) < 0.08  # one has 0.18
    assert np.mean([played_off(rng, [0, 0, 0, 1, 0, 0, 0])[0] == 3 for _ in range(50)]) > 0.8


def test_a_team_does_not_gain_at_the_cost_of_one_side():
    rng = np.random.default_rng(0)
    assert played_off(rng, [(2, 6, -2, 0), (0, 0, 0, 0)])[0] == LATEST  # team, sides, cost
    assert played_off(rng, [(2, 2, 2, 0), (0, 0, 0, 0)])[0] == 0


def test_a_team_keeps_its_best():
    class Both(Game):
        def reward(self, agent, actions):
            return float(sum(actions.values()))

    def all_prefer(values, step):
        return From(step, lambda team: [output_only(e.actor, values) for e in team.learners])

    env = Both(**dict.fromkeys(["left", "right"], (vector(1), spaces.Discrete(2))))
    team = tiny(kerasrl.multiagent.IPPO, keep_best=True, rollout_steps=150, batch_size=150)
    fit(team, env, 400, all_prefer(GOOD, 20), all_prefer(BAD, 300))
    assert (record(team).score, record(team).latest_score) == (2, 0) and record(team).episodes
    assert team.evaluate(env, 1)["return"] == 2 and team.progress.steps == 400


@pytest.mark.parametrize("opponent", [None, "random"])
def test_a_game_is_decided_by_play(opponent):
    """Taking the middle and a line through it beats taking the edges first."""
    strong, weak = [7, 1, 5, 2, 9, 3, 6, 0, 8], [3, 9, 2, 8, 0, 7, 4, 6, 1]
    agent, phases = chooser(train_freq=500), (prefers(strong, 20), prefers(weak, 1500))
    fit(agent, tictactoe_v3.env, 2500, *phases, opponent=opponent)
    kept = record(agent)
    assert kept.step <= 1500 and kept.score > kept.latest_score + 0.5 and kept.episodes
    assert agent.progress.steps == 2500 and bool(kept.curve) == bool(opponent)
