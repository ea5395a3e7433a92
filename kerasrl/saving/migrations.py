"""Brings what an earlier release stored up to today's format. No other file knows of one.

Releases 0.1 and 0.2 wrote format 1. Its weights files hold hardly any settings, and its other files
lack a team's default parts, what `True` stood for, and every setting that was added later.
"""

import json
import sys
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import keras
import numpy as np

from kerasrl.base.settings import Settings
from kerasrl.base.types import State
from kerasrl.saving import identity

VERSION = 2


def _a(kind: str, **config: object) -> State:
    """A settings object as files hold it. The tables below give it its other fields."""
    return {"class_name": kind, "registered_name": f"kerasrl>{kind}", "config": config}


_WIDE = {"hidden_units": (128, 128)}
_WINDOW = {"length": 8, "burn_in": 8}
_ATTENDING = {"units": 32, "heads": 2, "needs": (_a("Neighbours"),)}
_PLAIN = "DeterministicActor", "CentralCritic", "ExpectedReturn", "LogitPenalty"
_PRESETS = {
    "MADDPG": "",
    "IDDPG": "LocalCritic",
    "MATD3": "TwinCritics DelayedActor Smoothing",
    "GroupMADDPG": "NeighbourCritic",
    "M3DDPG": "Minimax",
    "LeaderMADDPG": "FollowLeaders",
    "InferredMADDPG": "InferredPolicies",
    "IntentMADDPG": "Intent",
    "IBMAC": "Channel",
    "GraphMADDPG": "GraphAttention AttentionCritic",
    "SoftMADDPG": "SoftValue",
    "CapacityLimitedMADDPG": "CapacityLimit",
    "RiskAverseMADDPG": "Variance",
    "RecurrentMADDPG": "Recurrence",
    "HistoryMADDPG": "History",
}

