"""Plays a fit's baseline, and says at the end whether the agent beats it."""

import contextlib
import math
import warnings
from collections.abc import Iterator

import keras
import numpy as np

from kerasrl.base.seeding import seeded_globals
from kerasrl.base.stopwatch import Stopwatch
from kerasrl.envs.adapters import opponents
from kerasrl.envs.adapters.copies import Copies
from kerasrl.envs.adapters.metric_names import BASELINE
from kerasrl.envs.adapters.opening import Source
from kerasrl.policies.players import FunctionPlayer
from kerasrl.policies.policy import Player, Policy
from kerasrl.policies.sources import Playable, as_policy, loaded
from kerasrl.rollouts.playing import STEP_CAP, Played, Trial, play, time_limit
from kerasrl.training.budget import Length
from kerasrl.training.diagnostics import TrainingWarning
from kerasrl.training.learner import Trainee
from kerasrl.training.verdict import Verdict

_FIRST_SEED = 2**30  # above those that training draws
_FEWEST, _MOST = 20, 200  # episodes
_SHARE = 0.1  # of the training's steps or time, that each policy may play for
_ENDLESS_CAP, _ASKED_AGAIN = 1000, 50  # steps
_USUAL_STEPS = 100_000  # for a fit on data, which has none


class Baseline(keras.callbacks.Callback):
    """It plays while the fit has the env closed, so that an env object can serve both."""

    def __init__(self, source: Playable, env: Source, opponent: opponents.Opponent) -> None:
        super().__init__()
        self._source, self._env, self._opponent = loaded(source), env, opponent
        self._played: list[Played] = []
        self._step_cap: int | None = None
        self.can_teach = True

    def player(self, copies: Copies) -> Player:
        agents = getattr(copies.sources[0], "possible_agents", ())
        return as_policy(self._source, copies.task, rng=np.random.default_rng(0), agents=agents)

    def measure(self, trainee: Trainee, length: Length) -> None:
        """On as many episodes as are cheap beside a training of that length."""
        with self._opened(trainee, _FIRST_SEED) as copies:
            if time_limit(copies) is None:
                trial = Trial(1, _FIRST_SEED, step_cap=STEP_CAP, warns_of_cap=False)
                is_endless = play(self.player(copies), copies, trial)[0].is_cut
                self._step_cap = _ENDLESS_CAP if is_endless else None
            if "imitation" in trainee.model.config.options():
                self.can_teach = self._follows_from_observation(copies)
        stopwatch = Stopwatch()
        self._played = self._play(trainee, None, 0, _FEWEST)
        steps = sum(each.figures["episode_length"] for each in self._played)
        by_steps = (length.steps or (math.inf if length else _USUAL_STEPS)) / max(steps, 1)
        times = min(by_steps, length.milliseconds / 1000 / max(stopwatch.seconds, 1e-6))
        if (more := int(min(_SHARE * times * _FEWEST, _MOST)) - _FEWEST) > 0:
            self._played += self._play(trainee, None, _FEWEST, more)

    def _follows_from_observation(self, copies: Copies) -> bool:
        """Imitation asks about stored observations, later on and out of turn."""
        if not isinstance(player := self.player(copies), FunctionPlayer):
            return True
        trial = Trial(5, _FIRST_SEED, step_cap=_ASKED_AGAIN, warns_of_cap=False)
        episodes = [each.rows for each in play(player, copies, trial, keep_rows=True) if each.rows]
        rows = {name: np.concatenate([x[name] for x in episodes])[::-1] for name in episodes[0]}
        view = {name: rows[name] for name in copies.task.view_columns}
        view["state"] = np.zeros((len(rows["action"]), 0), np.float32)
        try:
            again = player.runner("best", None)(view, np.random.default_rng(0))["action"]
        except Exception:  # it has just played them, so it reads something that has moved on
            return False
        return bool(np.isclose(again, rows["action"], atol=1e-3).all(-1).mean() > 0.9)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        logs[BASELINE] = float(np.mean([x.figures["return"] for x in self._played]))

    def verdict(self, trainee: Trainee) -> Verdict:
        ours = self._play(trainee, trainee.policy, 0, len(self._played))
        limit = trainee.model.config.values().get("cost_limit")
        if (verdict := Verdict.of(ours, self._played, limit)).outcome == "worse":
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
        with self._opened(trainee, seed) as copies:
            trial = Trial(count, seed, step_cap=self._step_cap)
            return play(policy or self.player(copies), copies, trial)

    @contextlib.contextmanager
    def _opened(self, trainee: Trainee, seed: int) -> Iterator[Copies]:
        with trainee.open(self._env, None, seed) as copies, seeded_globals(seed):
            opponents.seat(self._opponent, copies)
            yield copies
