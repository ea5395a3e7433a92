"""Searches for better settings than `auto`'s, and confirms a winner on seeds of its own."""

import dataclasses
import functools
import html
import math
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasrl.agent import Agent
from kerasrl.base import intervals
from kerasrl.base.extras import require
from kerasrl.base.settings import whole_number
from kerasrl.base.types import State
from kerasrl.envs.adapters.opening import Source
from kerasrl.experiments import search_space
from kerasrl.experiments.choosing import auto
from kerasrl.experiments.comparison import EveryRunFailed, compare
from kerasrl.experiments.result import Comparison
from kerasrl.experiments.runs import Outcome
from kerasrl.options.cost_limit import OVER_THE_LIMIT
from kerasrl.saving import files
from kerasrl.training.budget import Length

if TYPE_CHECKING:
    from pandas import DataFrame

_AT_ONCE = 4  # trials, whatever the machine, so that a search is the same on each
_FINALISTS, _FRESH_SEEDS = 3, 5
_START, _WINNER = "start", "winner"
Contest = Callable[[Mapping[str, State], range], Comparison]  # of settings by name, on those seeds


@dataclasses.dataclass(frozen=True, repr=False)
class Tuning:
    """`settings` are those to give `auto`, and `agent` has been trained with them."""

    agent: Agent
    settings: State
    found_gain: bool
    gain: intervals.Estimate  # of the winner's return over the start's, on the fresh seeds
    trials: list[State]
    confirmation: Comparison

    @property
    def table(self) -> "DataFrame":
        """A row for each trial, best first. One seed gave each `return`, so the best are lucky."""
        frame = require("pandas", "notebooks").DataFrame(self.trials).set_index("trial")
        return frame.sort_values("return", ascending=False)

    def __repr__(self) -> str:
        value, low, high = self.gain
        seeds = len(self.confirmation.scores[_START])
        lead = f"on {seeds} fresh seeds, the best of {len(self.trials)} trials scored"
        lead += f" {value:+.4g} against the starting hyperparameters"
        lead += "" if math.isnan(low) else f" (95% interval {low:+.4g} to {high:+.4g})"
        if not self.found_gain:
            return f"No gain was found: {lead}. The agent has the starting hyperparameters."
        shown = {name: each for name, each in self.settings.items() if name != "algorithm"}
        settings = ", ".join(f"{name}={each!r}" for name, each in shown.items())
        return f"A gain was found: {lead}.\n{type(self.agent).__name__}: {settings}"

    def _repr_html_(self) -> str:
        said = "".join(f"<p>{html.escape(line)}</p>" for line in repr(self).splitlines())
        return said + self.confirmation._repr_html_() + self.table.head(10).to_html()


