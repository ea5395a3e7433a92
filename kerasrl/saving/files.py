"""Writes that either replace the old file whole or leave it alone."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

PathLike = str | os.PathLike[str]
SCRATCH_PREFIX = ".kerasrl-partial-"


@contextlib.contextmanager
def replacing(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yields a place to write a file or directory, which becomes `path` if the block succeeds."""
    name = Path(path).name
    path = Path(path).expanduser().resolve()  # through a link, so that the link survives
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another path, or pass `overwrite=True`.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f"{SCRATCH_PREFIX}{path.name[:40]}-", dir=path.parent))
    draft = scratch / (name or path.name)
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with open(file, "rb+") as handle:
                    os.fsync(handle.fileno())
        if draft.is_dir() and path.is_dir():
            _swap_directory(draft, path, scratch / f"{path.name}.old")
        else:
            os.replace(draft, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap_directory(draft: Path, path: Path, aside: Path) -> None:
    os.replace(path, aside)  # a directory cannot be renamed over a full one
    try:
        os.replace(draft, path)
    except BaseException:
        os.replace(aside, path)
        raise


@contextlib.contextmanager
def locked(directory: Path, name: str) -> Iterator[None]:
    """Keeps a second run from writing `name`-* files here, and clears a dead one's half writes.

    The system drops the lock if the process dies.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / f".{name}.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise RuntimeError(
            f"Another run is using {directory}. Stop it, or give this run its own directory."
        ) from None
    try:
        for leftover in directory.glob(f"{SCRATCH_PREFIX}{name}-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()
