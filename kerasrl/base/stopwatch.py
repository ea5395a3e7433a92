"""Counts the time that a fit trains for."""

import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    """It runs from the moment that it is made."""

    def __init__(self) -> None:
        self._began = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        seconds = self.seconds
        try:
            yield
        finally:
            self._began = time.perf_counter() - seconds
