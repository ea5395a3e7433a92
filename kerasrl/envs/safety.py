"""Looks ahead before each step, and replaces an action that leads somewhere unsafe."""

import copy
import math
import zlib
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from kerasrl.base.settings import whole_number
from kerasrl.envs.forecasts import CopyForecast, ModelForecast
from kerasrl.envs.safe_search import search_for
from kerasrl.envs.signals import DISCARD_STEP, EXECUTED_ACTION, FIGURES
from kerasrl.spaces.task import MASK_KEY

_LATER = 0.9  # harm counts for less the later it comes, since there is then time to search again


class SafetyLayer(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Takes the proposed action if the path ahead is clear, and otherwise the nearest safe one.

    Replay stores the action that was taken. `fit` and `evaluate` report `interventions` per
    episode.

    Args:
        env: An env with bounded Box or Discrete actions.
        unsafe: From an observation to a bool, or to a number that is above 0 where it is unsafe
            and larger where it is worse.
        model: From an observation and an action to the next observation. None: copy the env.
        policy: What acts after the proposed action: an agent, or a function of an observation.
            None: the proposed action is held.
        horizon: Steps to look ahead. It must be longer than the env takes to stop.
        samples: Random action sequences that a search tries.
    """

    def __init__(
        self,
        env: gym.Env,
        unsafe: Callable[[Any], Any],
        model: Callable[[Any, Any], Any] | None = None,
        policy: Any = None,
        horizon: int = 5,
        *,
        samples: int = 64,
    ) -> None:
        if hasattr(env, "possible_agents"):
            raise TypeError("For a PettingZoo env, use `kerasrl.multiagent.SafetyLayer`.")
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"SafetyLayer wraps one `gymnasium.Env`, but got {env!r:.200}. For an id or for "
                "copies, give `fit` a function: `lambda: SafetyLayer(gym.make(id), ...)`."
            )
        parts: dict[str, Any] = {"unsafe": unsafe, "model": model, "policy": policy}
        require_functions(parts)
        gym.utils.RecordConstructorArgs.__init__(
            self, _disable_deepcopy=True, horizon=horizon, samples=samples, **parts
        )
        gym.Wrapper.__init__(self, env)
        self.unsafe, self.policy = unsafe, policy
        self.horizon = whole_number(horizon, "horizon")
        self._search = search_for(env.action_space, whole_number(samples, "samples"))
        self._forecast = (
            CopyForecast(env) if model is None else ModelForecast(model, env.observation_space)
        )
        self._now: tuple[Any, Any] | None = None  # the observation and its action mask

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._now = copy.deepcopy((observation, self._mask(observation, info)))
        self._state: Any = None  # of a policy with memory
        self._taken: np.ndarray | None = None  # the last step's sequence
        self._time = self._interventions = 0
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._now is None:
            raise gym.error.ResetNeeded("No episode is running. Call `reset` before `step`.")
        proposed = read_action(self.action_space, action, "The action")
        sequence, clear = self._plan(proposed, *self._now)
        if not clear:
            sequence = self._correct(sequence)
        changed = not clear and not np.array_equal(sequence[0], proposed)
        observation, reward, terminated, truncated, info = self.env.step(
            sequence[0].copy() if changed else action
        )
        self._now = copy.deepcopy((observation, self._mask(observation, info)))
        self._taken, self._time = sequence, self._time + 1
        if changed and not info.get(DISCARD_STEP):
            self._interventions += 1
            info = {EXECUTED_ACTION: sequence[0].copy()} | info  # an inner wrapper knows better
        figures = info.get(FIGURES, {}) | {"interventions": self._interventions}
        return observation, reward, terminated, truncated, info | {FIGURES: figures}

    def _plan(self, action: Any, observation: Any, mask: Any) -> tuple[np.ndarray, bool]:
        """`action` and those that the policy would take after it, and whether they are safe."""
        policy = self.policy if getattr(self.policy, "built", True) else None
        if self._state is None and hasattr(policy, "initial_state"):
            self._state = policy.initial_state()  # type: ignore[union-attr]
        if self._state is not None:
            _, self._state = self._ask(observation, mask, self._state)
        state = copy.deepcopy(self._state)
        advance, clear = self._forecast(observation), True
        plan = np.full((self.horizon, *np.shape(action)), action)
        for time in range(self.horizon):
            if time and policy is not None:
                action, state = self._ask(observation, mask, state)
                plan[time:] = read_action(self.action_space, action, "The action from `policy`")
            if time and not is_allowed(self.action_space, plan[time], mask):  # held too long
                plan[time:] = np.argmax(mask) + self.action_space.start  # type: ignore[attr-defined]
            observation, info, over = advance(plan[time])
            mask = self._mask(observation, info)
            clear = clear and not severity(self.unsafe(observation))
            if over:
                break
        return plan, clear

    def _correct(self, plan: np.ndarray) -> np.ndarray:
        # What is left of the last sequence may be the only way out, and sampling may miss it.
        known = [] if self._taken is None else [np.concatenate([self._taken[1:], self._taken[-1:]])]
        # No stream lives on between searches, so an episode played again takes the same turns.
        rng = np.random.default_rng([self._time, zlib.crc32(plan.tobytes())])
        return self._search(plan, self._harm, known, rng)

    def _harm(self, sequence: np.ndarray, limit: float) -> float:
        assert self._now is not None
        observation, mask = self._now
        advance, harm = self._forecast(observation), 0.0
        for time, action in enumerate(sequence):
            if not is_allowed(self.action_space, action, mask):
                return math.inf
            observation, info, over = advance(action)
            mask = self._mask(observation, info)
            harm += severity(self.unsafe(observation)) * weight_of_harm(time, len(sequence), over)
            if over or harm > limit:
                break
        return harm

    def _mask(self, observation: Any, info: dict[str, Any]) -> Any:
        return find_mask(self.action_space, observation, info)

    def _ask(self, observation: Any, mask: Any, state: Any) -> tuple[Any, Any]:
        if not hasattr(self.policy, "act"):
            return self.policy(observation), None
        options = {}
        if getattr(getattr(self.policy, "task", None), "mask_source", None) == "info":
            everything = np.ones(self.policy.task.action_size, np.int8)  # a model gives no masks
            options["mask"] = everything if mask is None else mask
        if state is None:
            return self.policy.act(observation, **options), None
        return self.policy.act(observation, state, **options)


def require_functions(parts: dict[str, Any]) -> None:
    for name, part in parts.items():
        if not (callable(part) or hasattr(part, "act") or (part is None and name != "unsafe")):
            raise TypeError(f"`{name}` must be a function, but got {part!r:.200}.")


def severity(result: Any) -> float:
    """What `unsafe` returned, as a number that is 0 where it is safe."""
    value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "fiub" or math.isnan(value.item()):
        raise ValueError(f"`unsafe` must return a bool or one number, not {result!r:.200}.")
    return min(max(float(value.item()), 0.0), 1e30)  # infinite harm is for illegal actions


def weight_of_harm(time: int, horizon: int, over: bool) -> float:
    """An episode that ends in harm stays in it, or the quickest crash would look mildest."""
    return sum(_LATER**t for t in range(time, horizon if over else time + 1))


def read_action(space: gym.Space, action: Any, name: str) -> np.ndarray:
    value = np.asarray(action, space.dtype)
    if value.shape != space.shape or not np.isfinite(value).all():
        raise ValueError(f"{name} must be one from {space}, not {action!r:.200}.")
    return value


def find_mask(space: gym.Space, observation: Any, info: dict[str, Any]) -> Any:
    if not isinstance(space, spaces.Discrete):
        return None
    inside = isinstance(observation, dict) and MASK_KEY in observation
    return (observation if inside else info).get(MASK_KEY)


def is_allowed(space: Any, action: Any, mask: Any) -> bool:
    return mask is None or bool(mask[action - space.start])
