"""An env in a process of its own, where a call that hangs can be ended."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import tempfile
import weakref
from typing import IO, Any

import cloudpickle

from kerasrl.envs.simulators import host


class SimulatorError(RuntimeError):
    """A simulator raised, hung or died. The first line says which, and a traceback follows."""


class HostedEnv:
    """Calls the methods of `host`'s server. Its processes do not outlive this object."""

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._replies = self._channel.makefile("rb")
        self._stacks = tempfile.TemporaryFile()  # noqa: SIM115  # closed by `_end`
        with theirs:
            shared = (theirs.fileno(), self._stacks.fileno())
            self._keeper = subprocess.Popen(
                [*host.COMMAND, "keep", *map(str, (os.getpid(), *shared))],
                stdin=subprocess.PIPE,
                pass_fds=shared,
                start_new_session=True,  # Ctrl-C is for the trainer, which may finish its step
            )
        self._end = weakref.finalize(
            self, _end, os.getpid(), self._keeper, self._stacks, self._replies, self._channel
        )

    @property
    def running(self) -> bool:
        return self._end.alive

    def call(self, method: str, timeout: float, **arguments: Any) -> Any:
        """Raises `SimulatorError`. Unless the env itself raised, its processes are then gone."""
        request = cloudpickle.dumps((method, arguments))
        try:
            self._channel.settimeout(timeout)
            self._channel.sendall(request)
            result, error = pickle.load(self._replies)
        except TimeoutError:
            stacks = self.kill()
            raise SimulatorError(f"`{method}` hung for {timeout:g} s\n{stacks}") from None
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            stacks, cause = self.kill(), _describe(self._keeper.returncode)
            raise SimulatorError(f"its process {cause} in `{method}`\n{stacks}") from None
        except BaseException:  # such as Ctrl-C: the late reply would answer the next call
            self.kill()
            raise
        if error:
            raise SimulatorError(f"`{method}` raised {error[0]}\n{error[1]}")
        return result

    def close(self, timeout: float) -> None:
        """Lets the env close itself, and then kills whatever remains."""
        try:
            if self.running:
                self.call("close", timeout)
        finally:
            self.kill()

    def kill(self) -> str:
        """Returns once the processes are gone, with the Python stacks that the env was in."""
        return self._end() or ""


def _end(owner: int, keeper: subprocess.Popen, stacks: IO[bytes], *others: Any) -> str:
    if os.getpid() != owner:  # a fork's copy of the object
        return ""
    with contextlib.ExitStack() as files:
        for file in (stacks, *others):
            files.enter_context(file)
        keeper.communicate(b"\n")
        stacks.seek(0)
        return stacks.read().decode(errors="replace")


def _describe(status: int) -> str:
    names = {128 + number: number.name for number in signal.Signals}
    return f"died of {names[status]}" if status in names else f"exited with status {status}"
