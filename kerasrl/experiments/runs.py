"""One candidate on one seed: trained if it is a factory, and then scored."""

import dataclasses
import time
import traceback
import warnings
from pathlib import Path

import keras

from kerasrl.callbacks import Checkpoint
from kerasrl.envs.adapters.opening import Source
from kerasrl.evaluation.opening import seeded_globals
from kerasrl.evaluation.scoring import evaluate
from kerasrl.experiments.candidates import Factory
from kerasrl.policies.players import Playable
from kerasrl.saving import files

FIRST_EPISODE = 10_000
CHECKPOINT_EVERY = 50_000


@dataclasses.dataclass(frozen=True)
class Terms:
    """What every run of a comparison has in common, besides the env."""

    steps: int | None
    episodes: int
    evaluation_seed: int | None
    num_envs: int | None
    max_episode_steps: int
    info_keys: tuple[str, ...]
    dtype_policy: str


@dataclasses.dataclass
class Outcome:
    """In plain values. A run that failed has an `error`, and no figures."""

    figures: dict[str, float] = dataclasses.field(default_factory=dict)
    steps: list[float] = dataclasses.field(default_factory=list)  # at each epoch's end
    training_returns: list[float] = dataclasses.field(default_factory=list)
    cpu_seconds: float = 0.0  # of training
    warnings: list[str] = dataclasses.field(default_factory=list)
    error: str | None = None
    traceback: str | None = None


@dataclasses.dataclass(frozen=True)
class Run:
    candidate: "Factory | Playable"
    env: Source
    terms: Terms
    seed: int
    scratch: Path | None = None  # a directory for its checkpoints

    def __call__(self) -> Outcome:
        outcome = Outcome()
        with warnings.catch_warnings(record=True) as caught:
            try:
                outcome.figures = self._score(self._policy(outcome))
            except Exception as error:
                outcome = Outcome(error=f"{type(error).__name__}: {error}")
                outcome.traceback = traceback.format_exc()
        outcome.warnings = list(dict.fromkeys(str(each.message) for each in caught))
        return outcome

    def _policy(self, outcome: Outcome) -> Playable:
        if not isinstance(self.candidate, Factory):
            return self.candidate
        terms, clock = self.terms, _Clock(self.scratch and self.scratch / "cpu_seconds")
        callbacks = [clock]
        if self.scratch and (terms.steps or 0) > CHECKPOINT_EVERY:
            callbacks.append(Checkpoint(self.scratch, CHECKPOINT_EVERY, keep=1))
        keras.config.set_dtype_policy(terms.dtype_policy)
        with seeded_globals(self.seed):
            agent = self.candidate(self.seed)
            logs = agent.fit(
                self.env, terms.steps, num_envs=terms.num_envs, callbacks=callbacks, verbose=0
            ).history
        outcome.steps, outcome.training_returns = (
            list(map(float, logs[key])) for key in ("steps", "return")
        )
        outcome.cpu_seconds = clock.seconds()
        return agent

    def _score(self, policy: Playable) -> dict[str, float]:
        terms, first = self.terms, self.terms.evaluation_seed
        return evaluate(
            policy,
            self.env,
            terms.episodes,
            seed=FIRST_EPISODE + self.seed * terms.episodes if first is None else first,
            max_episode_steps=terms.max_episode_steps,
            info_keys=terms.info_keys,
        ).figures


class _Clock(keras.callbacks.Callback):
    """CPU time. With a `path`, it includes that of earlier attempts at the run."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        earlier = float(path.read_text()) if path and path.exists() else 0.0
        self._path, self._origin = path, time.process_time() - earlier

    def seconds(self) -> float:
        return time.process_time() - self._origin

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        if self._path:
            with files.replacing(self._path) as draft:
                draft.write_text(str(self.seconds()))
