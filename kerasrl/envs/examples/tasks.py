"""Small tasks that each need one ability: hindsight, hierarchy, memory or curiosity."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kerasrl.base.settings import whole_number

Reset = tuple[Any, dict[str, Any]]
Step = tuple[Any, float, bool, bool, dict[str, Any]]


class BitFlipping(gym.Env):
    """Flip one bit a step to match a goal, within `bits` steps. The reward is −1 until then."""

    def __init__(self, bits: int = 10) -> None:
        self.bits = whole_number(bits, "bits")
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(self.bits) for key in keys})
        self.action_space = spaces.Discrete(self.bits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._state = self._goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while (self._state == self._goal).all():
            self._state = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        self._time = 0
        return self._observation(), {}

    def step(self, action: Any) -> Step:
        self._state[action] ^= 1
        self._time += 1
        success = bool(self.compute_terminated(self._state, self._goal, {}))
        info = {"is_success": success}
        return self._observation(), success - 1.0, success, self._time >= self.bits, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def _observation(self) -> dict[str, np.ndarray]:
        state, goal = self._state, self._goal.copy()
        return {"observation": state.copy(), "achieved_goal": state.copy(), "desired_goal": goal}


class PointMaze(gym.Env):
    """A point in an 8 by 8 room must pass round a wall, from (1, 1) to within 1.5 of (1, 7).

    It moves up to 0.25 a step along each axis, for 300 steps. The only reward is 1 at the goal.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0.0, 8.0, (2,))
        self.action_space = spaces.Box(-1.0, 1.0, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._position, self._time = 1 + self.np_random.uniform(-0.5, 0.5, 2), 0
        return self._position.astype(np.float32), {}

    def step(self, action: Any) -> Step:
        for axis in range(2):  # one axis at a time, so that the point slides along the wall
            moved = self._position.copy()
            moved[axis] = min(max(moved[axis] + 0.25 * min(max(action[axis], -1), 1), 0), 8)
            if not (moved[0] < 5 and 3.5 < moved[1] < 4.5):
                self._position = moved
        self._time += 1
        success = bool(np.hypot(*(self._position - (1, 7))) < 1.5)
        observation = self._position.astype(np.float32)
        return observation, float(success), success, self._time >= 300, {"is_success": success}


class Recall(gym.Env):
    """A cue of ±1 shows once. Repeating it `delay` steps later earns 1; chance earns ½.

    The observation is (the cue or 0, whether to answer now). A continuous answer counts by sign.
    """

    def __init__(self, delay: int = 4, continuous: bool = False) -> None:
        self.delay = whole_number(delay, "delay")
        self.observation_space = spaces.Box(-1.0, 1.0, (2,))
        self.action_space = spaces.Box(-1.0, 1.0, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._cue, self._time = self.np_random.choice([-1, 1]), 0
        return np.array([self._cue, 0], np.float32), {}

    def step(self, action: Any) -> Step:
        self._time += 1
        observation = np.array([0, self._time == self.delay], np.float32)
        if self._time <= self.delay:
            return observation, 0.0, False, False, {}
        success = bool((np.ravel(action)[0] > 0) == (self._cue > 0))
        return observation, float(success), True, False, {"is_success": success}


class Corridor(gym.Env):
    """`length` rooms in a row. In each, one of two doors leads on, and the other two rooms back.

    The only reward is 1 at the far end, within 2 × `length` steps, which chance all but never
    finds. Which door leads on differs from room to room, and is the same in every episode.
    """

    def __init__(self, length: int = 24) -> None:
        self.length = whole_number(length, "length")
        self.observation_space = spaces.Discrete(self.length + 1)
        self.action_space = spaces.Discrete(2)
        self._doors = np.random.default_rng(0).integers(2, size=self.length)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Reset:
        super().reset(seed=seed)
        self._room = self._time = 0
        return self._room, {}

    def step(self, action: Any) -> Step:
        self._room = self._room + 1 if action == self._doors[self._room] else max(self._room - 2, 0)
        self._time += 1
        success = self._room == self.length
        timed_out = self._time >= 2 * self.length
        return self._room, float(success), success, timed_out, {"is_success": success}
