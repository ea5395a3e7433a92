"""Opens a saved agent with other settings."""

import dataclasses
from pathlib import Path
from typing import Any

import keras

from kerasrl.agent import Agent
from kerasrl.assembly import unused
from kerasrl.base.settings import refuse_unknown, warn_unused
from kerasrl.saving import identity
from kerasrl.saving.files import PathLike
from kerasrl.saving.restoring import meaning
from kerasrl.updates.flat_adam import FlatAdam

_OF_THE_SPACES = ("action_masks", "max_items", "max_edges", "groups", "members", "use_state")


def load(path: PathLike, **settings: Any) -> Agent:
    """The agent or team in a `.keras` file, with its weights, optimizers and counters.

    Args:
        path: What `agent.save` wrote.
        **settings: In place of the saved ones, such as `learning_rate=1e-4`. One that changes the
            shape of a weight, or what the weights mean, is refused.
    """
    saved = keras.saving.load_model(path if "://" in str(path) else Path(path).expanduser())
    if not isinstance(saved, Agent):
        raise TypeError(f"{path} holds a Keras model that is not a kerasrl agent.")
    refuse_unknown(settings, saved.Config.defaults(), type(saved).__name__, "setting")
    if not settings:
        return saved
    saved.require_built()
    config = dataclasses.replace(saved.config, **settings)
    changed = [name for name in settings if getattr(config, name) != getattr(saved.config, name)]
    agent = type(saved)(name=saved.name, **config.values())
    agent.dtype_policy = saved.dtype_policy
    agent.compile(**_compilation(saved, changed))
    agent.build_from_config(saved.get_build_config() or {})
    _require_fitting(saved, agent, changed)
    for ours, theirs in zip(agent.variables, saved.variables, strict=True):
        ours.assign(theirs)
    _copy_moments(saved, agent)
    seed = agent.config.seed if "seed" in changed else None
    vars(agent.progress).update(vars(saved.progress), **{} if seed is None else {"seed": seed})
    for name, why in [*agent._chosen_in_vain(), *unused.idle_on(agent.task, agent.config)]:
        if name.split(".")[0] in changed:
            warn_unused(name, why)
    return agent


def _compilation(saved: Agent, changed: list[str]) -> dict[str, Any]:
    """A role keeps its optimizer. With another rate or decay, it keeps the kind."""
    config, optimizers = saved.get_compile_config(), saved.optimizer
    roles = keras.saving.deserialize_keras_object(config["roles"])
    is_new = any(name.endswith(("learning_rate", "weight_decay")) for name in changed)
    for role in (role for role in roles if is_new or role in optimizers.scheduled):
        kind = type(getattr(roles[role], "inner_optimizer", roles[role]))
        roles[role] = None if kind in (FlatAdam, keras.optimizers.Adam) else kind.__name__
    return {"optimizer": roles} | {key: config[key] for key in ("jit_compile", "run_eagerly")}


def _require_fitting(saved: Agent, agent: Agent, changed: list[str]) -> None:
    before, after = ([tuple(v.shape) for v in each.variables] for each in (saved, agent))
    meanings = (meaning(each.task, each.config) for each in (saved, agent))
    if (
        before != after
        or identity.differences(*meanings)
        or set(changed) & {*_OF_THE_SPACES, "encoder"}
    ):
        raise ValueError(
            f"With {', '.join(f'`{name}`' for name in changed)} as given, the saved weights would "
            "have another shape or meaning. Leave out what changes the networks or their inputs, "
            "or make a new agent and use `warm_start`."
        )


def _copy_moments(saved: Agent, agent: Agent) -> None:
    for role in agent.optimizer.names:
        ours, theirs = (
            [v for v in each.optimizer[role].variables if v.name != "learning_rate"]
            for each in (agent, saved)
        )
        if [v.shape for v in ours] == [v.shape for v in theirs]:
            for variable, value in zip(ours, theirs, strict=True):
                variable.assign(value)
