"""Real training on tasks whose answers are known, each beside a control that misses them.

`pytest -s` shows the figures.
"""

import math

import keras
import numpy as np
import pytest

from kerasrl import heads
from kerasrl.schedules import Linear
from tests.tiny import bias, busy, fit, linear, near, prepared, set_outputs
from tests.toys.envs import Chain, Drift, Recurring

pytestmark = pytest.mark.optimized_graphs

STATE = Recurring.state[None]
PLACES = np.eye(5, dtype=np.float32)[:4]


def long_running(name, env, **settings):
    """It makes 6,000 updates in 800 steps."""
    long_run = {
        "gamma": 0.9,
        "tau": 0.1,
        "hidden_units": (),
        "batch_size": 64,
        "learning_rate": Linear(0.03, 0.0),
        "learning_starts": 200,
        "train_freq": 50,
        "gradient_steps": 500,
        "normalize_observations": False,
        "normalize_rewards": False,
    }
    return busy(name, env, jit_compile=True, **long_run | settings)


def trained(name, env, **settings):
    agent = long_running(name, env, **settings)
    fit(agent, env, 800)
    return agent


def shown(label, *figures):
    print(label, *(np.round(np.float64(figure), 4) for figure in figures))
    return figures if len(figures) > 1 else figures[0]


def soft_figures(agent):
    """The lower critic's Q of the best action, that action's probability, and α."""
    if agent.soft.exact:
        q = agent.critic(STATE)[:, :, 0]
    else:
        q = agent.critic(STATE, np.float32([[1, 0]]))
    chance = agent.actor.policy(STATE, None).probabilities()[0, 0]
    return float(np.min(q)), float(chance), float(agent.soft.alpha())


def test_max_sqn_backs_up_the_best_action_and_the_entropy():
    """The best Q is (1 + 0.9 H) / 0.1, where H = 0.582 is that of softmax(1, 0)."""
    agent = trained("MaxSQN", Recurring(), ent_coef=1.0)
    q = agent.q_network(STATE)
    assert shown("MaxSQN", q[:, 0].numpy()) == near([[15.24, 14.24]] * 2, 0.02)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MaxSQN", {"ent_coef": 0.0}),
        ("DQN", {}),
        ("DQN", {"head": heads.Quantile(64, 0.01), "noisy": False}),
        ("Rainbow", {"head": heads.Categorical(0.0, 20.0, 21)}),
    ],
)
def test_without_entropy_the_value_is_the_best_policys(name, settings):
    agent = trained(name, Recurring(), **settings)
    if name == "MaxSQN":
        q = agent.q_network(STATE)[0, 0]
    else:
        q = agent.config.head.value(agent.outputs(agent.q_network, STATE, noise=False))[0]
    assert shown(name, q.numpy()) == near([10, 9], 0.05)


@pytest.mark.slow
def test_control_with_returns_that_stay_long():
    """They hold the mistakes of the warm-up for good."""
    agent = trained("DQN", Recurring(), n_step_decay=None)
    assert shown("DQN, three steps", agent.q_values(Recurring.state)[0]) < 9.7


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["SAC", "SACV"])
class TestSoftValues:
    def test_the_soft_value_and_the_softmax_policy(self, name, exact):
        """Q = 1 + 9 log(1 + e), and P = sigmoid(1)."""
        agent = trained(name, Recurring(), ent_coef=1.0, exact_expectation=exact)
        q, chance, _ = shown(f"{name} exact={exact}", *soft_figures(agent))
        assert q == near(12.82, 0.05) and chance == near(0.731, 0.01)

    @pytest.mark.slow
    def test_alpha_settles_where_the_entropy_meets_its_target(self, name, exact):
        """H = ½ log 2 at P = 0.890, and α = 1 / logit P."""
        settings = {"ent_coef": "auto", "initial_ent_coef": 1.0, "target_entropy_fraction": 0.5}
        agent = trained(name, Recurring(), exact_expectation=exact, **settings)
        _, chance, alpha = shown(f"{name} exact={exact} learned", *soft_figures(agent))
        assert alpha == near(0.478, 0.01) and chance == near(0.890, 0.01)

    @pytest.mark.slow
    def test_control_without_entropy(self, name, exact):
        agent = trained(name, Recurring(), ent_coef=0.0, exact_expectation=exact)
        q, chance, _ = shown(f"{name} exact={exact} control", *soft_figures(agent))
        assert q == near(10, 0.05) and chance > 0.99


@pytest.mark.slow
def test_sac_with_a_categorical_head_finds_the_soft_value():
    head = heads.Categorical(0.0, 20.0, 21)
    agent = trained("SAC", Recurring(), ent_coef=1.0, head=head, policy_delay=2)
    q = np.min(agent.mean_q(STATE)[..., 0])
    chance = float(agent.actor.policy(STATE, None).probabilities()[0, 0])
    shown("SAC with a head", q, chance)
    assert q == near(12.82, 0.1) and chance == near(0.731, 0.02)


@pytest.mark.slow
def test_tqc_with_nothing_dropped_finds_the_soft_value():
    sizes = {"n_critics": 2, "n_quantiles": 5, "top_quantiles_to_drop_per_net": 0}
    agent = trained("TQC", Recurring(), ent_coef=1.0, **sizes)
    q = np.mean(agent.critic(STATE, np.float32([[1, 0]])))
    chance = float(agent.actor.policy(STATE, None).probabilities()[0, 0])
    shown("TQC", q, chance)
    assert q == near(12.82, 0.05) and chance == near(0.731, 0.01)


