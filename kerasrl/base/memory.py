"""Refuses a size that cannot fit, before anything of that size is made."""

import psutil


def require_room(needed: int, what: str, settings: str) -> None:
    """`needed` is in bytes."""
    if needed > 2**26 and needed > (free := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} needs {needed:,} bytes, but {free:,} are free. Lower {settings}."
        )
