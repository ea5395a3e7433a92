"""Runs in processes of their own, where one that dies takes no other with it."""

import contextlib
import dataclasses
import functools
import os
import pickle
import queue
import signal
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Self, cast

import cloudpickle
import gymnasium as gym
import psutil
from gymnasium.envs.registration import EnvCreator, EnvSpec, load_env_creator

from kerasrl.base import internals, startup
from kerasrl.experiments.runs import Outcome

_THREADS = ("TF_NUM_INTRAOP", "TF_NUM_INTEROP", "OMP_NUM", "OPENBLAS_NUM", "MKL_NUM")
_VARIABLES = {f"{name}_THREADS": "1" for name in _THREADS} | {startup.GROWTH: "true"}
_BYTES_PER_PROCESS = 1.5e9
DIED = "Its process died, as when an env crashes or memory runs out."


def affordable() -> int:
    """One for each core, as far as the memory goes."""
    from joblib import cpu_count

    return max(1, min(cpu_count(), int(psutil.virtual_memory().available / _BYTES_PER_PROCESS)))


def packed(run: object) -> bytes:
    try:
        return cloudpickle.dumps(run)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise TypeError(
            f"The env or a factory cannot be sent to another process ({error}). Pass a function "
            "that makes the env and what it needs, or use `processes=0`."
        ) from error


class Processes:
    """Up to `count`, each started when first needed. All have ended when the block does.

    Loky starts a new Python without running `__main__` again. A death breaks a whole executor, so
    each process has its own.
    """

    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._idle = queue.SimpleQueue[Executor]()
        self._stack, self._lock, self._is_open = contextlib.ExitStack(), threading.Lock(), True
        self._registered = _registered_envs()

    def __enter__(self) -> Self:
        self._stack.enter_context(warnings.catch_warnings())
        # Loky replaces a process whose memory has grown, and loses nothing by it.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_open = False
            self._stack.close()
        self._threads.shutdown()

    def submit(self, run: bytes, keep: Callable[[Outcome], Outcome]) -> Future[Outcome]:
        """`keep` gets the outcome at once, whatever the calling thread is busy with."""
        return self._threads.submit(lambda: keep(self._outcome(run)))

    def _outcome(self, run: bytes) -> Outcome:
        from joblib.externals.loky import BrokenProcessPool

        with self._lock:
            if not self._is_open:
                return Outcome(error="The comparison was stopped.")
            process = self._start() if self._idle.empty() else self._idle.get()
            future = process.submit(_work, run, self._registered, os.getpid())
        try:
            outcome = future.result()
        except BrokenProcessPool as error:
            return Outcome(error=DIED, traceback=str(error))
        except (Exception, SystemExit) as error:
            outcome = Outcome(error=f"{type(error).__name__}: {error}")
        self._idle.put(process)
        return outcome

    def _start(self) -> Executor:
        from joblib.externals.loky import ProcessPoolExecutor

        # Ctrl-C reaches every process of a terminal, and is the caller's to act on.
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        exact = {"TF_DETERMINISTIC_OPS": "1"} if internals.is_deterministic() else {}
        process = ProcessPoolExecutor(1, env=_VARIABLES | exact, **deaf)
        self._stack.callback(process.shutdown, kill_workers=True)
        return process


def _registered_envs() -> list[bytes]:
    """A new process would not know the ids that a notebook has registered."""
    found = []
    for spec in gym.registry.values():
        entry = spec.entry_point
        with contextlib.suppress(Exception):  # only a run that needs it should fail
            if isinstance(entry, str) and entry.startswith("__main__:"):
                spec = dataclasses.replace(
                    spec, entry_point=cast(EnvCreator, load_env_creator(entry))
                )
            found.append(cloudpickle.dumps(spec))
    return found


def _work(run: bytes, registered: list[bytes], parent: int) -> Outcome:
    _end_with(parent)
    for each in registered:
        with contextlib.suppress(Exception):  # as above
            spec: EnvSpec = pickle.loads(each)
            gym.registry[spec.id] = spec
    return pickle.loads(run)()


@functools.cache
def _end_with(parent: int) -> None:
    """A parent that is killed, as a restarted kernel is, cannot end its processes itself."""

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
