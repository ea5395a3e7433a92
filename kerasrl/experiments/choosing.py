"""Chooses an agent and its settings from the spaces, the budget, the copies and the device.

The class never depends on the budget or the device, so that a run can be extended or moved.
"""

import dataclasses
from typing import Any

import tensorflow as tf
from gymnasium import spaces

from kerasrl.agent import Agent
from kerasrl.agents.ddpg import TD3
from kerasrl.agents.dqn import DQN
from kerasrl.agents.ppo import PPO
from kerasrl.agents.pqn import PQN
from kerasrl.agents.sac import SAC
from kerasrl.base.settings import whole_number
from kerasrl.base.types import State
from kerasrl.envs.adapters import opening
from kerasrl.envs.adapters.info import EnvInfo, describe
from kerasrl.exploration import HeldEpsilonGreedy, HeldSampling
from kerasrl.multiagent import MAPPO, MATD3, parts
from kerasrl.replay.relabelling import ACHIEVED, DESIRED
from kerasrl.schedules import Linear
from kerasrl.spaces.actions import Actions

MANY_COPIES = 256  # from here on, steps are cheaper than replaying them
MOST_UPDATES = 250_000  # in a run on a CPU, some minutes' worth
FEW_NUMBERS = 4  # in an observation, so few that noise can explore them all
TEAM_NUMBERS = 2000  # in all its observations. With more, a replay would hold too few steps
SMALLEST_PHOTOGRAPH = 16  # pixels. Below that, an image is a board or a grid of symbols
SMALLEST_BOARD = 5  # squares a side, on which a pattern can stand in many places


