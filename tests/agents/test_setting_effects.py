"""Each setting changes a short run, or the agent says that it cannot."""

import functools
import hashlib
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import kerasrl
from kerasrl import heads, multiagent
from kerasrl.callbacks import Callback, Checkpoint, NoiseDecay
from kerasrl.exploration import EpsilonGreedy, Gaussian
from kerasrl.multiagent import parts
from kerasrl.options import RND, Recurrent
from kerasrl.replay import Prioritized
from tests.cases import PUBLIC, observations, takes, toy
from tests.marks import slow_except
from tests.tiny import busy, fit, fit_in_vain, flat
from tests.toys.envs import Sampler
from tests.toys.spaces import box
from tests.toys.teams import Pair

# The classes with a `train_step` of their own. The rest are their presets.
READERS = [name for name, kind in PUBLIC.items() if "train_step" in vars(kind)]
MIXED = spaces.Dict(gear=spaces.Discrete(3), push=box(-1.0, 3.0, (1,)))
# Settings that need another kind of env or run, and the tests that give them one.
ELSEWHERE = {
    "hindsight": "tests/options/test_hindsight.py",
    "action_masks": "tests/agents/test_masks.py",
    "use_state": "tests/multiagent",
    "lossless_observations": "tests/spaces/test_numbers.py",
    "rewards_of": "tests/multiagent/test_sides.py",
    "log_share": "tests/data/test_trusting_logs.py",
    "anneal": "tests/updates/test_annealing.py",
    "bootstrap_truncated": "tests/replay/test_time_limits.py",
    "budget": "tests/training/test_budget.py",
    "budget_minutes": "tests/training/test_minutes.py",
    "subprocesses": "tests/experiments/test_timed_auto.py",
    "overlap": "tests/training/test_overlap.py",
    "items": "tests/spaces/test_items.py",
    "cost_limit": "tests/options/test_cost_limit.py",
    "imitation": "tests/training/test_baseline.py",
    "keep_best": "tests/training/test_keep_best.py",
    "n_step_decay": "tests/replay/test_n_step.py",
    "parts": "tests/multiagent/parts/test_settings.py",
}
OTHER = {
    **dict.fromkeys(["learning_rate", "critic_learning_rate", "clip_range", "goal_range"], 0.02),
    **dict.fromkeys(["weight_decay", "critic_weight_decay", "bc_alpha", "logit_penalty"], 5.0),
    **dict.fromkeys(["max_grad_norm", "clip_range_vf", "target_kl", "target_noise_clip"], 1e-7),
    **dict.fromkeys(["hidden_units", "critic_hidden_units"], (3,)),
    **dict.fromkeys(["n_step", "gradient_steps", "n_critics", "goal_steps", "policy_delay"], 4),
    **dict.fromkeys(["n_epochs", "value_epochs", "auxiliary_epochs", "manager_interval"], 3),
    **dict.fromkeys(["buffer_size", "learning_starts", "rollout_steps"], 3),
    **dict.fromkeys(
        ["seed", "batch_size", "train_freq", "target_update_interval", "policy_iterations"], 2
    ),
    **dict.fromkeys(["max_items", "max_edges", "mixer_units", "candidate_goals"], 2),
    **dict.fromkeys(["manager_batch_size", "manager_buffer_size", "worker_buffer_size"], 2),
    "manager_hidden_units": (3,),
    "random_steps": 2,
    "max_ent_coef": 1e-3,
    "typical_actions": [(0, 1)],
    "td_lambda": 0.1,
    "gap_scale": 3.0,
    "huber_delta": 1e-3,
    "inheritance": kerasrl.options.Inheritance(),
    "mixer": "sum",
    "activation": "selu",
    "body": "residual",
    "num_envs": 2,
    "smallest_image": 9,
    "convolutions": ((2, 2, 1),),
    "embedding_size": 2,
    "encoder": lambda: keras.Sequential([keras.layers.Dense(2, kernel_initializer="ones")]),
    "recurrent": Recurrent(units=2, length=2, burn_in=0),
    "curiosity": RND(hidden_units=(), features=2),
    "exploration": EpsilonGreedy(0.6),
    "head": heads.Quantile(2),
    "critic": "none",
    "log_std_range": (-4.0, -3.0),
    "target_entropy": 9.0,
    "target_entropy_fraction": 1.0,
    "n_quantiles": 5,
    "top_quantiles_to_drop_per_net": 9,
    "goal_dims": (0,),
    "worker_reward": "direction",
    "random_goals": 0.0,
    "groups": {"agent_0": {"activation": "elu"}},
    "members": {"first": ["agent_0"]},
}
# What a setting needs beside it in order to act.
BESIDE = {
    "share_encoder": {"encoder": OTHER["encoder"]},
    "exploration": {"exploration": EpsilonGreedy(0.1)},
    "random_goals": {"random_goals": 1.0},
    "target_noise_clip": {"target_noise": 0.3},
    **{name: {"learning_rate": 0.3} for name in ("clip_range", "target_kl")},
    "double": {"learning_rate": 1.0, "gradient_steps": 8},  # until the two networks disagree
    "cut_traces": {"exploration": EpsilonGreedy(1.0)},
    "recurrent": {"share_encoder": True},
    "unit_norm": {"body": "normalized"},
    "exact_expectation": {"actions": spaces.Discrete(3)},
}
BASE = {"hidden_units": (4,), "learning_starts": 6, "rollout_steps": 6, "batch_size": 4}
BASE |= {"policy_iterations": 1, "goal_steps": 2, "manager_interval": 1, "n_epochs": 2}
BASE |= {"target_entropy_fraction": 0.05}


