"""Finds today's public names and their arguments."""

import inspect
import pkgutil

import kerasrl
from kerasrl import networks
from kerasrl.multiagent import Team, parts
from kerasrl.multiagent.site import Site
from kerasrl.multiagent.team import GroupLearner
from kerasrl.spaces.actions import Actions
from kerasrl_cli import reading
from kerasrl_cli.__main__ import parser

METHODS = {
    kerasrl.Agent: "fit evaluate act initial_state predict compile summary save save_weights export"
    " train_on_batch build_networks choose_action train_step annotate refusal add_role minimize"
    " fill_replay record next_seed scheduled every when load_weights warm_start value q_values"
    " action_probabilities distribution q_of value_of distribution_of store_plan observe player",
    Team: "export set_policy",
    kerasrl.Batch: "td_target target_atoms",
    kerasrl.callbacks.Callback: "on_update_end on_progress on_episode_end on_interval on_interrupt",
    kerasrl.exploration.Noise: "offset",
    kerasrl.heads.Head: "value loss",
    kerasrl.options.Hindsight: "reward terminated relabel_observation",
    kerasrl.presets.Preset: "agent",
    kerasrl.replay.Replay: "sample as_dataset",
    kerasrl.replay.Rollout: "as_dataset",
    Actions: "best_choices split join",
    networks.ActionDistribution: "mode choose sample sample_with_log_prob log_prob entropy"
    " kl_divergence probabilities",
    networks.Actor: "policy distribution",
    networks.Builder: "actor stochastic_actor critic mlp",
    parts.Part: "refusal make_actor make_critic make_layer actor_stage critic_stage note state_size"
    " remember window latest delay target_actions assume own_actions actor_penalty target_penalty"
    " update",
    parts.ExpectedReturn: "outputs q ahead target critic_loss actor_value",
    parts.Stage: "read",
    Site: "layer role state note",
    GroupLearner: "weight",
}
# Users are handed these, and never make them.
HANDED_OUT = (
    *(kerasrl.Batch, kerasrl.replay.Replay, kerasrl.replay.Rollout),
    *(networks.ActionDistribution, networks.Actor, networks.Builder, networks.Network),
)


def exported(module=kerasrl, prefix="kerasrl"):
    """Everything in an `__all__`, modules too, by dotted path."""
    found = {}
    for name in module.__all__:
        value = found[f"{prefix}.{name}"] = getattr(module, name)
        if inspect.ismodule(value):
            found |= exported(value, f"{prefix}.{name}")
    return found


def methods():
    return [(kind, name) for kind, names in METHODS.items() for name in names.split()]


def find(name):
    """What a pinned name stands for today: "kerasrl.ops.gae", or a method such as "Site.layer"."""
    owner, _, last = name.partition(".")
    classes = {kind.__name__: kind for kind in METHODS}
    return getattr(classes[owner], last) if owner in classes else pkgutil.resolve_name(name)


def meaning_of(line):
    options = parser().parse_args(line.split())
    found = vars(options).copy()
    # These two get their defaults after parsing, so that a command can tell if they were given.
    if found.get("seed", 0) is None:
        found["seed"] = reading.settings(options)["seed"]
    if found.get("episodes", 0) is None:
        found["episodes"] = options.default_episodes
    return {name: value for name, value in found.items() if name != "default_episodes"}


def is_called(value):
    is_made = inspect.isclass(value) and not issubclass(value, (Exception, *HANDED_OUT))
    return inspect.isfunction(value) or is_made
