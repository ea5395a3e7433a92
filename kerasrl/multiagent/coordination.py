"""A wrapper that measures how much agents drive each other, and can reward it."""

import itertools
import math
import numbers
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from kerasrl.base.settings import refuse_unknown, whole_number
from kerasrl.multiagent.cross_mapping import cross_map
from kerasrl.multiagent.wrapper import TeamWrapper


class Coordination(TeamWrapper):
    """Logs `coordination`: each episode's mean `cross_map` skill over ordered pairs of agents.

    Args:
        env: A PettingZoo env.
        leader: Only pairs in which this agent drives another count. None: all pairs.
        reward: This times the skill is added to the last reward of each agent that is left.
        signal: From an agent's observation and action to the numbers to follow. None: the action,
            with choices one-hot.
        dimensions, lag: As for `cross_map`.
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

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._seen, infos = self.env.reset(seed=seed, options=options)
        self._series: dict[Any, dict[int, np.ndarray]] = defaultdict(dict)  # by agent, then step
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
            rewards = dict(rewards) | {a: rewards.get(a, 0) + self.bonus * skill for a in actions}
            infos = self.with_figures(infos, actions, {"coordination": skill})
        return self._seen, rewards, terminations, truncations, infos

    def _skill(self) -> float:
        skills = []
        for (driver, x), (_, y) in itertools.permutations(self._series.items(), 2):
            times = np.array(sorted(x.keys() & y.keys()))
            if len(times) and (self.leader is None or str(driver) == str(self.leader)):
                stretches = np.split(times, np.flatnonzero(np.diff(times) > 1) + 1)
                cause, effect = ([each[time] for time in times] for each in (x, y))
                skills.append(
                    cross_map(cause, effect, self.dimensions, self.lag, lengths=map(len, stretches))
                )
        return float(np.mean(skills)) if skills else 0.0