def tune(
    env: Source,
    steps: int | None = None,
    *,
    minutes: float | None = None,
    trials: int = 20,
    algorithm: type[Agent] | None = None,
    space: Mapping[str, object] | None = None,
    directory: files.PathLike | None = None,
    seed: int = 0,
    episodes: int = 20,
    processes: int | None = None,
    verify: bool = True,
    verbose: int = 1,
    **settings: Any,
) -> Tuning:
    """Searches around `auto`'s hyperparameters with Optuna. No trial is pruned.

    Besides the trials, it trains 17 times: to pick among the best three, to compare the winner with
    the starting hyperparameters, and for the `agent` of the result. If five seeds leave a lead in
    doubt, it trains 10 times more.

    Args:
        env: Whatever `fit` takes.
        steps: Env steps for each run.
        minutes: Training time for each run, in place of `steps` or as well.
        trials: How many sets of hyperparameters to try.
        algorithm: The class, in place of `auto`'s choice.
        space: The search space, in place of the default: for each hyperparameter, a list of values
            or a (low, high).
        directory: Keeps the runs, so that the same call resumes after an interruption.
        seed: The seed of the search, and the first seed of its runs.
        episodes: Evaluation episodes for each run.
        processes: As in `compare`, like `verify`.
        verbose: 0 is silent, and 1 prints a line for each trial.
        **settings: For `auto`, such as a `baseline`. The search starts from them.
    """
    require("optuna", "tune")
    if not Length.checked(steps, minutes):
        raise ValueError("Say how long each run trains: `tune(env, steps)`, or `minutes=`.")
    trials, seed = whole_number(trials, "trials"), whole_number(seed, "seed", low=0)
    make = functools.partial(auto, env, steps, minutes=minutes)
    first = make(seed=seed, algorithm=algorithm, **settings)
    kind = type(first)
    make = functools.partial(make, algorithm=kind, **settings)
    if space is None:
        usual = search_space.around(first.config, settings)
        untuned = {name: value for name, value in settings.items() if name not in usual}
        untuned.pop("gamma", None)
        chosen = auto(env, steps, seed, algorithm=kind, minutes=minutes, **untuned)
        ranges = search_space.around(chosen.config, settings)
    else:
        ranges = search_space.checked(space, kind.Config)

    def contest(named: Mapping[str, State], seeds: range) -> Comparison:
        candidates = {name: functools.partial(_agent, make, own) for name, own in named.items()}
        how: State = {"episodes": episodes, "processes": processes, "verify": verify, "verbose": 0}
        how |= {"minutes": minutes, "directory": directory}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"'(trial \d+|start)'")  # what poor settings say
            outcomes = compare(candidates, env, steps, seeds=seeds, **how).outcomes
        return Comparison({key: _within_limit(each) for key, each in outcomes.items()})

    tried = _search(contest, ranges, trials, seed, verbose)
    best = sorted(tried, key=lambda row: np.nan_to_num(-row["return"], nan=np.inf))[:_FINALISTS]
    finalists = {f"trial {row['trial']}": _settings_of(row) for row in best}
    scores = contest(finalists, range(seed + 1, seed + 3)).scores
    winner = finalists[max(finalists, key=lambda n: np.nan_to_num(scores[n], nan=-np.inf).mean())]
    confirmation = _confirmation(contest, winner, seed + 3)
    gain = confirmation.difference(_WINNER, _START)
    agent = make(seed=seed, **(kept := winner if gain.low > 0 else {}))
    agent.fit(env, verbose=0)
    given = {"algorithm": kind} | settings | kept
    result = Tuning(agent, given, gain.low > 0, gain, tried, confirmation)
    if verbose:
        print(result, flush=True)
    return result


def _confirmation(contest: Contest, winner: State, seed: int) -> Comparison:
    """One lucky run of the start can hide a large gain, so an unproven lead gets more seeds."""
    pair = {_START: State(), _WINNER: winner}
    first = contest(pair, range(seed, seed + _FRESH_SEEDS))
    gain = first.difference(_WINNER, _START)
    if gain.low > 0 or not gain.value > 0:
        return first
    more = contest(pair, range(seed + _FRESH_SEEDS, seed + 2 * _FRESH_SEEDS))
    return Comparison({**first.outcomes, **more.outcomes})


def _agent(make: Callable[..., Agent], own: State, seed: int) -> Agent:
    return make(seed=seed, **own)


def _within_limit(outcome: Outcome) -> Outcome:
    """A return that was earned by breaking a cost limit counts as a failure."""
    broken = [text for text in outcome.warnings if OVER_THE_LIMIT in text]
    return dataclasses.replace(outcome, figures={}, error=broken[0]) if broken else outcome


def _settings_of(row: State) -> State:
    return {name: value for name, value in row.items() if name not in ("trial", "return")}


def _search(
    contest: Contest, ranges: Mapping[str, search_space.Range], count: int, seed: int, verbose: int
) -> list[State]:
    """The sampler follows from the seed and the scores, so stored runs lead to the same trials."""
    import optuna

    level, rows = optuna.logging.get_verbosity(), list[State]()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * _AT_ONCE)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(level)
    while len(rows) < count:
        batch = [study.ask() for _ in range(min(_AT_ONCE, count - len(rows)))]
        asked = {f"trial {trial.number}": trial for trial in batch}
        named = {name: search_space.drawn(trial, ranges) for name, trial in asked.items()}
        try:
            scores = contest(named, range(seed, seed + 1)).scores
        except EveryRunFailed:
            if not rows:  # then the fault is hardly in the settings
                raise
            scores = dict.fromkeys(named, np.array([math.nan]))
        for name, trial in asked.items():
            score = float(scores[name][0])
            study.tell(trial, -math.inf if math.isnan(score) else score)
            rows.append({"trial": trial.number, "return": score} | named[name])
            if verbose:
                print(f"[{len(rows)}/{count}] {score:.6g}: {named[name]}", flush=True)
    return rows
