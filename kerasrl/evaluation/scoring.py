"""Scores any kind of policy on the same episodes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from kerasrl.base import intervals
from kerasrl.base.settings import whole_number
from kerasrl.envs.adapters import opening, opponents
from kerasrl.evaluation.opening import opened
from kerasrl.policies.sources import Playable
from kerasrl.rollouts.endings import Figures
from kerasrl.rollouts.playing import Played, Trial, by_figure, play, score


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """Each array has one value for each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray]

    @classmethod
    def of(cls, played: Sequence[Played], info_keys: Sequence[str]) -> Self:
        columns = {
            name: np.array([math.nan if value is None else value for value in values])
            for name, values in by_figure(played, info_keys).items()
        }
        return cls(columns.pop("return"), columns.pop("episode_length"), columns)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% interval for the mean, or NaN if all returns are equal."""
        return intervals.mean(self.returns)[1:]

    @property
    def figures(self) -> dict[str, float]:
        """The means, over the episodes that have each figure."""
        arrays = {"return": self.returns, "episode_length": self.lengths} | self.info
        known = {key: values[~np.isnan(values)] for key, values in arrays.items()}
        return {key: float(k.mean()) if k.size else math.nan for key, k in known.items()}

    def __repr__(self) -> str:
        low, high = self.interval
        others = "".join(f", {k} {v:.4g}" for k, v in self.figures.items() if k != "return")
        interval = "" if math.isnan(low) else f" (95% interval {low:.6g} to {high:.6g})"
        return (
            f"<Mean return {self.mean:.6g}{interval} over {len(self.returns):,} episodes{others}>"
        )


def evaluate(
    policy: Playable,
    env: opening.Source,
    episodes: int = 100,
    *,
    seed: int = 0,
    num_envs: int | None = None,
    max_episode_steps: int | None = None,
    info_keys: Sequence[str] = (),
    opponent: opponents.Opponent = None,
) -> Evaluation:
    """Plays whole episodes. The result has `returns`, `mean`, `interval`, `lengths` and `info`.

    Args:
        policy: An agent or team; the path of a `.keras` file or of a SavedModel, `.onnx` or
            `.tflite` export; a loaded SavedModel; a function of `(observation)` or
            `(observation, mask)`; or "random". For a PettingZoo env, also a dict of exports,
            functions and "random" by agent or group.
        env: Whatever `fit` takes.
        episodes: How many to play.
        seed: Episode i starts from `seed + i`, whatever the policy.
        num_envs: The number of parallel envs.
        max_episode_steps: Where an episode is cut, with a warning. By default the env ends it.
        info_keys: Numbers in an episode's last `info` to keep.
        opponent: For a turn-based game, as in `Agent.evaluate`.
    """
    seed = whole_number(seed, "seed", low=0)
    trial = Trial.checked(episodes, seed, True, max_episode_steps, info_keys)
    with opened(policy, env, num_envs, seed) as (player, envs):
        opponents.seat(opponent, envs)
        return Evaluation.of(play(player, envs, trial), trial.info_keys)


def scores(policy: Playable, env: opening.Source, episodes: int, seed: int) -> Figures:
    """What `Agent.evaluate` returns, for any policy."""
    with opened(policy, env, None, seed) as (player, envs):
        opponents.seat(None, envs)
        return score(player, envs, Trial.checked(episodes, seed))
