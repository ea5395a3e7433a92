"""Trains one run in child processes that are killed again and again, and reports as JSON.

TensorFlow is imported once and never started here, so forking is safe, and a child is cheap. A
child sends itself SIGKILL at its n-th function call or return, which a seed can fix and a timer
cannot.
"""

import hashlib
import json
import os
import random
import signal
import sys
import traceback
from pathlib import Path

from kerasrl.callbacks import Callback, Checkpoint
from kerasrl.saving import archive, files
from tests import economy
from tests.tiny import fit, flat, stored, tiny
from tests.toys.envs import Drift

KILLS, STEPS, EVERY = 50, 2000, 20


class Fuse(Callback):
    """Lit just before a child's first checkpoint, or every kill would land in its tracing."""

    def __init__(self, length):
        super().__init__()
        self.length, self.events, self.interval = length, 0, EVERY

    def on_interval(self, steps):
        sys.setprofile(self.count)

    def count(self, *_):
        self.events += 1
        if self.events == self.length:
            os.kill(os.getpid(), signal.SIGKILL)


def train(directory, fuse):
    agent = tiny("DQN", prioritized=True, train_freq=2)
    history = fit(agent, Drift(), STEPS, fuse, Checkpoint(directory, EVERY), epochs=20)
    sys.setprofile(None)
    result = {
        "weights": hashlib.sha256(flat(agent)).hexdigest(),
        "rows": hashlib.sha256(stored(agent, "observation")).hexdigest(),
        "counts": [agent.progress.steps, len(agent.replay), agent.progress.updates],
        "history": [history["steps"], history["return"]],
    }
    directory.with_suffix(".json").write_text(json.dumps([result, fuse.events]))


def in_child(directory, fuse_length=None):
    """Returns the child's exit code."""
    child = os.fork()
    if child == 0:
        try:
            train(directory, Fuse(fuse_length))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(root):
    assert in_child(root / "unbroken") == 0
    unbroken, events = json.loads((root / "unbroken.json").read_text())
    directory, rng, kills = root / "killed", random.Random(0), []
    for _ in range(KILLS):
        code = in_child(directory, rng.randrange(1, 2 * events * EVERY // STEPS))
        states = [archive.read(path) for path in directory.glob("*.zip")]  # raises if damaged
        kills.append(
            {
                "code": code,
                "during_write": any(directory.glob(f"{files.SCRATCH_PREFIX}*")),
                "saved": max((state["progress"]["steps"] for state in states), default=0),
            }
        )
    assert in_child(directory) == 0
    killed, _ = json.loads((root / "killed.json").read_text())
    report = {"unbroken": unbroken, "killed": killed, "kills": kills}
    (root / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    economy.collect_garbage_rarely()
    main(Path(sys.argv[1]))
