"""The settings that suit a budget, a device and what a survey found, for any class of agent."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
from gymnasium import spaces

from kerasrl.agent import Agent
from kerasrl.agents.dqn import DQN
from kerasrl.agents.ppo import PPO
from kerasrl.agents.sac import SAC
from kerasrl.base.types import State
from kerasrl.config import ClippedConfig, OffPolicyConfig
from kerasrl.envs.adapters.info import EnvInfo
from kerasrl.experiments.survey.findings import Findings
from kerasrl.experiments.timing import AMPLE, GREEDY, ON_POLICY, USUAL_WIDTH, Timing
from kerasrl.exploration import EpsilonGreedy, HeldEpsilonGreedy, HeldGaussian, HeldSampling
from kerasrl.multiagent import MADDPG, parts
from kerasrl.options import RND, FrameStack, Imitation
from kerasrl.replay.relabelling import ACHIEVED, DESIRED
from kerasrl.schedules import Exponential, Linear
from kerasrl.spaces import items
from kerasrl.spaces.items import Items

MANY_COPIES = 256  # from here on, steps are cheaper than replaying them
QUICK_START = 15_000  # steps
MOST_UPDATES = 250_000  # in a run on a CPU, some minutes' worth
TEAM_NUMBERS = 2000  # in all its observations. With more, a replay would hold too few steps
SMALLEST_PHOTOGRAPH = 16  # pixels. Below that, an image is a board or a grid of symbols
SMALLEST_BOARD = 5  # squares a side, on which a pattern can stand in many places
NOISY = 0.65  # of the reward's variance, unexplained
FEW_STEPS = 10  # in an episode, which is then no sample of a longer task
LESSON = 400_000  # steps, by which a baseline has little more to teach
FEW_VALUES = 2  # in an action. With more, PPO tends to keep the first behaviour that pays
FEW_OPTIONS = 16  # each of which is then tried often enough to learn values of its own
LONG_WAIT = 30  # steps, well past what a few-step return spans

Rule = tuple[str, State]  # what was found, in words, and the settings that follow from it


@dataclasses.dataclass(frozen=True)
class Situation:
    env: EnvInfo
    steps: int
    copies: int | None  # None if they are ours to choose
    on_gpu: bool
    found: Findings = dataclasses.field(default_factory=Findings)
    timing: Timing | None = None  # if there is a time, which `steps` is then an estimate for
    has_baseline: bool = False
    users: Mapping[str, object] = dataclasses.field(default_factory=dict)  # their own settings

    def planned_for(self, kind: type[Agent]) -> "Situation":
        if self.timing is None:
            return self
        has_replay = issubclass(kind.Config, OffPolicyConfig)
        updates = ON_POLICY if not has_replay else GREEDY / 4 if kind.is_greedy else 1
        apart = self.timing.processes
        copies = self.copies or (apart if apart > 1 else None)
        return dataclasses.replace(self, steps=self.timing.steps(updates), copies=copies)

    def early(self, share: float, steps: int) -> float:
        """That share of the run. A timed one should be good early, so there at most these steps."""
        return min(share, steps / self.steps) if self.timing else share

    def running(self, most: int) -> int:
        """Copies share the cost of acting, but each should play many episodes."""
        return self.copies or min(max(self.steps // 6000, 1), most)

    def making(self, most: int) -> State:
        return {} if self.copies else {"num_envs": self.running(most)}

    @property
    def is_crowd(self) -> bool:
        return (self.copies or 1) >= MANY_COPIES

    @property
    def image_sides(self) -> list[int]:
        return [leaf.column.side for leaf in self.env.task.leaves] if self.env.task else [0]

    @property
    def has_photographs(self) -> bool:
        return max(self.image_sides) >= SMALLEST_PHOTOGRAPH

    @property
    def is_board_game(self) -> bool:
        return self.env.is_game and max(self.image_sides) >= SMALLEST_BOARD

    @property
    def has_goals(self) -> bool:
        columns = self.env.task.view_columns if self.env.task else {}
        is_alike = ACHIEVED in columns and columns[ACHIEVED] == columns.get(DESIRED)
        return is_alike and self.env.rewards_any_goal

    @property
    def team_numbers(self) -> int:
        seen = (space for space, _ in self.env.members)
        return sum(spaces.flatdim(s) if s.is_np_flattenable else TEAM_NUMBERS + 1 for s in seen)

    @property
    def suits_rollouts(self) -> bool:
        """A rollout forgets a rare reward, and its gradient is noisier for a large action."""
        values = self.env.task.actions.continuous_size if self.env.task else 0
        is_rare = self.found.reward_is_far or self.found.wait > LONG_WAIT or self.has_goals
        return values <= FEW_VALUES and not is_rare

    @property
    def is_ample(self) -> bool:
        """Whether there are steps enough for an on-policy agent."""
        return (self.timing.steps(ON_POLICY) if self.timing else self.steps) >= AMPLE // 4

    @property
    def has_cost_limit(self) -> bool:
        return self.users.get("cost_limit") is not None

    @property
    def items(self) -> Items | None:
        """Those that the user named, or that the spaces suggest."""
        if (task := self.env.task) is None or self.env.is_game or self.env.is_table:
            return None
        if name := self.users.get("items"):
            assert isinstance(name, str | bool)
            return items.named(name, task.observation_space, task.actions)
        return (
            None if "items" in self.users else items.suggested(task.observation_space, task.actions)
        )

    @property
    def is_noisy(self) -> bool:
        return self.found.reward_noise > NOISY and not self.found.memory


def rules(kind: type[Agent], given: Situation) -> Iterator[Rule]:
    """Later ones overrule earlier ones. They may name settings that `kind` lacks."""
    given = given.planned_for(kind)
    yield "", {"budget": given.steps, "keep_best": not given.env.is_table}
    if given.env.task is None:
        yield "", _for_team(given) if issubclass(kind, MADDPG) else given.making(8)
    elif given.is_board_game and issubclass(kind, PPO):
        yield "", _for_board(given)
    elif not given.env.is_table:
        has_replay = issubclass(kind.Config, OffPolicyConfig)
        yield "", _shared(given) | (_replay if has_replay else _rollouts)(kind, given)
        if given.env.is_game:
            yield "", dict(kind.Config.game_defaults)
        else:
            yield _horizon(kind, given)
            yield from _from_survey(kind, given)
            yield from _for_work(kind, given)
    if given.timing:
        yield from _for_time(kind, given, given.timing)


def _for_work(kind: type[Agent], given: Situation) -> Iterator[Rule]:
    if (found := given.items) and "items" in kind.Config.defaults():
        said = "The discrete action picks an item, so one network scores every item."
        yield said, {"items": found.name}
        if not found.is_box and found.options > found.rows + 1:
            yield "", {"max_items": found.options}
    actions = given.env.task and given.env.task.actions
    if actions and actions.continuous_size and 0 < actions.discrete_size <= FEW_OPTIONS:
        yield (
            "The best continuous action may depend on the discrete one.",
            {"values_by_option": True},
        )
    if given.has_baseline:
        imitation = Imitation(fade=round(min(0.4, LESSON / given.steps), 6) or 1e-6)
        yield "The agent first learns to imitate the baseline.", {"imitation": imitation}
        if actions and actions.continuous_size:
            yield "", {"log_std_init": -1.0}  # wide noise would hide what it has been taught


def _for_time(kind: type[Agent], given: Situation, timing: Timing) -> Iterator[Rule]:
    yield "", {"budget": timing.most_steps, "budget_minutes": timing.minutes}
    if timing.costs.cores > 1 and not (given.env.is_table or given.env.is_game):
        yield "", {"overlap": True}
    if given.env.task is None or given.env.is_table or given.env.is_game:
        return
    step, update = timing.costs.step, timing.costs.update(timing.task)
    said = (
        f"An env step takes {1000 * step:.2g} ms and an off-policy update about "
        f"{1000 * update:.2g} ms"
    )
    yield f"{said}, so it plans for about {float(f'{given.steps:.2g}'):,.0f} steps.", {}
    if timing.processes > 1:
        said = "The env is slow, so each core steps one env in a subprocess."
        yield said, {"num_envs": timing.processes, "subprocesses": True}
    elif timing.costs.is_slow and timing.costs.cores > 1:
        said = "The env is slow. Given an id or a function, with no `num_envs`, each core would"
        yield f"{said} step one env in a subprocess.", {}
    if issubclass(kind, SAC) and timing.width > USUAL_WIDTH:
        yield (
            "Wider layers cost little compared with an env step.",
            {"hidden_units": (timing.width,) * 2},
        )


def _shared(given: Situation) -> State:
    """Nothing depends on the env's units, and the last updates are small ones."""
    has_grids = any(0 < side < SMALLEST_PHOTOGRAPH for side in given.image_sides)
    return {
        "normalize_rewards": True,
        "anneal": 1.0,
        **({"learning_rate": 3e-4} if given.has_photographs else {}),
        **({"smallest_image": SMALLEST_PHOTOGRAPH} if has_grids else {}),
    }


