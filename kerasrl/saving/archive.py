"""Nested plain values and arrays in one zip file, with checksums and without pickle."""

import json
import zipfile
from typing import Any

import numpy as np

from kerasrl.saving import files

_INDEX = "state.json"


def write(path: files.PathLike, state: Any) -> None:
    """Streams the arrays, so that a large replay needs no second copy in memory."""
    with files.replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise TypeError(f"A checkpoint cannot hold {value!r}.")
            name = f"{len(archive.namelist())}.{'frames' if value.dtype == object else 'npy'}"
            with archive.open(name, "w", force_zip64=True) as member:
                if value.dtype != object:
                    np.lib.format.write_array(member, value, allow_pickle=False)
                    return {"__array__": name}
                for frame in value:  # bytes objects of one length
                    member.write(frame)
                return {"__frames__": name, "count": len(value)}

        archive.writestr(_INDEX, json.dumps(state, default=store))


def read(path: files.PathLike) -> Any:
    """Raises `zipfile.BadZipFile` if any part is damaged."""

    def load(entry: dict[str, Any]) -> Any:
        if "__array__" in entry:
            with archive.open(entry["__array__"]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read()  # the checksum is compared at the end
                return array
        if "__frames__" in entry:
            size = archive.getinfo(entry["__frames__"]).file_size // max(entry["count"], 1)
            with archive.open(entry["__frames__"]) as member:
                frames = (member.read(size) for _ in range(entry["count"]))
                return np.fromiter(frames, object, entry["count"])
        return entry

    with open(path, "rb") as file:  # outside the `try`: a file that cannot be opened may be whole
        try:
            with zipfile.ZipFile(file) as archive:
                return json.loads(archive.read(_INDEX), object_hook=load)
        except MemoryError:
            raise
        except Exception as error:  # damaged headers surface as many kinds of error
            raise zipfile.BadZipFile(f"{type(error).__name__}: {error}") from error
