"""Finds the part of wide bounds in which actions do no great harm."""

import dataclasses

import numpy as np

from kerasrl.experiments.survey.probing import Probe

_WIDE = 8.0  # Narrower bounds, such as ±1, were set by someone who knew the scale.
_STEPS = 16  # of a trial
_TRIALS = 32  # at most, for one group of actions
_RADII = 3.0 ** -np.arange(1, 7)
_TOLERATED = 3.0  # deviations of the reward


@dataclasses.dataclass
class _Trials:
    """They share a seed and their random draws, so only the actions tell them apart."""

    probe: Probe
    draws: np.ndarray  # [T, E, A]
    seed: int

    def rewards(self, middle: np.ndarray, radius: np.ndarray, seed: int) -> tuple[np.ndarray, int]:
        """With uniform actions around `middle`. Also the number of episodes."""
        wishes, size = self.draws.copy(), len(middle)
        wishes[..., :size] = np.clip(middle + radius * wishes[..., :size], -1, 1)
        rows = self.probe.play(wishes, self.seed + seed * self.probe.copies.count)
        return rows["reward"], len(np.unique(rows["episode"]))

    def score(self, middle: np.ndarray, radius: np.ndarray) -> float:
        rewards, episodes = self.rewards(middle, radius, 0)
        return float(rewards.sum()) / episodes


def typical_range(probe: Probe, steps: int, rng: np.random.Generator) -> np.ndarray | None:
    """[2, C]: the lowest and highest values, where the bounds are ±1. None if they are the bounds.

    The middle is the best constant action. Around it, noise may cost what the reward varies by
    anyway, and at most half of what noise over the whole range costs.
    """
    actions, copies = probe.actions, probe.copies.count
    size, radius = actions.continuous_size, actions.middle_and_radius()[1]
    is_wide = actions.bounded_columns()[:size] & (2 * radius > _WIDE)
    affordable = steps // (_TRIALS * _STEPS * copies)
    if not is_wide.any() or not affordable:
        return None
    groups = np.eye(size, dtype=bool)[is_wide] if is_wide.sum() <= affordable else [is_wide]
    draws = rng.uniform(-1, 1, (_STEPS, copies, actions.size))
    trials, still = _Trials(probe, draws, int(rng.integers(2**30))), np.zeros(size)
    middle = np.where(is_wide, actions.to_unit_range(still).clip(-1, 1), 0)
    for group in groups:
        middle = _best_constant(trials, middle, group)
    played = [trials.rewards(middle, still, seed) for seed in range(3)]
    rewards, episodes = np.concatenate([each for each, _ in played]), sum(n for _, n in played)
    best, varies = played[0][0].sum() / played[0][1], rewards.std() * len(rewards) / episodes
    radii = np.ones(size)
    for group in groups if varies else ():
        harm = best - trials.score(middle, 1.0 * group)
        allowed = min(_TOLERATED * varies, harm / 2)
        for wider, narrower in (
            zip((1.0, *_RADII), _RADII, strict=False) if harm > 1.5 * varies else ()
        ):
            radii[group] = wider
            if (loss := best - trials.score(middle, narrower * group)) <= allowed:
                # The loss grows about as the radius squared.
                radii[group] = min(narrower * np.sqrt(allowed / max(loss, allowed / 9)), wider)
                break
    if not (is_narrow := radii < 1 / 2).any():
        return None
    return np.where(is_narrow, [middle - radii, middle + radii], [[-1], [1]]).clip(-1, 1)


def _best_constant(trials: _Trials, start: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Tries an even grid and one that is finer near `start`, and then halves the gaps."""

    def moved(shift: float) -> np.ndarray:
        return np.clip(start + shift * group, -1, 1)

    low, high = -1 - start[group].max(), 1 - start[group].min()
    near = [sign * 4.0**-power for power in (2, 3) for sign in (1, -1)]
    shifts = [0.0, *near, *np.linspace(low, high, 9)]
    scores: dict[float, float] = {}
    for _ in range(4):
        for shift in shifts:
            if low <= shift <= high and shift not in scores:
                scores[shift] = trials.score(moved(shift), 0 * start)
        best, tried = max(scores, key=scores.__getitem__), sorted(scores)
        place = tried.index(best)
        shifts = [(best + other) / 2 for other in tried[max(place - 1, 0) : place + 2]]
    return moved(best)
