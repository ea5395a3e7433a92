"""One pass over a table, which checks every cell and hands on the rows as numbers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerasrl.data import sources
from kerasrl.data.cells import Labels, Numbers
from kerasrl.data.part import Part
from kerasrl.data.rows import Rows
from kerasrl.spaces import names


def read_table(
    source: Any,
    label: Any,
    *,
    columns: Any = None,
    drop: Any = (),
    positive: Any = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> tuple[Rows, tuple[str, ...] | None]:
    """The rows, and the names of their features. Those of an array have none."""
    if decimal not in (None, ".", ","):
        raise ValueError(f'`decimal` must be "." or ",", but got {decimal!r}.')
    if separator is not None and (len(separator) != 1 or not separator.isascii()):
        raise ValueError(f'`separator` must be one character, such as ";", not {separator!r}.')
    parts, label = sources.parts_of(source, label, separator, encoding)
    first, labels = next(parts), Labels(positive)
    columns = None if columns is None else list(map(first.named, _several(columns)))
    # As features, copies of the label would give the answer away.
    drop = [*map(first.named, _several(drop)), *first.label_copies]
    features = _features(first, label, columns, drop)
    rows, title = Rows(len(features)), first.title
    _read_part(first, features, label, decimal, labels, rows)
    for part in parts:
        if columns is None:
            _require_same(part, _features(part, label, None, drop), first, features)
        _read_part(part, features, label, decimal, labels, rows)
        title = f"{first.title} to {part.title}"
    if not rows.count:
        raise ValueError(f"{title} has column names but no rows. Add the rows below them.")
    labels.finish(title, label)
    return rows, tuple(features) if getattr(first, "is_named", True) else None


def _features(part: Part, label: Any, columns: Any, drop: Any) -> list[str]:
    target, *dropped = names.find([label, *_several(drop)], part.names, part.title)
    if columns is None:
        chosen = [at for at, name in enumerate(part.names) if name and at != target]
    else:
        chosen = names.find(_several(columns), part.names, part.title)
    if target in chosen:
        raise ValueError(f"`columns` holds the label, {names.quoted(label)}. Take it out.")
    features = [part.names[at] for at in chosen if at not in dropped]
    if not features:
        raise ValueError(
            f"{part.title} has no feature column beside {names.quoted(label)}. Check `columns`, "
            "`drop` and `separator`."
        )
    return features


def _several(columns: Any) -> list[Any]:
    return [] if columns is None else [columns] if np.isscalar(columns) else list(columns)


def _require_same(part: Part, found: Sequence[str], first: Part, expected: Sequence[str]) -> None:
    for one, its_names, other, others_names in (
        (first, expected, part, found),
        (part, found, first, expected),
    ):
        keys = set(map(names.key, others_names))
        extra = [name for name in its_names if names.key(name) not in keys]
        if extra:
            raise ValueError(
                f"The files' columns differ: {one.title} has {names.listed(extra)}, and "
                f"{other.title} does not. Name the shared ones in `columns`, or leave a file out."
            )


def _read_part(
    part: Part, features: list[str], label: Any, decimal: str | None, labels: Labels, rows: Rows
) -> None:
    *positions, target = names.find([*features, label], part.names, part.title)
    numbers, before = Numbers(part, positions, decimal), rows.count
    for *cells, written in _batches(part, [*positions, target]):
        rows.append(numbers.read(cells), labels.read(written, part, target, rows.count - before))
    numbers.finish()


def _batches(part: Part, positions: Sequence[int]) -> Iterator[list[Any]]:
    with sources.naming_damage(part.title):
        yield from part.batches(positions)