# What each setting was where a file of format 1 does not say, by class. Subclasses inherit. A new
# setting is entered here with the value under which agents behave as they did before it.
_FORMAT_1: dict[str, State] = {
    "Config": {"num_envs": None, "hidden_units": (64, 64), "body": "plain", "unit_norm": False}
    | {"activation": "relu", "encoder": None, "normalize_observations": True, "smallest_image": 5}
    | {"convolutions": None, "max_items": 32, "max_edges": None, "normalize_rewards": False}
    | {"ordered_items": False, "recurrent": False, "curiosity": None, "anneal": 0.0},
    "CriticConfig": {"critic_hidden_units": None, "share_encoder": True, "huber_delta": None}
    | {"squash": None, "inheritance": None},
    "OffPolicyConfig": {"random_steps": None, "log_share": 0.5, "n_step_decay": None}
    | {"overlap": False},
    "PolicyGradientConfig": {"activation": "tanh", "normalize_rewards": True},
    "EntropyConfig": {"ent_coef": "auto", "max_ent_coef": None},
    "SoftConfig": _WIDE | {"log_std_range": (-20.0, 2.0)},
    "ExactSoftConfig": {"exact_expectation": True, "exact_in_compounds": False},
    "A2C.Config": {"critic": "separate"},
    "DDPG.Config": _WIDE | {"twin_critics": False},
    "DQN.Config": _WIDE
    | {"dueling": True, "head": _a("Mean"), "noisy": False}
    | {"gap_scale": 1.0},
    "HIRO.Config": {"goal_dims": None, "goal_range": None, "goal_steps": 10, "candidate_goals": 10}
    | {"manager_hidden_units": None, "manager_batch_size": None, "manager_buffer_size": None}
    | {"worker_buffer_size": None, "manager_reward_scale": 1.0, "worker_reward_scale": 1.0},
    "IQL.Config": _WIDE | {"normalize_rewards": True},
    "MaxSQN.Config": _WIDE | {"huber_delta": None},
    "PPG.Config": {"share_encoder": False},
    "PPO.Config": {"typical_actions": None},
    "PQN.Config": _WIDE | {"body": "normalized", "normalize_rewards": True, "cut_traces": False},
    "Rainbow.Config": {"hidden_units": (128,), "head": _a("Categorical"), "noisy": True}
    | {"normalize_rewards": True},
    "REINFORCE.Config": {"baseline": True},
    "SAC.Config": {"policy_delay": 1, "pessimism": 1.0, "head": None, "typical_actions": None},
    "TD3.Config": {"twin_critics": True},
    "TD7.Config": {"hidden_units": (256, 256), "activation": "elu", "embedding_size": 256}
    | {"logit_penalty": 0.0},
    "TQC.Config": {"huber_delta": 1.0, "n_critics": 2, "n_quantiles": 25},
    # Teams
    "TeamConfig": {"gamma": 0.95, "share_parameters": False, "use_state": False}
    | {"groups": None, "members": None},
    "COMA.Config": {"activation": "relu", "advantage_scale": 0.3},
    "IPPO.Config": {"central": False},
    "MAPPO.Config": {"central": True},
    "QMIX.Config": {"gamma": 0.99, "body": "normalized", "normalize_rewards": True}
    | {"use_state": None, "mixer": "monotonic", "mixer_units": 32, "rewards_of": None},
    "VDN.Config": {"mixer": "sum", "use_state": False},
    **{f"{team}.Config": {"preset": tuple(map(_a, of.split()))} for team, of in _PRESETS.items()},
    # Heads and options
    "Mean": {"huber_delta": 1.0},
    "Categorical": {"low": -10.0, "high": 10.0, "atoms": 51},
    "Quantile": {"quantiles": 32},
    "Curiosity": {"hidden_units": (64,), "features": 32, "fade": None, "until_rewarded": False},
    "Hindsight": {"strategy": "future", "goals_per_step": 4.0, "keep_other_reward": False}
    | {"normalize_goals": True, "action_penalty": 0.0, "target_range": None, "teacher_weight": 0.0},
    "Prioritized": {"alpha": 0.6, "beta": _a("Linear", start=0.4, end=1.0, fraction=1.0)}
    | {"epsilon": 1e-6},
    "Recurrent": {"cell": "gru", "units": 64} | _WINDOW,
    # Parts
    "AttentionCritic": _ATTENDING,
    "CapacityLimit": {"weight": 0.1, "rate": 0.01, "deviation": 0.2, "sleep": False}
    | {"sleep_updates": 11, "tolerance": 0.05, "needs": (_a("ExactChoices"),)},
    "Channel": {"weight": 0.05, "units": 32, "deviation": None, "within_group": False},
    "CVaR": {"bound": None, "quantiles": 32},
    "DelayedActor": {"every": 2},
    "ExactChoices": {"most": 32},
    "FollowLeaders": {"rate": 0.2, "rank": None},
    "GraphAttention": _ATTENDING | {"rounds": 2},
    "History": {"steps": 2},
    "InferredPolicies": {"rows": 256, "entropy": 1e-3},
    "Intent": {"steps": 5, "rows": 256},
    "LogitPenalty": {"weight": 1e-3, "choices": 1.0},
    "Minimax": {"rate": 0.1},
    "MixtureActor": {"components": 4},
    "NeighbourCritic": {"needs": (_a("Neighbours"),)},
    "Neighbours": {"count": 2, "distances": None, "position": None, "within_group": False},
    "Recurrence": {"units": 32, "prediction": 0.1} | _WINDOW,
    "Smoothing": {"on": "all", "scale": 0.2, "clip": 0.5},
    "SoftValue": {"alpha": 0.1, "needs": (_a("MixtureActor"),)},
    "Tags": {"size": 8, "spread": 0.5},
    "Variance": {"bound": None, "penalty": 0.1, "rate": 0.005, "damping": 1.0},
}
_FORMAT_1["Config"] |= {"lossless_observations": False, "budget": None, "keep_best": False}
_FORMAT_1["Config"] |= {"bootstrap_truncated": True, "budget_minutes": None, "subprocesses": False}
_FORMAT_1["PPO.Config"] |= {"items": False, "cost_limit": None, "imitation": None}
_FORMAT_1["PPO.Config"] |= {"values_by_option": False}
_FORMAT_1["SAC.Config"] |= {"items": False, "cost_limit": None, "imitation": None}
_FORMAT_1["DQN.Config"] |= {"items": False, "imitation": None}
_FORMAT_1["BC.Config"] = _WIDE | {"items": False}
_FORMAT_1["MADDPG.Config"] |= {"plain": tuple(map(_a, _PLAIN)), "parts": ()}
_FORMAT_1["GraphMADDPG.Config"] |= {"share_parameters": True}
_IN_0_1: dict[str, State] = {
    "CapacityLimit": {"weight": 0.01},
    "FollowLeaders": {"rate": 0.01},
    "Minimax": {"rate": 0.01},
    "SoftValue": {"alpha": 0.01},
    "Variance": {"penalty": 0.01},
}
_SWITCHES = {"recurrent": "Recurrent", "hindsight": "Hindsight", "prioritized": "Prioritized"}

