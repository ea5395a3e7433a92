"""Opens an env for any kind of policy, as `Agent.open` does for an agent."""

import contextlib
import dataclasses
from collections.abc import Iterator

from kerasrl.agent import Agent
from kerasrl.base.progress import Progress
from kerasrl.base.seeding import seeded_globals
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.info import is_for_a_team
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.envs.copies import TeamCopies, as_parallel
from kerasrl.multiagent.envs.grouping import first_reset
from kerasrl.policies.exported import Export
from kerasrl.policies.players import EpisodePlayer
from kerasrl.policies.policy import Player, groups_of
from kerasrl.policies.sources import Playable, as_policy, loaded
from kerasrl.spaces import padding
from kerasrl.spaces.task import Task


@contextlib.contextmanager
def opened(
    source: Playable, env: opening.Source, num_envs: int | None, seed: int
) -> Iterator[tuple[Player, Copies]]:
    """The policy and the envs that it is to play, with the global generators seeded meanwhile."""
    source = loaded(source)
    agent = source.agent if isinstance(source, EpisodePlayer) else source
    if isinstance(agent, Agent):
        opener = agent.open(env, num_envs, seed)
    else:
        limits = padding.ROOMY
        if isinstance(source, Export):
            limits = padding.limits_of(source.serve.input_signature[0])
        expected = opening.Expected(True, seed=seed, limits=limits)
        opener = opening.Opener(_adapt).opened(env, num_envs, expected)
    with seeded_globals(seed), opener as envs:
        rng = Progress(seed).rng("random play")
        agents = getattr(envs.sources[0], "possible_agents", ())
        yield as_policy(source, envs.task, rng=rng, agents=agents), envs


def _adapt(envs: list[opening.Env], num_envs: int | None, expected: opening.Expected) -> Copies:
    """For a single agent or a team, whichever the env is for."""
    if not is_for_a_team(envs[0]):
        copies = opening.as_copies(envs, num_envs, expected)
        _keep_precision(copies.task)
        return copies
    envs = [as_parallel(env) for env in envs]
    reset = first_reset(envs[0], TeamConfig(), expected)
    for group in groups_of(reset.task):
        _keep_precision(group.task)
    return TeamCopies(envs, reset, expected.masks, None)


def _keep_precision(task: Task) -> None:
    """A network takes float32, but a function is given what the env's space says."""
    task.leaves = [
        dataclasses.replace(leaf, column=dataclasses.replace(leaf.column, dtype=leaf.space.dtype))
        for leaf in task.leaves
    ]
