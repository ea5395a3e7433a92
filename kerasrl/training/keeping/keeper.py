"""Takes snapshots during a fit, gives its last steps to a play-off, and keeps the winner."""

import dataclasses
import math

import numpy as np

from kerasrl.base.types import State
from kerasrl.options.cost_limit import Price
from kerasrl.options.imitation import Pupil
from kerasrl.rollouts.collector import new_seed
from kerasrl.rollouts.playing import Trial
from kerasrl.saving.kept import Record, Values, are_finite, digest, values_of
from kerasrl.spaces.columns import Arrays
from kerasrl.training.interrupts import DeferredInterrupt
from kerasrl.training.keeping.arena import Arena
from kerasrl.training.keeping.play_off import LATEST, PlayOff
from kerasrl.training.keeping.returns import FEWEST, Stretches, error, exceed, mean, worth
from kerasrl.training.learner import Learner

_STRETCHES = 25
_PROMISING, _NEWEST = 5, 2  # the snapshots that are held. The newest are not yet rated in full
_CHANCE = 0.01  # that noise makes one snapshot's training returns beat the latest's
_MOST_EPISODES = 1000
_LONGEST_CURVE = 200


@dataclasses.dataclass
class _Snapshot:
    step: int
    weights: Values
    stretch: int | None  # the first after it. None for one that this fit has not trained with
    has_place: bool = False  # in the play-off: an earlier fit's best, or the baseline's likeness
    rating: float = math.nan  # by an earlier fit


@dataclasses.dataclass
class _Search:
    """What a checkpoint holds of it."""

    start: int
    end: int
    curve: list[list[float]]  # of earlier fits
    next_stretch: int = 0
    is_planned: bool = False
    stretches: Stretches = dataclasses.field(default_factory=Stretches)
    snapshots: list[_Snapshot] = dataclasses.field(default_factory=list)  # oldest first
    play_off: PlayOff | None = None

    @property
    def next_snapshot(self) -> int:
        return self.start + (self.end - self.start) * self.next_stretch // _STRETCHES


