"""A vector env's info, which has an array for each key, and `_key` to say which copies have it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kerasrl.envs.adapters.snapshots import snapshot

Info: TypeAlias = dict[Any, Any]


class InfoByCopy(Mapping[int, Info]):
    """The infos of some copies. Each is put together only if it is asked for."""

    def __init__(self, info: Info, copies: Iterable[int]) -> None:
        self._info, self._copies = info, dict.fromkeys(copies)

    def __getitem__(self, copy: int) -> Info:
        if copy not in self._copies:
            raise KeyError(copy)
        return info_of(self._info, copy)

    def __iter__(self) -> Iterator[int]:
        return iter(self._copies)

    def __len__(self) -> int:
        return len(self._copies)


def info_of(info: Info, copy: int, keys: Iterable[Hashable] = ()) -> Info:
    """One copy's share, or just these `keys` of it."""
    found = {}
    for key in keys or info:
        having = info.get(f"_{key}")
        is_flag = having is None and isinstance(key, str) and key.startswith("_")
        if key in info and not is_flag and (having is None or having[copy]):
            value = info[key]
            if isinstance(value, dict):
                found[key] = info_of(value, copy)
            else:
                found[key] = value[copy] if isinstance(value, list) or np.ndim(value) else value
    return found


def batched(infos: Sequence[Info]) -> Info:
    """From an info for each copy, as `DictInfoToList` gives them."""
    info: Info = {}
    for key in dict.fromkeys(key for own in infos for key in own):
        info[f"_{key}"] = np.array([key in own for own in infos])
        if key == "final_info":
            info[key] = batched([own.get(key, {}) for own in infos])
        else:
            info[key] = np.fromiter((own.get(key) for own in infos), object, len(infos))
    return info


def kept(info: Info, copies: list[int]) -> Info:
    """A copy in which the env's next call changes nothing of these `copies`."""
    found = {
        key: kept(x, copies) if isinstance(x, dict) else snapshot(x) for key, x in info.items()
    }
    for value in found.values():
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
            for copy in copies:
                value[copy] = snapshot(value[copy])
    return found


def having(info: Info, key: str) -> np.ndarray:
    """Which copies have `key`, as flags that broadcast."""
    return np.asarray(info.get(f"_{key}", key in info), bool)