@dataclasses.dataclass(frozen=True)
class Situation:
    env: EnvInfo
    steps: int
    copies: int | None  # None if they are ours to choose
    on_gpu: bool

    def running(self, most: int) -> int:
        """Copies share the cost of acting, but each should play many episodes."""
        return self.copies or min(max(self.steps // 6000, 1), most)

    def making(self, most: int) -> State:
        return {} if self.copies else {"num_envs": self.running(most)}

    def rollout_steps(self, copies: int, most_rows: int) -> int:
        """A hundred rollouts or more, where the budget has room for them."""
        return max(min(self.steps // 100, most_rows) // copies, 8)

    @property
    def image_sides(self) -> list[int]:
        return [leaf.column.side for leaf in self.env.task.leaves] if self.env.task else []

    @property
    def observed(self) -> int:
        return sum(leaf.column.size for leaf in self.env.task.leaves) if self.env.task else 0

    @property
    def has_photographs(self) -> bool:
        return max(self.image_sides) >= SMALLEST_PHOTOGRAPH

    @property
    def has_goals(self) -> bool:
        columns = self.env.task.view_columns if self.env.task else {}
        is_alike = ACHIEVED in columns and columns[ACHIEVED] == columns.get(DESIRED)
        return is_alike and self.env.rewards_any_goal


@dataclasses.dataclass(frozen=True)
class Choice:
    algorithm: type[Agent]
    reason: str
    settings: State


def auto(
    env: opening.Source,
    steps: int,
    seed: int | None = None,
    num_envs: int | None = None,
    **settings: Any,
) -> Agent:
    """A built, untrained agent or team that suits `env` and a budget of `steps`.

    Train it with `agent.fit(env, steps)`. `agent.summary()` shows what was chosen.

    Args:
        env: Whatever `fit` takes. From an id or a function, it may also choose to run copies.
        steps: How long it is to train. Sizes and schedules follow from that.
        seed: Fixes weights, noise, sampling and env resets.
        num_envs: The copies to run, in place of its own choice.
        **settings: Settings of the chosen class, in place of its own choices.
    """
    steps, found = whole_number(steps, "steps"), describe(env)
    if num_envs is not None:
        settings["num_envs"] = num_envs = whole_number(num_envs, "num_envs")
    on_gpu = bool(tf.config.get_visible_devices("GPU"))
    choice = choose(Situation(found, steps, num_envs or found.copies, on_gpu))
    ours = {name: value for name, value in choice.settings.items() if name not in settings}
    settings |= {} if seed is None else {"seed": seed}
    agent = choice.algorithm(**ours, **settings)
    agent._assembly.note_choice(ours, f"Chosen for {steps:,} steps and {choice.reason}:")
    with agent.open(env):
        return agent


def choose(given: Situation) -> Choice:
    """The first rule that applies."""
    task, is_crowd = given.env.task, (given.copies or 1) >= MANY_COPIES
    if task is None:
        return _for_team(given)
    if given.env.is_table:
        return Choice(TD3, "a table", {})
    actions = task.actions
    if given.env.is_game and max(given.image_sides) >= SMALLEST_BOARD:
        return Choice(PPO, "a board game", _for_board(given))
    if actions.single_choice and is_crowd:
        return Choice(PQN, "one choice in many copies", _rollouts(given))
    if actions.single_choice:
        return Choice(DQN, "one choice", _for_dqn(given))
    if actions.bounded and not actions.discrete_size and not is_crowd:
        return Choice(SAC, "continuous actions", _for_sac(given))
    reason = "many copies" if is_crowd else "unbounded actions or several choices"
    return Choice(PPO, reason, _rollouts(given))


def _shared(given: Situation, most_copies: int = 8, rate: float = 1e-3) -> State:
    """Nothing depends on the env's units, and the last updates are small ones."""
    has_grids = any(0 < side < SMALLEST_PHOTOGRAPH for side in given.image_sides)
    return {
        "normalize_rewards": True,
        "learning_rate": 3e-4 if given.has_photographs else rate,
        "anneal": 1.0,
        **({"smallest_image": SMALLEST_PHOTOGRAPH} if has_grids else {}),
        **given.making(most_copies),
    }


def _replay(given: Situation, period: int, updates_per_step: float, warm_up: int) -> State:
    """Updates come in rounds, since each call has a fixed cost. A long run has fewer a step."""
    affordable = MOST_UPDATES * (10 if given.on_gpu else 1) / given.steps
    share = min(updates_per_step, max(affordable, 1 / 16))
    return {
        "body": "normalized",
        "learning_starts": min(given.steps // 10, warm_up),
        "train_freq": period,
        "gradient_steps": round(period * share),
        "hindsight": given.has_goals,
        **({"batch_size": 32, "buffer_size": 100_000} if given.has_photographs else {}),
    }


def _for_dqn(given: Situation) -> State:
    updates_per_step = min(max(7500 / given.steps, 1 / 4), 1)
    return {
        **_shared(given),
        **_replay(given, 32, updates_per_step, warm_up=1000),
        "n_step": 1 if given.has_goals else 3,  # the steps in between had another goal
        "exploration": HeldEpsilonGreedy(Linear(0.5, 0.001, fraction=0.2)),  # one hold can be fatal
        **(DQN.Config.game_defaults if given.env.is_game else {}),
    }


def _for_sac(given: Situation) -> State:
    is_short = given.steps < 50_000
    settings = {
        **_shared(given, most_copies=4, rate=2e-3),
        **_replay(given, 16, 1, warm_up=5000),
        "tau": 0.05 if is_short else 0.02,
        "policy_delay": 2,
        "pessimism": 0.5,
        "initial_ent_coef": 0.02,
        "exploration": HeldSampling(longest=100),
        "n_step": 1,
        "gamma": 0.99,
    }
    if given.observed <= FEW_NUMBERS or given.has_goals:  # long holds find a far goal
        return settings
    if not is_short:  # held noise throws a body on its back, and long returns keep the first gait
        return settings | {"exploration": None, "n_step": 2}
    # A short run must see far at once.
    far = {"n_step": 8, "gamma": 0.995, "pessimism": 1.0, "exploration": HeldSampling()}
    return settings | far | {"learning_starts": min(given.steps // 10, 1000)}


def _for_team(given: Situation) -> Choice:
    """Shared networks learn from every member's steps, and tags still allow each its own role."""
    seen, taken = zip(*given.env.members, strict=True)
    observed = sum(spaces.flatdim(s) if s.is_np_flattenable else TEAM_NUMBERS + 1 for s in seen)
    if observed > TEAM_NUMBERS or not all(Actions(space).bounded for space in taken):
        return Choice(MAPPO, "a team with large observations or unbounded actions", given.making(8))
    settings = {
        **given.making(8),
        "share_parameters": True,
        "parts": (parts.Tags(), parts.LogitPenalty(2e-4, 1.0)),  # scaled rewards are small
        "critic_hidden_units": (128, 128),
        "normalize_rewards": True,
        "learning_rate": Linear(2e-3, 3e-4),
        "critic_learning_rate": Linear(2e-3, 3e-4),
        "tau": 0.04,
        "train_freq": 25,
        "buffer_size": min(10**8 // observed, 10**6),
        "learning_starts": min(given.steps // 10, 2000),
        "gradient_steps": min(max(100_000 // given.steps, 1), 12),
    }
    return Choice(MATD3, "a team", settings)


def _for_board(given: Situation) -> State:
    """A convolution learns a pattern once for the whole board, and PPO makes few updates of it."""
    return {
        **given.making(16),
        "convolutions": ((128, 4, 1),),
        "hidden_units": (128,),
        "rollout_steps": given.rollout_steps(given.running(16), 2048),
        "activation": "relu",
        "batch_size": 256,
        "n_epochs": 6,
        "ent_coef": 0.06,
        "gamma": 0.9,  # with `gae_lambda`, this lays a loss on the last few moves
        "gae_lambda": 0.5,
        "normalize_rewards": False,  # wins and losses have a scale already
    }


def _rollouts(given: Situation) -> State:
    copies = given.running(8)
    length = given.rollout_steps(copies, max(2048, 32 * copies))
    sizes = {"rollout_steps": length, "batch_size": max(length * copies // 16, 64)}
    return _shared(given) | sizes | {"n_epochs": 4 if copies >= MANY_COPIES else 10}
