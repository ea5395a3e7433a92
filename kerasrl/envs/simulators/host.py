"""The two programs behind a `HostedEnv`: a server that runs the env, and a keeper that ends it.

This file is run by its path and imports nothing of kerasrl, which would load TensorFlow.
"""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from typing import Any

# Without -P, this file's neighbours would hide the user's modules of the same names.
COMMAND = [sys.executable, "-P", os.path.abspath(__file__)]
_PR_SET_CHILD_SUBREAPER = 36


def keep(owner: int, channel: int, stacks: int) -> int:
    """Runs a server until it or `owner` dies, or stdin stirs. Then ends all that it started.

    A thread in the server could not do this: a call that hangs may hold the interpreter's lock.
    Returns the server's status as a shell would give it.
    """
    import psutil

    if sys.platform == "linux":  # orphans come to us, even those that left the process group
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    server = subprocess.Popen(
        [*COMMAND, "serve", str(channel), str(stacks)],
        stdin=subprocess.DEVNULL,
        pass_fds=(channel, stacks),
        process_group=0,
    )
    try:
        os.close(channel)
        # A fork of the owner holds stdin open after the owner's death, so look at both.
        while os.getppid() == owner and server.poll() is None:
            if select.select([sys.stdin], [], [], 0.1)[0]:
                break
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        started = psutil.Process().children(recursive=True)
        server.terminate()  # it writes out where it was
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(5)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, signal.SIGKILL)
        status = server.wait()
        deadline = time.monotonic() + 30  # a process stuck in a driver cannot be killed
        while started and time.monotonic() < deadline:
            for process in started:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(started, timeout=0.1)
            started = psutil.Process().children(recursive=True)
    return status if status >= 0 else 128 - status


def serve(channel: int, stacks: int) -> None:
    """Answers each `(method, arguments)` with `(result, None)` or `(None, traceback)`."""
    for descriptor in (channel, stacks):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGTERM, stacks, chain=True)
    connection = socket.socket(fileno=channel)
    connection.setblocking(True)
    requests = connection.makefile("rb")
    server = _Server()
    with contextlib.suppress(EOFError, ConnectionError):  # the owner has gone
        while True:
            method, arguments = pickle.load(requests)
            try:
                result = getattr(server, method)(**arguments)
                reply = server.dumps((result, None))
            except Exception as error:
                summary = f"{type(error).__name__}: {error}"
                reply = pickle.dumps((None, (summary, traceback.format_exc())))
            for stream in (sys.stdout, sys.stderr):  # being killed would lose what the env printed
                with contextlib.suppress(Exception):
                    stream.flush()
            connection.sendall(reply)


class _Server:
    env: Any = None

    def start(self, path: list[str]) -> None:
        sys.path[:] = path
        import cloudpickle
        import gymnasium

        self.dumps, self.env_type = cloudpickle.dumps, gymnasium.Env

    def launch(self, recipe: bytes) -> dict[str, Any]:
        env = pickle.loads(recipe)()
        if not isinstance(env, self.env_type):
            raise TypeError(f"`make_env` must return a `gymnasium.Env`, but returned {env!r:.200}.")
        self.env = env
        names = ("observation_space", "action_space", "metadata", "render_mode")
        return {name: getattr(env, name) for name in names}

    def reset(self, seed: int, options: Any) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if self.env is not None:
            self.env.close()


if __name__ == "__main__":
    program: Any = {"keep": keep, "serve": serve}[sys.argv[1]]
    sys.exit(program(*map(int, sys.argv[2:])))
