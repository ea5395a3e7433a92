"""Sequence and Graph observations as arrays of a fixed length, with masks.

A Sequence becomes {"items", "mask"}. A Graph becomes {"nodes", "node_mask"} and, if it has an edge
space, {"edges", "edge_mask", "edge_links"}. Real rows come first.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from gymnasium import Space, spaces

from kerasrl.base.types import Nest
from kerasrl.spaces import keys, tree
from kerasrl.spaces.tree import Padded

MASKS: dict[Hashable, str] = {"items": "mask", "nodes": "node_mask", "edges": "edge_mask"}
LINKS = "edge_links"


class Limits(NamedTuple):
    items: int  # or nodes
    edges: int
    by_mask: Mapping[tuple[str, ...], int] = {}  # in their place, by the path of a part's mask

    def of(self, path: tree.Path, key: str) -> int:
        usual = self.edges if key == "edges" else self.items
        return self.by_mask.get(_as_text((*path, MASKS[key])), usual)


USUAL = Limits(32, 128)
ROOMY = Limits(4096, 16_384)  # for a policy that has no limit of its own


def of_space(space: Space, limits: Limits, path: tree.Path = ()) -> Space:
    """`space` itself, unless it holds a Sequence or a Graph. One that is padded is padded anew."""
    if isinstance(space, spaces.Sequence):
        rows, form = {"items": space.feature_space}, "stack" if space.stack else "tuple"
    elif isinstance(space, spaces.Graph):
        edges = {} if space.edge_space is None else {"edges": space.edge_space}
        rows, form = {"nodes": space.node_space, **edges}, "graph"
    elif isinstance(space, Padded):
        rows, form = {key: space[key] for key in space if key in MASKS}, space.form
    else:
        return _each_part(space, lambda key, part: of_space(part, limits, (*path, key)))
    parts: dict[str, Space] = {}
    for key, row in rows.items():
        parts[key] = _stacked(row, limits.of(path, key), isinstance(space, Padded))
        parts[MASKS[key]] = spaces.MultiBinary(limits.of(path, key))
    if "edges" in rows:
        shape = limits.of(path, "edges"), 2
        parts[LINKS] = spaces.Box(0, limits.of(path, "nodes") - 1, shape, np.int32)
    return Padded(parts, form)


def limits_of(signature: Nest) -> Limits:
    """Those of an export, from the `TensorSpec`s of its observation."""
    specs = keras.tree.flatten_with_path(signature)
    lengths = {_as_text(path): spec.shape[1] for path, spec in specs if len(spec.shape) == 2}
    return USUAL._replace(by_mask=lengths)


def padded(space: Space, value: Any, rows: int = 0, path: tree.Path = ()) -> Nest:
    """An env's observation in the form of `of_space`. With `rows`, a vector env's batch."""
    if isinstance(space, Padded):
        if isinstance(value, Mapping) and value.keys() == space.keys():
            return value
        if rows:
            each = [_pad(space, one, path) for one in value]
            return keras.tree.map_structure(lambda *parts: np.stack(parts), *each)
        return _pad(space, value, path)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return value
    try:
        inner = [(key, part, tree.pick(value, (key,))) for key, part in tree.parts(space)]
    except (KeyError, IndexError, TypeError):
        return value  # whoever reads it says what is missing
    found = {key: padded(part, own, rows, (*path, key)) for key, part, own in inner}
    return found if isinstance(space, spaces.Dict) else tuple(found.values())


def stripped(space: Space, value: Any) -> Nest:
    """The inverse of `padded`, for one observation."""
    if not tree.padded_parts(space):
        return value
    if not isinstance(space, Padded):
        assert isinstance(space, spaces.Dict | spaces.Tuple)
        found = {key: stripped(part, value[key]) for key, part in tree.parts(space)}
        return found if isinstance(space, spaces.Dict) else tuple(found.values())

    def real(key: str, mask: str, row: int | None = None) -> Any:
        rows = value[mask] != 0 if row is None else row
        return keras.tree.map_structure(lambda array: array[rows], value[key])

    if space.form == "stack":
        return real("items", "mask")
    if space.form == "tuple":
        return tuple(real("items", "mask", row) for row in range(value["mask"].sum()))
    has_edges = LINKS in value and value["edge_mask"].any()
    edges = (real(key, "edge_mask") if has_edges else None for key in ("edges", LINKS))
    return spaces.GraphInstance(real("nodes", "node_mask"), *edges)


def _as_text(path: tree.Path) -> tuple[str, ...]:
    return tuple(map(keys.text, path))


def _each_part(space: Space, change: Callable[[Hashable, Space], Space]) -> Space:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    old = list(enumerate(space) if isinstance(space, spaces.Tuple) else space.items())
    new = [(key, change(key, part)) for key, part in old]
    if all(ours[1] is theirs[1] for ours, theirs in zip(new, old, strict=True)):
        return space
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([part for _, part in new])
    return tree.dict_like(space, new)


def _stacked(space: Any, length: int, has_rows: bool) -> Space:
    """`length` rows of `space`, or if it `has_rows` already, of the first of those."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _each_part(space, lambda _, part: _stacked(part, length, has_rows))
    if isinstance(space, spaces.Sequence | spaces.Graph):
        raise ValueError(f"An item cannot itself vary in size, as {space} does. Pad it in the env.")
    tree.leaves(space)  # refuses any other kind
    shape = (length, *space.shape[has_rows:])

    def repeated(array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array.reshape(space.shape)[0 if has_rows else ...], shape)

    if isinstance(space, spaces.Box):
        return spaces.Box(repeated(space.low), repeated(space.high), shape, space.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(shape)
    sizes, starts = map(repeated, tree.choices(space))
    return spaces.MultiDiscrete(sizes, start=starts)


def _links(given: Any) -> np.ndarray:
    """[E, 2]. The other way round is refused, since two links would fit both and differ."""
    if given is None or not np.size(given):
        return np.zeros((0, 2), int)
    links = np.atleast_2d(given)
    if links.shape[1:] != (2,):
        hint = "; transpose them, as in `edge_index.T`" * (links.ndim == len(links) == 2)
        raise ValueError(f"its links need a row for each edge, but have shape {links.shape}{hint}")
    return links


def _pad(space: Padded, value: Any, path: tree.Path) -> dict[str, Nest]:
    name = tree.joined(("observation", *path))
    try:
        if space.form != "graph":
            return _pad_rows(space, "items", value, space.form == "stack", name)
        nodes, edges, links = value
        found = _pad_rows(space, "nodes", nodes, True, name)
        links = _links(links)
        if LINKS not in space.spaces:
            if len(links):
                raise ValueError("it has links, but the space has no `edge_space`")
            return found
        is_stacked = len(links) > 0 or (
            edges is not None and any(map(np.size, keras.tree.flatten(edges)))
        )
        found |= _pad_rows(space, "edges", edges if is_stacked else (), is_stacked, name)
        count = np.sum(found["node_mask"])
        is_node = (links >= 0) & (links < count) & (links % 1 == 0)
        if len(links) != np.sum(found["edge_mask"]) or not is_node.all():
            raise ValueError(f"each edge needs one link, between nodes 0 to {count - 1}")
        spare = np.zeros((len(found["edge_mask"]) - len(links), 2), np.int32)
        return found | {LINKS: np.concatenate([links.astype(np.int32), spare])}
    except _TooMany as error:
        raise ValueError(error) from None
    except (KeyError, IndexError, TypeError, ValueError) as error:
        kind = "Graph" if space.form == "graph" else "Sequence"
        raise ValueError(
            f"`{name}` is not a single value of its {kind} space ({error}): {value!r:.200}"
        ) from error


class _TooMany(Exception):
    pass


def _pad_rows(space: Padded, key: str, value: Any, is_stacked: bool, name: str) -> dict[str, Any]:
    arrays, counts, limit = [], set(), np.prod(space[MASKS[key]].shape or ())
    for path, leaf in tree.leaves(space[key]):
        rows = tree.pick(value, path) if is_stacked else [tree.pick(item, path) for item in value]
        if len(rows) > limit:
            setting = "max_edges" if key == "edges" else "max_items"
            raise _TooMany(
                f"`{name}` has {len(rows):,} {key}, but this agent takes at most {limit:,}. Make "
                f"or load it with `{setting}={len(rows)}` or more. Its weights fit any limit."
            )
        is_coded = isinstance(leaf, spaces.MultiDiscrete)
        array = leaf.start.copy() if is_coded else np.zeros(leaf.shape, leaf.dtype)
        if len(rows):
            given = np.asarray(rows)
            if given.shape[1:] != leaf.shape[1:]:
                raise ValueError(f"its {key} have shape {given.shape[1:]}, not {leaf.shape[1:]}")
            if given.dtype != array.dtype and leaf.dtype.kind != "f":  # so that a loss is noticed
                array = array.astype(np.result_type(given, array))
            array[: len(rows)] = given
        arrays.append(array)
        counts.add(len(rows))
    if len(counts) > 1:
        raise ValueError(f"the parts of its {key} differ in length")
    mask = (np.arange(limit) < counts.pop()).astype(np.int8)
    return {key: tree.assemble(space[key], arrays), MASKS[key]: mask}