@pytest.mark.parametrize(
    ("name", "actor_rate", "expected"),
    [
        ("TD3", Linear(0.003, 0.0), 0.729),
        pytest.param("DDPG", Linear(0.003, 0.0), 0.729, marks=pytest.mark.slow),
        pytest.param("DDPG", 0.0, 0.729 / 8, marks=pytest.mark.slow, id="control"),
    ],
)
def test_discrete_deterministic_policies_value_the_chain(name, actor_rate, expected):
    """The control's actor stays uniform, so it makes the three later moves one time in eight."""
    rates = {"learning_rate": actor_rate, "critic_learning_rate": Linear(0.003, 0.0)}
    settings = {"hidden_units": (32,), "logit_penalty": 1e-3, "gumbel_temperature": 1.0}
    agent = long_running(name, Chain(), **rates | settings)
    if actor_rate == 0:
        set_outputs(agent.actor, 0, target=agent.target_actor)
    fit(agent, Chain(), 800)
    q = agent.critic(PLACES[:1], np.float32([[0, 1]]))
    assert shown(f"{name} chain", float(np.min(q))) == near(expected, 0.02)


@pytest.mark.parametrize(("baseline", "variance"), [(False, 1.418), (True, 0.0469)])
def test_reinforce_has_the_analytic_gradient_and_a_baseline_lowers_its_variance(baseline, variance):
    """π = (¼, ¾) on a bandit that pays (3, 2), so ∂J/∂logit₀ = π₀ π₁ = 0.1875.

    One episode's estimate is (3 − b) ¾ or −(2 − b) ¼, where the baseline b is 0 or J = 2.25.
    """
    env, rate, logits = Recurring((3.0, 2.0), bandit=True), 1e-5, []
    rates = {"actor": rate} | ({"critic": 0.02} if baseline else {})
    settings = {"baseline": baseline, "batch_size": None, "ent_coef": 0.0, "vf_coef": 1.0}
    agent = linear("REINFORCE", env, rates=rates, run_eagerly=False, **settings)
    set_outputs(agent.actor, [0, math.log(3)])
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: logits.append(bias(agent.actor)[0])
    )
    fit(agent, env, 16 * 1000, watch)
    gradients = np.diff(logits)[200:] / rate  # of 16 episodes each
    mean, spread = shown(f"REINFORCE {baseline=}", gradients.mean(), 16 * gradients.var())
    assert mean == near(0.1875, 3 * math.sqrt(variance / (16 * 800)) + 0.001)
    assert spread == pytest.approx(variance, rel=0.15)  # three standard errors


@pytest.mark.parametrize(
    ("gamma", "expected"),
    [(0.9, [0.729, 0.81, 0.9, 1]), pytest.param(0.0, [0, 0, 0, 1], id="control")],
)
def test_actor_critic_reaches_the_exact_values_with_an_update_a_step(gamma, expected):
    settings = {"gamma": gamma, "rollout_steps": 1, "batch_size": None, "vf_coef": 1.0}
    env = Chain(forced=True)
    agent = linear("ActorCritic", env, rates={"critic": 0.3}, run_eagerly=False, **settings)
    fit(agent, env, 400)
    assert agent.progress.updates == 400
    assert shown(f"ActorCritic {gamma=}", agent.critic(PLACES).numpy()) == near(expected, 1e-3)


def auxiliary_phase(clone_coef):
    """The auxiliary error before and after PPG's first auxiliary phase, and the KL that it cost."""
    sizes = {"hidden_units": (32,), "rollout_steps": 128, "batch_size": 32, "activation": "tanh"}
    epochs = {"n_epochs": 4, "value_epochs": 4, "policy_iterations": 8, "auxiliary_epochs": 6}
    plain = {"gamma": 0.9, "normalize_rewards": True, "ent_coef": 0.0, "max_grad_norm": 0.5}
    agent = busy("PPG", clone_coef=clone_coef, learning_rate=3e-3, **sizes | epochs | plain)
    passes, seen = agent.passes, []

    def look(rows):
        batch = prepared(agent, rows)
        error = 0.5 * np.mean(
            (agent.auxiliary_value(batch.observation) - rows["value_target"]) ** 2
        )
        seen.append((error, agent.actor.policy(batch.observation, None)))

    def watched(rollout):
        for rows, count in passes(rollout):
            is_auxiliary = len(rows["weight"]) > len(rollout["weight"])
            if is_auxiliary:
                look(rows)
            yield rows, count
            if is_auxiliary:
                look(rows)

    agent.passes = watched
    fit(agent, Drift(), 8 * 128)
    (before, recorded), (after, current) = seen
    return shown(f"PPG {clone_coef=}", before, after, np.mean(recorded.kl_divergence(current)))


def test_ppg_learns_the_auxiliary_value_while_the_clone_term_holds_the_policy():
    before, after, kl = auxiliary_phase(1.0)
    assert after < before / 2 and kl < 0.01
    assert auxiliary_phase(0.0)[2] > 10 * kl
