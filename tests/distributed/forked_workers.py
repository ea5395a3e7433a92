"""Starts Ray's workers as forks of one process that has imported TensorFlow and never started it.

The import is most of what a worker costs. Ray runs this file in place of Python, and it hands its
command line to that process and waits. test_ray_itself.py starts workers in the ordinary way.
"""

import contextlib
import json
import os
import runpy
import shlex
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path


@contextlib.contextmanager
def runtime_env():
    """Yields the `runtime_env` for `ray.init`."""
    if sys.platform != "linux":
        yield None
        return
    with tempfile.TemporaryDirectory() as directory:
        address = f"{directory}/socket"
        code = f"import {__name__} as forked; forked.serve({address!r})"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        root = Path(__file__).parents[2]
        with subprocess.Popen([sys.executable, "-c", code], cwd=root, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield {"py_executable": shlex.join([sys.executable, "-IS", __file__, address])}


def exit_at_end_of(descriptor):
    """So that no process outlives the one that asked for it, however that one ends."""

    def wait():
        os.read(descriptor, 1)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


class Worker(socketserver.StreamRequestHandler):
    def handle(self):
        os.setsid()  # Ray may kill a worker's whole process group
        os.dup2(2, 1)  # nobody reads the server's output any more
        sys.argv, variables = json.loads(self.rfile.readline())
        os.environ.clear()
        os.environ.update(variables)
        exit_at_end_of(self.connection.fileno())
        runpy.run_path(sys.argv[0], run_name="__main__")


def serve(address):
    import ray  # noqa: F401

    import kerasrl  # noqa: F401
    from tests import economy

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        pass

    economy.collect_garbage_rarely()
    economy.optimize_graphs(False)
    server = Server(address, Worker)
    exit_at_end_of(sys.stdin.fileno())
    print("ready", flush=True)
    server.serve_forever()


def run_in_a_fork(address, *command):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps([command, dict(os.environ)]).encode() + b"\n")
        connection.recv(1)  # until the worker ends


if __name__ == "__main__":
    run_in_a_fork(*sys.argv[1:])
