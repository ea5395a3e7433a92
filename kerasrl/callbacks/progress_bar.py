"""Shows env steps, the return and the time left."""

import math
import sys
import time
from typing import Any, Protocol

import keras
from tqdm import tqdm

from kerasrl.base import devices

_SHOWN = ("return", "val_return", "rating", "success_rate", "loss")
_SECONDS_BETWEEN_DRAWS = 0.2


class Span(Protocol):
    @property
    def end(self) -> int: ...
    def time(self) -> tuple[float, float] | None: ...


def verbosity(verbose: int | str) -> int:
    """The level for "auto" is 1 in a terminal or a notebook, and 2 where output goes to a file."""
    if verbose == "auto":
        return 1 if "ipykernel" in sys.modules or sys.stdout.isatty() else 2
    if verbose not in (0, 1, 2):
        raise ValueError(f'`verbose` must be "auto", 0, 1 or 2, but got {verbose!r}.')
    return int(verbose)


class ProgressBar(keras.callbacks.Callback):
    """`verbose=1` redraws one line for the whole fit, and 2 prints a line per epoch.

    It makes no `tqdm` object, since one that Ctrl-C leaves open would shift the next fit's line.
    """

    def __init__(self, first_step: int, span: Span, verbose: int) -> None:
        super().__init__()
        self._verbose, self._first_step, self._span = verbose, first_step, span
        self._logs: dict[str, float] = {}
        self._line = ""
        self._began = self._drawn = time.monotonic()
        self._redraw = tqdm.status_printer(sys.stdout) if verbose == 1 else None

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._verbose == 1 and time.monotonic() - self._drawn > _SECONDS_BETWEEN_DRAWS:
            self._draw(logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._verbose:
            self._draw(logs)

    def on_train_end(self, logs: Any = None) -> None:
        if self._verbose == 1:
            print(flush=True)

    def _draw(self, logs: dict[str, float]) -> None:
        self._logs |= logs
        self._drawn, steps = time.monotonic(), int(logs["steps"])
        known = (name for name in _SHOWN if not math.isnan(self._logs.get(name, math.nan)))
        figures = [f"{name}: {self._logs[name]:.4g}" for name in known]
        start = self._meter(steps)
        place = f"on {', '.join(devices.of(self.model))}"
        if self._redraw:
            self._redraw(" - ".join([start, *figures[:2], place]))
        elif (line := " - ".join([start, *figures, place])) != self._line:
            self._line = line  # while a timed fit compiles, several epochs may pass with no step
            print(line, flush=True)

    def _meter(self, steps: int) -> str:
        end: float = self._span.end
        elapsed = self._drawn - self._began
        is_over = steps >= end or self.model.stop_training
        clock = "{elapsed} in all" if is_over else "{remaining} left"
        count, done, first = f"{steps:,}/{end:,}", min(steps, end), self._first_step
        if seconds := self._span.time():
            count, (elapsed, allowed) = f"{steps:,}", seconds
            done, end, first = (allowed if steps >= end else min(elapsed, allowed)), allowed, 0
        said = clock if steps > self._first_step or seconds else "resumed"  # at an epoch's end
        layout = f"{count} steps {'[{bar:10}]' if self._redraw else '-'} {said}"
        return tqdm.format_meter(done, end, elapsed, initial=first, ascii=" =", bar_format=layout)
