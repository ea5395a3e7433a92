"""Each kind of space, and the table of which algorithm takes which.

`python -m tests.agents.support` prints the table for docs/spaces.md.
"""

import numpy as np
from gymnasium import spaces

from tests.agents.discovery import ALGORITHMS, takes
from tests.toys.known import box


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


EVERY_LEAF = spaces.Dict(
    cameras=spaces.Dict(first=image(3, 6, 7), last=image(6, 7, 3)),
    deep=spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.Dict(
                flags=spaces.MultiBinary((2, 2)),
                more=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[5, -2]), box(shape=())]),
            ),
        ]
    ),
    counts=spaces.Box(-5, 5, (2, 2), np.int16),
    switches=spaces.Box(0, 1, (2,), bool),
    vector=spaces.Box(-np.inf, np.inf, (3,), np.float64),
)
MIXTURE = spaces.Dict(
    move=box(0.0, 3.0, (2,)),
    tools=spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2), box(shape=())]),
)

# By kind of action: (observation space, action space). Every algorithm takes Discrete actions, so
# every one meets every kind of observation leaf.
PAIRS = {
    "Discrete": (EVERY_LEAF, spaces.Discrete(3, start=-4)),
    "Bounded Box": (spaces.Discrete(4, start=7), spaces.Box(0.1, 0.7, (2, 2), np.float64)),
    "Integer Box": (spaces.MultiBinary(3), spaces.Box(-2, 5, (2,), np.int32)),
    "Unbounded Box": (image(6, 6), spaces.Box(np.float32([-np.inf, 0]), np.inf, (2,))),
    "MultiDiscrete": (
        spaces.Box(-1, 1, (2, 1, 3), np.float16),
        spaces.MultiDiscrete([[2, 3], [3, 4]], start=[[1, 0], [-1, 5]]),
    ),
    "MultiBinary": (spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.MultiBinary((2, 2))),
    "Dict or Tuple": (spaces.Tuple([spaces.Discrete(2), box(shape=(2,))]), MIXTURE),
}


def table():
    groups = {}
    for name in sorted(ALGORITHMS):
        cells = tuple("yes" if takes(name, action) else "no" for _, action in PAIRS.values())
        groups.setdefault(cells, []).append(name)
    lines = [["Algorithm", *PAIRS], ["---"] * (len(PAIRS) + 1)]
    lines += [[", ".join(names), *cells] for cells, names in groups.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    print(table())
