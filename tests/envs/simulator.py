"""An env that drives a real subprocess, and fails on cue. It does not import kerasrl."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

LENGTH = 10
PROGRAM = """
import sys
for line in sys.stdin:
    print(sum(map(float, line.split())), flush=True)
import time; time.sleep(600)  # it does not leave just because its client has
"""


class Simulated(gym.Env):
    """Observes [position, time]. The subprocess adds the action to the position.

    Each launch writes its process ids to a file in `directory`, and so learns its number.
    `faults` maps (launch, method) to a fault, which strikes `step` on an episode's third call.
    `risk` is the chance that the subprocess is killed, or frozen, before any step.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 1}

    def __init__(self, directory, faults=None, risk=0.0, seed=0):
        self.observation_space = gym.spaces.Box(-20, 20, (2,))
        self.action_space = gym.spaces.Box(-1, 1, (1,))
        self.render_mode = "ansi"
        self.directory, self.faults, self.risk = Path(directory), faults or {}, risk
        self.number = len(launches(directory))
        self.luck = np.random.default_rng([seed, self.number])
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # as launch scripts do, which escapes a kill of the group
        )
        ids = (os.getppid(), os.getpid(), self.process.pid)
        self.note("launches", *(f"{i}:{psutil.Process(i).create_time()}" for i in ids))
        self.maybe_fail("launch")

    def note(self, name, *words):
        with (self.directory / name).open("a") as file:
            print(*words, file=file)

    def maybe_fail(self, method):
        self.fail(self.faults.get((self.number, method)) or self.faults.get(method))

    def fail(self, fault):
        if fault:
            self.note("faults", fault)
        if fault == "raise":
            raise OSError("lost the licence server")
        if fault == "hang":  # in C, with the interpreter's lock held
            ctypes.PyDLL(None).sleep(600)
        elif fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "kill":
            self.process.kill()
            self.process.wait()
        elif fault == "freeze":
            self.process.send_signal(signal.SIGSTOP)
            os.waitpid(self.process.pid, os.WUNTRACED)

    def observe(self):
        return np.array([self.position, self.time], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.note("seeds", seed)
        self.maybe_fail("reset")
        self.position, self.time = self.np_random.uniform(-1, 1), 0
        return self.observe(), {"options": options, "tensorflow": "tensorflow" in sys.modules}

    def step(self, action):
        if self.time == 2:
            self.maybe_fail("step")
        if self.luck.random() < self.risk:
            self.fail(["kill", "freeze"][self.number % 2])
        print(self.position, action[0], file=self.process.stdin, flush=True)
        self.position, self.time = float(self.process.stdout.readline()), self.time + 1
        return self.observe(), 1.0, self.time == LENGTH, False, {"time": self.time}

    def render(self):
        self.maybe_fail("render")
        return f"time {self.time}"

    def close(self):
        """It forgets to end the subprocess."""
        self.note("closes", self.number)
        self.maybe_fail("close")


def notes(directory, name):
    path = Path(directory) / name
    return path.read_text().splitlines() if path.exists() else []


def launches(directory):
    return [line.split() for line in notes(directory, "launches")]


def survivors(directory):
    """The recorded processes that still run."""
    found = []
    for entry in (entry for launch in launches(directory) for entry in launch):
        pid, created = entry.split(":")
        try:
            process = psutil.Process(int(pid))
            same = abs(process.create_time() - float(created)) < 2
            found += [process] * (same and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            pass
    return found


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
