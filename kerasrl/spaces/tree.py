"""Walks, compares and saves nested Gymnasium spaces."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from kerasrl.base.types import Nest
from kerasrl.spaces import keys

Path = tuple[Hashable, ...]
_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class _StoredDict(spaces.Dict):
    """Keeps its order, since a key that was stored may sort unlike the one it stands for."""


class Padded(spaces.Dict):
    """Stands for a Sequence or a Graph, in arrays of a fixed length. See `padding`."""

    def __init__(self, parts: dict[str, Space], form: str) -> None:
        super().__init__(parts)
        self.form = form  # of the env's own value: "tuple", "stack" or "graph"


def dict_like(space: spaces.Dict, entries: list[tuple[Any, Space]]) -> spaces.Dict:
    """A Dict of other parts, which an agent reads in the same order."""
    return _StoredDict(entries) if isinstance(space, _StoredDict) else spaces.Dict(entries)


def padded_parts(space: Space, path: Path = ()) -> dict[Path, Padded]:
    if isinstance(space, Padded):
        return {path: space}
    inner = parts(space) if isinstance(space, spaces.Dict | spaces.Tuple) else ()
    return {at: p for key, part in inner for at, p in padded_parts(part, (*path, key)).items()}


def parts(space: spaces.Dict | spaces.Tuple) -> list[tuple[Hashable, Space]]:
    """What an agent reads of it, by key. Text is left out, and in a Tuple leaves a gap."""
    if isinstance(space, spaces.Tuple):
        return [(i, spaces.Tuple([]) if is_text(part) else part) for i, part in enumerate(space)]
    inner: dict[Hashable, Space] = dict(space.items())
    order = inner if isinstance(space, _StoredDict) else keys.in_order(inner)
    return [(key, inner[key]) for key in order if not is_text(inner[key])]


def is_text(space: Space) -> bool:
    """Whether it holds strings alone. A stack of frames makes a Tuple of them."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.values() if isinstance(space, spaces.Dict) else space
        return len(inner) > 0 and all(map(is_text, inner))
    return isinstance(space, Space) and space.dtype is not None and space.dtype.kind == "U"


def texts(space: Space, path: Path = ()) -> list[Path]:
    """Where `space` has text."""
    if is_text(space):
        return [path]
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return []
    inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return [found for key, part in inner for found in texts(part, (*path, key))]


