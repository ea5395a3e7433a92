"""What an heir needs to act exactly as another agent does: its settings, then its weights."""

import math
from collections.abc import Collection, Mapping

import keras
import numpy as np

from kerasrl.assembly.building import Assembly
from kerasrl.base.types import State
from kerasrl.networks import Actor
from kerasrl.networks.cloning import clone
from kerasrl.options.inheritance import Inheritance, Tether

_OF_THE_POLICY = (
    *("hidden_units", "body", "unit_norm", "activation", "recurrent", "action_masks"),
    *("normalize_observations", "smallest_image", "convolutions", "max_items", "max_edges"),
    *("lossless_observations", "ordered_items"),
)
_FIRST_LOG_STD = math.log(0.2)  # where the source has none, and the bounds are ±1


def take_over(assembly: Assembly, source: keras.Model) -> None:
    heir = assembly.model
    if heir.progress.updates:
        raise ValueError(
            "This agent has already trained, and `warm_start` would overwrite its policy. Use a "
            "new agent."
        )
    changes = _settings_for(heir.config.values(), heir.config.given, source)
    if heir.built:
        heir.task.require_same(source.task)
    with assembly.all_or_nothing():
        assembly.rebuild(heir.config.changed(changes), source.task)
        _copy_policy(source, heir)
    for target in heir.targets:
        target.move(1.0)
    for extension in heir.extensions:
        if isinstance(extension, Tether):
            extension.tie()


def _actor_of(agent: keras.Model, role: str) -> Actor:
    actor = getattr(agent, "actor", None)
    if not isinstance(actor, Actor) or not hasattr(actor.head, "output_bias"):
        raise TypeError(
            f"{type(agent).__name__} cannot be the {role} of a `warm_start`, since its policy is "
            "not a plain actor network. Use `kerasrl.load` to continue with the same class, or "
            "train BC on `kerasrl.collect(agent, env)` and start from that."
        )
    return actor


def _settings_for(heir: Mapping[str, object], given: Collection[str], source: keras.Model) -> State:
    """The changes to the heir's settings, of which a user chose `given`."""
    if "squash" not in heir:
        raise TypeError(
            "This agent cannot take over another agent's actor. Use PPO, SAC, TD3 or one of their "
            "variants."
        )
    theirs, actor = source.config.values(), _actor_of(source, "source")
    changes = {name: theirs[name] for name in _OF_THE_POLICY} | {"squash": actor.squash}
    for name, off in {"typical_actions": None, "items": False, "values_by_option": False}.items():
        changes[name] = theirs.get(name, off)
        if changes[name] and name not in heir:
            raise TypeError(
                f"The source agent uses `{name}`, which this agent does not support. Use PPO."
            )
    changes["encoder"] = None if theirs["encoder"] is None else clone(theirs["encoder"])
    changes["critic_hidden_units"] = heir.get("critic_hidden_units") or heir["hidden_units"]
    # A critic that is slow to reach the env's units misleads the actor, as does a high first α.
    suggested = {"normalize_rewards": True, "initial_ent_coef": 0.02}
    if heir.get("ent_coef") != "auto":
        del suggested["initial_ent_coef"]
    changes |= {name: value for name, value in suggested.items() if name not in given}
    if heir.get("random_steps") is None:
        changes["random_steps"] = 0
    changes["inheritance"] = heir["inheritance"] or Inheritance()
    return {name: value for name, value in changes.items() if name in heir}


def _copy_policy(source: keras.Model, heir: keras.Model) -> None:
    """The actor and the observation statistics. The spread too, where both have one."""
    old, new = _actor_of(source, "source"), _actor_of(heir, "target")
    theirs, ours = (
        [w for w in actor.weights if w is not getattr(actor, "log_std", None)]
        for actor in (old, new)
    )
    if [w.shape for w in theirs[:-2]] != [w.shape for w in ours[:-2]]:
        raise ValueError(
            f"This {type(heir).__name__}'s actor has a different architecture from the "
            f"{type(source).__name__}'s, since one of them shares layers with its critic. Warm "
            "start another algorithm, such as PPO or SAC."
        )
    heir.preprocessor.set_weights(source.preprocessor.get_weights())
    if source.config.recurrent:  # the first option, which may have statistics too
        heir.extensions[0].set_weights(source.extensions[0].get_weights())
    for weight, value in zip(ours[:-2], theirs[:-2], strict=True):
        weight.assign(value)
    kernel, bias = (weight.numpy() for weight in theirs[-2:])
    log_std = old.log_std.numpy() if old.spread == "learned" else _FIRST_LOG_STD
    size, values = new.output_size(new.actions, None, new.by_option), new.actions.continuous_size
    if new.spread != "predicted":
        kernel, bias = kernel[:, :size], bias[:size]
    elif old.spread != "predicted":
        kernel = np.pad(kernel, [(0, 0), (0, values)])
        bias = np.append(bias, np.broadcast_to(log_std, values))
    if new.spread == "learned":
        new.log_std.assign(np.broadcast_to(log_std, values))
    ours[-2].assign(kernel)
    ours[-1].assign(bias)
