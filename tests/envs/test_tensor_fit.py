"""A fit on a tensor env. What stays on the device is compared with the same work on the host."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrl
from kerasrl import envs
from kerasrl.callbacks import Callback, Checkpoint
from kerasrl.exploration import HeldSampling
from kerasrl.options import RND
from kerasrl.schedules import Linear
from kerasrl.training import trainer
from kerasrl.updates import programs
from tests.tiny import Episodes
from tests.toys.tensor import Counter, Doors, Drift, NoisyCounter, Stay

SMALL = {"seed": 0, "hidden_units": (8,), "batch_size": 8}
REPLAY = SMALL | {"learning_starts": 12, "train_freq": 6, "gradient_steps": 2}
ROLLOUT = SMALL | {"rollout_steps": 5, "n_epochs": 2}
FALLING_BACK = "falls back"


def fit(agent, env, steps, copies=3, plain=False, **options):
    if plain:
        agent.compile(jit_compile=False)  # which spares the seconds of compiling
    return agent.fit(env, steps, num_envs=copies, verbose=0, **{"epochs": 2} | options).history


def stored(agent):
    store = agent.replay
    slots = store.latest(len(store))
    return {name: store.read(name, slots) for name in store.columns} | {
        "links": store.successor[slots]
    }


def assert_alike(first, second, tolerance=0.0):
    for ours, theirs in zip(*map(tf.nest.flatten, (first, second)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def figures(history):
    return {name: values for name, values in history.items() if name != "steps_per_second"}


def test_the_rows_and_episodes_are_those_of_the_ordinary_env():
    found = []
    for env in Counter(), lambda: Counter().as_gymnasium():
        # A greedy policy from the first step on draws nothing, and its weights still move.
        settings = {"learning_starts": 0, "exploration": None, "learning_rate": 0.05}
        settings["train_freq"] = 18
        agent, episodes = kerasrl.DQN(**REPLAY | settings, normalize_rewards=True), Episodes()
        history = fit(agent, env, 120, callbacks=[episodes])
        found.append((episodes.seen, [stored(agent), agent.get_weights(), figures(history)]))
    (episodes, results), (wanted_episodes, wanted) = found
    assert episodes == wanted_episodes
    assert_alike(results, wanted, 1e-3)
    assert results[0]["terminated"].any() and results[0]["truncated"].any()


AGENTS = {
    "a replay that wraps": lambda: kerasrl.DQN(**REPLAY, buffer_size=20, normalize_rewards=True),
    "priorities": lambda: kerasrl.Rainbow(**REPLAY),
    "steps in between": lambda: kerasrl.SAC(
        **REPLAY, n_step=3, normalize_rewards=True, exploration=HeldSampling()
    ),
    "TD3": lambda: kerasrl.TD3(**REPLAY | {"train_freq": 1, "gradient_steps": 1}),
    "PPO": lambda: kerasrl.PPO(**ROLLOUT | {"batch_size": None}, learning_rate=Linear(0.01, 0)),
    "PQN": lambda: kerasrl.PQN(**ROLLOUT | {"batch_size": None}),
    "no annotation": lambda: kerasrl.ActorCritic(seed=0, hidden_units=(8,), discount_gradient=True),
}


@pytest.mark.parametrize("case", AGENTS)
@pytest.mark.filterwarnings(f"ignore:.*{FALLING_BACK}")
def test_storing_and_learning_on_the_device_give_what_the_host_gives(case, monkeypatch):
    env, found = Drift() if case in ("steps in between", "TD3", "PPO") else NoisyCounter(), []
    for reason in None, "this test":
        monkeypatch.setattr(trainer, "needs_host", lambda *_, reason=reason: reason)
        agent = AGENTS[case]()
        histories = [figures(fit(agent, env, 48, plain=True)), figures(fit(agent, env, 33))]
        found.append([histories, stored(agent), agent.get_weights(), agent.progress.to_arrays()])
    assert agent.progress.updates > 4
    assert_alike(*found, 2e-4)


def test_minibatches_take_each_row_of_a_rollout_once_an_epoch():
    class Summing(kerasrl.PPO):
        def train_step(self, batch):
            rows = tf.sign(batch.weight)
            return super().train_step(batch) | {"times": tf.reduce_sum(batch["time"] * rows)}

    class Endless(Counter):
        max_episode_steps = None

        def step(self, *given):
            return *super().step(*given)[:2], tf.zeros(3, tf.bool)

    history = fit(Summing(**ROLLOUT), Endless(), 15, plain=True, epochs=1)
    assert history["times"] == [3 * sum(range(5)) / 2]  # two minibatches share the rollout


@pytest.mark.parametrize(("terminates", "value"), [(False, 2.0), (True, 1.0)])
def test_values_look_past_a_time_limit_but_not_past_a_termination(terminates, value):
    settings = {"gamma": 0.5, "tau": 0.5, "learning_rate": Linear(0.05, 0), "gradient_steps": 6}
    settings["normalize_rewards"] = False  # `q_mean` is in the units that it trains in
    history = fit(kerasrl.DQN(**REPLAY | settings), Stay(terminates), 600, epochs=6)
    assert history["q_mean"][-1] == pytest.approx(value, abs=0.02)


def test_a_cycle_is_one_call_and_no_row_leaves_the_device(monkeypatch):
    calls, call = [], kerasrl.updates.programs.Program.__call__
    monkeypatch.setattr(
        kerasrl.updates.programs.Program, "__call__", lambda *x: calls.append("call") or call(*x)
    )
    add = kerasrl.replay.Replay.add
    monkeypatch.setattr(kerasrl.replay.Replay, "add", lambda *x: calls.append("add") or add(*x))
    counting = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: calls.append("cycle")
    )
    fit(kerasrl.DQN(**REPLAY, prioritized=True), Counter(), 60, plain=True, callbacks=[counting])
    assert calls == ["call", "cycle"] * 10 + ["add"]


def test_a_second_fit_traces_a_changed_env_but_not_the_update(monkeypatch):
    class Paying(Counter):
        pay = 1.0

        def step(self, state, action, seed):
            state, reward, terminated = super().step(state, action, seed)
            return state, tf.fill(reward.shape, self.pay), terminated

    class Counting(kerasrl.DQN):
        def train_step(self, batch):
            traces.append(batch)
            return super().train_step(batch)

    monkeypatch.setattr(programs, "_recent", [])
    traces, env, agent = (
        [],
        Paying(),
        Counting(**REPLAY | {"learning_starts": 0, "random_steps": 0}),
    )
    fit(agent, env, 30)
    first, before = len(traces), agent.get_weights()
    fit(agent, env, 30)
    assert len(programs._recent) == 1
    env.pay = 3.0
    fit(agent, env, 30)
    assert len(traces) == first and stored(agent)["reward"].tolist() == [1] * 60 + [3] * 30
    assert any((old != new).any() for old, new in zip(before, agent.get_weights(), strict=True))


def test_a_callback_that_reads_the_replay_sees_every_row_and_changes_nothing():
    class Reading(Callback):
        interval = 9

        def on_interval(self, steps):
            rows = stored(self.model)
            assert len(rows["reward"]) == min(steps, 20) and rows["reward"].all()

    found = []
    for callbacks in [], [Reading()]:
        agent = kerasrl.DQN(**REPLAY, buffer_size=20)
        fit(agent, NoisyCounter(), 72, plain=True, callbacks=callbacks)
        found.append([agent.get_weights(), stored(agent)])
    assert_alike(*found)


@pytest.mark.parametrize("case", ["priorities", "steps in between", "PPO"])
def test_a_run_resumes_bit_for_bit(case, tmp_path):
    class Killed(Callback):
        interval = 60

        def on_interval(self, steps):
            raise InterruptedError

    env = NoisyCounter() if case == "priorities" else Drift()
    whole, resumed = AGENTS[case](), AGENTS[case]()
    wanted = fit(whole, env, 90)
    with pytest.raises(InterruptedError):
        fit(AGENTS[case](), env, 90, callbacks=[Killed(), Checkpoint(tmp_path, every=51)])
    history = fit(resumed, env, 90, callbacks=[Checkpoint(tmp_path, every=51)])
    assert_alike(
        [resumed.get_weights(), stored(resumed), history["return"]],
        [whole.get_weights(), stored(whole), wanted["return"]],
    )


def test_a_run_moves_between_a_tensor_env_and_its_ordinary_form(tmp_path):
    for steps, env in (30, Counter()), (60, lambda: Counter().as_gymnasium()), (90, Counter()):
        agent = kerasrl.DQN(**REPLAY)
        fit(agent, env, steps, plain=True, callbacks=[Checkpoint(tmp_path)])
    rows = stored(agent)
    linked = rows["links"] >= 0
    assert len(linked) == 90
    assert_alike(rows["next_observation"][linked], rows["observation"][rows["links"][linked]])


@pytest.mark.parametrize("kind", [kerasrl.DQN, kerasrl.PPO])
def test_a_masked_action_is_never_taken_and_the_best_legal_one_is_learned(kind, tmp_path):
    settings = {"rollout_steps": 4} if kind is kerasrl.PPO else {"learning_starts": 64}
    agent, episodes = kind(seed=0, hidden_units=(32,), learning_rate=0.01, **settings), Episodes()
    fit(agent, Doors(), 1280, 32, callbacks=[episodes], validation_data=Doors())
    assert {logs["return"] for logs in episodes.seen} == {0, 1}
    agent.export(tmp_path / "policy")
    assert kerasrl.evaluate(tmp_path / "policy", Doors(), 20).mean == 1


HOSTED = {
    "`recurrent`": lambda: kerasrl.PPO(**ROLLOUT, recurrent=True),
    "`curiosity`": lambda: kerasrl.DQN(**REPLAY, curiosity=RND()),
    "REINFORCE's": lambda: kerasrl.REINFORCE(**ROLLOUT),
    "PPG's": lambda: kerasrl.PPG(**ROLLOUT),
    "`buffer_size`": lambda: kerasrl.DQN(**REPLAY, buffer_size=5),
}


@pytest.mark.parametrize("reason", HOSTED)
def test_what_needs_the_host_falls_back_and_says_so_once(reason):
    agent = HOSTED[reason]()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        history = fit(agent, Counter(), 60, plain=True)
    (message,) = [str(each.message) for each in said if FALLING_BACK in str(each.message)]
    assert reason in message and np.isfinite(history["loss"][-1]) and agent.progress.steps == 60


def test_an_env_that_xla_cannot_compile_runs_as_a_plain_graph():
    class Outside(Counter):
        def step(self, state, action, seed):
            state, reward, terminated = super().step(state, action, seed)
            return state, tf.numpy_function(np.ones_like, [reward], tf.float32), terminated

    with pytest.warns(UserWarning, match="XLA cannot compile"):
        history = fit(kerasrl.A2C(seed=0, rollout_steps=5), Outside(), 60)
    assert history["return"] == history["episode_length"]


class Breaking(Counter):
    """Its fifth step goes wrong in copy 1."""

    max_episode_steps = None

    def step(self, state, action, seed):
        state, reward, _ = super().step(state, action, seed)
        is_bad = (state["time"] == 5) & (tf.range(len(reward)) == 1)
        return state, tf.where(is_bad, np.inf, reward), tf.zeros_like(is_bad)


@pytest.mark.parametrize("case", ["priorities", "PPO", "`curiosity`"])
@pytest.mark.filterwarnings(f"ignore:.*{FALLING_BACK}")
def test_a_step_that_is_not_finite_is_refused_and_those_before_it_are_kept(case):
    agent = (AGENTS | HOSTED)[case]()
    with pytest.raises(ValueError, match="env 1 returned NaN or infinity in `reward` at step 14"):
        fit(agent, Breaking(), 60, plain=True)
    assert agent.progress.steps == len(agent.replay) == 12 and agent.is_finite()
    assert np.isfinite(stored(agent)["reward"]).all()
    assert np.isfinite(fit(agent, Counter(), 60)["loss"][-1])


@pytest.mark.parametrize(
    ("shown", "message"),
    [({"shut": 4}, "outside its space"), ({"action_mask": [0] * 4}, "allows no action")],
)
def test_an_observation_that_cannot_be_acted_on_is_refused(shown, message):
    class Wrong(Doors):
        def observe(self, state):
            return super().observe(state) | {k: [v] * len(state) for k, v in shown.items()}

    with pytest.raises(ValueError, match=message):
        fit(kerasrl.A2C(), Wrong(), 60, plain=True)


def test_a_diverged_policy_stops_the_fit():
    agent = kerasrl.PPO(Drift(), **ROLLOUT)
    agent.actor.log_std.assign([np.nan, 0])
    with pytest.raises(FloatingPointError, match="at step 1"):
        fit(agent, Drift(), 60, plain=True)
    assert np.isnan(fit(agent, Drift(), 60, callbacks=[keras.callbacks.TerminateOnNaN()])["loss"])


def test_a_run_with_no_reward_says_so():
    class Barren(Counter):
        def step(self, *given):
            state, reward, terminated = super().step(*given)
            return state, 0 * reward, terminated

    with pytest.warns(kerasrl.TrainingWarning, match="No reward other than"):
        fit(kerasrl.A2C(seed=0, rollout_steps=5), Barren(), 1280, 64, plain=True)


def test_ppo_learns_the_tensor_cartpole_and_plays_gymnasiums():
    agent = kerasrl.PPO(seed=0, rollout_steps=32, batch_size=256, learning_rate=Linear(1e-3, 0))
    assert agent.evaluate("CartPole-v1", 5)["return"] < 200
    fit(agent, envs.TensorCartPole(), 100_000, 64)
    assert agent.evaluate("CartPole-v1", 5)["return"] >= 475
