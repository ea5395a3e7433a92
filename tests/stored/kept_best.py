"""An agent that holds its best policy beside its latest weights, which differ.

python -m tests.stored.kept_best tests/stored/version_2/kept_best.tar.xz
"""

import dataclasses
import sys
from pathlib import Path

from tests.stored import cases, make_states
from tests.training.test_keep_best import Pays, chooser, first_weights, record, wrecked


def write():
    wrecked(agent := chooser(), Pays())
    agent.save("agent.keras")
    expected = {"learned": cases.learned(agent), "record": dataclasses.asdict(record(agent))}
    return expected | make_states.acting(agent, Pays()) | {"latest": latest(agent)}


def latest(agent):
    return cases.digest(first_weights(agent, Pays()))


if __name__ == "__main__":
    make_states.pack(Path(sys.argv[1]).resolve(), write)