def _replay(kind: type[Agent], given: Situation) -> State:
    """Updates come in rounds, since each call has a fixed cost. A long run has fewer a step."""
    period, share = (32, np.clip(7500 / given.steps, 1 / 4, 1)) if kind.is_greedy else (16, 1)
    affordable = MOST_UPDATES * (10 if given.on_gpu else 1) / given.steps
    if given.timing:
        size, usual = (GREEDY, 1 / 4) if kind.is_greedy else (1, 1)
        share, affordable = given.timing.updates(max(usual, share), size), np.inf
    is_noisy_net = kind.Config.defaults().get("noisy")
    return {
        **(given.making(8) if kind.is_greedy else given.making(min(given.steps // 15_000, 4) or 1)),
        **({} if is_noisy_net else {"body": "normalized"}),
        "learning_starts": min(given.steps // 10, 1000),
        "train_freq": period,
        "gradient_steps": round(period * min(share, max(affordable, 1 / 16))),
        "hindsight": given.has_goals,
        **({"batch_size": 32, "buffer_size": 100_000} if given.has_photographs else {}),
        **(_for_sac(given) if issubclass(kind, SAC) else {}),
        **(_less_dithering(given) if issubclass(kind, DQN) and given.timing else {}),
        **(_holding(kind, given) if given.found.reward_is_far or given.has_goals else {}),
    }


def _for_sac(given: Situation) -> State:
    values = given.env.task.actions.continuous_size if given.env.task else 0
    has_choices = given.env.task and given.env.task.actions.discrete_size
    is_held = given.found.can_end_early and not given.has_cost_limit  # whose cost is that of `act`
    return {
        **({} if given.has_photographs else {"learning_rate": 2e-3}),
        **({} if has_choices else {"target_entropy": -values / 2}),
        # Pessimism explores little by itself, and noise that changes at every step cancels out.
        **({"exploration": HeldSampling(longest=8)} if is_held else {}),
        # With scaled rewards α has a scale too. One that rose would hold the policy too wide.
        "max_ent_coef": None if has_choices and given.has_cost_limit else Exponential(0.02, 0.0005),
        # Long returns give values a quick start, and after that hold it to its first way of acting.
        "n_step_decay": min(0.5, QUICK_START / given.steps),
    }


def _less_dithering(given: Situation) -> State:
    return {"exploration": EpsilonGreedy(Linear(1.0, 0.02, given.early(0.2, QUICK_START)))}


def _holding(kind: type[Agent], given: Situation) -> State:
    """A draw that is kept for many steps gets further than dithering does."""
    settings = kind.Config.defaults()
    if issubclass(kind, DQN):  # one hold can be fatal, so they become rare
        return {
            "exploration": HeldEpsilonGreedy(Linear(0.5, 0.001, given.early(0.2, 4 * QUICK_START)))
        }
    if "log_std_range" in settings:
        return {"exploration": HeldSampling(longest=100)}
    return {"exploration": HeldGaussian(Linear(0.3, 0.05))} if "twin_critics" in settings else {}


def _rollouts(kind: type[Agent], given: Situation) -> State:
    most = 16 if given.timing else 8
    copies = given.running(most)
    rows = min(max(given.steps // 160, 128), max(2048, 32 * copies))
    length = max(rows // copies, 8)
    if not (issubclass(kind.Config, ClippedConfig) or kind.is_greedy):
        return given.making(most)  # one update for each rollout, which must stay short
    return given.making(most) | {
        **({} if given.has_photographs else {"learning_rate": 2e-3 if given.timing else 1e-3}),
        "rollout_steps": length,
        "batch_size": max(length * copies // (16 if given.is_crowd else 4), 64),
        "n_epochs": 4 if given.is_crowd else 10,
    }


def _horizon(kind: type[Agent], given: Situation) -> Rule:
    """Users score the whole return, but a further horizon is slower to learn."""
    found, length = given.found, given.found.length or 500
    lasts = (
        f"Episodes last up to {length:,} steps" if found.length else "Episodes have no time limit"
    )
    if found.is_bandit:
        return "The env is a contextual bandit: an action affects only its own reward.", {
            "gamma": 0.0,
            "n_step": 1,
        }
    if found.wait > LONG_WAIT:
        said = f"Most of the reward comes at an episode's end, after {found.wait:,} steps."
        far = {"gamma": 1 - 1 / (5 * found.wait), "gae_lambda": 0.98}
        return said, far | {"n_step": int(np.clip(found.wait // 30, 5, 20))}
    if found.shows_time:
        return f"{lasts}, and the observation shows the time.", {
            "gamma": _discount(length, 0.99, 0.997)
        }
    if found.can_end_early or found.reward_is_far:
        if not issubclass(kind.Config, OffPolicyConfig) and not kind.is_greedy:
            # Traces keep the variance down, so a rollout can afford the whole episode.
            return f"{lasts}.", {"gamma": _discount(length, 0.99, 0.999), "gae_lambda": 0.97}
        # A critic's errors add up over the horizon, and a hopeful one leads the actor into falls.
        caution = {"pessimism": 1.0} if found.can_end_early else {}
        return f"{lasts}.", {"gamma": 0.99} | caution
    # Where nothing is fatal, caution only slows it.
    settings = {"gamma": _discount(length / 5, 0.95, 0.99), "pessimism": 0.0}
    return f"{lasts}, and none terminated early.", settings


def _discount(horizon: float, low: float, high: float) -> float:
    return round(float(np.clip(1 - 1 / horizon, low, high)), 4)


def _from_survey(kind: type[Agent], given: Situation) -> Iterator[Rule]:
    found = given.found
    if found.is_cut and (found.shows_time or (found.length or 0) <= FEW_STEPS):
        yield "The time limit is part of the task.", {"bootstrap_truncated": False}
    if given.has_goals:  # whose rewards hindsight finds, and which no memory can follow
        yield "The env is goal-conditioned.", {"n_step": 1}
    elif found.lacks_reward and not given.has_baseline:  # which a bonus would pull it from
        # Over an episode, the bonus must outweigh any costs, which are scaled to a total of 5.
        weight = (50 if found.has_costs else 5) / min(found.length or 100, 100)
        curious: State = {"curiosity": RND(round(weight, 3), fade=0.7, until_rewarded=True)}
        if issubclass(kind, DQN) and found.has_costs:  # the way to a new place is easily lost
            curious |= {"n_step": 1, "exploration": HeldEpsilonGreedy(Linear(0.1, 0.01, 0.8))}
        yield (
            "The reward is sparse: random play found almost none, so curiosity is used until a "
            "reward is found.",
            curious,
        )
    elif found.reward_is_far:
        yield (
            "The reward is sparse: per-step noise found almost none, so exploration repeats its "
            "actions.",
            {},
        )
    if found.memory and not given.has_goals:
        said = "The env is partially observable, so the agent uses frame stacking."
        yield said, {"recurrent": FrameStack(*found.memory)}
    if found.typical_actions:
        said = (
            "The action bounds are far wider than the useful range, so the policy starts in that "
            "range."
        )
        yield said, {"typical_actions": found.typical_actions}


def _for_team(given: Situation) -> State:
    """Shared networks learn from every member's steps, and tags still allow each its own role."""
    return {
        **given.making(8),
        "share_parameters": True,
        "parts": (parts.Tags(), parts.LogitPenalty(2e-4, 1.0)),  # scaled rewards are small
        "critic_hidden_units": (128, 128),
        "normalize_rewards": True,
        "learning_rate": Linear(2e-3, 3e-4),
        "critic_learning_rate": Linear(2e-3, 3e-4),
        "tau": 0.04,
        "train_freq": 25,
        "buffer_size": min(10**8 // given.team_numbers, 10**6),
        "learning_starts": min(given.steps // 10, 2000),
        "gradient_steps": min(max(100_000 // given.steps, 1), 12),
    }


def _for_board(given: Situation) -> State:
    """A convolution learns a pattern once for the whole board, and PPO makes few updates of it."""
    return {
        **given.making(16),
        "convolutions": ((128, 4, 1),),
        "hidden_units": (128,),
        "rollout_steps": max(min(given.steps // 100, 2048) // given.running(16), 8),
        "activation": "relu",
        "batch_size": 256,
        "n_epochs": 6,
        "ent_coef": 0.06,
        "gamma": 0.9,  # with `gae_lambda`, this lays a loss on the last few moves
        "gae_lambda": 0.5,
        "normalize_rewards": False,  # wins and losses have a scale already
    }
