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


def kind_of(stored: object) -> type[Settings] | None:
    """The class of a stored settings object, if this is one."""
    name = stored.get("registered_name") if isinstance(stored, Mapping) else None
    kind = keras.saving.get_registered_object(name) if isinstance(name, str) else None
    return kind if isinstance(kind, type) and issubclass(kind, Settings) else None


def differences(saved: Mapping[str, object], ours: Mapping[str, object]) -> dict[str, str]:
    """In words, by key, for the keys of `saved`."""
    before, now = essential(saved), essential(ours)
    return {
        key: f"{key} was {before[key]!s:.200} and is now {now.get(key)!s:.200}"
        for key in before
        if not _agree(before[key], now.get(key))
    }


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
