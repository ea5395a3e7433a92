"""The safety layer for a team: it looks ahead, and searches the joint action."""

import copy
import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from kerasrl.base.settings import whole_number
from kerasrl.envs import safety
from kerasrl.envs.forecasts import TeamCopyForecast, TeamModelForecast
from kerasrl.envs.safe_search import JointSearch, search_for
from kerasrl.envs.signals import EXECUTED_ACTION
from kerasrl.multiagent.wrapper import TeamWrapper

Plan = dict[Any, np.ndarray]  # each agent's actions, [horizon, ...]


class SafetyLayer(TeamWrapper):
    """Takes the team's actions if the path ahead is clear, and otherwise the nearest safe ones.

    An agent whose own plan does no harm keeps its action. Replay stores what was taken, and `fit`
    and `evaluate` report `interventions`: the steps per episode in which any action was changed.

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
        policy: Any = None,
        horizon: int = 5,
        *,
        samples: int = 64,
    ) -> None:
        if isinstance(env, gym.Env):
            raise TypeError("For a Gymnasium env, use `kerasrl.envs.SafetyLayer`.")
        super().__init__(env)
        safety.require_functions({"unsafe": unsafe, "model": model, "policy": policy})
        self.unsafe, self.policy = unsafe, policy
        self.horizon, samples = whole_number(horizon, "horizon"), whole_number(samples, "samples")
        self._spaces = {agent: self.env.action_space(agent) for agent in self.env.possible_agents}
        searches = {agent: search_for(space, samples) for agent, space in self._spaces.items()}
        self._search = JointSearch(searches, samples)
        self._forecast = (
            TeamCopyForecast(self.env) if model is None else TeamModelForecast(model, self.env)
        )
        self._now: tuple[Any, Any] | None = None  # the live agents' observations, and the infos

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._note(observations, infos)
        self._state: Any = None  # of a policy with memory
        self._taken: Plan = {}
        self._time = self._interventions = 0
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, ...]:
        if self._now is None:
            raise gym.error.ResetNeeded("No episode is running. Call `reset` before `step`.")
        proposed = self._read(actions, self._now[0], "The action")
        plan, clear = self._plan(proposed, *self._now)
        if not clear:
            plan = self._correct(plan)
        changed = {
            agent: plan[agent][0].copy()
            for agent, action in proposed.items()
            if not np.array_equal(plan[agent][0], action)
        }
        taken = {**actions, **copy.deepcopy(changed)}
        observations, rewards, terminations, truncations, infos = self.env.step(taken)
        self._note(observations, infos)
        self._taken, self._time = plan, self._time + 1
        self._interventions += bool(changed)
        infos = self.with_figures(infos, proposed, {"interventions": self._interventions})
        for agent, action in changed.items():
            infos[agent].setdefault(EXECUTED_ACTION, action)  # an inner wrapper knows better
        return observations, rewards, terminations, truncations, infos

    def _note(self, observations: Any, infos: Any) -> None:
        self._now = copy.deepcopy(({a: observations[a] for a in self.env.agents}, dict(infos)))

    def _plan(self, actions: Any, observations: Any, infos: Any) -> tuple[Plan, bool]:
        """`actions` and those that the policy would take after them, and whether they are safe."""
        policy = self.policy if getattr(self.policy, "built", True) else None
        if self._state is None and hasattr(policy, "initial_state"):
            self._state = policy.initial_state()  # type: ignore[union-attr]
        if self._state is not None:
            _, self._state = self._ask(observations, infos, self._state)
        state, advance, clear = copy.deepcopy(self._state), self._forecast(observations), True
        plan: Plan = {}
        for time in range(self.horizon):
            if time and policy is not None:
                actions, state = self._ask(observations, infos, state)
                actions = self._read(actions, observations, "The action from `policy`")
            for agent, observation in observations.items():
                space, own = self._spaces[agent], plan.setdefault(agent, self._idle(agent))
                own[time:] = actions.get(agent, own[time])
                mask = safety.find_mask(space, observation, infos.get(agent) or {})
                if time and not safety.is_allowed(space, own[time], mask):  # held too long
                    own[time:] = np.argmax(mask) + space.start
            seen, infos, going = advance({agent: plan[agent][time] for agent in observations})
            clear = clear and not self._severity(seen)
            observations = {agent: seen[agent] for agent in going}
            if not going:
                break
        return plan, clear

    def _correct(self, plan: Plan) -> Plan:
        # What is left of the last sequences may be the only way out, and sampling may miss it.
        left = {a: np.concatenate([s[1:], s[-1:]]) for a, s in self._taken.items() if a in plan}
        code = zlib.crc32(b"".join(sequence.tobytes() for sequence in plan.values()))
        rng = np.random.default_rng([self._time, code])  # so that an episode can be played again
        return self._search(plan, self._harm, [plan | left], rng)

    def _harm(self, plan: Plan, limit: float) -> float:
        assert self._now is not None
        observations, infos = self._now
        advance, harm, going = self._forecast(observations), 0.0, list(observations)
        for time in range(self.horizon):
            actions = {a: plan[a][time] if a in plan else self._idle(a)[0] for a in going}
            for agent, action in actions.items():
                space = self._spaces[agent]
                mask = safety.find_mask(space, observations[agent], infos.get(agent) or {})
                if not safety.is_allowed(space, action, mask):
                    return math.inf
            observations, infos, going = advance(actions)
            weight = safety.weight_of_harm(time, self.horizon, not going)
            harm += self._severity(observations) * weight
            if not going or harm > limit:
                break
        return harm

    def _idle(self, agent: Any) -> np.ndarray:
        """What an agent that joins later is taken to do: nothing, or its first choice."""
        space = self._spaces[agent]
        return self._search.searches[agent].held(
            np.zeros((self.horizon, *space.shape), space.dtype)
        )[0]

    def _severity(self, observations: Any) -> float:
        result = self.unsafe(observations) if observations else 0
        return sum(
            map(safety.severity, result.values() if isinstance(result, Mapping) else [result])
        )

    def _ask(self, observations: Any, infos: Any, state: Any) -> tuple[Any, Any]:
        if not hasattr(self.policy, "act"):
            return self.policy(observations), None
        options = {}
        if hasattr(self.policy, "task"):
            options = self.policy.task.options_from(observations, infos)
        if state is None:
            return self.policy.act(observations, **options), None
        return self.policy.act(observations, state, **options)

    def _read(self, actions: Any, agents: Any, name: str) -> dict[Any, np.ndarray]:
        if not isinstance(actions, Mapping) or not set(agents) <= set(actions):
            raise ValueError(
                f"{name} must be {{agent: action}} for {list(agents)}, not {actions!r:.200}."
            )
        return {
            a: safety.read_action(self._spaces[a], actions[a], f"{name} of {a}") for a in agents
        }
