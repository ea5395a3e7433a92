"""Logs the episodes of any kind of policy."""

import numpy as np

from kerasrl.base.settings import whole_number
from kerasrl.base.types import Nest
from kerasrl.data import Episodes
from kerasrl.envs.adapters import opening
from kerasrl.evaluation.scoring import Playable, loaded, playing, seeded_globals
from kerasrl.rollouts.collector import joined
from kerasrl.rollouts.trial import Trial
from kerasrl.spaces import tree
from kerasrl.spaces.columns import Arrays


def collect(
    policy: Playable,
    env: opening.Source,
    episodes: int = 100,
    *,
    seed: int = 0,
    random_share: float = 0.0,
) -> Episodes:
    """Plays as `evaluate` does, and returns the steps, for `fit` or `estimate_return`.

    Args:
        policy: Whatever `evaluate` takes for one agent, such as a rule of thumb.
        env: Whatever `fit` takes.
        episodes: How many to play.
        seed: Episode i starts from `seed + i`.
        random_share: The chance of a random action in place of the policy's. Logs show what else
            could have been done only if something else was.
    """
    if not 0 <= random_share <= 1:
        raise ValueError(f"`random_share` must be from 0 to 1, but got {random_share}.")
    trial, played = Trial.checked(episodes, whole_number(seed, "seed", low=0), True), list[Arrays]()
    with seeded_globals(seed), playing(loaded(policy), env, None, seed, random_share) as parts:
        task = parts[2].task
        if task.agents:
            raise TypeError("These logs are of a single agent. For a team, use `team.record`.")
        trial.play(*parts, played)
    rows = joined(played)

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
