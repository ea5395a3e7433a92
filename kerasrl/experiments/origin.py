"""What a training starts from, apart from its env."""

import hashlib
import inspect
import json
import warnings
from typing import NamedTuple

import keras
import numpy as np

from kerasrl.agent import Agent
from kerasrl.saving import identity

_KNOWN = ("kerasrl", "keras")
_HOOKS = [name for name, value in vars(Agent).items() if inspect.isfunction(value)]


class Origin(NamedTuple):
    digest: str  # of the class, settings, optimizer, weights and replay
    unknown: str | None = None  # code that also runs in training, of which nothing can be checked


def origin_of(agent: Agent) -> Origin:
    """Of an agent as its factory made it. Building it then adds nothing but the env's spaces."""
    kind, config, assembly = type(agent), agent.config, agent._assembly
    values = vars(assembly.compilation) | {
        name: getattr(config, name) for name in config.defaults()
    }
    described, unknown = {name: _described(value) for name, value in values.items()}, None
    for name, description in described.items():
        if _is_foreign(description):
            unknown = f"its `{name}` holds code of your own"
    if "hindsight" in config.options():
        unknown = "HER (`hindsight`) calls the env's own functions"
    if "imitation" in config.options() and assembly.baseline is not None:
        unknown = "it learns from a baseline of your own"
    if config.subprocesses:
        unknown = "its env runs in subprocesses"
    if kind.__module__.partition(".")[0] not in _KNOWN or any(map(vars(agent).get, _HOOKS)):
        unknown = f"{kind.__name__} has code of your own"
    if config.budget_minutes and "auto" in assembly.origins:  # whose choice follows a clock
        names = *sorted(config.given), *vars(assembly.compilation), "budget"
        asked = {name: described[name] for name in names}
        asked["imitates"] = "imitation" in config.options()
        how_long = config.budget_minutes, assembly.chooses_class or kind.__name__
        return Origin(digest([identity.essential(asked), how_long]), unknown)
    layers = [each for each in keras.tree.flatten(values) if isinstance(each, keras.Layer)]
    found = [kind.__name__, agent.dtype_policy.name, sorted(config.given)]
    found += [identity.essential(described), [layer.get_weights() for layer in layers]]
    if agent.built:
        found += [identity.essential(agent.get_compile_config()), assembly.learner.get_state()]
        found += [[weight.trainable for weight in agent.weights], len(agent.trainable_weights)]
    return Origin(digest(found), unknown)


def digest(value: object) -> str:
    """Of plain values and arrays."""

    def plain(array: np.ndarray | np.generic) -> str:
        data = b"".join(np.ravel(array)) if array.dtype == object else array.tobytes()
        return hashlib.sha256(data).hexdigest()

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()[:12]


def _described(value: object) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):  # of lambdas
            return json.loads(json.dumps(keras.saving.serialize_keras_object(value)))
    except (TypeError, ValueError, NotImplementedError):
        return {"class_name": "__lambda__"}


def _is_foreign(described: object) -> bool:
    if isinstance(described, dict):
        package = str(described.get("module") or "keras").partition(".")[0]
        is_foreign = package not in _KNOWN or described.get("class_name") == "__lambda__"
        return is_foreign or _is_foreign(list(described.values()))
    if isinstance(described, str):  # a registered function, such as an activation, is only named
        registered = keras.saving.get_custom_objects().get(described)
        return registered is not None and registered.__module__.partition(".")[0] not in _KNOWN
    return isinstance(described, list) and any(map(_is_foreign, described))
