"""Sequence and Graph observations as arrays of a fixed length, with masks.

A Sequence becomes {"items", "mask"}. A Graph becomes {"nodes", "node_mask"} and, if it has an edge
space, {"edges", "edge_mask", "edge_links"}. Real rows come first.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from gymnasium import Space, spaces

from kerasrl.base.types import Nest
from kerasrl.spaces import tree
from kerasrl.spaces.tree import Padded

MASKS: dict[Hashable, str] = {"items": "mask", "nodes": "node_mask", "edges": "edge_mask"}
LINKS = "edge_links"


class Limits(NamedTuple):
    items: int  # or nodes
    edges: int


USUAL = Limits(32, 128)
ROOMY = Limits(4096, 16_384)  # for a policy that has no limit of its own


def of_space(space: Space, limits: Limits) -> Space:
    """`space` itself, unless it holds a Sequence or a Graph."""
    if isinstance(space, spaces.Sequence):
        parts = _rows("items", space.feature_space, limits.items)
        return Padded(parts, "stack" if space.stack else "tuple")
    if isinstance(space, spaces.Graph):
        parts = _rows("nodes", space.node_space, limits.items)
        if space.edge_space is not None:
            parts |= _rows("edges", space.edge_space, limits.edges)
            parts[LINKS] = spaces.Box(0, limits.items - 1, (limits.edges, 2), np.int32)
        return Padded(parts, "graph")
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    old: dict[Any, Space] = dict(
        enumerate(space) if isinstance(space, spaces.Tuple) else space.items()
    )
    new = {key: of_space(part, limits) for key, part in old.items()}
    if all(new[key] is old[key] for key in old):
        return space
    return spaces.Dict(new) if isinstance(space, spaces.Dict) else spaces.Tuple(new.values())


def limits_of(signature: Nest) -> Limits:
    """Those of an export, from the `TensorSpec`s of its observation."""
    lengths = {path[-1:]: spec.shape[-1] for path, spec in keras.tree.flatten_with_path(signature)}
    items = lengths.get(("node_mask",), lengths.get(("mask",), USUAL.items))
    return Limits(items, lengths.get(("edge_mask",), USUAL.edges))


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


def _rows(key: str, space: Space, length: int) -> dict[str, Space]:
    return {key: _stacked(space, length), MASKS[key]: spaces.MultiBinary(length)}


def _stacked(space: Any, length: int) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _stacked(part, length)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_stacked(part, length) for part in space])
    if isinstance(space, spaces.Sequence | spaces.Graph):
        raise ValueError(f"An item cannot itself vary in size, as {space} does. Pad it in the env.")
    tree.leaves(space)  # refuses any other kind
    shape = (length, *space.shape)
    if isinstance(space, spaces.Box):
        low, high = (np.broadcast_to(bound, shape) for bound in (space.low, space.high))
        return spaces.Box(low, high, shape, space.dtype.type)
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(shape)
    sizes, starts = (np.broadcast_to(a.reshape(space.shape), shape) for a in tree.choices(space))
    return spaces.MultiDiscrete(sizes, start=starts)


def _pad(space: Padded, value: Any, path: tree.Path) -> dict[str, Nest]:
    name = tree.joined(("observation", *path))
    try:
        if space.form != "graph":
            return _pad_rows(space, "items", value, space.form == "stack", name)
        nodes, edges, links = value
        found = _pad_rows(space, "nodes", nodes, True, name)
        links = np.zeros((0, 2), int) if links is None else np.reshape(links, (-1, 2))
        if LINKS not in space.spaces:
            if len(links):
                raise ValueError("it has links, but the space has no `edge_space`")
            return found
        found |= _pad_rows(space, "edges", edges if len(links) else (), bool(len(links)), name)
        count = np.sum(found["node_mask"])
        if len(links) != np.sum(found["edge_mask"]) or not ((links >= 0) & (links < count)).all():
            raise ValueError(f"each edge needs one link, between nodes 0 to {count - 1}")
        spare = np.zeros((len(found["edge_mask"]) - len(links), 2), np.int32)
        return found | {LINKS: np.concatenate([links.astype(np.int32), spare])}
    except _TooMany as error:
        raise ValueError(error) from None
    except (KeyError, IndexError, TypeError, ValueError) as error:
        kind = "Graph" if space.form == "graph" else "Sequence"
        raise ValueError(
            f"`{name}` is no single value of its {kind} space ({error}): {value!r:.200}"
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
                f"it with `{setting}={len(rows)}` or more. Its weights fit any limit."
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
