"""Plays an env's first steps, and says what kind of problem they show."""

import dataclasses
import itertools

import numpy as np

from kerasrl.envs.adapters.copies import Copies
from kerasrl.experiments.survey.action_range import typical_range
from kerasrl.experiments.survey.prediction import Memory, Predictions, as_numbers
from kerasrl.experiments.survey.probing import Probe
from kerasrl.rollouts.collector import joined
from kerasrl.rollouts.playing import time_limit
from kerasrl.spaces.columns import Arrays

_SHARE = 10  # of the budget, one part in so many
_USUAL_STEPS, _MOST_STEPS = 2000, 5000  # the second while episodes or rewards are too few
_FEWEST_STEPS = 30  # for each copy
_ENOUGH = 8  # episodes
_SHORT_HOLD, _LONG_HOLD = 8, 100  # steps. Long ones reach far, but throw a body about
_REPLAYED = 200  # steps


@dataclasses.dataclass(frozen=True)
class Findings:
    """The defaults stand for an env that was not played."""

    steps: int = 0  # that were spent
    rows: Arrays | None = None  # of random play, episode by episode
    returns: tuple[float, ...] = ()  # of its whole episodes
    length: int | None = None  # that an episode can reach
    can_end_early: bool = True
    is_cut: bool = False  # whether episodes were truncated
    shows_time: bool = False
    wait: int = 0  # steps until a reward that comes at the end
    reward_is_far: bool = False  # whether dithering found none
    lacks_reward: bool = False  # whether long holds found none either
    has_costs: bool = False
    is_bandit: bool = False  # whether an action changes nothing but its own reward
    reward_noise: float = 0.0
    memory: Memory | None = None
    typical_actions: tuple[tuple[float, float], ...] | None = None


