"""Trains and scores candidates on the same seeds."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import TypeAlias

import keras

from kerasrl.agent import Agent
from kerasrl.base.settings import whole_number
from kerasrl.envs.adapters.opening import Source
from kerasrl.evaluation.opening import opened, seeded_globals
from kerasrl.experiments import candidates as kinds
from kerasrl.experiments import store
from kerasrl.experiments.candidates import Factory, Unsuitable
from kerasrl.experiments.choosing import auto
from kerasrl.experiments.processes import Processes, affordable, packed
from kerasrl.experiments.result import Comparison
from kerasrl.experiments.runs import Outcome, Run, Terms
from kerasrl.policies.players import RANDOM, Playable
from kerasrl.rollouts.playing import STEP_CAP, Trial
from kerasrl.saving import files

Key: TypeAlias = tuple[str, int]  # a candidate's name, and a seed


def compare(
    candidates: Mapping[str, Playable],
    env: Source,
    steps: int | None = None,
    *,
    seeds: int | Iterable[int] = 5,
    episodes: int = 20,
    directory: files.PathLike | None = None,
    num_envs: int | None = None,
    processes: int | None = None,
    evaluation_seed: int | None = None,
    max_episode_steps: int = STEP_CAP,
    info_keys: Sequence[str] = (),
    verbose: int = 1,
) -> Comparison:
    """Trains each factory on each seed, and scores fixed policies beside them.

    The result displays itself in a notebook, and has `table`, `pairs`, `runs`, `curves`,
    `probability(a, b)` and `plot()`.

    Args:
        candidates: By name. To train: `kerasrl.auto`, an agent's class, an agent that has seen no
            env, or a function of `(seed)` or of nothing that makes one.
            To score as it is: whatever `evaluate` takes.
        env: Whatever `fit` takes.
        steps: Of each training.
        seeds: How many, or which.
        episodes: That score each run. They are the same for all candidates on a seed.
        directory: Keeps finished runs and checkpoints, so that the same call does what remains.
        num_envs: Copies to train on.
        processes: Trainings at a time, by default one for each core. 0 trains in this process.
        evaluation_seed: Gives every seed the same episodes, those of `evaluate` with this seed.
            The intervals then hold for those episodes only.
        max_episode_steps: Where a scored episode is cut, with a warning.
        info_keys: Numbers in an episode's last `info` to add to `runs`.
        verbose: 0 is silent, and 1 prints a line for each training.
    """
    named = _named(candidates, functools.partial(auto, env, steps or 0, num_envs=num_envs))
    chosen = _seeds(seeds)
    trains = any(isinstance(candidate, Factory) for candidate in named.values())
    if trains and steps is None:
        raise ValueError("Say how long to train: `compare(candidates, env, steps)`.")
    if not trains and (steps, num_envs, directory) != (None, None, None):
        warnings.warn(
            "Every candidate is a fixed policy, so `steps`, `num_envs` and `directory` do nothing.",
            stacklevel=2,
        )
    trial = Trial.checked(episodes, None, True, max_episode_steps, info_keys)
    terms = Terms(
        _optional(steps, "steps"),
        trial.episodes,
        _optional(evaluation_seed, "evaluation_seed", low=0),
        _optional(num_envs, "num_envs"),
        trial.step_cap,
        tuple(trial.info_keys),
        keras.config.dtype_policy().name,
    )
    count = affordable() if processes is None else whole_number(processes, "processes", low=0)
    runs = {(name, s): Run(each, env, terms, s) for name, each in named.items() for s in chosen}
    samples = {
        n: _sample(n, each, not count) for n, each in named.items() if isinstance(each, Factory)
    }
    with opened(RANDOM, env, terms.num_envs, 0):
        pass  # a fault of the env is no one run's
    with contextlib.ExitStack() as stack:
        slots = {}
        if directory is not None and trains:
            path = Path(directory).expanduser().resolve()
            stack.enter_context(files.locked(path, "run"))
            slots = _slots(path, runs, samples)
        outcomes = _stored(slots)
        if verbose and outcomes:
            print(f"{len(outcomes)} finished runs are in {directory}.")
        left = {key: run for key, run in runs.items() if key not in outcomes}
        for key, outcome in stack.enter_context(contextlib.closing(_done(left, slots, count))):
            outcomes[key] = outcome
            if verbose and (outcome.error or key[0] in samples):
                said = outcome.error or f"{outcome.figures['return']:.6g}"
                print(
                    f"[{len(outcomes)}/{len(runs)}] {key[0]!r}, seed {key[1]}: {said}", flush=True
                )
    result = Comparison({key: outcomes[key] for key in runs})
    _report(result)
    return result


def _named(
    candidates: Mapping[str, Playable], bound_auto: Playable
) -> dict[str, "Factory | Playable"]:
    if not isinstance(candidates, Mapping) or not candidates:
        raise TypeError('Name the candidates in a dict, such as {"PPO": kerasrl.PPO}.')
    named = {}
    for name, candidate in candidates.items():
        if str(name) in named:
            raise ValueError(f"Two candidates are named {str(name)!r}. Rename one.")
        with _blaming(str(name)):
            named[str(name)] = kinds.sorted_out(bound_auto if candidate is auto else candidate)
    return named


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        raise TypeError(f"The candidate {name!r} cannot be compared: {error}") from None


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(whole_number(seeds, "seeds")))
    chosen = [whole_number(seed, "seeds", low=0) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"`seeds` must be a count, or seeds that all differ, but got {chosen}.")
    return chosen


def _optional(value: int | None, name: str, low: int = 1) -> int | None:
    return None if value is None else whole_number(value, name, low)


def _sample(name: str, factory: Factory, trains_here: bool) -> Agent | None:
    """One of the factory's agents. A factory that cannot serve is refused before any training."""
    with _blaming(name), seeded_globals(0):
        try:
            first, second = factory(0), factory(1)
        except Unsuitable:
            raise
        except Exception:  # its runs will report that
            return None
        if first.config.seed == second.config.seed:
            raise Unsuitable("it gives every agent the same seed. Pass its `seed` on to the agent.")
        encoder = first.config.encoder
        is_shared = encoder is second.config.encoder and getattr(encoder, "trainable", False)
        if trains_here and is_shared:
            raise Unsuitable(
                "with `processes=0`, each seed would train the same encoder further. Make the "
                "encoder inside a factory."
            )
    return first


