"""Gymnasium envs whose right answers are known, and envs with awkward habits."""

import copy
import itertools
import os
import sys
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.toys.spaces import box, vector

FORMS = [None, *AutoresetMode]
_episodes = itertools.count()


class Counter(gym.Env):
    """The observation is (episode, t), and each step pays 1.

    `ending` names the flags that are set after `length` steps. `actions` records what it is sent.
    """

    def __init__(self, length=5, ending="truncated", action_space=None):
        self.length, self.ending = length, ending
        self.observation_space = box(-np.inf, np.inf, np.shape(self.observe(0, 0)))
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.episode, self.t, self.actions, self.seeds = -1, 0, [], []

    def observe(self, episode, t):
        return np.array([episode, t], np.float32)

    def reward(self, action):
        return 1.0

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(self.episode, self.t), self.info()

    def step(self, action):
        self.actions.append(np.copy(action))
        self.t += 1
        flags = [
            self.t >= self.length and self.ending in (name, "both")
            for name in ("terminated", "truncated")
        ]
        return self.observe(self.episode, self.t), self.reward(action), *flags, self.info()


class Clockless(Counter):
    """Nothing in the observation tells when the episode ends."""

    def observe(self, episode, t):
        return np.zeros(1, np.float32)


class Scoring(Counter):
    """Reports a success in every second episode, and three wins, on the last step only."""

    def info(self):
        finished = len(self.actions) // self.length
        return {"is_success": finished % 2 == 0, "wins": 3} if self.t == self.length else {}


class Masked(Counter):
    """One of three options is illegal at each step, in turn, and none is legal at the end."""

    def __init__(self):
        super().__init__(4, "terminated", spaces.Discrete(3))

    def info(self):
        legal = (np.arange(3) != self.t % 3) & (self.t < self.length)
        return {"action_mask": legal.astype(np.int8)}

    def step(self, action):
        assert self.info()["action_mask"][action], f"{action} is illegal at t = {self.t}"
        return super().step(action)


class Asked(Masked):
    """Gives its mask only if it is asked, in one list that it reuses, and never after its end."""

    def __init__(self, ending="terminated"):
        super().__init__()
        self.ending, self.legal = ending, []

    def info(self):
        return {}

    def action_masks(self):
        assert self.t < self.length or self.ending == "truncated"
        self.legal[:] = [option != self.t % 3 for option in range(3)]
        return self.legal

    def step(self, action):
        assert self.t == self.length or action != self.t % 3
        return Counter.step(self, action)


class Pictures(Counter):
    """Random 8 by 8 colour images. `shown` records them."""

    def __init__(self):
        self.shown = []
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        self.shown.clear()

    def observe(self, episode, t):
        self.shown.append(self.np_random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        return self.shown[-1]


class Thrifty(Counter):
    """Has one observation array and one info, and rewrites every part of them at each call."""

    def __init__(self):
        self.array, self.kept = np.zeros(2, np.float32), {"deep": {"path": []}, "at": np.zeros(1)}
        super().__init__(3)

    def observe(self, episode, t):
        self.array[:] = episode, t
        return self.array

    def info(self):
        self.kept.update(is_success=self.t == 3, profit=2.0 * self.t)
        self.kept["deep"]["path"][:] = range(self.t)
        self.kept["at"][0] = self.t
        return self.kept


class Says(Counter):
    """Every step has the same info, and a reset has none."""

    def __init__(self, info):
        super().__init__()
        self.said = info

    def info(self):
        return dict(self.said) if self.t else {}


class Shows(Counter):
    """Shows `value` after the second step, in an integer space."""

    def __init__(self, value, space=None):
        self.value = value
        super().__init__()
        self.observation_space = space or spaces.Box(-128, 127, np.shape(value), np.int8)

    def observe(self, episode, t):
        return self.value if t == 2 else np.zeros(np.shape(self.value), np.int8)


class Scenarios(Counter):
    """The n-th reset starts an episode of one step that pays n."""

    def __init__(self, masks=False):
        super().__init__(1)
        self.masks = masks

    def reward(self, action):
        return self.episode + 1.0

    def info(self):
        return {"action_mask": np.int8([0, 1])} if self.masks else {}


class Remote(Thrifty):
    """For a subprocess. It can hang, die, or show a fraction in an integer space."""

    fate = None

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 99, (2,), np.uint8)

    def step(self, action):
        if self.fate == "die":
            os._exit(7)
        if self.fate == "hang":
            time.sleep(600)
        observation, *rest = super().step(action)
        observation[0] += 0.5 * (self.fate == "fraction")
        return observation, *rest

    def has_tensorflow(self):
        return "tensorflow" in sys.modules


