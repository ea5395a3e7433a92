"""The keys of Dict spaces, which may be anything hashable, for libraries that are less tolerant."""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Self

import keras
import numpy as np

from kerasrl.base.types import Nest


def text(key: Hashable) -> str:
    return str(from_json(to_json(key)) if type(key) is tuple else key)


def in_order(keys: Iterable[Hashable]) -> list[Hashable]:
    return sorted(keys, key=text)


def to_json(key: Hashable) -> object:
    """A key that JSON cannot hold, such as a member of a plain Enum, becomes its text."""
    plain = key.item() if isinstance(key, np.generic) else key
    if isinstance(key, enum.Enum) and isinstance(key, str | int):
        return key.value
    if isinstance(plain, tuple):
        return [to_json(part) for part in plain]
    return plain if isinstance(plain, str | int | float | None) else str(plain)


def from_json(found: object) -> Hashable:
    return tuple(map(from_json, found)) if isinstance(found, list) else found


def distinct(
    names: Sequence[str], fold: Callable[[str], str] = str, reserved: Iterable[str] = ()
) -> list[str]:
    """`names`, with _1, _2, ... after each that an earlier one equals once both are folded."""
    wanted, taken, found = set(map(fold, names)), set(map(fold, reserved)), []
    for name in names:
        if fold(name) in taken:
            numbered = (f"{name}_{number}" for number in itertools.count(1))
            name = next(new for new in numbered if fold(new) not in wanted | taken)
        taken.add(fold(name))
        found.append(name)
    return found


def as_texts(keys: Iterable[Hashable]) -> dict[Hashable, str]:
    """Another text for each key. Of 1 and "1", the string keeps its own."""
    ordered = sorted(keys, key=lambda key: not isinstance(key, str))
    return dict(zip(ordered, distinct([text(key) for key in ordered]), strict=True))


def with_text_keys(nest: Nest) -> Nest:
    if isinstance(nest, Mapping):
        return {name: with_text_keys(nest[key]) for key, name in as_texts(nest).items()}
    return tuple(map(with_text_keys, nest)) if isinstance(nest, tuple) else nest


def with_keys_of(model: Nest, nest: Nest) -> Nest:
    """The inverse of `with_text_keys`, for a `model` with the first keys."""
    if isinstance(model, Mapping) and isinstance(nest, Mapping):
        return {key: with_keys_of(model[key], nest[name]) for key, name in as_texts(model).items()}
    return tuple(map(with_keys_of, model, nest)) if isinstance(model, tuple) else nest


@dataclasses.dataclass(frozen=True, eq=False)
class _Ranked:
    """Equals its key, and can be sorted."""

    key: Hashable
    rank: int

    def __eq__(self, other: object) -> bool:
        return self.key == (other.key if isinstance(other, _Ranked) else other)

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Self) -> bool:
        return self.rank < other.rank

    def __repr__(self) -> str:
        return repr(self.key)

    def __str__(self) -> str:
        return text(self.key)


def sortable(nest: Nest) -> Nest:
    """`nest` for `tf.nest`, which sorts keys and so fails on a mixture such as 1 and "a"."""
    if not isinstance(nest, dict):
        return tuple(map(sortable, nest)) if isinstance(nest, tuple) else nest
    keys = list(nest)
    try:
        sorted(keys)
    except TypeError:
        order = keras.tree.flatten({key: place for place, key in enumerate(keys)})
        keys = [_Ranked(key, order.index(place)) for place, key in enumerate(keys)]
    return {key: sortable(nest[key]) for key in keys}
