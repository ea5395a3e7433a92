"""Holds Ctrl-C back until the agent is in a consistent state."""

import signal
import threading
from typing import Self


class DeferredInterrupt:
    """A first Ctrl-C only sets `requested`.

    A second raises while `is_waiting`, as for an env that hangs, and a third raises anywhere.
    """

    def __init__(self) -> None:
        self.requested = self.is_waiting = False
        self._presses, self._installed = 0, False

    def __enter__(self) -> Self:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._handle)
            self._installed = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if kind is None:
            self.raise_if_requested()

    def raise_if_requested(self) -> None:
        if self.requested:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        self.requested, self._presses = True, self._presses + 1
        if self._presses > 2 - self.is_waiting:
            raise KeyboardInterrupt
