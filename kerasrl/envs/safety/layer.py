"""Looks ahead before each step, and replaces an action that leads somewhere unsafe."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.base.types import Nest
from kerasrl.envs.adapters.mask_method import with_masks
from kerasrl.envs.safety import forecasts, planner
from kerasrl.envs.safety.forecasts import Actions, Infos, Observations, Outcome
from kerasrl.envs.safety.planner import Pilot, Plan, Planner
from kerasrl.envs.signals import DISCARD_STEP, EXECUTED_ACTION, FIGURES
from kerasrl.spaces.task import MASK_KEY

_ONLY = 0  # the agent's name in its team of one


class SafetyLayer(gym.Wrapper, gym.utils.RecordConstructorArgs, Planner):
    """Takes the proposed action if the path ahead is clear, and otherwise the nearest safe one.

    The replay buffer stores the action that was taken. `fit` and `evaluate` report `interventions`
    per episode.

    Args:
        env: An env with bounded Box or Discrete actions.
        unsafe: From an observation to a bool, or to a number that is above 0 where it is unsafe
            and larger where it is worse.
        model: From an observation and an action to the next observation. None: copy the env.
        policy: What acts after the proposed action: an agent, or a function of an observation.
            None: the proposed action is held.
        horizon: Steps to look ahead. It must be longer than the env takes to stop.
        samples: Random action sequences that a search tries.
        penalty: Taken from the reward at each intervention. The replay buffer then stores the
            proposed action, so that the policy learns to do without the layer.
    """

    _keeps_stand_in = True

    def __init__(
        self,
        env: gym.Env,
        unsafe: Callable[[Any], Any],
        model: Callable[[Any, Any], Any] | None = None,
        policy: Pilot = None,
        horizon: int = 5,
        *,
        samples: int = 64,
        penalty: float = 0.0,
    ) -> None:
        if not isinstance(penalty, numbers.Real) or not 0 <= penalty < np.inf:
            raise ValueError(f"`penalty` must be a finite number of 0 or more, not {penalty!r}.")
        if hasattr(env, "possible_agents"):
            raise TypeError("For a PettingZoo env, use `kerasrl.multiagent.SafetyLayer`.")
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"SafetyLayer wraps one `gymnasium.Env`, but got {env!r:.200}. For an id or for "
                "parallel envs, give `fit` a function: `lambda: SafetyLayer(gym.make(id), ...)`."
            )
        parts: dict[str, Any] = {"unsafe": unsafe, "model": model, "policy": policy}
        planner.require_functions(**parts)
        gym.utils.RecordConstructorArgs.__init__(
            self, _disable_deepcopy=True, horizon=horizon, samples=samples, penalty=penalty, **parts
        )
        if isinstance(env.action_space, gym.spaces.Discrete):
            env = with_masks(env)
        gym.Wrapper.__init__(self, env)
        self.unsafe = unsafe
        self.penalty: float = penalty
        self._set_up({_ONLY: env.action_space}, policy, horizon, samples)
        if model is None:
            self._forecast = forecasts.CopyForecast(env, _step_alone)
        else:
            alone = functools.partial(_predict_alone, model)
            self._forecast = forecasts.ModelForecast(alone, {_ONLY: env.observation_space})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._note(*_by_agent(observation, info))
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        plan, changed = self._decide(action)
        observation, reward, terminated, truncated, info = self.env.step(changed.get(_ONLY, action))
        self._note(*_by_agent(observation, info), plan)
        if changed and not info.get(DISCARD_STEP):
            self._interventions += 1
            if self.penalty:
                reward = float(reward) - self.penalty
            else:
                info = {EXECUTED_ACTION: plan[_ONLY][0].copy()} | info  # an inner one knows better
        figures = info.get(FIGURES, {}) | {"interventions": self._interventions}
        return observation, reward, terminated, truncated, info | {FIGURES: figures}

    def _search(self, plan: Plan, left: Plan, rng: np.random.Generator) -> Plan:
        search, known = self._searches[_ONLY], list(left.values())
        return {_ONLY: search(plan[_ONLY], lambda s, at: self._harm({_ONLY: s}, at), known, rng)}

    def _severity(self, observations: Observations) -> float:
        return planner.severity(self.unsafe(observations[_ONLY]))

    def _shown(self, observations: Observations, infos: Infos) -> tuple[Nest, Nest]:
        task, seen = getattr(self._pilot, "task", None), observations[_ONLY]
        if task is None or getattr(task, "mask_source", None) != "info":
            return seen, None
        mask = planner.find_mask(seen, infos.get(_ONLY, {}))  # a model gives none
        return seen, np.ones(task.action_size, np.int8) if mask is None else mask

    def _read(self, actions: object, agents: Observations, name: str) -> Actions:
        return {_ONLY: planner.read_action(self.action_space, actions, name)}


def _by_agent(observation: object, info: Mapping[str, object]) -> tuple[Observations, Infos]:
    return {_ONLY: observation}, {_ONLY: {MASK_KEY: info.get(MASK_KEY)}}  # the rest may not copy


def _step_alone(env: gym.Env, actions: Actions) -> Outcome:
    observation, _, terminated, truncated, info = env.step(actions[_ONLY])
    return {_ONLY: observation}, {_ONLY: info}, [] if terminated or truncated else [_ONLY]


def _predict_alone(model: Callable[..., object], seen: Observations, taken: Actions) -> object:
    return {_ONLY: model(seen[_ONLY], taken[_ONLY])}
