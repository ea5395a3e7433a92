"""Chooses an agent from an env's spaces and first steps, the budget, the copies and the device."""

import functools
import random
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
from kerasrl.base.types import State
from kerasrl.config import Config
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.info import describe
from kerasrl.experiments.recipes import TEAM_NUMBERS, Situation, rules
from kerasrl.experiments.survey.findings import Findings, survey
from kerasrl.multiagent import MAPPO, MATD3
from kerasrl.spaces.actions import Actions
from kerasrl.training.surveyed import Surveyed


def auto(
    env: opening.Source,
    steps: int,
    seed: int | None = None,
    num_envs: int | None = None,
    algorithm: type[Agent] | None = None,
    **settings: Any,
) -> Agent:
    """A built, untrained agent or team that suits `env` and a budget of `steps`.

    It plays up to a tenth of those steps at random, to see what kind of problem it has.
    `agent.fit(env)` trains for the rest, and `agent.summary()` says what was found and chosen.

    Args:
        env: Whatever `fit` takes. From an id or a function, it may also choose to run copies.
        steps: How long it is to train. Sizes and schedules follow from that.
        seed: Fixes weights, noise, sampling and env resets.
        num_envs: The copies to run, in place of its own choice.
        algorithm: The class, such as `kerasrl.SAC`, in place of its own choice.
        **settings: Settings of the chosen class, in place of its own choices.
    """
    steps, info = whole_number(steps, "steps"), describe(env)
    if num_envs is not None:
        settings["num_envs"] = num_envs = whole_number(num_envs, "num_envs")
    settings |= {} if seed is None else {"seed": seed}
    if algorithm is not None:
        _require_trainable(algorithm)
    situation = functools.partial(
        Situation, info, steps, num_envs or info.copies, bool(tf.config.get_visible_devices("GPU"))
    )
    found, is_surveyed = Findings(), info.task and not (info.is_table or info.is_game)
    (algorithm or _class_for(situation(), settings)[0]).Config(**settings)  # before any step
    if is_surveyed:
        found = _surveyed(env, steps, algorithm, settings)
    given = situation(found)
    kind, why = (algorithm, "as asked") if algorithm else _class_for(given, settings)
    choice = choose(kind, why, given, settings)
    agent = kind(**choice.settings, **settings)
    others = [] if algorithm or not is_surveyed or given.is_crowd else [DQN, SAC, PPO]
    why = "as the file has it"
    agent._assembly.note_choice(choice, [choose(k, why, given, settings) for k in others])
    if found.steps:
        agent._assembly.surveyed = Surveyed(found.steps, env, found.rows, found.returns)
    if agent.config.recurrent and "recurrent" not in settings:
        print(
            "The observation hides something, so this agent has a memory. Play it with "
            "`agent.player()`, or forbid the memory with `recurrent=False`."
        )
    with agent.open(env):
        return agent


def choose(kind: type[Agent], why: str, given: Situation, users: State) -> Choice:
    """With the settings that `kind` has, and that the user left to us."""
    head = f"Chosen for {given.steps:,} steps"
    head += f", {given.found.steps:,} of which went on a survey" * bool(given.found.steps)
    lines, ours, free = [f"{head}: {kind.__name__}, {why}."], State(), kind.Config.defaults()
    for said, settings in rules(kind, given):
        own = {k: v for k, v in settings.items() if k in free and k not in users}
        own = {k: v for k, v in own.items() if k not in kind.refused_options}
        if said and (own or not settings):
            did = ", ".join(f"{name}={value!r}" for name, value in own.items())
            lines.append(f"- {said}" + f" ({did})" * bool(did))
        ours |= own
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
            return [(MAPPO, "for a team with large observations or unbounded actions")]
        return [(MATD3, "for a team")]
    if given.env.is_table:
        return [(TD3, "for a table")]
    if given.is_board_game:
        return [(PPO, "for a board game")]
    if given.is_crowd:
        return [(PQN if task.actions.single_choice else PPO, "for many copies")]
    if not task.actions.bounded:
        return [(PPO, "for unbounded actions")]
    replaying = (
        (SAC, "for continuous actions") if task.actions.continuous_size else (DQN, "for choices")
    )
    if given.is_noisy:
        return [(PPO, "since the reward is mostly noise, which a replay would learn"), replaying]
    return [replaying, (PPO, "for the settings that were given")]


def _surveyed(env: opening.Source, steps: int, kind: type[Agent] | None, users: State) -> Findings:
    config = Config(**{k: v for k, v in users.items() if k in Config.defaults()})
    seed = random.getrandbits(31) if config.seed is None else config.seed
    may_narrow = kind is None or "typical_actions" in kind.Config.defaults()
    expected = opening.Expected(config.action_masks, limits=config.limits)
    with opening.Opener(opening.as_copies).opened(env, None, expected) as copies:
        may_narrow &= "typical_actions" not in users
        return survey(copies, steps, Progress(seed).rng("survey"), may_narrow)


def _require_trainable(algorithm: object) -> None:
    if not (isinstance(algorithm, type) and issubclass(algorithm, Agent)):
        raise TypeError(
            f"`algorithm` must be a class such as `kerasrl.SAC`, not {algorithm!r:.100}."
        )
    if not algorithm.learns_from_play:
        raise TypeError(f"{algorithm.__name__} learns from logs, and `auto` chooses for an env.")
