"""What an agent takes from the settings in a file, and what it compares with them."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from kerasrl.base.settings import Settings
from kerasrl.base.types import State
from kerasrl.saving import identity

Config = TypeVar("Config", bound=Settings)


def of_weights(config: Settings) -> State:
    """As a weights file holds them. One that Keras cannot write must be given again."""
    found = {}
    for name in config.defaults():
        with contextlib.suppress(NotImplementedError, TypeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a lambda, which its user gives again too
            found[name] = config.write(name)
    return found


def taken(config: Config, stored: State, only_weights: bool = False) -> Config:
    """`config`, with the stored value of whatever was left out, in nested objects too.

    With `only_weights`, just of the settings that shape the weights or give them their meaning.
    """
    differing = identity.differences(stored, of_weights(config))
    return _fields(config, {name: stored[name] for name in differing}, False, only_weights)


def meanings(kind: type[Settings], stored: State, prefix: str = "") -> State:
    """By name, the stored values that decide how weights of the same shapes act."""
    found, marked = State(), kind.marked("meaning")
    for name, value in stored.items():
        if name in marked:
            found[prefix + name] = value["class_name"] if identity.kind_of(value) else value
        if name == "groups":
            for group, own in dict(value or ()).items():
                nested = identity.kind_of(own)
                found |= meanings(nested or kind, own["config"] if nested else own, f"{group}'s ")
        for nested, item in _objects(value):
            found |= meanings(nested, item["config"], f"{prefix}{nested.__name__}.")
    return found


def _fields(ours: Config, stored: State, is_open: bool, only_weights: bool) -> Config:
    """`is_open` says that nobody gave this object, so that none of its fields was given."""
    wanted = ours.marked("shapes", "meaning") if only_weights else ours.defaults()
    values = {}
    for name in (name for name in ours.defaults() if name in stored):
        is_free = name in wanted and (is_open or name not in ours.given)
        read = functools.partial(_read, ours.read, name)
        values[name] = _value(getattr(ours, name), stored[name], is_free, only_weights, read)
    return ours.changed(values) if values else ours


def _value(
    ours: object, stored: Any, is_open: bool, only_weights: bool, read: Callable[[object], object]
) -> object:
    def within(own: object, saved: object) -> object:
        return _value(own, saved, is_open, only_weights, read)

    if isinstance(ours, Settings) and identity.kind_of(stored) is type(ours):
        return _fields(ours, stored["config"], is_open, only_weights)
    if isinstance(ours, tuple) and (saved := dict(_objects(stored))):  # parts, matched by class
        own = {type(part): part for part in ours}
        if is_open:
            return tuple(within(own.get(kind), item) for kind, item in saved.items())
        return tuple(within(part, saved.get(type(part))) for part in ours)
    if is_open:
        return read(stored)
    if isinstance(ours, dict):
        return {key: within(own, dict(stored or ()).get(key)) for key, own in ours.items()}
    return ours


def _objects(stored: Any) -> Iterator[tuple[type[Settings], State]]:
    """The settings object that is stored there, or those of a stored tuple."""
    if isinstance(stored, Mapping) and stored.get("class_name") == "__tuple__":
        stored = stored["config"]["value"]
    for item in stored if isinstance(stored, list | tuple) else [stored]:
        if kind := identity.kind_of(item):
            yield kind, item


def _read(read: Callable[[str, object], object], name: str, stored: object) -> object:
    try:
        return read(name, stored)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The file was saved with a `{name}` that cannot be made from it. Give the agent that "
            f"setting again, as it was. Keras says: {error!s:.300}"
        ) from error