def outcome(name, actions=MIXED, **settings):
    """A digest of the weights and of exploring after a few updates, and what the agent said."""
    env = toy(name, action_space=actions if takes(name, actions) else None)
    settings = {k: v for k, v in (BASE | settings).items() if k in PUBLIC[name].Config.defaults()}
    if "encoder" in settings:
        settings["encoder"] = settings["encoder"]()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            # Adam's first steps hardly depend on the size of a gradient.
            agent = busy(name, optimizer="sgd", run_eagerly=True, **settings)
            fit(agent, env, 12 if name == "REINFORCE" else 9)
        except ValueError as error:
            return None, str(error)
    explored = []
    if {"exploration", "random_goals"} & settings.keys():
        explored = agent.act(observations(env, 32), agent.initial_state(32), deterministic=False)
    digest = hashlib.sha256(flat([*agent.weights, *tf.nest.flatten(explored)])).hexdigest()
    return digest, " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("name", slow_except(READERS, ["BC", "DQN", "A2C"]))
def test_every_setting_has_an_effect_or_a_message(name):
    plain = functools.cache(lambda beside: outcome(name, **BESIDE.get(beside, {}))[0])
    silent = []
    for setting, default in PUBLIC[name].Config.defaults().items():
        if setting in ELSEWHERE or setting in PUBLIC[name].Config.marked("hidden"):
            continue
        value = (not default) if isinstance(default, bool | Prioritized) else 0.4
        if setting == "squash":  # whichever the algorithm does not do by itself
            value = issubclass(PUBLIC[name].Config, kerasrl.config.OnPolicyConfig)
        changes = BESIDE.get(setting, {}) | {setting: OTHER.get(setting, value)}
        digest, said = outcome(name, **changes)
        if digest is None or digest == plain(setting if setting in BESIDE else None):
            silent += [] if f"`{setting}`" in said and "must be" not in said else [setting]
    assert silent == []


CHOICE, VALUE = spaces.Discrete(3), box(-1.0, 1.0, (1,))
IN_VAIN = [
    ("MaxSQN", CHOICE, {"exploration": Gaussian()}, "exploration"),
    ("SAC", CHOICE, {"exploration": Gaussian()}, "exploration"),
    ("MADDPG", CHOICE, {"exploration": Gaussian(0.5)}, "exploration"),
    ("BC", VALUE, {"tau": 0.5}, "tau"),
    ("SAC", VALUE, {"gumbel_temperature": 2.0}, "gumbel_temperature"),
    ("SAC", CHOICE, {"gumbel_temperature": 2.0}, "gumbel_temperature"),
    ("SAC", CHOICE, {"log_std_range": (-1, 1)}, "log_std_range"),
    ("TQC", VALUE, {"ent_coef": 0.1, "target_entropy": -3}, "target_entropy"),
    ("TD3", CHOICE, {"target_noise": 0.1}, "target_noise"),
    ("DDPG", VALUE, {"target_noise_clip": 0.1}, "target_noise_clip"),
    ("PPO", CHOICE, {"log_std_init": 0}, "log_std_init"),
    ("PPO", VALUE, {"hidden_units": (), "activation": "elu"}, "activation"),
    ("A2C", VALUE, {"critic": "none", "gae_lambda": 0.5}, "gae_lambda"),
    ("A2C", VALUE, {"critic": "shared", "critic_hidden_units": (2,)}, "critic_hidden_units"),
    ("REINFORCE", VALUE, {"baseline": False, "vf_coef": 2}, "vf_coef"),
    ("MADDPG", VALUE, {"parts": [parts.CVaR(rate=0.1)]}, "CVaR.rate"),
    ("MADDPG", CHOICE, {"parts": [parts.Smoothing(scale=0.1)]}, "Smoothing.scale"),
    ("IPPO", CHOICE, {"groups": {"agent": {"log_std_init": 0}}}, "groups['agent'].log_std_init"),
]