# What `auto` and a table chose in place of those defaults, as far as the weights depend on it.
_SCALED = {"normalize_rewards": True, "smallest_image": 16}
_CHOSEN: dict[tuple[str, str], State] = {
    ("table", "DDPG.Config"): {"hidden_units": (64, 64)},
    **{("auto", f"{name}.Config"): _SCALED for name in ("DQN", "PPO", "PQN", "SAC")},
    ("auto", "MATD3.Config"): {"share_parameters": True, "normalize_rewards": True}
    | {"critic_hidden_units": (128, 128), "parts": (_a("Tags"), _a("LogitPenalty", weight=2e-4))},
    ("board", "PPO.Config"): {"hidden_units": (128,), "convolutions": ((128, 4, 1),)}
    | {"normalize_rewards": False, "smallest_image": 5},
}

# Pickles name a class by its module.
_MOVED = {
    f"kerasrl.multiagent.{name}": f"kerasrl.multiagent.algorithms.{name}"
    for name in ("coma", "maddpg", "mappo", "presets", "qmix")
} | {"kerasrl.envs.tasks": "kerasrl.envs.examples.tasks"}


def agent_config(kind: type[Settings], config: State) -> State:
    """What `Agent.get_config` gave, less its version. `kind` is the agent's `Config`."""
    config = dict(config)
    version = require_readable(config.pop("format_version"), "This saved agent")
    return config if version == VERSION else _settings(kind, config)


def checkpoint(kind: type[Settings], state: State, source: str) -> State:
    if require_readable(state["format_version"], source) == VERSION:
        return state
    described = state["identity"]
    settings = {name: value for name, value in described.items() if not name.startswith("the ")}
    described = {name: value for name, value in described.items() if not _may_widen(name, value)}
    state["replay"].setdefault("goal_ends", np.array([0, np.inf, 0]))  # none seen so far
    state["replay"].setdefault("horizon", np.inf)  # returns were never shortened
    pool = {"SelfPlay": state["pool"]} if "pool" in state else {}
    return state | {
        "settings": _settings(kind, settings),
        "identity": {name: value for name, value in described.items() if name not in settings},
        "progress": {"restarted_at": 0, "milliseconds": 0} | state["progress"],
        "head_start": 0,
        "kept": {},
        "drawn": [],
        "rates_at_start": state.get("rates_at_start", {}),
        "diagnostics": _diagnostics(state["health"]) if "health" in state else {},
        "callbacks": {"StockSupport": state["monitors"]} | pool,
    }


def _diagnostics(health: State) -> State:
    """It had no episode's length but the longest, and no step at which one ended."""
    kept = ("pinned_since", "longest_episode", "early_episodes", "said")
    untrained = [[each, health["longest_episode"]] for each in health["first_returns"]]
    return {name: health[name] for name in kept} | {
        "rewards": {name: health[name] for name in ("lowest", "highest", "any_termination")},
        "untrained": np.reshape(untrained, (-1, 2)),
    }


def _may_widen(name: str, space: object) -> bool:
    """The space that was made for a table, logs or a team's state was always float32."""
    made = {"kind": "Box", "dtype": "float32", "low": -np.inf, "high": np.inf}
    is_made = isinstance(space, dict) and all(space.get(key) == made[key] for key in made)
    return is_made and name != "the env's action"


def frames(stored: np.ndarray, size: int) -> np.ndarray:
    """A replay's images, as bytes of that size. Format 1 held those of float64 as float32."""
    if not len(stored) or len(stored[0]) == size:
        return stored
    return np.array([np.frombuffer(x, np.float32).astype(float).tobytes() for x in stored], object)


class _Actions(Protocol):
    bounded: bool
    discrete_size: int

    @property
    def single_choice(self) -> bool: ...


def chosen_algorithm(entries: Mapping[str, bytes], actions: _Actions) -> str:
    """That of a weights file which came from `auto`. Format 1 does not say, and went by spaces."""
    if "record" in entries:
        return json.loads(entries["record"]).get("algorithm")
    if actions.single_choice:
        return "DQN"
    return "SAC" if actions.bounded and not actions.discrete_size else "PPO"


