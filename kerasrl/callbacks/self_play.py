"""A pool of past policies for a turn-based game's other seats."""

import contextlib
import copy
import dataclasses
from typing import Literal

import keras
import numpy as np

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import State
from kerasrl.callbacks.base import Callback, Run
from kerasrl.envs.adapters.games import Turn
from kerasrl.envs.adapters.opponents import Itself
from kerasrl.policies.runners import Runner
from kerasrl.policies.traced import TracedPolicy

Favoured = Literal["hard", "even", "none"]
_MEMORY = 0.99  # of a win rate, for each game against that snapshot
_ELO_STEP, _ELO_SCALE = 4.0, 400.0
_LEAST_WEIGHT = 1e-3  # so that a beaten snapshot is still tried now and then


class _Matchmaking(Settings):
    every: int = setting(1, "", low=1)
    size: int = setting(2, "", low=2)
    latest: float = setting(0.0, "", low=0, high=1)
    favour: Favoured = "hard"


@dataclasses.dataclass
class Snapshot:
    steps: int  # the learner's. With another learner, they go on from the last snapshot's
    rating: float  # the learner's, when it was taken
    weights: list[np.ndarray] = dataclasses.field(repr=False)  # of the policy and its normalisers
    wins: float = 0.5  # of the learner against it, with draws as ½. Both counts fade
    games: float = 1.0

    @property
    def win_rate(self) -> float:
        return self.wins / self.games


class SelfPlay(Callback):
    """Draws each game's opponent from past policies, and logs the learner's Elo `rating`.

    The first policy is rated 0. `pool` lists the snapshots, and a `Checkpoint` holds them.

    Args:
        every: The env steps between snapshots.
        size: The most snapshots that are kept. Beyond it, they are thinned where they are closest
            in time.
        latest: The share of games against the current policy.
        favour: With p the learner's win rate against a snapshot, "hard" draws it with the weight
            (1 − p)², "even" with p(1 − p), and "none" with 1.
    """

    def __init__(
        self, every: int = 5000, size: int = 40, latest: float = 0.5, favour: Favoured = "hard"
    ) -> None:
        super().__init__()
        self.rule = _Matchmaking(every, size, latest, favour)
        self.interval, self.rating, self.pool = self.rule.every, 0.0, list[Snapshot]()
        self._opponents: _Pool | None = None

    def agent(self, index: int) -> keras.Model:
        """A copy of the agent that plays as `pool[index]` did."""
        snapshot, twin = self.pool[index], copy.deepcopy(self.model)
        for weight, value in zip(twin.policy.reads(twin.weights), snapshot.weights, strict=True):
            weight.assign(value)
        return twin

    def chances(self) -> np.ndarray:
        """Of each snapshot, in a game against the pool."""
        p = np.array([snapshot.win_rate for snapshot in self.pool])
        weights = {"hard": (1 - p) ** 2, "even": p * (1 - p), "none": 1 + 0 * p}[self.rule.favour]
        weights = np.maximum(weights, _LEAST_WEIGHT)
        return weights / weights.sum()

    def attached(self, run: Run) -> contextlib.AbstractContextManager[object]:
        run.opponents.append(self._seated)
        return contextlib.nullcontext()

    def _seated(self) -> Itself:
        model, policy = self.model, self.model.policy
        if self._opponents is None or self._opponents.policy is not policy:
            weights = policy.reads(model.weights)
            shapes = [tuple(weight.shape) for weight in weights]
            if self.pool and [value.shape for value in self.pool[0].weights] != shapes:
                raise ValueError(
                    "This opponent pool holds policies of a different kind of agent. Make a new "
                    "`SelfPlay`."
                )
            self._opponents = _Pool(policy, weights, self)
        return self._opponents

    def on_train_begin(self, logs: object = None) -> None:
        steps = self.model.progress.steps
        if not steps:  # what an earlier learner has won says nothing of a new one
            self.rating = 0.0
            self.pool = [Snapshot(each.steps, each.rating, each.weights) for each in self.pool]
        if not (steps and self.pool):
            self.on_interval(steps)

    def on_interval(self, steps: int) -> None:
        assert self._opponents is not None
        if self.pool and steps <= self.pool[-1].steps:
            steps = self.pool[-1].steps + self.rule.every
        self.pool.append(Snapshot(steps, self.rating, [w.numpy() for w in self._opponents.weights]))
        if len(self.pool) > self.rule.size:
            times = np.array([snapshot.steps for snapshot in self.pool])
            dropped = self.pool.pop(1 + int(np.argmin(times[2:] - times[:-2])))
            self._opponents.runners.pop(dropped.steps, None)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs["rating"] = self.rating

    def get_state(self) -> State:
        return {"rating": self.rating, "snapshots": [vars(snapshot) for snapshot in self.pool]}

    def set_state(self, state: State) -> None:
        assert self._opponents is not None
        self.rating, self.pool = state["rating"], [Snapshot(**each) for each in state["snapshots"]]
        self._opponents.runners.clear()


class _Pool(Itself):
    """A snapshot is known by its steps. If it is dropped during a game, the learner takes over."""

    def __init__(
        self, policy: TracedPolicy, weights: list[keras.Variable], owner: SelfPlay
    ) -> None:
        super().__init__(policy)
        self.weights, self.runners, self._owner = weights, dict[int, Runner](), owner

    def draw(self, rng: np.random.Generator) -> int:
        owner = self._owner
        if not owner.pool or rng.random() < owner.rule.latest:
            return -1
        return owner.pool[rng.choice(len(owner.pool), p=owner.chances())].steps

    def move(self, who: int, turn: Turn) -> list[np.ndarray]:
        if who not in self.runners:
            if (snapshot := self._find(who)) is None:
                return super().move(who, turn)
            values = list(zip(self.weights, snapshot.weights, strict=True))
            self.runners[who] = self.policy.frozen(values)
        return self.move_with(self.runners[who], turn)

    def report(self, who: int, score: float) -> None:
        if snapshot := self._find(who):
            expected = 1 / (1 + 10 ** ((snapshot.rating - self._owner.rating) / _ELO_SCALE))
            self._owner.rating += _ELO_STEP * (score - expected)
            snapshot.wins = _MEMORY * snapshot.wins + score
            snapshot.games = _MEMORY * snapshot.games + 1

    def _find(self, who: int) -> Snapshot | None:
        return next((each for each in self._owner.pool if each.steps == who), None)
