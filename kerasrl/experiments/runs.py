"""One candidate on one seed: trained if it is a factory, and then scored."""

import dataclasses
import math
import time
import traceback
import warnings
from pathlib import Path

import keras

from kerasrl.base.seeding import seeded_globals
from kerasrl.base.types import State
from kerasrl.callbacks import Checkpoint
from kerasrl.envs.adapters.opening import Source
from kerasrl.evaluation.opening import opened
from kerasrl.evaluation.scoring import Evaluation
from kerasrl.experiments.candidates import Factory
from kerasrl.experiments.origin import origin_of
from kerasrl.experiments.tape import Tape, first_seed, reproduces
from kerasrl.policies.sources import Playable
from kerasrl.rollouts.playing import Trial, play
from kerasrl.saving import files

FIRST_EPISODE = 10_000
CHECKPOINT_EVERY = 50_000
OTHER_AGENT = "The factory makes another agent in this process."


@dataclasses.dataclass(frozen=True)
class Terms:
    """What every run of a comparison has in common, besides the env."""

    steps: int | None
    episodes: int
    evaluation_seed: int | None
    num_envs: int | None
    max_episode_steps: int | None
    info_keys: tuple[str, ...]
    dtype_policy: str
    minutes: float | None = None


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
    origin: str = ""  # the digest of the agent that the factory made
    tape: list[State] = dataclasses.field(default_factory=list, repr=False)  # until it is checked


@dataclasses.dataclass(frozen=True)
class Run:
    candidate: "Factory | Playable"
    env: Source
    terms: Terms
    seed: int
    scratch: Path | None = None  # a directory for its checkpoints
    origin: str = ""  # the digest of the agent that the caller's factory made
    is_away: bool = False  # in another process

    def __call__(self) -> Outcome:
        outcome, tape = Outcome(), Tape()
        with warnings.catch_warnings(record=True) as caught:
            try:
                outcome.figures = self._score(self._policy(outcome, tape), tape)
                outcome.tape = tape.get_state()["segments"]
            except Exception as error:
                outcome = Outcome(error=f"{type(error).__name__}: {error}")
                outcome.traceback = traceback.format_exc()
        outcome.warnings = list(dict.fromkeys(str(each.message) for each in caught))
        return outcome

    def reproduces(self, tape: list[State]) -> bool:
        """Whether the env, as this process has it, answers every step of a tape as it was."""
        assert isinstance(self.candidate, Factory)
        try:
            with warnings.catch_warnings(action="ignore"):
                # As in the run, so that the envs draw alike from the global generators.
                for segment in tape:
                    if not segment["scores"]:
                        with seeded_globals(self.seed):
                            agent = self.candidate(self.seed)
                            with agent.open(
                                self.env, segment["count"], first_seed(segment)
                            ) as envs:
                                is_same = reproduces(segment, envs)
                    else:
                        with opened(agent, self.env, None, self._first_episode) as (_, envs):
                            is_same = reproduces(segment, envs, self.terms.info_keys)
                    if not is_same:
                        return False
        except Exception:  # another env need not take the same actions
            return False
        return bool(tape)

    @property
    def _first_episode(self) -> int:
        first = self.terms.evaluation_seed
        return FIRST_EPISODE + self.seed * self.terms.episodes if first is None else first

    def _policy(self, outcome: Outcome, tape: Tape) -> Playable:
        if not isinstance(self.candidate, Factory):
            return self.candidate
        terms, began = self.terms, time.process_time()
        keras.config.set_dtype_policy(terms.dtype_policy)
        with seeded_globals(self.seed):
            agent = self.candidate(self.seed)
            outcome.origin = origin_of(agent).digest
            if self.is_away and outcome.origin != self.origin:
                raise RuntimeError(OTHER_AGENT)
            scratch = self.scratch if outcome.origin == self.origin else None
            callbacks = [clock := _Clock(scratch and scratch / "cpu_seconds", began), tape]
            if scratch and (terms.steps or math.inf) > CHECKPOINT_EVERY:
                callbacks.append(Checkpoint(scratch, CHECKPOINT_EVERY, keep=1))
            length, own = (terms.steps, terms.minutes), agent.config
            is_own = (own.budget, own.budget_minutes) == length and not agent.progress.steps
            # An `auto` agent's own budget also counts the time that it took to choose.
            steps, minutes = (None, None) if is_own else length
            how: State = {"num_envs": terms.num_envs, "callbacks": callbacks, "verbose": 0}
            logs = agent.fit(self.env, steps, minutes=minutes, **how).history
        outcome.steps, outcome.training_returns = (
            list(map(float, logs[key])) for key in ("steps", "return")
        )
        outcome.cpu_seconds = clock.seconds()
        return agent

    def _score(self, policy: Playable, tape: Tape) -> dict[str, float]:
        terms, seed = self.terms, self._first_episode
        trial = Trial.checked(terms.episodes, seed, True, terms.max_episode_steps, terms.info_keys)
        with opened(policy, self.env, None, seed) as (player, envs):
            if isinstance(self.candidate, Factory):
                tape.follow(envs, trial.info_keys, scores=True)
            played = play(player, envs, trial)
        if any(each.stands_in for each in played):  # the others met that episode
            raise RuntimeError("The simulator crashes again and again in one of its episodes.")
        return Evaluation.of(played, trial.info_keys).figures


class _Clock(keras.callbacks.Callback):
    """CPU time. With a `path`, it includes that of earlier attempts at the run."""

    def __init__(self, path: Path | None, began: float) -> None:
        super().__init__()
        earlier = float(path.read_text()) if path and path.exists() else 0.0
        self._path, self._origin = path, began - earlier

    def seconds(self) -> float:
        return time.process_time() - self._origin

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        if self._path:
            with files.replacing(self._path) as draft:
                draft.write_text(str(self.seconds()))
