"""Ready-made functions for the `groups` setting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kerasrl.base.settings import whole_number

__all__ = ["head_for_landmark"]

_DIRECTIONS = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], np.float32)  # of mpe2's moves
_LOOK_AHEAD = 0.3  # seconds of coasting to allow for, so that it brakes before the landmark
_CLOSE = 0.05


def head_for_landmark(landmark: int, continuous: bool = False) -> Callable[[Any], Any]:
    """A member of mpe2's `simple_spread` that always goes to one landmark, and stays there.

    It needs the env's default, full observations. `continuous` is its `continuous_actions`.
    """
    landmark = whole_number(landmark, "landmark", low=0)

    def policy(observation: Any) -> Any:
        # Velocity and position, then 2 values for each landmark and 4 for each other agent.
        count = len(observation) // 6
        if landmark >= count:
            raise ValueError(f"There are {count} landmarks, so `landmark` must be below that.")
        gap = observation[4 + 2 * landmark : 6 + 2 * landmark] - _LOOK_AHEAD * observation[:2]
        pulls = _DIRECTIONS @ gap
        if continuous:
            return np.clip(4 * pulls, 0, 1).astype(np.float32)
        return int(pulls.argmax()) if pulls.max() > _CLOSE else 0

    return policy