def _slots(
    directory: Path, runs: Mapping[Key, Run], samples: Mapping[str, Agent | None]
) -> dict[Key, store.Slot]:
    """For the runs that train. A fixed policy is played anew, so it is never out of date."""
    by_name = {name: run for (name, _), run in runs.items() if name in samples}
    env = store.env_fingerprint(next(iter(runs.values())).env)
    identities = {name: store.identity(run, env, samples[name]) for name, run in by_name.items()}
    return {k: store.Slot(directory, *k, identities[k[0]]) for k in runs if k[0] in samples}


def _stored(slots: Mapping[Key, store.Slot]) -> dict[Key, Outcome]:
    return {key: outcome for key, slot in slots.items() if (outcome := slot.read())}


def _done(
    runs: Mapping[Key, Run], slots: Mapping[Key, store.Slot], processes: int
) -> Generator[tuple[Key, Outcome], None, None]:
    """Fixed policies play in this process, while the others train."""

    def keep(key: Key, outcome: Outcome) -> Outcome:
        if key in slots and not outcome.error:
            slots[key].write(outcome)
        return outcome

    fixed = {key: run for key, run in runs.items() if not isinstance(run.candidate, Factory)}
    trained = {
        key: dataclasses.replace(run, scratch=slots[key].scratch if slots else None)
        for key, run in sorted(runs.items(), key=lambda item: item[0][1])  # a seed at a time
        if key not in fixed
    }
    here = fixed if processes else fixed | trained
    with Processes(max(processes, 1)) as pool:
        away = {
            pool.submit(packed(run), functools.partial(keep, key)): key
            for key, run in trained.items()
            if key not in here
        }
        for key, run in here.items():
            outcome = keep(key, run())
            if outcome.error and kinds.is_misnamed_factory(run.candidate):
                with _blaming(key[0]):
                    raise Unsuitable(f"it makes an agent from its argument. {kinds.HOW_TO_TELL}")
            yield key, outcome
        for future in as_completed(away):
            yield away[future], future.result()


def _report(result: Comparison) -> None:
    """Passes on what the runs warned of, once each, and what failed."""
    outcomes = result.outcomes
    said = (f"{name!r}: {text}" for (name, _), each in outcomes.items() for text in each.warnings)
    for text in [*dict.fromkeys(said), *result.failures()]:
        warnings.warn(text, stacklevel=3)
    if all(outcome.error for outcome in outcomes.values()):
        first = next(iter(outcomes.values()))
        raise RuntimeError(f"Every run failed. The first: {first.error}\n\n{first.traceback or ''}")
