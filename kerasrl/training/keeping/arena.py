"""Plays snapshots on the training env, and counts every step that this takes."""

import contextlib

import keras
import numpy as np

from kerasrl.envs.adapters.copies import Copies, EnvList
from kerasrl.envs.adapters.games import GameCopies, Turn
from kerasrl.envs.adapters.metric_names import returns_of
from kerasrl.envs.adapters.opponents import Fixed, Itself
from kerasrl.envs.signals import EPISODE_COST
from kerasrl.policies.policy import groups_of
from kerasrl.policies.runners import Runner
from kerasrl.policies.sources import RANDOM
from kerasrl.policies.traced import TracedPolicy
from kerasrl.rollouts.endings import Figures
from kerasrl.rollouts.playing import Trial, play
from kerasrl.saving.kept import Values, assign, values_of
from kerasrl.training.interrupts import DeferredInterrupt


class _OutOfSteps(Exception):
    pass


class Arena:
    def __init__(self, model: keras.Model, copies: Copies, interrupt: DeferredInterrupt) -> None:
        self._model, self._copies, self._interrupt = model, copies, interrupt
        env = getattr(copies, "env", None) or copies.sources[0]
        env = getattr(env, "unwrapped", env)
        self.name: str = getattr(getattr(env, "spec", None), "id", type(env).__name__)
        # A vector env's copies cannot stand still, so all play until the last has ended.
        self.at_once = 1 if isinstance(copies, EnvList) else copies.count
        learning = [g.agents for g in groups_of(copies.task) if getattr(g, "learns", True)]
        names = dict(zip(copies.task.agents, returns_of(copies.task.agents, False), strict=True))
        self.sides = [[names[a] for a in each] for each in learning] if len(learning) > 1 else []
        self.is_self_play = isinstance(copies, GameCopies) and (
            copies.opponents is None or copies.opponents.learn_too
        )

    def seat_opponents(self, latest: Values) -> None:
        if self.is_self_play and isinstance(self._copies, GameCopies):
            policy = self._model.policy
            frozen = policy.frozen(list(zip(self._model.weights, latest, strict=True)))
            self._copies.opponents = _Panel(policy, frozen)

    def play(self, weights: Values, trial: Trial, most: int) -> tuple[list[list[float]], int]:
        """Each episode's returns, or none if they need over `most` steps, and the steps taken."""
        model, interrupt, taken = self._model, self._interrupt, 0

        def before_step() -> None:
            interrupt.raise_if_requested()
            if taken >= most:
                raise _OutOfSteps

        def count(steps: int) -> None:
            nonlocal taken
            taken += steps

        own, played = values_of(model), []
        try:
            assign(model, weights)
            interrupt.is_waiting = True
            with contextlib.suppress(_OutOfSteps):
                played = play(model.policy, self._copies, trial, on_step=before_step, count=count)
        finally:
            interrupt.is_waiting = False
            assign(model, own)
        return [self._returns(each.figures) for each in played], taken

    def _returns(self, figures: Figures) -> list[float]:
        by_side = (np.nansum([figures[name] for name in side]) for side in self.sides)
        return [figures["return"], *map(float, by_side), figures.get(EPISODE_COST, 0.0)]


class _Panel(Itself):
    """Random play in half of the games, and else the latest weights, exploring so games vary."""

    def __init__(self, policy: TracedPolicy, latest: Runner) -> None:
        super().__init__(policy)
        self._latest, self._random = latest, Fixed(RANDOM, policy.task)

    def draw(self, rng: np.random.Generator) -> int:
        return int(rng.integers(2))

    def move(self, who: int, turn: Turn) -> list[np.ndarray]:
        return self.move_with(self._latest, turn) if who else self._random.move(who, turn)
