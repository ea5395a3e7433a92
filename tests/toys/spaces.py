"""Short names for spaces."""

import numpy as np
from gymnasium import spaces


def box(low=-1.0, high=1.0, shape=(1,)):
    return spaces.Box(np.full(shape, low, np.float32), np.full(shape, high, np.float32))


def vector(size, bound=1.0):
    return spaces.Box(-bound, bound, (size,))


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def keyed(*names):
    """A Dict whose parts differ in size, so that a mix-up shows."""
    return spaces.Dict([(name, vector(size)) for size, name in enumerate(names, 1)])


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
