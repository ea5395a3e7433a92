"""Trains and scores candidates on the same seeds."""

import contextlib
import dataclasses
import functools
import pickle
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import keras

from kerasrl.agent import Agent
from kerasrl.base.seeding import seeded_globals
from kerasrl.base.settings import whole_number
from kerasrl.envs.adapters.opening import Source
from kerasrl.envs.adapters.tensor import TensorCopies
from kerasrl.evaluation.opening import opened
from kerasrl.experiments import candidates as kinds
from kerasrl.experiments.candidates import Factory, Unsuitable
from kerasrl.experiments.choosing import auto
from kerasrl.experiments.origin import Origin, origin_of
from kerasrl.experiments.processes import affordable, packed
from kerasrl.experiments.result import Comparison
from kerasrl.experiments.runs import Run, Terms
from kerasrl.experiments.schedule import Schedule
from kerasrl.policies.sources import RANDOM, Playable
from kerasrl.rollouts.playing import Trial
from kerasrl.saving import files
from kerasrl.training.budget import Length


class EveryRunFailed(RuntimeError):
    pass


def compare(
    candidates: Mapping[str, Playable],
    env: Source,
    steps: int | None = None,
    *,
    minutes: float | None = None,
    seeds: int | Iterable[int] = 5,
    episodes: int = 20,
    directory: files.PathLike | None = None,
    num_envs: int | None = None,
    processes: int | None = None,
    evaluation_seed: int | None = None,
    max_episode_steps: int | None = None,
    info_keys: Sequence[str] = (),
    verify: bool = True,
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
        steps: Env steps for each run.
        minutes: Training time for each run. With both, the first to run out ends it.
        seeds: The number of seeds, or a list of them.
        episodes: Evaluation episodes for each run. They are the same for all candidates on a seed.
        directory: Keeps finished runs and checkpoints, so that the same call resumes.
        num_envs: Parallel envs to train on.
        processes: Runs at a time, by default one for each core. 0 trains in this process.
        evaluation_seed: Gives every seed the same episodes, those of `evaluate` with this seed.
            The intervals then hold for those episodes only.
        max_episode_steps: Where to cut a scored episode, with a warning. By default the env does.
        info_keys: Numbers in an episode's last `info` to add to `runs`.
        verify: Whether a run from `directory` or another process counts only once the env here has
            reproduced all of its steps. False assumes that the env and your code are the same.
        verbose: 0 is silent, and 1 prints a line for each run.
    """
    length = Length.checked(steps, minutes)
    bound_auto = functools.partial(auto, env, steps, num_envs=num_envs, minutes=minutes)
    named = _named(candidates, bound_auto)
    chosen = _seeds(seeds)
    trains = any(isinstance(candidate, Factory) for candidate in named.values())
    if trains and not length:
        raise ValueError("Say how long to train: `compare(candidates, env, steps)`, or `minutes=`.")
    if not trains and (length or (num_envs, directory) != (None, None)):
        warnings.warn(
            "Every candidate is a fixed policy, so `steps`, `minutes`, `num_envs` and `directory` "
            "do nothing.",
            stacklevel=2,
        )
    trial = Trial.checked(episodes, None, True, max_episode_steps, info_keys)
    terms = Terms(
        length.steps,
        trial.episodes,
        _optional(evaluation_seed, "evaluation_seed", low=0),
        _optional(num_envs, "num_envs"),
        trial.step_cap,
        tuple(trial.info_keys),
        keras.config.dtype_policy().name,
        length.minutes,
    )
    count = affordable() if processes is None else whole_number(processes, "processes", low=0)
    factories = {n: _checked(n, c, not count) for n, c in named.items() if isinstance(c, Factory)}
    named |= factories
    runs = {(name, s): Run(each, env, terms, s) for name, each in named.items() for s in chosen}
    origins = {(n, s): _origin(n, each, s) for n, each in factories.items() for s in chosen}
    with opened(RANDOM, env, terms.num_envs, 0) as (_, envs):  # its faults are no one run's
        if isinstance(envs, TensorCopies):
            reason = "a tensor env's steps stay on the device"
            origins = {key: each._replace(unknown=reason) for key, each in origins.items()}
    with contextlib.ExitStack() as stack:
        path = Path(directory).expanduser().resolve() if directory is not None and trains else None
        if path:
            stack.enter_context(files.locked(path, "run"))
        schedule = Schedule(runs, origins, path, count, verify)
        outcomes = schedule.stored()
        if verbose and outcomes:
            print(f"{len(outcomes)} finished runs are in {directory}.")
        for key, outcome in stack.enter_context(contextlib.closing(schedule.remaining())):
            if outcome.error and kinds.is_misnamed_factory(runs[key].candidate):
                with _blaming(key[0]):
                    raise Unsuitable(f"it makes an agent from its argument. {kinds.HOW_TO_TELL}")
            outcomes[key] = dataclasses.replace(outcome, tape=[])
            if verbose and (outcome.error or key[0] in factories):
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


def _made(name: str, factory: Factory, seed: int) -> Agent | None:
    with _blaming(name), seeded_globals(seed):
        try:
            return factory(seed)
        except Unsuitable:
            raise
        except Exception:  # its runs will report that
            return None


def _origin(name: str, factory: Factory, seed: int) -> Origin:
    agent = _made(name, factory, seed)
    return Origin("") if agent is None else origin_of(agent)


def _checked(name: str, factory: Factory, trains_here: bool) -> Factory:
    """One whose agents share nothing. If it cannot serve, it is refused before any training."""
    first, second = _made(name, factory, 0), _made(name, factory, 1)
    if first is None or second is None:
        return factory
    encoder = first.config.encoder
    is_shared = encoder is second.config.encoder and getattr(encoder, "trainable", False)
    if is_shared and not trains_here:
        return _checked(name, Factory(functools.partial(_anew, packed(factory))), True)
    with _blaming(name):
        if first.config.seed == second.config.seed:
            raise Unsuitable("it gives every agent the same seed. Pass its `seed` on to the agent.")
        if is_shared:
            raise Unsuitable(
                "all seeds would share and train the same encoder. Make the encoder inside a "
                "factory."
            )
    return factory


def _anew(factory: bytes, seed: int) -> Agent:
    return pickle.loads(factory)(seed)


def _report(result: Comparison) -> None:
    """Passes on what the runs warned of, once each, and what failed."""
    outcomes = result.outcomes
    said = (f"{name!r}: {text}" for (name, _), each in outcomes.items() for text in each.warnings)
    for text in [*dict.fromkeys(said), *result.failures()]:
        warnings.warn(text, stacklevel=3)
    if all(outcome.error for outcome in outcomes.values()):
        first = next(iter(outcomes.values()))
        raise EveryRunFailed(
            f"Every run failed. The first: {first.error}\n\n{first.traceback or ''}"
        )
