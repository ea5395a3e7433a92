"""Tells what is to be trained from what is only played."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable

from kerasrl.agent import Agent
from kerasrl.policies.exported import Export
from kerasrl.policies.players import accepts
from kerasrl.policies.sources import Playable, loaded

HOW_TO_TELL = (
    "A factory takes `(seed)`, by that name, or nothing, and returns an agent. A fixed policy "
    "takes `(observation)` or `(observation, mask)`."
)


@dataclasses.dataclass(frozen=True)
class Factory:
    """Makes a new agent for each seed."""

    source: Agent | Callable[..., object]

    def __call__(self, seed: int) -> Agent:
        make: Callable[..., object]
        if isinstance(self.source, Agent):
            make, was_given_seed = functools.partial(copy.copy, self.source), False
        else:
            make = self.source
            was_given_seed = _names_seed(make) and "seed" not in getattr(make, "keywords", ())
        agent = make(seed=seed) if was_given_seed else make()
        if not isinstance(agent, Agent):
            raise Unsuitable(f"it returned {agent!r:.100}, which is not an agent. {HOW_TO_TELL}")
        if agent.config.seed is None and not agent.built:
            agent.config = agent.config.changed({"seed": seed}, {*agent.config.given, "seed"})
            agent.progress.seed = seed
        elif agent.config.seed is None or not was_given_seed:
            raise Unsuitable(
                "its agent already has a seed or an env, so `seeds` cannot be applied to it. Leave "
                f"those out, or write `lambda seed: {type(agent).__name__}(..., seed=seed)`."
            )
        return agent


class Unsuitable(TypeError):
    """A candidate is of no kind that can be compared, or could be of two."""


def sorted_out(candidate: object) -> "Factory | Playable":
    if isinstance(candidate, Agent):
        if candidate.built and not (candidate.progress.steps or candidate.progress.updates):
            raise Unsuitable(
                "it has an env but no training, so it is unclear whether to train it or to score "
                "it. To train it, make it without an env. To score it as it is, pass its `act`."
            )
        return candidate if candidate.built else Factory(candidate)
    if isinstance(candidate, Export) or not callable(candidate):
        return loaded(candidate)
    if isinstance(candidate, type):
        if not issubclass(candidate, Agent):
            raise Unsuitable(f"{candidate.__name__} is not an agent class. Pass an instance of it.")
        return Factory(candidate)
    kinds = {p.kind for p in inspect.signature(candidate).parameters.values()}
    if _names_seed(candidate) and accepts(candidate, seed=0):
        return Factory(candidate)
    if accepts(candidate):
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            return Factory(candidate)
    elif not _names_seed(candidate) or accepts(candidate, None):
        return loaded(candidate)
    raise Unsuitable(f"it takes `{inspect.signature(candidate)}`. {HOW_TO_TELL}")


def is_misnamed_factory(policy: object) -> bool:
    """Whether a function that failed as a policy is one such as `lambda s: PPO(seed=s)`."""
    for argument in (0, None):  # a seed, or an env
        try:
            if inspect.isfunction(policy) and isinstance(policy(argument), Agent):
                return True
        except Exception:
            continue
    return False


def _names_seed(function: Callable[..., object]) -> bool:
    return "seed" in inspect.signature(function).parameters
