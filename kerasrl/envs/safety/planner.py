"""The look-ahead that both safety layers share. A single agent is a team of one."""

import copy
import math
import zlib
from collections.abc import Callable, Hashable, Mapping
from typing import cast

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from kerasrl.base.settings import whole_number
from kerasrl.base.types import Nest
from kerasrl.envs.safety.forecasts import Actions, Future, Infos, Observations
from kerasrl.envs.safety.search import search_for
from kerasrl.policies.players import Actor, ActorPlayer
from kerasrl.policies.policy import Player
from kerasrl.policies.sources import as_policy
from kerasrl.spaces.task import MASK_KEY

Plan = dict[Hashable, np.ndarray]  # each agent's actions, [horizon, ...]
_LATER = 0.9  # harm counts for less the later it comes, since there is then time to search again
Pilot = Actor | Callable[..., object] | None  # what acts after the proposed action


class Planner:
    """The base of a safety layer. All is by agent, and a layer for one agent unwraps it."""

    unsafe: Callable[..., object]
    _forecast: Callable[[Observations], Future]
    _keeps_stand_in = False  # whether what replaced a masked action stays once that is legal again

    def _set_up(
        self, action_spaces: Mapping[Hashable, Space], policy: Pilot, horizon: int, samples: int
    ) -> None:
        self.policy, self.horizon = policy, whole_number(horizon, "horizon")
        self._spaces, self._samples = action_spaces, whole_number(samples, "samples")
        self._searches = {a: search_for(space, self._samples) for a, space in action_spaces.items()}
        self._now: tuple[Observations, Infos] | None = None  # of the agents that are to act

    @property
    def policy(self) -> Pilot:
        return self._pilot

    @policy.setter
    def policy(self, given: Pilot) -> None:
        self._pilot = given
        self._player: Player | None = None
        if hasattr(given, "act"):
            self._player = ActorPlayer(cast(Actor, given))
        elif given is not None:
            self._player = as_policy(given, masks="never")

    def _note(self, observations: Observations, infos: Infos, taken: Plan | None = None) -> None:
        """Where the env is now: after a step of `taken`, or without it after a reset."""
        self._now, self._taken = copy.deepcopy((observations, infos)), taken or {}
        if taken is None:
            self._state: Nest = None  # of a policy with memory
            self._time = self._interventions = 0
        else:
            self._time += 1

    def _search(self, plan: Plan, left: Plan, rng: np.random.Generator) -> Plan:
        raise NotImplementedError

    def _decide(self, given: object) -> tuple[Plan, Actions]:
        """The plan to follow, and those of its first actions that differ from the `given` ones."""
        if self._now is None:
            raise gym.error.ResetNeeded("No episode is running. Call `reset` before `step`.")
        proposed = self._read(given, self._now[0], "The action")
        plan, clear = self._plan(proposed, *self._now)
        if clear:
            return plan, {}
        # What is left of the last plan may be the only way out, and sampling may miss it.
        left = {a: np.concatenate([s[1:], s[-1:]]) for a, s in self._taken.items() if a in plan}
        # No stream lives on between searches, so an episode played again takes the same turns.
        code = zlib.crc32(b"".join(sequence.tobytes() for sequence in plan.values()))
        plan = self._search(plan, left, np.random.default_rng([self._time, code]))
        changed = [a for a in proposed if not np.array_equal(plan[a][0], proposed[a])]
        return plan, {agent: plan[agent][0].copy() for agent in changed}

    def _plan(
        self, actions: Actions, observations: Observations, infos: Infos
    ) -> tuple[Plan, bool]:
        """`actions` and those that the policy would take after them, and whether they are safe."""
        policy = self._player if getattr(self._pilot, "built", True) else None
        if policy is not None and self._state is None:
            self._state = policy.initial_state()
        if policy is not None and self._state is not None:
            _, self._state = policy.act_one(*self._shown(observations, infos), self._state)
        state, advance, clear = copy.deepcopy(self._state), self._forecast(observations), True
        plan: Plan = {}
        for time in range(self.horizon):
            if time and policy is not None:
                answer, state = policy.act_one(*self._shown(observations, infos), state)
                actions = self._read(answer, observations, "The action from `policy`")
            for agent in observations:
                if agent not in plan:  # one that joins later rests until the policy is asked
                    plan[agent] = np.array([self._searches[agent].rest] * self.horizon)
                own = plan[agent]
                own[time:] = actions.get(agent, own[time])
                legal = self._stand_in(agent, own[time], observations, infos) if time else None
                if legal is not None:  # held too long
                    own[time:] = legal
            actions = {} if self._keeps_stand_in else actions
            seen, infos, going = advance({agent: plan[agent][time] for agent in observations})
            clear = clear and not self._severity(seen)
            observations = {agent: seen[agent] for agent in going}
            if not going:
                break
        return plan, clear

    def _harm(self, plan: Plan, limit: float) -> float:
        assert self._now is not None
        observations, infos = self._now
        advance, harm, going = self._forecast(observations), 0.0, list(observations)
        for time in range(self.horizon):
            actions = {}
            for agent in going:
                actions[agent] = plan[agent][time] if agent in plan else self._searches[agent].rest
                if self._stand_in(agent, actions[agent], observations, infos) is not None:
                    return math.inf
            observations, infos, going = advance(actions)
            if found := self._severity(observations):
                # Harm that ends an episode lasts, or the quickest crash would look mildest.
                until = time + 1 if going else self.horizon
                harm += found * sum(_LATER**t for t in range(time, until))
            if not going or harm > limit:
                break
        return harm

    def _stand_in(
        self, agent: Hashable, action: np.ndarray, observations: Observations, infos: Infos
    ) -> int | None:
        """The first legal action, if a mask forbids `action`."""
        space = self._spaces[agent]
        if not isinstance(space, spaces.Discrete):
            return None
        mask = find_mask(observations[agent], infos.get(agent) or {})
        if mask is None or mask[action - space.start]:
            return None
        return int(np.argmax(mask) + space.start)

    def _shown(self, observations: Observations, infos: Infos) -> tuple[Nest, Nest]:
        """The observation and the mask that the policy is given."""
        task = getattr(self._pilot, "task", None)
        return observations, None if task is None else task.masks_from(observations, infos)

    def _severity(self, observations: Observations) -> float:
        result = self.unsafe(observations) if observations else 0
        return sum(map(severity, result.values() if isinstance(result, Mapping) else [result]))

    def _read(self, actions: object, agents: Observations, name: str) -> Actions:
        if not isinstance(actions, Mapping) or not set(agents) <= set(actions):
            raise ValueError(
                f"{name} must be {{agent: action}} for {list(agents)}, not {actions!r:.200}."
            )
        return {a: read_action(self._spaces[a], actions[a], f"{name} of {a}") for a in agents}


def require_functions(**parts: object) -> None:
    for name, part in parts.items():
        if not (callable(part) or hasattr(part, "act") or (part is None and name != "unsafe")):
            raise TypeError(f"`{name}` must be a function, but got {part!r:.200}.")


def severity(result: object) -> float:
    """What `unsafe` returned, as a number that is 0 where it is safe."""
    value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "fiub" or math.isnan(value.item()):
        raise ValueError(f"`unsafe` must return a bool or one number, not {result!r:.200}.")
    return min(max(float(value.item()), 0.0), 1e30)  # infinite harm is for illegal actions


def read_action(space: Space, action: object, name: str) -> np.ndarray:
    value = np.asarray(action, space.dtype)
    if value.shape != space.shape or not np.isfinite(value).all():
        raise ValueError(f"{name} must be one from {space}, not {action!r:.200}.")
    return value


def find_mask(observation: object, info: Mapping[str, object]) -> np.ndarray | None:
    source = observation if isinstance(observation, dict) and MASK_KEY in observation else info
    return cast("np.ndarray | None", source.get(MASK_KEY))