def weights_record(
    entries: Mapping[str, bytes], config: Settings, origins: Collection[str]
) -> State:
    """What a weights file says of its agent, from its text entries.

    A file of format 1 is taken to come from the same program as the agent that loads it: one with
    the same settings given, and the same `origins` ("auto", "table") of the others.
    """
    if "record" in entries:
        record = json.loads(entries["record"])
        require_readable(record["format_version"], "This weights file")
        return record
    said = json.loads(entries.get("meaning", b"{}"))
    spaces = {name: said.pop(name) for name in list(said) if name.startswith("the ")}
    if "auto" in origins and said.get("activation") == "relu":  # for PPO, that was a board game
        origins = [*origins, "board"]
    chosen: State = {}
    for origin in origins:
        for base in type(config).__mro__:
            chosen |= _CHOSEN.get((origin, base.__qualname__), {})
    said = {name: tuple(v) if isinstance(v, list) else v for name, v in said.items()}
    settings = _left_out(config, chosen) | keras.saving.serialize_keras_object(said)
    return {"algorithm": None, "settings": settings, "spaces": spaces, "task": None}


def compile_config(config: State) -> State:
    return {"own_rates": []} | config


def rates_at_start(store: Mapping[str, np.ndarray]) -> np.ndarray:
    """An optimizer's entry of that name. 0.1 wrote none."""
    return np.asarray(store["rates_at_start"] if "rates_at_start" in store.keys() else ())  # noqa: SIM118


def has_own_statistics(store: Mapping[str, np.ndarray]) -> bool:
    """0.1 saw only one of two observations whose keys join to the same name."""
    return bool(len(store.keys()))


def replay_attributes(pickled: State) -> State:
    return {"steps_between": False, "horizon": pickled["n_step"], "_n_step_decay": None} | pickled


def keep_pickled_modules() -> None:
    """Call it once all of kerasrl is imported."""
    sys.modules.update({old: sys.modules[new] for old, new in _MOVED.items()})


def require_readable(version: int, what: str) -> int:
    if version > VERSION:
        raise ValueError(
            f"{what} has format version {version}, but this kerasrl reads up to {VERSION}. Upgrade "
            "kerasrl to open it."
        )
    return version


def _settings(kind: type[Settings], config: State) -> State:
    return _completed(kind, config, _IN_0_1 if "max_items" not in config else {})


def _completed(kind: type[Settings], config: State, earlier: Mapping[str, State]) -> State:
    """With every setting that format 1 left unsaid, in nested objects too."""
    config = _defaults(kind, earlier) | config
    for name, switched_on in _SWITCHES.items():
        if config.get(name) is True and not _is_users(kind, name):
            config[name] = _a(switched_on)
    config = {name: _within(value, earlier) for name, value in config.items()}
    for _, group in config.get("groups") or () if "members" in config else ():
        own = identity.kind_of(group)  # an algorithm's default gamma stood for the team's
        if own and group["config"]["gamma"] == (own.defaults() | _defaults(own))["gamma"]:
            group["config"]["gamma"] = config["gamma"]
    return config


def _within(value: Any, earlier: Mapping[str, State]) -> Any:
    if isinstance(value, list | tuple):
        return [_within(item, earlier) for item in value]
    if not isinstance(value, dict):
        return value
    if kind := identity.kind_of(value):
        return value | {"config": _completed(kind, value["config"], earlier)}
    return {key: _within(item, earlier) for key, item in value.items()}


def _defaults(kind: type[Settings], earlier: Mapping[str, State] | None = None) -> State:
    found: State = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("kerasrl."):
            found |= _FORMAT_1.get(base.__qualname__, {}) | (earlier or {}).get(base.__name__, {})
    ours = {name: value for name, value in found.items() if not _is_users(kind, name)}
    return keras.saving.serialize_keras_object(ours)


def _is_users(kind: type[Settings], name: str) -> bool:
    """Whether its default comes from a class of the user's, which no release has changed."""
    return not kind.declarer(name).__module__.startswith("kerasrl.")


def _left_out(settings: Settings, chosen: State | None = None) -> State:
    """The values that format 1 had for what these settings leave out, in nested objects too."""
    unsaid = _defaults(type(settings)) | keras.saving.serialize_keras_object(chosen or {})
    found = {name: _within(v, {}) for name, v in unsaid.items() if name not in settings.given}
    for name, value in settings.values().items():
        if name not in found and (nested := _left_out_within(value)):
            found[name] = nested
    return found


def _left_out_within(value: object) -> object:
    if isinstance(value, Settings):
        name = keras.saving.get_registered_name(type(value))
        return _a(type(value).__name__, **_left_out(value)) | {"registered_name": name}
    if isinstance(value, tuple):
        return [_left_out_within(item) for item in value if isinstance(item, Settings)]
    if isinstance(value, dict):
        return {key: nested for key, item in value.items() if (nested := _left_out_within(item))}
    return None
