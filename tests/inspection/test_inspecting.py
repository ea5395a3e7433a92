"""Values and probabilities on raw observations, in the env's units."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from tests.cases import observations, toy
from tests.marks import slow_except
from tests.tiny import STEPS, busy, fit

GAMMA, FIRST, SECOND = 0.5, np.float32([500]), np.float32([510])


class Chain(gym.Env):
    """Two steps, far from the origin. The second action pays 1,000 at first, and 3,000 then."""

    observation_space = spaces.Box(0, 1000, (1,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(10, 20, (1,)) if continuous else spaces.Discrete(2, start=4)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return FIRST, {}

    def step(self, action):
        self.time += 1
        share = (action[0] - 10) / 10 if np.ndim(action) else action - 4
        return SECOND, (1000, 3000)[self.time - 1] * float(share), self.time == 2, False, {}


def trained(name, env, steps=1500, **settings):
    settings = {"gamma": GAMMA, "normalize_rewards": True, "hidden_units": (32,)} | settings
    rate = kerasrl.schedules.Linear(1e-2, 0.0)
    more = {"batch_size": 64, "learning_rate": rate} | ({"n_step": 1} if name != "PPO" else {})
    known = kerasrl.__dict__[name].Config.defaults()
    agent = busy(name, jit_compile=True, **{k: v for k, v in more.items() if k in known} | settings)
    fit(agent, env, steps)
    assert agent.scaled(1.0) < 0.01  # so that networks called directly would be far out
    return agent


@pytest.mark.parametrize("name", slow_except(["DQN", "PQN"], ["DQN"]))
def test_q_learning_gives_the_best_policys_values(name):
    settings = {"td_lambda": 0.0, "n_epochs": 4} if name == "PQN" else {}
    agent = trained(name, Chain(), exploration=kerasrl.exploration.EpsilonGreedy(1.0), **settings)
    q = np.array([[1500, 2500], [0, 3000]])
    assert agent.q_values([FIRST, SECOND]) == pytest.approx(q, abs=60)
    assert agent.value(FIRST) == agent.q_values(FIRST, action=5) == pytest.approx(2500, abs=60)
    with pytest.raises(TypeError, match="has no distribution"):
        agent.action_probabilities(FIRST)


@pytest.mark.parametrize("name", slow_except(["SAC", "SACV", "MaxSQN"], ["SAC"]))
def test_soft_values_include_the_entropy_in_the_envs_units(name):
    agent = trained(name, Chain(), ent_coef=1.0)
    alpha, last = 1 / float(agent.scaled(1.0)), np.array([0, 3000])
    best = np.exp(last / alpha) / np.exp(last / alpha).sum()
    value = (3000 if name == "MaxSQN" else best @ last) - alpha * best @ np.log(best)
    assert value > 3150 and agent.value(SECOND) == pytest.approx(value, abs=60)
    assert agent.q_values(FIRST) == pytest.approx(GAMMA * value + np.array([0, 1000]), abs=60)
    assert agent.action_probabilities(SECOND) == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("name", slow_except(["TD3", "IQL"], []))
def test_a_continuous_action_is_given_in_the_envs_units(name):
    agent = trained(name, Chain(True), exploration=kerasrl.exploration.EpsilonGreedy(1.0))
    assert agent.q_values([SECOND] * 2, action=[[12], [18]]) == pytest.approx([600, 2400], abs=100)
    with pytest.raises(ValueError, match="Say which with `action=`"):
        agent.q_values(FIRST)
    with pytest.raises(ValueError, match="outside its space"):
        agent.q_values(FIRST, action=[0.5])
    with pytest.raises(TypeError, match="deterministic"):
        agent.distribution(FIRST)


def test_an_on_policy_critic_gives_its_own_policys_value():
    agent = trained(
        "PPO", Chain(), 3000, ent_coef=1.0, normalize_advantage=False, n_epochs=4, rollout_steps=128
    )
    p = agent.action_probabilities([FIRST, SECOND])[:, 1]
    expected = [1000 * p[0] + GAMMA * 3000 * p[1], 3000 * p[1]]
    assert p.max() < 0.95 and agent.value([FIRST, SECOND]) == pytest.approx(expected, abs=200)
    with pytest.raises(TypeError, match="no estimate of an action's value"):
        agent.q_values(FIRST)


NESTED = spaces.Dict(
    price=spaces.Box(10, 20, (2,)),
    gear=spaces.Discrete(3, start=-1),
    bits=spaces.MultiDiscrete([2, 4]),
)


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_the_distribution_is_that_of_exploring_in_the_envs_own_actions(name):
    agent = busy(name, env := toy(name, action_space=NESTED))
    seen = observations(env, 1)
    acted = agent.act(np.repeat(seen, 4000, 0), deterministic=False)
    drawn = agent.distribution(seen[0]).sample(4000, seed=(0, 1))
    for key in NESTED:
        ours = drawn[key].numpy()
        for moment in (np.mean, np.std):
            assert moment(ours, 0) == pytest.approx(moment(acted[key], 0), abs=0.15)
    shares = np.bincount(acted["gear"] + 1) / 4000
    assert agent.action_probabilities(seen[0])[6:] == pytest.approx(shares, abs=0.03)
    batch = agent.distribution(observations(env, 3))
    assert batch.log_prob(batch.sample(seed=(0, 1))).shape == (3,)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_a_distribution_keeps_to_the_bounds_and_to_whole_numbers(name, dtype):
    space = spaces.Box(2, 5, (1,), dtype)
    agent = busy(name, env := toy(name, action_space=space))
    policy = agent.distribution(observations(env, 1)[0])
    drawn = policy.sample(20_000, seed=(0, 1)).numpy()
    assert 2 <= drawn.min() < drawn.max() <= 5 and (drawn == drawn.astype(dtype)).all()
    if dtype is np.int64:
        shares = [np.mean(drawn == value) for value in range(2, 6)]
        assert policy.prob([[2.0], [3], [4], [5]]).numpy() == pytest.approx(shares, abs=0.02)
    elif name == "PPO":
        assert float(policy.prob([5.0])) == pytest.approx(np.mean(drawn == 5), abs=0.02)
        moments = np.array([policy.mean()[0], policy.stddev()[0], policy.entropy()])
        expected = [drawn.mean(), drawn.std(), -np.mean(policy.log_prob(drawn))]
        assert moments == pytest.approx(expected, abs=0.03) and policy.prob([5.1]) == 0


def test_masks_and_memory():
    agent = busy("SAC", env := gym.make("Taxi-v4"), recurrent=kerasrl.options.Recurrent(units=4))
    (seen, info), state = env.reset(seed=0), agent.initial_state()
    asked, mask = {"mask": info["action_mask"]}, info["action_mask"] > 0
    assert (np.isfinite(agent.q_values(seen, state, **asked)) == mask).all()
    assert ((agent.action_probabilities(seen, state, **asked) > 0) == mask).all()
    assert agent.value(seen, state, **asked) != agent.value(seen, state + 1, **asked)


@pytest.mark.parametrize("name", ["BC", "HIRO", "MAPPO"])
def test_an_agent_without_a_value_says_so(name):
    agent = busy(name, env := toy(name))
    with pytest.raises(TypeError, match="has no estimate|not available for a multi-agent team"):
        agent.value(observations(env, 2), agent.initial_state(2))


@pytest.mark.parametrize(
    "name", ["DDPG", "TD7", "TQC", "Rainbow", "PPG", "A2C", "ActorCritic", "REINFORCE"]
)
def test_looking_is_repeatable_and_changes_nothing(name):
    agent = busy(name, env := toy(name))
    values = [agent.value(observations(env, 3)) for _ in range(2)]
    assert values[0].shape == (3,) and np.ptp(values[0]) > 0 and (values[0] == values[1]).all()


def test_the_plot_shows_the_action_and_the_value():
    space = spaces.Dict(stock=spaces.Box(0, 9, (2,)), day=spaces.Discrete(3))
    agent, seen = busy("SAC", toy("SAC", space)), {"stock": np.float32([1, 2]), "day": 0}
    *actions, value = kerasrl.plot_policy(agent, seen, ("stock", 1), points=4).axes
    varied = {"stock": np.float32([[1, 0], [1, 3], [1, 6], [1, 9]]), "day": np.zeros(4, int)}
    np.testing.assert_allclose([ax.lines[0].get_ydata() for ax in actions], agent.act(varied).T)
    np.testing.assert_allclose(value.lines[0].get_ydata(), agent.value(varied))
    picture = kerasrl.plot_policy(agent, seen, ("stock", 1), "day", points=4).axes[0]
    assert picture.collections[0].get_array().shape == (3, 4)
    with pytest.raises(ValueError, match="no single dimension 'stock'"):
        kerasrl.plot_policy(agent, seen, "stock")


def test_tensorboards_axis_is_steps(tmp_path):
    callback = kerasrl.callbacks.TensorBoard(tmp_path)
    history = fit(busy("DQN", run_eagerly=True), "CartPole-v1", 60, callback, epochs=3)
    records = tf.data.TFRecordDataset(list(map(str, tmp_path.iterdir())))
    events = [tf.compat.v1.Event.FromString(record.numpy()) for record in records]
    found = {
        e.step: tf.make_ndarray(v.tensor)
        for e in events
        for v in e.summary.value
        if v.tag == "loss"
    }
    assert found == pytest.approx(dict(zip([20, 40, 60], history["loss"], strict=True)))


@pytest.mark.slow
def test_mlflows_own_callback_logs_to_a_local_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    mlflow.set_tracking_uri("sqlite:///runs.db")
    with mlflow.start_run() as run:
        history = fit(busy("DQN"), toy("DQN"), STEPS, mlflow.keras.MlflowCallback(), epochs=2)
    mlflow.flush_async_logging()
    logged = mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")
    assert [each.value for each in logged] == pytest.approx(history["loss"])
