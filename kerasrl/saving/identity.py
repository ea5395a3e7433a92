"""What must match for a stored run to belong to an agent."""

import json
from collections.abc import Mapping

import keras

from kerasrl.base.settings import Settings
from kerasrl.base.types import State

# Keras numbers layers in order of creation, and a class may move to another module.
_INCIDENTAL = (
    *("name", "keras_history", "input_layers", "output_layers", "shared_object_id"),
    *("build_config", "module"),
)


def essential(description: Mapping[str, object]) -> State:
    """`description` in plain values, without what differs between equal agents."""

    def kept(found: State) -> State:
        return {key: value for key, value in found.items() if key not in _INCIDENTAL}

    return json.loads(json.dumps(description), object_hook=kept)


def as_released(description: Mapping[str, object]) -> State:
    """`description`, with the former default wherever a settings object in it has today's."""

    def former(found: State) -> State:
        kind = keras.saving.get_registered_object(found.get("registered_name"))
        if isinstance(kind, type) and issubclass(kind, Settings):
            for name, value in kind.former_defaults.items():
                if found["config"][name] == kind.defaults()[name]:
                    found["config"][name] = value
        return found

    return json.loads(json.dumps(description), object_hook=former)


def differences(saved: Mapping[str, object], ours: Mapping[str, object]) -> list[str]:
    """In words. A setting that is newer than the saved run is no difference."""
    saved, ours = essential(saved), essential(ours)
    return [
        f"{key} was {saved[key]!s:.200} and is now {ours.get(key)!s:.200}"
        for key in saved
        if not _agree(saved[key], ours.get(key))
    ]


def _agree(saved: object, ours: object, is_config: bool = False) -> bool:
    """Only one Keras version may write some entry of a layer's config."""
    if isinstance(saved, list) and isinstance(ours, list):
        return len(saved) == len(ours) and all(map(_agree, saved, ours))
    if not (isinstance(saved, dict) and isinstance(ours, dict)):
        return saved == ours
    return (is_config or saved.keys() == ours.keys()) and all(
        _agree(saved[key], ours[key], key == "config" and "class_name" in saved)
        for key in saved.keys() & ours.keys()
    )
