"""Chooses an agent from an env's spaces and first steps, the budget, the copies and the device."""

import contextlib
import dataclasses
import random
import warnings
from typing import Any

import tensorflow as tf

from kerasrl.agent import Agent
from kerasrl.agents.ddpg import TD3
from kerasrl.agents.dqn import DQN
from kerasrl.agents.ppo import PPO
from kerasrl.agents.pqn import PQN
from kerasrl.agents.sac import SAC
from kerasrl.assembly.choice import Choice
from kerasrl.base.progress import Progress
from kerasrl.base.settings import whole_number
from kerasrl.base.stopwatch import Stopwatch
from kerasrl.base.types import State
from kerasrl.config import Config
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.info import describe
from kerasrl.experiments.recipes import TEAM_NUMBERS, Situation, rules
from kerasrl.experiments.survey.findings import survey
from kerasrl.experiments.timing import Costs, Timing
from kerasrl.multiagent import MAPPO, MATD3
from kerasrl.policies.sources import Playable, loaded
from kerasrl.spaces.actions import Actions
from kerasrl.training.budget import Length
from kerasrl.training.surveyed import Surveyed


def auto(
    env: opening.Source,
    steps: int | None = None,
    seed: int | None = None,
    num_envs: int | None = None,
    algorithm: type[Agent] | None = None,
    *,
    minutes: float | None = None,
    baseline: "Playable | None" = None,
    **settings: Any,
) -> Agent:
    """A built, untrained agent or team that suits `env` and a budget of `steps` or `minutes`.

    It plays up to a tenth of that at random, to see what kind of problem it has.
    `agent.fit(env)` trains for the rest, and `agent.summary()` says what was found and chosen.

    Args:
        env: Whatever `fit` takes. From an id or a function, it may also choose to run parallel
            envs.
        steps: How long it is to train. Sizes and schedules follow from that.
        seed: Fixes weights, noise, sampling and env resets.
        num_envs: The number of parallel envs, in place of its own choice.
        algorithm: The class, such as `kerasrl.SAC`, in place of its own choice.
        minutes: How long it is to train, in place of `steps` or as well. It then times the env and
            this machine, and chooses what learns most in that time.
        baseline: A rule of thumb, or any policy that `kerasrl.evaluate` takes. A single agent first
            learns to imitate it, and each `fit` ends by saying whether it does better.
        **settings: Hyperparameters of the chosen class, in place of its own choices.
    """
    stopwatch, length = Stopwatch(), Length.checked(steps, minutes)
    if not length:
        raise ValueError("Say how long to train: `auto(env, steps)` or `auto(env, minutes=...)`.")
    info = describe(env)
    if num_envs is not None:
        settings["num_envs"] = num_envs = whole_number(num_envs, "num_envs")
    settings |= {} if seed is None else {"seed": seed}
    if algorithm is not None:
        _require_trainable(algorithm)
    on_gpu = bool(tf.config.get_visible_devices("GPU"))
    given = Situation(info, length.steps or 1, num_envs or info.copies, on_gpu)
    baseline = None if baseline is None else loaded(baseline)
    given = dataclasses.replace(given, has_baseline=baseline is not None, users=settings)
    (algorithm or _class_for(given, settings)[0]).Config(**settings)  # before any step
    is_surveyed = bool(info.task) and not (info.is_table or info.is_game)
    given = _looked_into(env if is_surveyed else None, given, length, algorithm, settings)
    found = given.found
    kind, why = (algorithm, "as requested") if algorithm else _class_for(given, settings)
    choice = choose(kind, why, given, settings)
    agent = kind(**choice.settings, **settings)
    others = [] if algorithm or not is_surveyed or given.is_crowd else [DQN, SAC, PPO]
    why = "as in the loaded file"
    agent._assembly.note_choice(choice, [choose(k, why, given, settings) for k in others])
    agent._assembly.baseline = baseline
    if agent.config.recurrent and "recurrent" not in settings:
        print(
            "The env is partially observable, so this agent uses frame stacking. Act through "
            "`agent.player()`, or turn frame stacking off with `recurrent=False`."
        )
    if baseline is not None and "imitation" not in {*agent.config.options(), *settings}:
        warnings.warn(
            f"{kind.__name__} will be compared with the baseline, but cannot learn from it here. "
            "That needs PPO, SAC or DQN on a single-agent env.",
            stacklevel=2,
        )
    with agent.open(env):
        spent = int(1000 * stopwatch.seconds) if length.minutes else 0
    if found.steps or spent:
        agent._assembly.surveyed = Surveyed(found.steps, env, found.rows, found.returns, spent)
    return agent


