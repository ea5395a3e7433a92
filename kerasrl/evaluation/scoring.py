"""Scores any kind of policy on the same episodes."""

import contextlib
import dataclasses
import functools
import math
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias, cast

import keras
import numpy as np
import tensorflow as tf

from kerasrl.agent import Agent
from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.types import Nest
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.copies import Copies
from kerasrl.evaluation import players
from kerasrl.evaluation.players import Export
from kerasrl.evaluation.stand_in import StandIn, adapt
from kerasrl.experiments import statistics
from kerasrl.policies import opponents
from kerasrl.policies.players import RANDOM, Player, of_function, of_policy
from kerasrl.policies.traced import TracedPolicy
from kerasrl.rollouts.means import warn_of_unseen
from kerasrl.rollouts.trial import STEP_CAP, Trial
from kerasrl.saving.files import PathLike
from kerasrl.spaces import padding
from kerasrl.spaces.task import Task

Playable: TypeAlias = "Agent | Export | PathLike | Callable[..., object] | Mapping[str, Playable]"


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """Each array has one value for each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval for the mean."""
        return statistics.mean(self.returns)[1:]

    @property
    def figures(self) -> dict[str, float]:
        """The means, over the episodes that have each figure."""
        arrays = {"return": self.returns, "episode_length": self.lengths} | self.info
        known = {key: values[~np.isnan(values)] for key, values in arrays.items()}
        return {key: float(k.mean()) if k.size else math.nan for key, k in known.items()}

    def __repr__(self) -> str:
        low, high = self.interval
        others = "".join(f", {k} {v:.4g}" for k, v in self.figures.items() if k != "return")
        return (
            f"<Mean return {self.mean:.6g} (95% interval {low:.6g} to {high:.6g}) over "
            f"{len(self.returns):,} episodes{others}>"
        )


def evaluate(
    policy: Playable,
    env: opening.Source,
    episodes: int = 100,
    *,
    seed: int = 0,
    num_envs: int | None = None,
    max_episode_steps: int = STEP_CAP,
    info_keys: Sequence[str] = (),
    opponent: opponents.Opponent = None,
) -> Evaluation:
    """Plays whole episodes. The result has `returns`, `mean`, `interval`, `lengths` and `info`.

    Args:
        policy: An agent or team; the path of a `.keras` file or a SavedModel export, or the loaded
            export; a function of `(observation)` or `(observation, mask)`; or "random". For a
            PettingZoo env, also a dict of the last three by agent or group.
        env: Whatever `fit` takes.
        episodes: How many to play.
        seed: Episode i starts from `seed + i`, whatever the policy.
        num_envs: Copies that play side by side.
        max_episode_steps: Where an episode is cut, with a warning.
        info_keys: Numbers in an episode's last `info` to keep.
        opponent: For a turn-based game, as in `Agent.evaluate`.
    """
    seed = whole_number(seed, "seed", low=0)
    trial = Trial.checked(episodes, seed, True, max_episode_steps, info_keys)
    policy = loaded(policy)
    with seeded_globals(seed), playing(policy, env, num_envs, seed) as parts:
        opponents.seat(opponent, parts[2])
        played = trial.play(*parts)
    keys = dict.fromkeys(key for figures in played for key in figures)
    warn_of_unseen([key for key in trial.info_keys if key not in keys])
    absent = {"success_rate": 0.0}  # an env may report it on successes only
    columns = {
        key: np.array([figures.get(key, absent.get(key, math.nan)) for figures in played])
        for key in [*keys, *trial.info_keys]
    }
    return Evaluation(columns.pop("return"), columns.pop("episode_length"), columns)


def loaded(policy: object) -> Playable:
    """Opens any path, and refuses what is no policy."""
    if isinstance(owner := getattr(policy, "__self__", None), Agent) and policy == owner.act:
        return owner
    if isinstance(policy, Agent | Export) or (isinstance(policy, str) and policy == RANDOM):
        return policy
    if isinstance(policy, Mapping):
        return {name: loaded(each) for name, each in policy.items()}
    if isinstance(policy, str | os.PathLike):
        return _from_file(Path(policy).expanduser())
    if isinstance(policy, type) or not callable(policy):
        raise TypeError(
            "A policy is an agent, a saved or exported one, a function of the observation, or "
            f'"{RANDOM}", but got {policy!r:.100}.'
        )
    return policy


@contextlib.contextmanager
def playing(
    policy: Playable,
    env: opening.Source,
    num_envs: int | None,
    seed: int,
    random_share: float = 0.0,
) -> Iterator[tuple[TracedPolicy, Progress, Copies]]:
    """What a `Trial` or a `Collector` needs."""
    if isinstance(policy, Agent):
        with policy.open(env, num_envs, seed) as copies:
            if not random_share or copies.task.agents:
                yield policy.policy, policy.progress, copies
            else:
                yield _stand_in(of_policy(policy.policy, copies.task), copies, seed, random_share)
        return
    limits = padding.ROOMY
    if isinstance(policy, Export):
        limits = padding.limits_of(policy.serve.input_signature[0])
    expected = opening.Expected(True, seed=seed, limits=limits)
    with opening.Opener(adapt).opened(env, num_envs, expected) as copies:
        player = player_of(policy, copies.task, Progress(seed).rng("random play"))
        yield _stand_in(player, copies, seed, random_share)


def _stand_in(
    player: Player, copies: Copies, seed: int, random_share: float
) -> tuple[TracedPolicy, Progress, Copies]:
    rng = Progress(seed).rng("random share")
    at_random = players.at_random(copies.task, rng)

    def choose(observation: Nest, mask: Nest, state: np.ndarray) -> tuple[Nest, np.ndarray]:
        action, state = player.choose(observation, mask, state)
        if random_share and rng.random() < random_share:
            action = at_random.choose(observation, mask, state)[0]
        return action, state

    agents = getattr(copies.sources[0], "possible_agents", ())
    stand_in = StandIn(Player(choose, player.state_size), copies.task, agents)
    return cast(TracedPolicy, stand_in), Progress(seed), copies


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """For envs, functions and Keras layers that draw from `random` or `np.random`."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def player_of(policy: object, task: Task, rng: np.random.Generator) -> Player:
    if isinstance(policy, Agent):
        raise TypeError("In a dict by agent, give an agent's export or a function, not the agent.")
    if isinstance(policy, Export):
        return players.of_export(policy, task)
    if isinstance(policy, Mapping):
        return players.by_member(policy, task, functools.partial(player_of, rng=rng))
    if callable(policy):
        return of_function(policy, players.has_masks(task))
    return players.at_random(task, rng)


def _from_file(path: Path) -> Agent | Export:
    if not path.exists():
        raise FileNotFoundError(f"There is no saved policy at {path}.")
    found = None
    if (path / "saved_model.pb").is_file():
        found = tf.saved_model.load(str(path))
    elif path.suffix == ".keras":
        found = keras.saving.load_model(path)
    if not isinstance(found, Agent | Export):
        raise ValueError(
            f"{path} is neither an agent's `.keras` file nor its SavedModel export. Wrap any other "
            "model in a function from observation to action."
        )
    return found