class Keeper:
    """All that it does falls at step counts, so neither epochs nor callbacks can change it."""

    def __init__(self, learner: Learner, arena: Arena, share: float, copies: int) -> None:
        """`share` of the steps may go to the play-off. Training steps that many `copies`."""
        self._model, self._progress, self._kept = learner.model, learner.progress, learner.kept
        self._arena, self._share, self._slack = arena, share, copies - 1
        self._search: _Search | None = None
        self._resumed: _Search | None = None
        self._is_seated = False
        self._price = next((x for x in learner.inputs.extensions if isinstance(x, Price)), None)
        self._pupil = next((x for x in learner.inputs.extensions if isinstance(x, Pupil)), None)

    @property
    def is_playing(self) -> bool:
        search = self._search
        return bool(search and search.play_off and search.play_off.alive)

    @property
    def next_event(self) -> float:
        search = self._search
        return math.inf if search is None else min(search.next_snapshot, self._progress.stops_at)

    def begin(self, end: int) -> None:
        """Called as each epoch begins."""
        if self._search is None and self._progress.steps < end:
            self._search = search = self._resumed or self._new_search(end)
            self._resumed = None
            if search.end != end:  # the run has been extended
                search.end, search.is_planned, search.play_off = end, False, None

    def add(self, figures: Arrays) -> None:
        """Of training episodes that have ended."""
        if self._search:
            self._search.stretches.add(figures)

    def keep_up(self, end: int, is_warming_up: bool) -> None:
        """Called whenever steps were taken. It says how far training may go on."""
        if (search := self._search) is None:
            return
        search.end = end  # which moves in a timed fit
        steps, length = self._progress.steps, end - search.start
        if steps >= search.end:
            self._take_averages()
            return self.settle()
        if self.is_playing:
            return
        if self._price and steps >= search.next_snapshot:
            search.stretches.limit = self._price.terms()
        if steps >= search.next_snapshot:
            search.stretches.close(steps)
            search.next_stretch = ((steps - search.start + 1) * _STRETCHES - 1) // length + 1
            if not is_warming_up:  # whose episodes say nothing of the weights
                self._take_snapshot(search)
        plan_at = search.end - int(self._share * length)
        if steps >= plan_at and not search.is_planned:
            search.is_planned, search.play_off = True, self._plan(search)
        until = search.play_off.begins if search.play_off else search.end
        self._progress.stops_at = until if search.is_planned else plan_at
        if search.play_off and steps >= until:
            self._take_averages()
            latest = _Snapshot(steps, values_of(self._model), len(search.stretches.episodes))
            search.play_off.limit = search.stretches.limit
            search.play_off.open(self._rivals(search, latest.weights), steps)
            search.snapshots.append(latest)

    def play_turn(self) -> int:
        """Returns the steps that it took."""
        search, steps = self._search, self._progress.steps
        assert search is not None and search.play_off is not None
        play_off = search.play_off
        if not self._is_seated:
            self._arena.seat_opponents(search.snapshots[LATEST].weights)
            self._is_seated = True
        who, seed = play_off.next_turn()
        trial = Trial(play_off.batch, seed, step_cap=play_off.step_cap, warns_of_cap=False)
        scores, taken = self._arena.play(search.snapshots[who].weights, trial, search.end - steps)
        if scores:
            play_off.note(scores, steps + taken)
        return taken

    def settle(self) -> None:
        """Keeps the best by what is known. Called however the fit ends."""
        if (search := self._search) is None:
            return
        self._search, steps, play_off = None, self._progress.steps, search.play_off
        latest = _Snapshot(steps, values_of(self._model), len(search.stretches.episodes))
        recent, spent = self._recent(search), 0
        if play_off and play_off.alive:
            latest, spent = search.snapshots[LATEST], steps - play_off.begins
        if final := play_off and play_off.final():
            best, episodes, of_latest = search.snapshots[final[0]], final[1], final[2]
        else:
            best, of_latest = self._best_in_training(search, latest), self._episodes(search, None)
            episodes = of_latest if best is latest else self._episodes(search, best)
        scores, costs = episodes[:, 0], episodes[:, -1]
        rating = mean(recent) if best is latest else self._rating(search, best)
        record = Record(
            step=best.step,
            is_latest=best is latest,
            score=mean(scores) if len(scores) else rating,
            error=error(scores),
            latest_score=mean(of_latest[:, 0]),
            episodes=len(scores) if final else 0,
            steps_spent=spent,
            curve=(search.curve + self._curve(search, latest.step))[-_LONGEST_CURVE:],
            rating=rating,
            env=self._arena.name,
            cost=[mean(costs), error(costs)] if self._price else None,
        )
        with DeferredInterrupt():
            if are_finite(best.weights):
                self._kept.place(best.weights, record)

    def get_state(self) -> State:
        if (search := self._search) is None:
            return {}
        play_off = search.play_off and vars(search.play_off)
        parts = {"stretches": vars(search.stretches), "play_off": play_off}
        return vars(search) | parts | {"snapshots": list(map(vars, search.snapshots))}

    def set_state(self, state: State) -> None:
        if not state:
            return
        self._resumed = search = _Search(**state)
        search.stretches = Stretches(**state["stretches"])
        search.snapshots = [_Snapshot(**each) for each in state["snapshots"]]
        search.play_off = state["play_off"] and PlayOff(**state["play_off"])

    # Snapshots, and their training returns.

    def _new_search(self, end: int) -> _Search:
        record, weights = self._kept.take_earlier()
        is_same_env = record is not None and record.env == self._arena.name
        search = _Search(self._progress.steps, end, record.curve if record and is_same_env else [])
        if record and weights:
            rating = record.rating if is_same_env else math.nan
            search.snapshots.append(_Snapshot(record.step, weights, None, True, rating))
        elif record:
            search.snapshots.append(_Snapshot(search.start, values_of(self._model), 0, True))
        return search

    def _take_snapshot(self, search: _Search) -> None:
        weights, held = values_of(self._model), search.snapshots
        if are_finite(weights) and not (held and digest(held[-1].weights) == digest(weights)):
            held.append(_Snapshot(self._progress.steps, weights, len(search.stretches.ends)))
            # Noise in the actions costs it most, so its training returns would hide it.
            if self._pupil and self._pupil.has_learned and not any(x.has_place for x in held):
                held[-1].has_place = True
            places = sorted({*self._ranked(search)[:_PROMISING], *range(len(held))[-_NEWEST:]})
            search.snapshots = [held[place] for place in places]

    def _episodes(self, search: _Search, snapshot: _Snapshot | None) -> np.ndarray:
        """Those of training that speak for it. None stands for the latest weights."""
        if self._arena.is_self_play or (snapshot and snapshot.stretch is None):
            return np.zeros((0, 3))
        if snapshot and snapshot.stretch is not None:
            return search.stretches.around(snapshot.stretch)
        return search.stretches.recent()

    def _returns(self, search: _Search, snapshot: _Snapshot | None) -> np.ndarray:
        return worth(self._episodes(search, snapshot), search.stretches.limit)

    def _recent(self, search: _Search) -> np.ndarray:
        return self._returns(search, None)

    def _curve(self, search: _Search, step: int) -> list[list[float]]:
        return [] if self._arena.is_self_play else search.stretches.curve(step)

    def _rating(self, search: _Search, snapshot: _Snapshot) -> float:
        return (
            snapshot.rating if snapshot.stretch is None else mean(self._returns(search, snapshot))
        )

    def _ranked(self, search: _Search) -> list[int]:
        """Places, the most promising first. Those with no rating are spread out in time."""

        def promise(place: int) -> tuple[float, bool, int]:
            snapshot = search.snapshots[place]
            rating = self._rating(search, snapshot)
            is_unrated = math.isnan(rating)
            is_spread = is_unrated and not (snapshot.stretch or 0) % 4
            return -math.inf if is_unrated else rating, is_spread, place

        ranked = sorted(range(len(search.snapshots)), key=promise, reverse=True)
        return ranked[:1] + sorted(ranked[1:], key=lambda i: not search.snapshots[i].has_place)

    def _best_in_training(self, search: _Search, latest: _Snapshot) -> _Snapshot:
        ranked, recent = [search.snapshots[i] for i in self._ranked(search)], self._recent(search)
        if ranked and not are_finite(latest.weights):
            return ranked[0]
        if ranked and search.snapshots[0].stretch is None and latest.step == search.start:
            return search.snapshots[0]  # the fit failed before its first step
        for each in () if self._arena.sides else ranked[:2]:
            if exceed(self._returns(search, each), recent, _CHANCE):
                return each
            # It has beaten the latest weights before, and stays until they catch up.
            if not (math.isnan(each.rating) or mean(recent) >= each.rating):
                return each
        return latest

    # The play-off.

    def _rivals(self, search: _Search, latest: Values) -> list[int]:
        ranked, own = self._ranked(search), digest(latest)
        return [i for i in ranked if digest(search.snapshots[i].weights) != own] or ranked

    def _plan(self, search: _Search) -> PlayOff | None:
        returns, lengths = search.stretches.recent(least=10).T[:2]
        if not (search.snapshots and self._progress.updates and lengths.any()):
            return None
        at_once, room = self._arena.at_once, search.end - self._progress.steps - self._slack
        best = search.snapshots[self._ranked(search)[0]]
        of_best = () if best.stretch is None else search.stretches.lengths_from(best.stretch)
        usual = np.mean if at_once == 1 else np.max
        cost = float(np.mean([usual(each) for each in (lengths, of_best) if len(each)]))
        episodes = min(
            int(room / cost), max(self._wanted(search, returns, room / cost), 2 * at_once)
        )
        episodes -= episodes % (2 * at_once)
        # Where a play-off is this dear, it is not spent on a run that is plainly still gaining.
        is_gaining = exceed(self._recent(search), self._returns(search, best), 0.1)
        if episodes < (4 if is_gaining else 2) * FEWEST:
            return None
        steps, seed = (
            math.ceil(episodes * cost) + self._slack,
            new_seed(self._progress.rng("play-off")),
        )
        return PlayOff.planned(
            search.end, steps, episodes, at_once, search.stretches.longest(), seed
        )

    def _wanted(self, search: _Search, returns: np.ndarray, affordable: float) -> int:
        """Enough episodes for the final to see a twentieth of what the run has gained."""
        means = [row[1] for row in search.curve + self._curve(search, search.end)]
        if not means:
            return _MOST_EPISODES
        small = max(np.ptp(means) / 20, 1e-30)
        needed, cheap = 4 * (2 * returns.std() / small) ** 2, min(affordable / 8, 200)
        return int(min(max(needed, cheap, 16), _MOST_EPISODES))

    def _take_averages(self) -> None:
        """As Keras does when a fit ends, under `use_ema=True`."""
        self._model.optimizer.finalize_variable_values(self._model.trainable_weights)
