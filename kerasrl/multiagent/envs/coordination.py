"""A wrapper that measures how much agents drive each other, and can reward it."""

import itertools
import math
import numbers
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.base.settings import refuse_unknown, whole_number
from kerasrl.multiagent.envs.cross_mapping import cross_map
from kerasrl.multiagent.envs.wrapper import TeamWrapper

_Series = dict[Any, dict[int, np.ndarray]]  # by agent, then step
_ENOUGH = 250  # steps


class Coordination(TeamWrapper):
    """Logs `coordination`: each episode's mean `cross_map` skill over ordered pairs of agents.

    Args:
        env: A PettingZoo env.
        leader: Only pairs in which this agent drives another count. None: all pairs.
        reward: This times the skill is added to the last reward of each agent that is left.
        signal: From an agent's observation and action to the numbers to follow. None: the action,
            with discrete actions one-hot.
        dimensions, lag: As for `cross_map`.
        episodes: An episode's steps are estimated from those of this many, the latest. None: of
            as many as hold 250 steps, since with fewer the skill is mostly noise.
    """

    def __init__(
        self,
        env: Any,
        leader: Any = None,
        reward: float = 0.0,
        *,
        signal: Callable[[Any, Any], Any] | None = None,
        dimensions: int = 2,
        lag: int = 1,
        episodes: int | None = None,
    ) -> None:
        super().__init__(env)
        agents = self.env.possible_agents
        if len(agents) < 2:
            raise ValueError("Coordination takes two agents or more, and this env has fewer.")
        if leader is not None and leader not in agents:
            refuse_unknown([leader], map(str, agents), "This env", "agent")
        if not isinstance(reward, numbers.Real) or not math.isfinite(reward):
            raise TypeError(f"`reward` must be a finite number, but got {reward!r}.")
        if not (signal is None or callable(signal)):
            raise TypeError(f"`signal` must be a function of (observation, action): {signal!r}.")
        self.leader: Any = leader
        self.bonus: float = float(reward)
        self.signal: Callable[[Any, Any], Any] | None = signal
        self.dimensions: int = whole_number(dimensions, "dimensions")
        self.lag: int = whole_number(lag, "lag")
        self._episodes: int | None = (
            None if episodes is None else whole_number(episodes, "episodes")
        )
        self._earlier: deque[tuple[int, _Series]] = deque(maxlen=self._episodes or _ENOUGH)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._seen, infos = self.env.reset(seed=seed, options=options)
        self._series: _Series = defaultdict(dict)
        self._time = 0
        return self._seen, infos

    def step(self, actions: Any) -> Any:
        for agent, action in actions.items():
            if self.signal is None:
                value = spaces.flatten(self.env.action_space(agent), action)
            else:
                value = self.signal(self._seen[agent], action)
            self._series[agent][self._time] = np.array(value, np.float64).ravel()
        self._time += 1
        self._seen, rewards, terminations, truncations, infos = self.env.step(actions)
        if not self.env.agents:
            skill = self._skill()
            self._earlier.appendleft((self._time, self._series))
            rewards = dict(rewards) | {a: rewards.get(a, 0) + self.bonus * skill for a in actions}
            infos = self.with_figures(infos, actions, {"coordination": skill})
        return self._seen, rewards, terminations, truncations, infos

    def _skill(self) -> float:
        pairs = itertools.permutations(self._series, 2)
        chosen = (pair for pair in pairs if self.leader is None or str(pair[0]) == str(self.leader))
        skills = [self._of_pair(*pair) for pair in chosen if _stretches(self._series, *pair)]
        return float(np.mean(skills)) if skills else 0.0

    def _library(self) -> list[_Series]:
        """The earlier episodes in which neighbours are sought too, the oldest first."""
        steps = itertools.accumulate((length for length, _ in self._earlier), initial=self._time)
        count = self._episodes - 1 if self._episodes else sum(each < _ENOUGH for each in steps)
        return [series for _, series in itertools.islice(self._earlier, count)][::-1]

    def _of_pair(self, driver: Any, driven: Any) -> float:
        own = _stretches(self._series, driver, driven)
        every = [each for one in self._library() for each in _stretches(one, driver, driven)] + own
        cause, effect = map(np.concatenate, zip(*every, strict=True))
        lengths = [len(x) for x, _ in every]
        return cross_map(cause, effect, self.dimensions, self.lag, lengths=lengths, last=len(own))


def _stretches(series: _Series, *agents: Any) -> list[tuple[np.ndarray, ...]]:
    """Each run of steps in which both acted, with their values."""
    x, y = (series.get(agent, {}) for agent in agents)
    times = np.array(sorted(x.keys() & y.keys()))
    runs = np.split(times, np.flatnonzero(np.diff(times) > 1) + 1) if len(times) else []
    return [tuple(np.array([each[time] for time in run]) for each in (x, y)) for run in runs]
