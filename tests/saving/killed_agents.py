"""Trains every agent and team whole, and again with a SIGKILL in between. Reports as JSON.

TensorFlow is imported once and never started here, so forking is safe, and a child is cheap.
"""

import hashlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path

import numpy as np

from kerasrl.callbacks import Callback, Checkpoint
from kerasrl.envs import BitFlipping
from kerasrl.multiagent import parts
from kerasrl.options import ICM, RND, FrameStack
from tests import economy
from tests.cases import ALGORITHMS, TEAMS, toy
from tests.tiny import busy, fit, flat
from tests.toys.teams import Pair

CASES = {name: (name, None, {}) for name in ALGORITHMS} | {
    "DQN with hindsight and RND": ("DQN", BitFlipping, {"hindsight": True, "curiosity": RND()}),
    "PPO with memory and ICM": ("PPO", None, {"recurrent": True, "curiosity": ICM()}),
    "sleep and a bound on risk": (
        "MADDPG",
        None,
        {"parts": [parts.CapacityLimit(sleep=True, sleep_updates=2), parts.CVaR(1.0)]},
    ),
    "HIRO": ("HIRO", None, {}),
    "DQN with stacked frames": ("DQN", None, {"recurrent": FrameStack(first=True)}),
    "SAC with memory": ("SAC", None, {"recurrent": True}),
}


class OneStream(Pair):
    """A resume is exact only if the env's randomness is in its `np_random`, and a Pair's is not."""

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "np_random"):
            self.np_random = np.random.default_rng(seed)
        return super().reset(int(self.np_random.integers(2**30)))


def env_for(name):
    return OneStream(lambda: toy("DQN")) if name in TEAMS else toy(name)


class Kill(Callback):
    interval = 43  # after the second checkpoint

    def on_interval(self, steps):
        os.kill(os.getpid(), signal.SIGKILL)


def in_child(case, directory, *callbacks):
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        name, env, settings = CASES[case]
        agent = busy(name, **settings)
        fit(agent, env or env_for(name), 70, Checkpoint(directory, every=20), *callbacks)
        weights = flat([*agent.weights, *agent.optimizer.all_variables()])
        (directory / "digest").write_text(hashlib.sha256(weights).hexdigest())
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(root, cases):
    report = {}
    for case in cases:
        whole, killed = root / case / "whole", root / case / "killed"
        codes = [in_child(case, whole), in_child(case, killed, Kill()), in_child(case, killed)]
        digests = [path.read_text() for path in sorted((root / case).glob("*/digest"))]
        report[case] = {"codes": codes, "digests": digests}
    (root / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    economy.collect_garbage_rarely()
    main(Path(sys.argv[1]), sys.argv[2:] or CASES)
