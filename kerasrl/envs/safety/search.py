"""Finds the action sequence nearest to a plan that does no harm, or else the least harmful."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

# How unsafe a sequence is, where 0 is safe. It may stop counting once it has passed the limit.
Harm = Callable[[Any, float], float]
_BISECTIONS = 8


class BoxSearch:
    """Distance is squared and summed, with each action's range scaled to 1."""

    def __init__(self, space: spaces.Box, samples: int) -> None:
        self.low, self.high, self.samples = space.low, space.high, samples
        self.width = np.where(space.high > space.low, space.high - space.low.astype(float), 1.0)
        self.rest = np.clip(0, self.low, self.high).astype(space.dtype)

    def __call__(
        self, plan: np.ndarray, harm: Harm, known: list[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        """`known` holds sequences that are worth a try, shaped like `plan`: [horizon, ...]."""
        plan = self._fit(plan)
        candidates = [*known, *self.held(plan), *self.varied(plan, rng)]
        best, least = _least_harmful(sorted(candidates, key=lambda c: self.distance(c, plan)), harm)
        return best if least else self._draw_nearer(best, plan, harm, rng)

    def held(self, plan: np.ndarray) -> list[np.ndarray]:
        return [self._fit(np.broadcast_to(action, plan.shape)) for action in self._landmarks()]

    def varied(self, plan: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        sizes = np.geomspace(0.05, 2, self.samples)
        return [self._fit(plan + size * self._direction(plan, rng)) for size in sizes]

    def _landmarks(self) -> list[np.ndarray]:
        """No action, and each entry alone at either limit: what braking usually looks like."""
        rest = np.clip(0, self.low, self.high)
        entries = np.eye(rest.size, dtype=bool).reshape(rest.size, *rest.shape)
        limits = [np.where(entry, end, rest) for entry in entries for end in (self.low, self.high)]
        return [rest, self.low, self.high, *limits]

    def _draw_nearer(
        self, safe: np.ndarray, plan: np.ndarray, harm: Harm, rng: np.random.Generator
    ) -> np.ndarray:
        """Slides along the edge of the safe set. Only sequences found safe are ever kept."""
        for _ in range(2):
            for _ in range(self.samples // 4):
                size = self.distance(safe, plan) ** 0.5
                turned = safe - plan.astype(float)
                turned += rng.uniform(0.1, 0.8) * size * self._direction(plan, rng)
                scale = 0.97 * size / (self.distance(plan + turned, plan) ** 0.5 or 1.0)
                trial = self._fit(plan + scale * turned)
                if not harm(trial, 0.0):
                    safe = trial
            unsafe = plan
            for _ in range(_BISECTIONS):
                middle = self._fit((safe + unsafe) / 2)
                safe, unsafe = (safe, middle) if harm(middle, 0.0) else (middle, unsafe)
        return safe

    def _direction(self, plan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A push of about one range a step, mostly steady: independent pushes would cancel."""
        noise = rng.normal(size=plan.shape[1:]) + rng.uniform() ** 2 * rng.normal(size=plan.shape)
        return self.width * noise / np.sqrt(np.vdot(noise, noise) / len(plan))

    def distance(self, sequence: np.ndarray, plan: np.ndarray) -> float:
        gap = (sequence - plan) / self.width
        return float(np.vdot(gap, gap)) / len(plan)

    def _fit(self, sequence: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(sequence, self.low), self.high).astype(self.low.dtype)


class DiscreteSearch:
    """Distance is the number of actions changed. Among equals, later changes come first."""

    def __init__(self, space: spaces.Discrete, samples: int) -> None:
        self.actions = range(int(space.start), int(space.start + space.n))
        self.samples, self.rest = samples, np.array(space.start, space.dtype)[()]

    def __call__(
        self, plan: np.ndarray, harm: Harm, known: list[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray:
        steps = plan.tolist()
        found = {tuple(sequence.tolist()) for sequence in known}
        if len(self.actions) ** len(plan) <= self.samples:
            found.update(itertools.product(self.actions, repeat=len(plan)))
        else:
            for start, end in itertools.combinations(range(len(plan) + 1), 2):
                for action in self.actions:  # one action, held for a stretch
                    found.add((*steps[:start], *[action] * (end - start), *steps[end:]))
            found.update(tuple(sequence.tolist()) for sequence in self.varied(plan, rng))

        def nearness(sequence: tuple[int, ...]) -> tuple[object, ...]:
            changes = [ours != theirs for ours, theirs in zip(sequence, steps, strict=True)]
            return sum(changes), changes, sequence

        return _least_harmful(list(np.array(sorted(found, key=nearness), plan.dtype)), harm)[0]

    def held(self, plan: np.ndarray) -> list[np.ndarray]:
        return [np.full_like(plan, action) for action in self.actions]

    def varied(self, plan: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        shape = (self.samples, len(plan))
        changed = rng.random(shape) < rng.random((self.samples, 1))
        others = rng.integers(self.actions.start, self.actions.stop, shape)
        return list(np.where(changed, others, plan).astype(plan.dtype))

    def distance(self, sequence: np.ndarray, plan: np.ndarray) -> float:
        return float(np.mean(sequence != plan))


class JointSearch:
    """For a team, whose plan is {agent: sequence}. Distance is the sum of the agents' own.

    It finds a start among joint candidates, then lets each agent search while the others hold.
    """

    def __init__(self, searches: dict[Any, BoxSearch | DiscreteSearch], samples: int) -> None:
        self.searches, self.samples = searches, samples

    def __call__(
        self, plan: dict[Any, Any], harm: Harm, known: list[Any], rng: np.random.Generator
    ) -> dict[Any, np.ndarray]:
        def distance(joint: dict[Any, Any]) -> float:
            return sum(self.searches[agent].distance(joint[agent], plan[agent]) for agent in plan)

        candidates = sorted([plan, *known, *self._candidates(plan, rng)], key=distance)
        best, least = _least_harmful(candidates, harm)
        for agent in plan:  # first, so that nobody swerves for a swerve that is not needed
            if best[agent] is not plan[agent]:
                spared = best | {agent: plan[agent]}
                if (found := harm(spared, least)) <= least:
                    best, least = spared, found
        for agent in plan:
            if least or best[agent] is not plan[agent]:
                best = self._improve(agent, best, plan[agent], harm, rng)
                least = least and harm(best, np.inf)
        return best

    def _improve(self, agent: Any, joint: Any, plan: np.ndarray, harm: Harm, rng: Any) -> Any:
        def own_harm(sequence: np.ndarray, limit: float) -> float:
            return harm(joint | {agent: sequence}, limit)

        return joint | {agent: self.searches[agent](plan, own_harm, [plan, joint[agent]], rng)}

    def _candidates(self, plan: dict[Any, Any], rng: np.random.Generator) -> list[Any]:
        """One agent holds an action; all hold the same one; and random agents do anything."""
        held = {agent: self.searches[agent].held(own) for agent, own in plan.items()}
        found = [plan | {agent: one} for agent, options in held.items() for one in options]
        for number in range(max(map(len, held.values()))):
            found.append({agent: own[number % len(own)] for agent, own in held.items()})
        options = {a: held[a] + self.searches[a].varied(own, rng) for a, own in plan.items()}
        for share in rng.uniform(1 / len(plan), 1, self.samples):
            movers = [agent for agent in plan if rng.random() < share]
            found.append(plan | {a: options[a][rng.integers(len(options[a]))] for a in movers})
        return found


def search_for(space: Space, samples: int) -> BoxSearch | DiscreteSearch:
    if isinstance(space, spaces.Discrete):
        return DiscreteSearch(space, samples)
    if isinstance(space, spaces.Box) and space.is_bounded() and space.low.dtype.kind == "f":
        return BoxSearch(space, samples)
    raise ValueError(
        f"SafetyLayer searches Discrete actions, or a Box of floats with finite bounds, but this "
        f"env has {space}. Convert them first, as with `gymnasium.wrappers.TransformAction`."
    )


def _least_harmful(candidates: Sequence[Any], harm: Harm) -> tuple[Any, float]:
    """The first of the least harmful. A safe one is sought first, since rejecting is quick."""
    for candidate in candidates:
        if not harm(candidate, 0.0):
            return candidate, 0.0
    best, least = candidates[0], np.inf
    for candidate in candidates:
        if (found := harm(candidate, least)) < least:
            best, least = candidate, found
    return best, least
