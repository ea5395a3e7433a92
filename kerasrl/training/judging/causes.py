"""The signs that a run has failed, none of which needs to know what a good return is."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from kerasrl.saving.kept import Record
from kerasrl.training.judging.curve import Curve, Sample
from kerasrl.training.judging.rewards import Rewards
from kerasrl.training.keeping.returns import FEWEST

_LONG = 10  # steps. In a shorter episode, luck or a plain best action explains too much
_LITTLE = 0.4  # of the way to what the run shows can be had


class Cause(NamedTuple):
    kind: str
    finding: str
    remedies: str  # names in `advice`, the likeliest first


@dataclasses.dataclass
class Evidence:
    untrained: np.ndarray  # [n, 2]: return and length
    latest: np.ndarray  # [n, 3]: return, length and success, which is NaN if none is reported
    curve: Curve
    rewards: Rewards
    longest: int  # of all episodes
    time_limit: int | None = None
    record: Record | None = None  # of a kept policy
    fit_began_at: int = 0  # an earlier fit may have had another env
    is_game: bool = False


def no_reward(reward: float, steps: int) -> Cause:
    return Cause(
        "no reward",
        f"No reward other than {reward:g} has been seen in {steps:,} steps, so there is nothing to "
        "learn from. Check the env's reward.",
        "hindsight held curiosity steps",
    )


def cause_of_failure(seen: Evidence) -> Cause | None:
    """The most telling one. None for a sound run, and where too little is known."""
    if min(len(seen.untrained), len(seen.latest)) < FEWEST or not seen.curve.stretches(10):
        return None
    run = _Run(seen)
    signs = [run.only_costs, run.idle, run.fell, run.missed, run.falls, run.no_gain]
    signs += [run.loses, run.uneven, run.steep]
    return next(filter(None, (sign() for sign in signs)), None)


class _Run:
    def __init__(self, seen: Evidence) -> None:
        self._seen, self._rewards, self._curve = seen, seen.rewards, seen.curve
        self._first, self._last = Sample.of(seen.untrained[:, 0]), seen.curve.stretches(10)[-1]
        self._final = _of_policy(seen.record, self._last)
        self._gain = self._final.mean - self._first.mean
        # The last episodes do not speak for a kept policy that is plainly better.
        self._is_better = self._final.exceeds(self._last)
        self._count = max(int(self._last.size), 5)
        self._returns, self._lengths, self._successes = seen.latest[-self._count :].T

    def only_costs(self) -> Cause | None:
        rewards = self._rewards
        if rewards.are_effort:
            what = "the cost of the action's size"
        elif rewards.are_one_cost and np.isnan(self._successes).all():
            # Where 0 is the reward for reaching a goal, few episodes are free of cost.
            is_free = np.mean(self._returns == 0) > 0.25 or self._final.mean == 0
            if not is_free or np.ptp(self._seen.latest[:, 1]) or self._has_longer_episodes():
                return None
            what = f"0 or a cost of {-rewards.lowest:.3g}"
        else:
            return None
        if self._lengths.mean() < _LONG:
            return None
        return Cause(
            "only costs",
            f"Every reward so far was {what}, so the agent could only learn to avoid that cost. If "
            "the env has a reward for reaching something, it was never found.",
            "hindsight held curiosity steps",
        )

    def idle(self) -> Cause | None:
        """In a game, a return of 0 is a draw, which may be the best there is."""
        first, final, highest = self._first, self._final, self._rewards.highest
        is_nothing = abs(final.mean) < 0.1 * highest
        is_still = final.deviation < 0.25 * math.hypot(first.mean, first.deviation)
        if self._seen.is_game or not (is_nothing and is_still and first.mean < -abs(final.mean)):
            return None
        if self._has_longer_episodes() or np.mean(self._successes) > _LITTLE:
            return None
        return Cause(
            "idle",
            f"It has learned only to do nothing. The mean return was {first.mean:.4g} untrained "
            f"and is now {final.mean:.4g}, though single steps have given rewards of up to "
            f"{highest:.4g}.",
            "gamma held curiosity steps",
        )

    def missed(self) -> Cause | None:
        returns, lengths, successes = self._seen.latest.T
        is_early = lengths < self._seen.longest
        if not np.isnan(self._successes).all():
            hits, what = successes > 0, "report `is_success`"
        elif self._lengths.mean() < _LONG:
            return None
        elif self._rewards.lowest >= 0 and np.mean(self._seen.untrained[:, 0] > 0) < 0.2:
            hits, what = returns > 0, "find any reward"
        elif is_early.any() and not is_early.all() and self._ends_at_goal(returns, is_early):
            hits, what = is_early, "reach their end before the time limit"
        else:
            return None
        share = float(hits[-self._count :].mean())
        if self._is_better:
            if not hits.any() or hits.all():
                return None
            low, high = returns[~hits].mean(), returns[hits].mean()
            share = max(share, (self._final.mean - low) / (high - low) if high > low else 1)
        if share >= _LITTLE:
            return None
        return Cause(
            "missed",
            f"It mostly misses the goal: about {share:.0%} of its episodes {what}.",
            "steps hindsight held curiosity gamma memory",
        )

    def fell(self) -> Cause | None:
        stretches, first = self._curve.stretches(10, self._seen.fit_began_at), self._first
        best = max(stretches, key=lambda each: each.mean - 2 * each.error, default=first)
        is_lost = self._gain < _LITTLE * (best.mean - first.mean)
        if not (is_lost and best.exceeds(first, 3) and best.exceeds(self._final, 3)):
            return None
        return Cause(
            "fell",
            f"It has lost most of what it learned. The mean return was {first.mean:.4g} untrained, "
            f"reached {best.mean:.4g} during training, and ended at {self._final.mean:.4g}.",
            "keep anneal body scale rate",
        )

    def falls(self) -> Cause | None:
        if not self._is_survival():
            return None
        length = self._lengths.mean() * self._final.mean / self._returns.mean()
        limit, longest = self._seen.time_limit, self._seen.longest
        if limit is None and np.mean(self._lengths == longest) > 0.1:
            limit = longest
        # With no limit in sight, the longest episode too ended in a failure.
        if length >= (_LITTLE * limit if limit else 0.8 * longest):
            return None
        beside = f"the time limit is {limit:,}" if limit else f"the longest lasted {longest:,}"
        return Cause(
            "falls",
            "It still fails early. The reward is for surviving, and episodes end after about "
            f"{length:,.0f} steps, while {beside}.",
            "steps memory gamma body scale",
        )

    def no_gain(self) -> Cause | None:
        first, final = self._first, self._final
        half, start = self._curve.stretches(2)[-1], self._curve.stretches(5)[0]
        if self._last.exceeds(final):  # training does not speak for the policy
            half = final
        # One test is lenient and the others strict, or luck would pass one of them too often.
        is_large = half.mean - first.mean > 0.5 * max(half.deviation, first.deviation)
        if half.exceeds(first, 1.7 if is_large else 2.5) or final.exceeds(first, 3):
            return None
        has_risen = half is not final and (half.exceeds(start, 3) or self._ranks_higher())
        if has_risen and self._gain > 0:
            return None
        return Cause(
            "no gain",
            "There is no gain over untrained play beyond noise: the mean return was "
            f"{first.mean:.4g} ± {first.error:.2g} untrained, and ended at {final.mean:.4g} ± "
            f"{final.error:.2g}. Check that the observation shows what the reward depends on.",
            "steps scale memory gamma held",
        )

    def loses(self) -> Cause | None:
        """Where steps often pay, and untrained play loses, good play seldom loses too."""
        final, is_long = self._final, self._lengths.mean() >= _LONG
        can_pay = self._rewards.share_paid > 0.15 and is_long and not self._seen.is_game
        if not (can_pay and self._first.mean < 0 and final.mean < final.error):
            return None
        return Cause(
            "loses",
            f"It does not yet earn more than it loses. {self._rewards.share_paid:.0%} of its steps "
            f"had a positive reward, but the mean return is {final.mean:.4g} ± {final.error:.2g}.",
            "steps memory gamma body scale",
        )

    def uneven(self) -> Cause | None:
        first, final = self._first, self._curve.stretches(4)[-1]
        if self._final.exceeds(final):  # else the larger sample is the surer
            final = self._final
        later = self._seen.latest[-int(self._curve.stretches(2)[-1].size) :, 0]
        reach = float(np.quantile(later, 0.95))
        # Luck lifts the best untrained episodes too.
        room = reach - first.mean - 2 * first.deviation
        if self._lengths.mean() >= _LONG and room > 0 and final.mean - first.mean < 0.25 * room:
            return Cause(
                "uneven",
                f"It does well only now and then: its best later episodes return {reach:.4g} or "
                f"more, but the mean return is {final.mean:.4g}, against {first.mean:.4g} "
                "untrained.",
                "steps memory gamma body scale",
            )
        return None

    def steep(self) -> Cause | None:
        first, fifths = self._first, self._curve.stretches(5)
        if len(fifths) < 4 or self._is_survival() or self._curve.trend() != "rising":
            return None
        middle = (fifths[-3].mean + fifths[-2].mean) / 2
        is_late = middle - first.mean < _LITTLE * (self._last.mean - first.mean)
        # It may have arrived just now. Luck lifts the best untrained episodes too.
        room = np.quantile(self._returns, 0.9) - first.mean - 1.3 * first.deviation
        if not is_late or self._gain > 0.75 * room:
            return None
        return Cause(
            "steep",
            f"It had only begun to learn. The return went from {first.mean:.4g} to {middle:.4g} in "
            f"most of the run, then to {self._last.mean:.4g}, and was still rising.",
            "steps",
        )

    def _has_longer_episodes(self) -> bool:
        return bool(self._lengths.mean() > 1.2 * self._seen.untrained[:, 1].mean())

    def _is_survival(self) -> bool:
        """Whether nearly every step pays, so that the gain is from lasting longer."""
        if self._rewards.share_paid < 0.7 or not self._rewards.any_termination:
            return False
        if not self._has_longer_episodes() or self._returns.mean() <= 0:
            return False
        # Among episodes that end by succeeding, the longer ones are no better.
        ranks = np.array(
            [np.sort(each).searchsorted(each) for each in (self._returns, self._lengths)]
        )
        if np.mean(self._successes) > _LITTLE or _correlation(*ranks) < 0.2:
            return False
        return (
            _correlation(*np.concatenate([self._seen.untrained, self._seen.latest[:, :2]]).T) > 0.8
        )

    def _ranks_higher(self) -> bool:
        """Mann and Whitney's test, since one huge cost can hide a gain in the mean."""
        untrained = np.sort(self._seen.untrained[:, 0])
        n, m = len(untrained), len(self._returns)
        beaten = sum(np.searchsorted(untrained, self._returns, side) for side in ("left", "right"))
        wins = np.mean(beaten) / (2 * n)
        return bool(wins - 0.5 > 2.5 * math.sqrt((n + m + 1) / (12 * n * m)))

    @staticmethod
    def _ends_at_goal(returns: np.ndarray, is_early: np.ndarray) -> bool:
        """Whether running out of time is a loss, and ending sooner a lesser one."""
        return bool(returns[~is_early].mean() < min(returns[is_early].mean(), 0))


def _of_policy(record: Record | None, last: Sample) -> Sample:
    """The returns of the policy that the user gets. `last` are those of the end of training."""
    if record is None or math.isnan(record.score) or (record.is_latest and not record.episodes):
        return last
    size = record.episodes or last.size
    deviation = float(np.nan_to_num(record.error)) * math.sqrt(size)
    # A few episodes can be alike by chance.
    kept = Sample(size, record.score, max(deviation, last.deviation * (size < 10)))
    is_alike = not (kept.exceeds(last) or last.exceeds(kept))
    return Sample.of_sums(kept.sums + last.sums) if is_alike and record.is_latest else kept


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
