"""Logs the episodes of any kind of policy."""

import numpy as np

from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.types import Nest
from kerasrl.data import Episodes
from kerasrl.envs.adapters import opening
from kerasrl.evaluation.opening import opened
from kerasrl.policies.players import RandomPlayer
from kerasrl.policies.policy import Player
from kerasrl.policies.sources import Playable
from kerasrl.rollouts.collector import joined
from kerasrl.rollouts.playing import Trial, record
from kerasrl.spaces import tree
from kerasrl.spaces.task import Task


def collect(
    policy: Playable,
    env: opening.Source,
    episodes: int = 100,
    *,
    seed: int = 0,
    random_share: float = 0.0,
) -> Episodes:
    """Plays as `evaluate` does, and returns offline data, for `fit` or `estimate_return`.

    Args:
        policy: Whatever `evaluate` takes for one agent, such as a rule of thumb.
        env: Whatever `fit` takes.
        episodes: How many to play.
        seed: Episode i starts from `seed + i`.
        random_share: The chance of a random action in place of the policy's. An agent can only
            compare actions that the data contains.
    """
    if not 0 <= random_share <= 1:
        raise ValueError(f"`random_share` must be from 0 to 1, but got {random_share}.")
    trial = Trial.checked(episodes, whole_number(seed, "seed", low=0))
    with opened(policy, env, None, seed) as (player, envs):
        task = envs.task
        if task.agents:
            raise TypeError(
                "`collect` records a single agent. For a multi-agent team, use `team.record`."
            )
        if random_share:
            player = _PartlyRandom(player, task, random_share, Progress(seed).rng("random share"))
        rows = joined(record(player, envs, trial))

    def observations(side: str) -> Nest:
        return tree.assemble(task.observation_space, [rows[side + x.name] for x in task.leaves])

    has_masks = task.mask_source == "info"
    return Episodes(
        observations(""),
        task.nest_action([np.asarray(leaf) for leaf in task.actions.decode(rows["action"])]),
        rows["reward"],
        rows["terminated"],
        rows["truncated"],
        next_observations=observations("next_"),
        action_masks=rows["mask"] if has_masks else None,
        next_action_masks=rows["next_mask"] if has_masks else None,
        observation_space=task.observation_space,
        action_space=task.action_space,
    )


class _PartlyRandom(Player):
    def __init__(self, player: Player, task: Task, share: float, rng: np.random.Generator) -> None:
        super().__init__(task)
        self._player, self._random = player, RandomPlayer(task, rng)
        self._share, self._rng = share, rng

    def initial_state(self) -> Nest:
        return self._player.initial_state()

    def act_one(self, observation: Nest, mask: Nest, state: Nest) -> tuple[Nest, Nest]:
        action, state = self._player.act_one(observation, mask, state)
        if self._rng.random() < self._share:
            action = self._random.act_one(observation, mask, None)[0]
        return action, state
