"""Plays a fit's baseline, and says at the end whether the agent beats it."""

import math
import warnings

import keras
import numpy as np

from kerasrl.base.seeding import seeded_globals
from kerasrl.base.stopwatch import Stopwatch
from kerasrl.envs.adapters import opponents
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.metric_names import BASELINE
from kerasrl.envs.adapters.opening import Source
from kerasrl.policies.players import Playable, as_policy, loaded
from kerasrl.policies.policy import Player, Policy
from kerasrl.rollouts.playing import Played, Trial, play
from kerasrl.training.budget import Length
from kerasrl.training.diagnostics import TrainingWarning
from kerasrl.training.learner import Trainee
from kerasrl.training.verdict import Verdict

_FIRST_SEED = 2**30  # above those that training draws
_FEWEST, _MOST = 20, 200  # episodes
_SHARE = 0.1  # of the training's steps or time, that each policy may play for


class Baseline(keras.callbacks.Callback):
    """It plays while the fit has the env closed, so that an env object can serve both."""

    def __init__(self, source: Playable, env: Source, opponent: opponents.Opponent) -> None:
        super().__init__()
        self._source, self._env, self._opponent = loaded(source), env, opponent
        self._played: list[Played] = []

    def player(self, copies: Copies) -> Player:
        agents = getattr(copies.sources[0], "possible_agents", ())
        return as_policy(self._source, copies.task, rng=np.random.default_rng(0), agents=agents)

    def measure(self, trainee: Trainee, length: Length) -> None:
        """On as many episodes as are cheap beside a training of that length."""
        stopwatch = Stopwatch()
        self._played = self._play(trainee, None, 0, _FEWEST)
        steps = sum(each.figures["episode_length"] for each in self._played)
        by_steps = (length.steps or math.inf) / max(steps, 1)
        times = min(by_steps, length.milliseconds / 1000 / max(stopwatch.seconds, 1e-6))
        if (more := int(min(_SHARE * times * _FEWEST, _MOST)) - _FEWEST) > 0:
            self._played += self._play(trainee, None, _FEWEST, more)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs[BASELINE] = float(np.mean([x.figures["return"] for x in self._played]))

    def verdict(self, trainee: Trainee) -> Verdict:
        ours = self._play(trainee, trainee.policy, 0, len(self._played))
        if (verdict := Verdict.of(ours, self._played)).outcome == "worse":
            is_pupil = "imitation" in trainee.model.config.options()
            advice = "`kerasrl.tune`" if is_pupil else "`kerasrl.auto(env, ..., baseline=...)`"
            warnings.warn(
                f"{verdict} Keep the baseline for now, and train for longer or try {advice}.",
                TrainingWarning,
                stacklevel=6,
            )
        return verdict

    def _play(
        self, trainee: Trainee, policy: Policy | None, first: int, count: int
    ) -> list[Played]:
        seed = _FIRST_SEED + first
        with trainee.open(self._env, None, seed) as copies, seeded_globals(seed):
            opponents.seat(self._opponent, copies)
            return play(policy or self.player(copies), copies, Trial(count, seed))