def choose(kind: type[Agent], why: str, given: Situation, users: State) -> Choice:
    """With the settings that `kind` has, and that the user left to us."""
    timing, looked = given.timing, given.found.steps
    length = Length(timing.most_steps, timing.minutes) if timing else Length(given.steps)
    spent = f", with a survey of {looked:,} steps"
    spent = spent if timing else f", {looked:,} of which were spent on a survey of the env"
    head = f"Chosen for {length}{spent * bool(looked)}"
    lines, ours, free = [f"{head}: {kind.__name__}, {why}."], State(), kind.Config.defaults()
    for said, settings in rules(kind, given):
        own = {k: v for k, v in settings.items() if k in free and k not in users}
        own = {k: v for k, v in own.items() if k not in kind.refused_options}
        if said and (own or not settings):
            did = ", ".join(f"{name}={value!r}" for name, value in own.items())
            lines.append(f"- {said}" + f" ({did})" * bool(did))
        ours |= own
    if users.get("recurrent") or users.get("encoder") or users.get("noisy", free.get("noisy")):
        ours.pop("items", None)
    if users.get("hindsight"):
        ours.pop("recurrent", None)
    if users.get("recurrent") and "hindsight" in ours:
        ours["hindsight"] = False
    if {"ent_coef", "initial_ent_coef", "target_entropy", "target_entropy_fraction"} & users.keys():
        ours = {k: v for k, v in ours.items() if k not in ("max_ent_coef", "target_entropy")}
    return Choice(kind, ours, "\n".join(lines))


def _class_for(given: Situation, settings: State) -> tuple[type[Agent], str]:
    """The first that suits the problem and has the user's settings."""
    suitable = _suitable(given)
    fitting = (each for each in suitable if settings.keys() <= each[0].Config.defaults().keys())
    return next(fitting, suitable[0])


def _suitable(given: Situation) -> list[tuple[type[Agent], str]]:
    if (task := given.env.task) is None:
        is_bounded = all(Actions(space).bounded for _, space in given.env.members)
        if given.team_numbers > TEAM_NUMBERS or not is_bounded:
            return [(MAPPO, "for a multi-agent env with large observations or unbounded actions")]
        return [(MATD3, "for a multi-agent env")]
    if given.env.is_table:
        return [(TD3, "for tabular data")]
    if given.is_board_game:
        return [(PPO, "for a board game")]
    if given.is_crowd:
        is_greedy = task.actions.single_choice and not given.has_baseline
        return [
            (PQN if is_greedy else PPO, "for many parallel envs"),
            (PPO, "for many parallel envs"),
        ]
    if not task.actions.bounded:
        return [(PPO, "for unbounded actions")]
    replaying: tuple[type[Agent], str] = (DQN, "for discrete actions")
    if task.actions.continuous_size:
        replaying = SAC, "for continuous actions"
    elif given.has_cost_limit:
        replaying = SAC, "for the hyperparameters that were given"
    if given.has_cost_limit and (given.is_ample or not task.actions.continuous_size):
        return [
            (PPO, "since the cost limit's Lagrange multiplier is best learned on-policy"),
            replaying,
        ]
    if given.items and given.is_ample and given.suits_rollouts:
        return [
            (PPO, "since each update must score every item, which makes replay expensive"),
            replaying,
        ]
    if given.is_noisy:
        return [
            (PPO, "since the reward is mostly noise, which an off-policy agent would overfit"),
            replaying,
        ]
    if given.timing and given.timing.is_cheap and given.suits_rollouts:
        return [(PPO, "since new env steps cost far less than replaying old ones"), replaying]
    return [replaying, (PPO, "for the hyperparameters that were given")]


def _looked_into(
    env: opening.Source, given: Situation, length: Length, kind: type[Agent] | None, users: State
) -> Situation:
    """With the survey's findings and any timing. An `env` of None is not played."""
    config = Config(**{k: v for k, v in users.items() if k in Config.defaults()})
    progress = Progress(random.getrandbits(31) if config.seed is None else config.seed)
    may_narrow = kind is None or "typical_actions" in kind.Config.defaults()
    expected = opening.Expected(config.action_masks, limits=config.limits)
    opened = opening.Opener(opening.as_copies).opened(env, None, expected)
    with contextlib.nullcontext() if env is None else opened as copies:
        steps, timed = given.steps, 0
        if length.minutes:
            costs = Costs.measured(copies, progress.rng("timing"))
            may_copy = given.copies is None and env is not None and not opening.is_shared(env)
            may_copy &= users.get("subprocesses", True) and not given.has_goals
            timing = Timing(length.minutes, costs, given.env.task, may_copy, length.steps)
            given, timed = dataclasses.replace(given, timing=timing), costs.steps_taken
            steps = timing.steps(1) // (2 * timing.processes)  # the survey has one core
        if copies is None:
            return given
        may_narrow &= "typical_actions" not in users
        found = survey(copies, steps, progress.rng("survey"), may_narrow)
        found = dataclasses.replace(found, steps=found.steps + timed)
        return dataclasses.replace(given, found=found)


def _require_trainable(algorithm: object) -> None:
    if not (isinstance(algorithm, type) and issubclass(algorithm, Agent)):
        raise TypeError(
            f"`algorithm` must be a class such as `kerasrl.SAC`, not {algorithm!r:.100}."
        )
    if not algorithm.learns_from_play:
        raise TypeError(
            f"{algorithm.__name__} learns from offline data, and `auto` chooses for an env."
        )