class Drift(gym.Env):
    """A noisy walk whose future follows from its random state. Episodes end in both ways."""

    def __init__(self, continuous=False, length=7):
        self.observation_space = box(-np.inf, np.inf, (3,))
        self.action_space = box() if continuous else spaces.Discrete(2)
        self.length, self.steps = length, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.normal(size=3), 0
        return self.position.astype(np.float32), {}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        self.position = self.position + 0.3 * (np.sum(action) + self.np_random.normal(size=3))
        reward, terminated = -abs(float(self.position[0])), bool(self.position[1] > 2)
        return self.position.astype(np.float32), reward, terminated, self.t >= self.length, {}


class Stamped(gym.Env):
    """The observation is (episode, time). The reward is 1, and a time limit ends the episode."""

    def __init__(self, length, continuous=False):
        self.length = length
        self.observation_space = spaces.Box(0, 1e6, (2,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = self.np_random.integers(1000) / 1000, 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.episode, self.time], np.float32)

    def step(self, action):
        self.time += 1
        return self.observe(), 1.0, False, self.time == self.length, {}


class Climb(Stamped):
    """A goal env. After t steps of episode e it has achieved 10e + t, and 1e5 is desired.

    The reward is 0 at or above the goal and −1 below, less `effort`. `observation` is relative.
    """

    def __init__(self, length=5, effort=0.0, stops=False):
        super().__init__(length, continuous=True)
        self.effort, self.stops = effort, stops
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(-1e6, 1e6, (1,)) for key in keys})

    def reset(self, *, seed=None, options=None):
        self.base = 10 * next(_episodes)
        return super().reset(seed=seed)

    def observe(self):
        achieved, goal = np.float32([self.base + self.time]), np.float32([1e5])
        return {"observation": goal - achieved, "achieved_goal": achieved, "desired_goal": goal}

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -1.0 - self.effort, *rest

    def compute_reward(self, achieved, goal, info):
        return (achieved >= goal)[..., 0] - 1.0

    def compute_terminated(self, achieved, goal, info):
        return (achieved >= goal)[..., 0] & self.stops


class Sampler(gym.Env):
    """Random observations and rewards on any spaces. It refuses an action outside its space.

    Episodes last five steps, and end in a termination and a truncation in turn.
    """

    def __init__(self, observation_space, action_space):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = action_space
        self.steps, self.info = 0, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self.observe(), dict(self.info)

    def step(self, action):
        self.check(action)
        self.t, self.steps = self.t + 1, self.steps + 1
        reward, over, ends = float(self.np_random.normal()), self.t == 5, self.terminates()
        return self.observe(), reward, over and ends, over and not ends, dict(self.info)

    def check(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"

    def terminates(self):
        return self.steps % 2 == 1

    def observe(self):
        return self.observation_space.sample()


class Sampled(Sampler):
    """It keeps its actions and checks them leaf by leaf. Only the time limit ends an episode."""

    def __init__(self, sees=None, does=None, info=None):
        super().__init__(vector(2) if sees is None else sees, vector(1) if does is None else does)
        self.info, self.actions = info or {}, []

    def check(self, action):
        from kerasrl.spaces import tree  # late, since it imports TensorFlow

        pairs = tree.leaves(self.action_space)
        assert all(np.asarray(tree.pick(action, path)) in leaf for path, leaf in pairs), action
        self.actions.append(action)

    def terminates(self):
        return False


class Recurring(gym.Env):
    """One state and two actions, which pay `rewards`. With `bandit`, each step is an episode."""

    observation_space, action_space = box(), spaces.Discrete(2)
    state = np.ones(1, np.float32)

    def __init__(self, rewards=(1.0, 0.0), bandit=False):
        self.rewards, self.bandit = rewards, bandit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.state, {}

    def step(self, action):
        return self.state, self.rewards[action], self.bandit, False, {}


class Chain(gym.Env):
    """Action 1 moves on, and the fourth move pays 1 and ends the episode.

    Action 0 ends it with nothing. With `forced`, both actions move on.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(2)

    def __init__(self, forced=False):
        self.forced = forced

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        moves = bool(action == 1 or self.forced)
        self.place += moves
        return self.place, float(self.place == 4), self.place == 4 or not moves, False, {}


class At(gym.Wrapper):
    """Calls `event` before step number `step`, counted from 1 over all episodes."""

    def __init__(self, env, step, event):
        super().__init__(env)
        self.remaining, self.event = step, event

    def step(self, action):
        self.remaining -= 1
        if self.remaining == 0:
            self.event()
        return super().step(action)


class Crash(Exception):
    """Stands for whatever ends a process without warning."""


def crash():
    raise Crash


def in_form(mode, make, count=2):
    """A plain env, or a vector of `count` in an autoreset mode."""
    return make() if mode is None else SyncVectorEnv([make] * count, autoreset_mode=mode)