def survey(copies: Copies, budget: int, rng: np.random.Generator, may_narrow: bool) -> Findings:
    allowed, task = budget // _SHARE, copies.task
    if allowed < max(_FEWEST_STEPS * copies.count, 200):
        return Findings(length=time_limit(copies))
    probe, seed = Probe(copies), int(rng.integers(2**30))
    span = typical_range(probe, allowed * 3 // 5, rng) if may_narrow else None
    wishes, steps, is_far = _play_at_random(probe, allowed - probe.steps, span, seed, rng)
    rows = _in_order(steps)
    reward, is_over = rows["reward"], rows["terminated"] | rows["truncated"]
    lacks_reward = is_far and _lacks_reward(rows)
    wait = 0 if lacks_reward else _wait(rows)
    is_bandit = _is_even(reward) and _is_bandit(probe, wishes, steps, seed, rng)
    predictions, (middle, radius) = Predictions(task, rows, rng), task.actions.middle_and_radius()
    typical = None if span is None else tuple(map(tuple, (middle + radius * span).T.tolist()))
    # Where every step costs the same, untried actions look best as it is.
    is_optimistic = reward.min() < 0 and np.mean(reward == reward.min()) > 0.9
    return Findings(
        steps=probe.steps,
        rows=rows,
        returns=tuple(np.bincount(rows["episode"], reward)[rows["episode"][is_over]].tolist()),
        length=_length(rows, time_limit(copies)),
        can_end_early=len(np.unique(rows["time"][is_over])) > 1,
        is_cut=bool((rows["truncated"] & ~rows["terminated"]).any()),
        shows_time=_shows_time(as_numbers(task, rows), rows["time"]),
        wait=wait,
        reward_is_far=is_far and not is_bandit,
        lacks_reward=lacks_reward and not (is_optimistic or is_bandit),
        has_costs=bool(reward.min() < 0),
        is_bandit=is_bandit,
        reward_noise=predictions.reward_noise(is_bandit),
        memory=predictions.memory(),
        typical_actions=typical,
    )


def _play_at_random(
    probe: Probe, allowed: int, span: np.ndarray | None, seed: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[Arrays], bool]:
    """The wishes, each step's rows, and whether the holds had to be made long."""
    count = probe.copies.count
    ticks = max(min(allowed, _MOST_STEPS) // count, _FEWEST_STEPS)
    usual = _USUAL_STEPS // count
    first = max(min(usual, ticks // 2), _FEWEST_STEPS)
    wishes = _held_at_random(probe, ticks, span, _SHORT_HOLD, rng)
    playing = probe.steps_of(wishes, seed)
    rows = _in_order(steps := list(itertools.islice(playing, first)))
    if is_far := _lacks_reward(rows):
        wishes[first:] = _held_at_random(probe, ticks, span, _LONG_HOLD, rng)[first:]
    has_enough = not is_far and (rows["terminated"] | rows["truncated"]).sum() >= _ENOUGH
    steps += itertools.islice(playing, max(usual - first, 0) if has_enough else None)
    return wishes, steps, is_far


def _held_at_random(
    probe: Probe, ticks: int, span: np.ndarray | None, longest: int, rng: np.random.Generator
) -> np.ndarray:
    """Wishes [T, E, A], each kept for n steps with P(n) ∝ 1 / n², as in εz-greedy."""
    count, size = probe.copies.count, probe.actions.continuous_size
    draws = rng.uniform(-1, 1, (ticks, count, probe.actions.size))
    if span is not None:
        draws[..., :size] = span[0] + (span[1] - span[0]) * (draws[..., :size] + 1) / 2
    holds = rng.zipf(2, (count, ticks)).clip(max=longest)
    drawn = np.stack([np.repeat(np.arange(ticks), each)[:ticks] for each in holds], 1)
    return draws[drawn, np.arange(count)]


def _in_order(steps: list[Arrays]) -> Arrays:
    rows = joined(steps)
    order = np.argsort(rows["episode"], kind="stable")
    return {name: column[order] for name, column in rows.items()}


def _lacks_reward(rows: Arrays) -> bool:
    """Whether next to nothing has been seen but fixed costs, or the cost of effort."""
    reward, action, lengths = rows["reward"], rows["action"], rows["time"][rows["terminated"]]
    if reward.max() <= 0 or not np.ptp(reward):  # a way to end still has a worth, or a cost
        if reward[rows["terminated"]].any() and len(np.unique(lengths)) > 1:
            return False
        if not np.ptp(reward):
            return True
    if len(np.unique(rows["episode"][reward > 0])) > 1 or (reward > 0).mean() > 0.01:
        return False
    costs, action = reward[reward <= 0], action[reward <= 0]
    effort = np.hstack([action, action**2, np.abs(action), np.ones((len(action), 1))])
    left = costs - effort @ np.linalg.lstsq(effort, costs, rcond=None)[0]
    return bool(len(np.unique(costs)) < 4 or left.var() < 1e-3 * costs.var())


def _length(rows: Arrays, declared: int | None) -> int | None:
    """None where random play ends before it meets a limit, or never ends."""
    lengths = rows["time"][rows["terminated"] | rows["truncated"]] + 1
    is_met = rows["truncated"].any() or (lengths == lengths.max(initial=0)).sum() > len(lengths) / 2
    return int(lengths.max()) if is_met else declared


def _shows_time(seen: np.ndarray | None, time: np.ndarray) -> bool:
    if seen is None or time.max() < 2:
        return False
    seen, time = seen - seen.mean(0), time - time.mean()
    return bool(((time @ seen) ** 2 > 0.9999 * (time @ time) * (seen**2).sum(0)).any())


def _wait(rows: Arrays) -> int:
    """An episode's usual length, if its last step has most of what rewards vary by.

    A prize or a fine for ending early does not count: its cause is near.
    """
    is_over, reward = rows["terminated"] | rows["truncated"], rows["reward"].astype(float)
    sizes, lengths = (reward - np.median(reward)) ** 2, rows["time"][is_over] + 1
    if sizes[is_over].sum() <= sizes.sum() / 2:
        return 0
    last = reward[rows["terminated"]]
    is_graded = len(last) > 0.8 * len(lengths) and last.std() > 0.1 * abs(last.mean())
    return int(np.median(lengths)) if is_graded or not np.ptp(lengths) else 0


def _is_even(reward: np.ndarray) -> bool:
    """Whether it varies at many steps. One replay could miss the cause of a rare, large reward."""
    sizes = np.sort((reward - np.median(reward)) ** 2)
    return bool(sizes[: -len(sizes) // 50].sum() > sizes.sum() / 2)


def _is_bandit(
    probe: Probe, wishes: np.ndarray, steps: list[Arrays], seed: int, rng: np.random.Generator
) -> bool:
    """Plays a whole episode or more again, with other actions at some steps, and stops at the
    first effect on an observation or on another step's reward."""
    ends = [i for i, step in enumerate(steps) if (step["terminated"] | step["truncated"]).any()]
    if not ends:
        return False
    steps = steps[: max(_REPLAYED // probe.copies.count, _FEWEST_STEPS, ends[0] + 1)]
    is_kept = rng.random((len(steps), 1, 1)) < 0.5
    mixed = np.where(is_kept, 1, -1) * wishes[: len(steps)]
    for again, first in zip(probe.steps_of(mixed, seed), steps, strict=True):
        later = (name for name in first if name.startswith("next_") or name == "terminated")
        if not all(np.array_equal(again[name], first[name]) for name in later):
            return False
        if (again["reward"] != first["reward"])[(again["action"] == first["action"]).all(1)].any():
            return False
    return True
