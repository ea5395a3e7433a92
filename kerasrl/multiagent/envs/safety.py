"""The safety layer for a team: it looks ahead, and searches the joint action."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from kerasrl.envs.safety.forecasts import Actions, CopyForecast, ModelForecast, Outcome
from kerasrl.envs.safety.planner import Pilot, Plan, Planner, require_functions
from kerasrl.envs.safety.search import JointSearch
from kerasrl.envs.signals import EXECUTED_ACTION
from kerasrl.multiagent.envs.wrapper import TeamWrapper

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv


class SafetyLayer(TeamWrapper, Planner):
    """Takes the team's actions if the path ahead is clear, and otherwise the nearest safe ones.

    An agent whose own plan does no harm keeps its action. The replay buffer stores what was taken,
    and `fit` and `evaluate` report `interventions`: the steps per episode in which any action was
    changed.

    Args:
        env: A PettingZoo env. Each agent has bounded Box or Discrete actions.
        unsafe: From {agent: observation} to a bool, or to a number that is above 0 where it is
            unsafe and larger where it is worse, or to a dict of these, which is summed.
        model: From {agent: observation} and {agent: action} to the next {agent: observation}.
            None: copy the env.
        policy: What acts after the proposed actions: a team, or a function from {agent:
            observation} to {agent: action}. None: the proposed actions are held.
        horizon: Steps to look ahead. It must be longer than the env takes to stop.
        samples: Random action sequences that a search tries.
    """

    def __init__(
        self,
        env: Any,
        unsafe: Callable[[Any], Any],
        model: Callable[[Any, Any], Any] | None = None,
        policy: Pilot = None,
        horizon: int = 5,
        *,
        samples: int = 64,
    ) -> None:
        if isinstance(env, gym.Env):
            raise TypeError("For a Gymnasium env, use `kerasrl.envs.SafetyLayer`.")
        super().__init__(env)
        require_functions(unsafe=unsafe, model=model, policy=policy)
        self.unsafe, agents = unsafe, self.env.possible_agents
        self._set_up({a: self.env.action_space(a) for a in agents}, policy, horizon, samples)
        if model is None:
            self._forecast = CopyForecast(self.env, _step)
        else:
            seen = {agent: self.env.observation_space(agent) for agent in agents}
            self._forecast = ModelForecast(model, seen)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._note({a: observations[a] for a in self.env.agents}, dict(infos))
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, ...]:
        plan, changed = self._decide(actions)
        acting = list(self._now[0]) if self._now else []
        taken = {**actions, **copy.deepcopy(changed)}
        observations, rewards, terminations, truncations, infos = self.env.step(taken)
        self._note({a: observations[a] for a in self.env.agents}, dict(infos), plan)
        self._interventions += bool(changed)
        infos = self.with_figures(infos, acting, {"interventions": self._interventions})
        for agent, action in changed.items():
            infos[agent].setdefault(EXECUTED_ACTION, action)  # an inner wrapper knows better
        return observations, rewards, terminations, truncations, infos

    def _search(self, plan: Plan, left: Plan, rng: np.random.Generator) -> Plan:
        return JointSearch(self._searches, self._samples)(plan, self._harm, [plan | left], rng)


def _step(env: "ParallelEnv", actions: Actions) -> Outcome:
    observations, *_, infos = env.step(actions)
    return observations, infos, list(env.agents)