def said_on_building(kind, env, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kind(env, **{"hidden_units": (2,)} | settings)
    return [str(each.message).split("`")[1] for each in caught if "no effect" in str(each.message)]


@pytest.mark.parametrize(("name", "actions", "settings", "idle"), IN_VAIN)
def test_a_setting_that_cannot_act_is_named_once(name, actions, settings, idle):
    assert said_on_building(PUBLIC[name], toy(name, action_space=actions), **settings) == [idle]


@pytest.mark.parametrize("name", [*READERS, "TD3", "MATD3", "SoftMADDPG"])
def test_defaults_draw_no_message(name):
    assert said_on_building(PUBLIC[name], toy(name, action_space=CHOICE)) == []


def test_a_saved_agent_opens_without_the_message(tmp_path):
    with pytest.warns(UserWarning, match="`tau`"):
        kerasrl.BC(toy("BC"), tau=0.5, hidden_units=(2,)).save(tmp_path / "agent.keras")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*no effect")
        assert keras.saving.load_model(tmp_path / "agent.keras").config.tau == 0.5


class Hears(Callback):
    def on_episode_end(self, episode, logs):
        pass


@pytest.mark.parametrize(
    ("idle", "call"),
    [
        ("validation_episodes", lambda a: fit(a, toy("DQN"), 1, validation_episodes=3)),
        ("NoiseDecay", lambda a: fit(a, toy("DQN"), 1, NoiseDecay(0.5))),
        ("learning_rate", lambda a: a.compile(keras.optimizers.SGD(0.1))),
        ("expand_nested", lambda a: a.summary(expand_nested=True)),
        ("info_keys", lambda a: fit(a, a.replay.as_dataset(2).take(1), None, info_keys=["x"])),
        ("Hears.on_episode_end", lambda a: fit(a, a.replay.as_dataset(2).take(1), None, Hears())),
    ],
)
def test_an_argument_that_cannot_act_is_named(idle, call):
    agent = busy("DDPG", learning_rate=0.01, run_eagerly=True)
    fit(agent, toy("DQN"), 9)
    with pytest.warns(UserWarning, match=f"`{idle}` has no effect"):
        call(agent)


@pytest.mark.parametrize(("given", "share"), [({}, 1.0), ({"tau": 0.02}, 0.02)])
def test_a_target_interval_alone_is_a_periodic_copy(given, share):
    agent = busy("DQN", toy("DQN"), target_update_interval=3, run_eagerly=True, **given)
    start = flat(agent.q_network)
    fit(agent, toy("DQN"), 10)
    np.testing.assert_array_equal(flat(agent.target_network), start)
    fit(agent, toy("DQN"), 1)
    expected = start + share * (flat(agent.q_network) - start)
    np.testing.assert_allclose(flat(agent.target_network), expected, atol=1e-7)


def test_a_run_whose_interval_had_the_soft_default_still_resumes(tmp_path):
    def run(steps, **given):
        agent = busy("DQN", target_update_interval=3, run_eagerly=True, **given)
        return fit(agent, toy("DQN"), steps, Checkpoint(tmp_path))["steps"]

    run(10, tau=0.02)
    with pytest.raises(ValueError, match="tau was"):
        run(12, tau=0.5)
    assert run(12) == [10, 12]


@pytest.mark.parametrize(
    ("kind", "settings", "deviation"),
    [
        ("SoftMADDPG", {}, 0.2),
        ("SoftMADDPG", {"exploration": Gaussian(0.1)}, 0.1),
        ("MADDPG", {"exploration": None}, 0.0),
    ],
)
def test_a_deterministic_group_in_a_soft_team_explores(kind, settings, deviation):
    env = Pair(lambda: Sampler(box(-1.0, 1.0, (1,)), VALUE))
    groups = {"agent_0": multiagent.MADDPG(hidden_units=(2,))}
    team = getattr(multiagent, kind)(groups=groups, hidden_units=(2,), seed=0, **settings)
    team.compile(run_eagerly=True)
    fit_in_vain(team, env, 2)
    acted = team.act({"agent_0": np.zeros((2000, 1))}, deterministic=False)["agent_0"]
    assert acted.std() == pytest.approx(deviation, abs=0.015)