def leaves(space: Space, path: Path = ()) -> list[tuple[Path, Any]]:
    """Every array-valued space inside `space`, with Dict keys in the order of their text."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [leaf for key, part in parts(space) for leaf in leaves(part, (*path, key))]
    if isinstance(space, _LEAVES):
        return [(path, space)]
    where = f" at {joined(path)!r}" if path else ""
    if type(space).__module__.partition(".")[0] == "gym":
        raise ValueError(
            f"The space {space!r}{where} is from the old `gym` package. Use Gymnasium's: "
            "`from gymnasium import spaces`."
        )
    if not isinstance(space, spaces.Space):
        raise ValueError(
            f"{space!r:.200}{where} is not a Gymnasium space. Give an object such as "
            "`spaces.Discrete(3)`, `spaces.Box(-1, 1, (2,))` or `spaces.Dict({...})`."
        )
    raise ValueError(
        f"No agent takes the space {space!r}{where}. They take Gymnasium's Box, Discrete, "
        "MultiDiscrete and MultiBinary, alone or in Dict and Tuple. A single agent also observes "
        "an env's Sequence and Graph. Wrap the env to convert it, or convert the offline data."
    )


def joined(path: Path) -> str:
    return "/".join(map(keys.text, path))


def pick(value: Any, path: Path) -> Any:
    """A key may also come as its text, which is all that some files can hold."""
    for key in path:
        try:
            value = value[key]
        except KeyError:
            given = value if isinstance(value, Mapping) else ()
            alike = [other for other in given if keys.text(other) == keys.text(key)]
            if not alike:
                raise
            value = value[alike[0]]
    return value


def outline(space: Space) -> Nest:
    """Dicts and tuples as `space` is nested, with its leaves in them."""
    if isinstance(space, spaces.Dict):
        return {key: outline(part) for key, part in parts(space)}
    if isinstance(space, spaces.Tuple):
        return tuple(outline(part) for _, part in parts(space))
    return space


def fill(outline: Nest, values: Iterator[Nest]) -> Nest:
    if type(outline) is dict:
        return {key: fill(part, values) for key, part in outline.items()}
    if type(outline) is tuple:
        return tuple(fill(part, values) for part in outline)
    return next(values)


def assemble(space: Space, values: Iterable[Any]) -> Any:
    """Nests `values`, given in the order of `leaves`, as `space` is nested."""
    return fill(outline(space), iter(values))


def choices(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of a discrete space: how many values it has, and the first of them."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n], np.int64), np.array([space.start], np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().astype(np.int64), space.start.ravel().astype(np.int64)
    size = int(np.prod(space.shape))
    return np.full(size, 2, np.int64), np.zeros(size, np.int64)


def to_json(space: Any, bounds: bool = True) -> dict[str, Any]:
    """Describes `space` in plain values. Without `bounds`, a Box is its shape and kind alone."""
    if isinstance(space, spaces.Dict):
        entries = [[keys.to_json(key), to_json(part, bounds)] for key, part in parts(space)]
        form = {"form": space.form} if isinstance(space, Padded) else {}
        return {"kind": "Dict", "parts": entries} | form
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [to_json(part, bounds) for _, part in parts(space)]}
    leaves(space)  # refuses any other kind
    kind = next(leaf.__name__ for leaf in _LEAVES if isinstance(space, leaf))
    found = {"kind": kind, "shape": [int(n) for n in space.shape], "dtype": space.dtype.name}
    if kind in ("Discrete", "MultiDiscrete"):
        sizes, starts = choices(space)
        return found | {"sizes": sizes.tolist(), "starts": starts.tolist()}
    if kind == "Box" and bounds:
        return found | {"low": _compact(space.low), "high": _compact(space.high)}
    return found | ({"dtype": "float"} if space.dtype.kind == "f" else {})


def from_json(found: dict[str, Any]) -> Space:
    kind = found["kind"]
    if kind == "Dict":
        entries: list[tuple[Any, Space]] = [
            (keys.from_json(key), from_json(part)) for key, part in found["parts"]
        ]
        return Padded(dict(entries), found["form"]) if "form" in found else _StoredDict(entries)
    if kind == "Tuple":
        return spaces.Tuple([from_json(part) for part in found["parts"]])
    shape, dtype = tuple(found["shape"]), found["dtype"]
    if kind == "Box":
        low, high = (
            np.full(shape, found[end] if all(shape) else 0, dtype) for end in ("low", "high")
        )
        return spaces.Box(low, high, shape, dtype)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape)
    sizes, starts = (np.reshape(found[key], shape) for key in ("sizes", "starts"))
    if kind == "Discrete":
        return spaces.Discrete(int(sizes), start=int(starts), dtype=dtype)
    return spaces.MultiDiscrete(sizes, dtype, start=starts)


def as_logged(space: Space, bounds: bool = True) -> object:
    """`to_json` without what Minari drops: the types of keys, and the integer type of choices."""
    if isinstance(space, spaces.Dict):
        stored = {keys.from_json(keys.to_json(key)): part for key, part in parts(space)}
        names = keys.as_texts(stored)
        return [(names[key], as_logged(part, bounds)) for key, part in stored.items()]
    if isinstance(space, spaces.Tuple):
        return tuple(as_logged(part, bounds) for _, part in parts(space))
    return to_json(space, bounds) | ({} if isinstance(space, spaces.Box) else {"dtype": None})


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if len(np.unique(bound)) == 1 else bound.tolist()
