"""Weights and settings that come from different places: a file's weights, or a user's changes."""

import dataclasses
import warnings
from collections.abc import Callable

import keras

from kerasrl.assembly.building import Assembly, changes
from kerasrl.base.progress import Progress
from kerasrl.base.settings import Settings, refuse_unknown
from kerasrl.base.types import State
from kerasrl.config import Config
from kerasrl.policies.policy import groups_of
from kerasrl.saving import files, identity, migrations, restoring, stored_settings, weights
from kerasrl.schedules import Rest, Schedule, value_at
from kerasrl.spaces import tree
from kerasrl.updates.optimizers import Role

_OF_THE_SPACES = ("groups", "members", "use_state")


def record(model: keras.Model) -> State:
    """What a weights file says of its agent."""
    return {
        "format_version": migrations.VERSION,
        "algorithm": type(model).__name__,
        "settings": stored_settings.of_weights(model.config),
        "task": model.task.to_text(),
        "spaces": {
            "the action space and its bounds": tree.to_json(model.task.action_space),
            "the observation's parts": list(model.task.view_columns),
        },
    }


def load_weights(assembly: Assembly, path: files.PathLike, load: Callable[[], None]) -> None:
    """Builds anew first, if the file's weights need other values of settings that were left out."""
    model, texts = assembly.model, weights.texts_in(path)
    with assembly.all_or_nothing():
        if "auto" in assembly.origins and model.train_function is None and not model.task.agents:
            assembly.become(migrations.chosen_algorithm(texts, model.task.actions))
        before = config = model.config
        saved = migrations.weights_record(texts, before, assembly.origins)
        if saved["algorithm"] in (None, type(model).__name__):
            config = stored_settings.taken(before, saved["settings"], only_weights=True)
        if config != before:
            if model.train_function is not None:
                raise RuntimeError(
                    f"{path} needs {changes(before, config)}, and the networks cannot change "
                    "during `fit`. Call `load_weights` on it before `fit`, or give those settings."
                )
            rates = model.optimizer.plain_rates()
            assembly.rebuild(config, model.task_under(config, saved["task"]))
            for role in rates.keys() & model.optimizer.plain_rates().keys():
                model.optimizer[role].learning_rate = rates[role]
        restoring.load_weights(model, model.progress, load)
    assembly.forget_old_policy()
    if config != before:
        print(f"From {path}, the agent takes {changes(before, config)}.")


def warn_of_other_meaning(assembly: Assembly, store: weights.Store) -> None:
    model = assembly.model
    saved = migrations.weights_record(weights.texts(store), model.config, assembly.origins)
    ours = record(model)
    differences = identity.differences(saved["spaces"], ours["spaces"])
    differences |= _other_meanings(model, saved["settings"], ours["settings"])
    if differences:
        listed = "; ".join(differences.values())
        warnings.warn(f"These weights will not act as they did when saved: {listed}.", stacklevel=1)


def change_settings(assembly: Assembly, settings: State) -> None:
    """For an agent that was just loaded. Its weights, optimizers and counters stay."""
    model = assembly.model
    refuse_unknown(settings, model.Config.defaults(), type(model).__name__, "setting")
    before, saved = model.config, stored_settings.of_weights(model.config)
    config = stored_settings.taken(before.changed(settings), saved, only_weights=True)
    newly = {k: v for k, v in config.implied().items() if (k, v) not in before.implied().items()}
    config = config.changed({k: v for k, v in newly.items() if k not in settings})
    changed = [name for name in settings if getattr(config, name) != getattr(before, name)]
    config = _with_new_schedules(config, changed, model.progress)
    refusal = ValueError(
        f"With {', '.join(f'`{name}`' for name in changed)} as given, the saved weights would have "
        "another shape or meaning. Leave out what changes the networks or their inputs, or make a "
        "new agent and use `warm_start`."
    )
    now = stored_settings.of_weights(config)
    if {*_OF_THE_SPACES, "encoder"} & set(changed) or _other_meanings(model, saved, now):
        raise refusal
    tasks = [model.task, *(group.task for group in groups_of(model.task))]
    if "action_masks" in changed and (config.action_masks or any(t.mask_source for t in tasks)):
        raise refusal  # only an agent that never saw a mask can be told to ignore them
    values, optimizers, roles = (
        [v.numpy() for v in model.variables],
        model.optimizer,
        assembly.tools.roles,
    )
    assembly.rebuild(config, model.task.with_limits(config.limits))
    if [tuple(v.shape) for v in model.variables] != [value.shape for value in values]:
        raise refusal
    for variable, value in zip(model.variables, values, strict=True):
        variable.assign(value)
    _keep_optimizers(assembly, optimizers, roles, settings)
    if "seed" in changed and config.seed is not None:
        model.progress.seed = config.seed
    assembly.warn_of_unused(changed)


def _with_new_schedules(config: Config, changed: list[str], progress: Progress) -> Config:
    """A new schedule runs over the steps to come, and so does what is left of the others.

    One of a learning rate begins again, since it may have ended at zero.
    """
    values, done = config.values(), progress.fraction
    if all(_rest(values[name], done) == values[name] for name in changed):
        return config
    progress.restarted_at = progress.steps
    others = (name for name in values if name not in changed and "learning_rate" not in name)
    return config.changed({name: _rest(values[name], done) for name in others})


def _rest(value: object, done: float) -> object:
    if isinstance(value, Schedule):
        return Rest(value, done)
    if isinstance(value, Settings):
        return value.changed({name: _rest(own, done) for name, own in value.values().items()})
    if isinstance(value, dict):
        return {key: _rest(own, done) for key, own in value.items()}
    return tuple(_rest(item, done) for item in value) if isinstance(value, tuple) else value


def _other_meanings(model: keras.Model, saved: State, ours: State) -> dict[str, str]:
    before, now = (stored_settings.meanings(model.Config, each) for each in (saved, ours))
    return identity.differences({name: before[name] for name in before if name in now}, now)


def _keep_optimizers(
    assembly: Assembly, old: keras.optimizers.Optimizer, roles: dict[str, Role], settings: State
) -> None:
    """Each role keeps its optimizer and that one's state. Only a new rate or decay replaces one."""
    made, scheduled, own = {}, set(old.scheduled), set(old.own_rates)
    for name in old.names:
        role, inner = assembly.tools.roles[name], getattr(old[name], "inner_optimizer", old[name])
        config = inner.get_config()
        for key in ("learning_rate", "weight_decay"):
            value = getattr(role, key)
            asked = [given for setting, given in settings.items() if setting.endswith(key)]
            if value != getattr(roles[name], key) or value in asked:
                config[key] = keras.saving.serialize_keras_object(value_at(value, 0.0))
                if key == "learning_rate":
                    own.discard(name)
                    scheduled = scheduled - {name} | (
                        {name} if isinstance(value, Schedule) else set()
                    )
        made[name] = type(inner).from_config(config)
    asked_for = dataclasses.replace(
        assembly.compilation,
        optimizer=made,
        scheduled=(*sorted(scheduled),),
        own_rates=(*sorted(own),),
    )
    assembly.compile(asked_for)
    for name in old.names:
        ours, theirs = (
            [v for v in each[name].variables if v.name != "learning_rate"]
            for each in (assembly.model.optimizer, old)
        )
        for variable, value in zip(ours, theirs, strict=True):
            variable.assign(value)
