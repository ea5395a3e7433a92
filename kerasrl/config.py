"""The hyperparameters that agents share. An algorithm's `Config` extends these."""

import functools
from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal, TypeAlias

import keras
from gymnasium import Space

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import State
from kerasrl.exploration import Noise
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.options import FrameStack, Hindsight, Recurrent
from kerasrl.options.base import Option
from kerasrl.options.cost_limit import CostLimit
from kerasrl.options.curiosity import Curiosity
from kerasrl.options.imitation import Imitation
from kerasrl.options.inheritance import Inheritance
from kerasrl.replay import Replay, Rollout
from kerasrl.replay.feeds import ReplayFeed, RolloutFeed
from kerasrl.replay.plan import RolloutHooks, StorePlan
from kerasrl.replay.priorities import Prioritized
from kerasrl.schedules import Schedule
from kerasrl.spaces import items, tree
from kerasrl.spaces.columns import Column
from kerasrl.spaces.items import Items
from kerasrl.spaces.padding import Limits
from kerasrl.spaces.task import Task
from kerasrl.updates.optimizers import Rate

__all__ = [
    "AdvantageConfig",
    "ClippedConfig",
    "Config",
    "CriticConfig",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "PolicyGradientConfig",
    "Rate",
    "setting",
]


BodyName: TypeAlias = Literal["plain", "normalized", "residual"]
Ranges: TypeAlias = tuple[tuple[float, float], ...]
OF_A_CRITIC = "critic_learning_rate critic_weight_decay critic_hidden_units share_encoder vf_coef"
OF_A_CRITIC += " huber_delta"
_OPTIONS = ("recurrent", "hindsight", "curiosity", "inheritance", "imitation")  # as in files


def huber_setting() -> float | None:
    return setting(
        None, "The Huber loss threshold for a critic's errors. None: the squared loss.", above=0
    )


def delay_setting(default: int = 1) -> int:
    return setting(default, "Critic updates per actor update.", low=1)


def gumbel_setting() -> float:
    return setting(
        1.0,
        "The Gumbel-softmax temperature, for the gradient of sampled discrete actions.",
        above=0,
        needs="choices",
    )


def typical_setting() -> Ranges | None:
    return setting(
        None,
        "The useful (low, high) range of each continuous action, if its bounds are far wider.",
        needs="values",
        meaning=True,
    )


def items_setting() -> str | bool:
    return setting(
        False,
        "The part of the observation whose items a discrete action picks from. True: the only such "
        "part.",
        shapes=True,
    )


def cost_setting() -> float | None:
    return setting(
        None, 'The limit on the mean total of `info["cost"]` in an episode.', low=0, shapes=True
    )


def imitation_setting() -> Imitation | None:
    return setting(None, "Adds a fading loss for imitating `fit`'s `baseline`.", shapes=True)


class Config(Settings):
    """Hyperparameters of every agent."""

    keyword_only: ClassVar[bool] = True
    game_defaults: ClassVar[Mapping[str, object]] = {}  # for an agent built from a turn-based game
    choice_defaults: ClassVar[Mapping[str, object]] = {}  # for one with only discrete actions
    limit_defaults: ClassVar[Mapping[str, object]] = {}  # for one with choices and a `cost_limit`
    sends_gradients: ClassVar[bool] = False  # whether workers, if there are any, compute them
    seed: int | None = setting(None, "Seeds the weights, noise, sampling and env resets.", low=0)
    num_envs: int | None = setting(
        None, "Parallel envs that `fit` makes from an id or a function.", low=1
    )
    subprocesses: bool = setting(False, "Step each parallel env in its own process.")
    budget: int | None = setting(
        None, "The total steps over all calls of `fit`, which schedules then span.", low=1
    )
    budget_minutes: float | None = setting(
        None, "The total minutes over all calls of `fit`.", above=0
    )
    keep_best: bool = setting(False, "A fit ends with its best policy. See `callbacks.KeepBest`.")
    gamma: float = setting(0.99, "The discount factor.", low=0, high=1)
    bootstrap_truncated: bool = setting(
        True, "Bootstrap the value at a time limit. False: treat it as a termination."
    )
    learning_rate: Rate = setting(3e-4, "A number, or a kerasrl or Keras schedule.", low=0)
    anneal: float = setting(
        0.0,
        "The final fraction of a fit or `budget`, over which constant learning rates decay to 0.",
        low=0,
        high=1,
    )
    weight_decay: float = setting(0.0, "Decoupled weight decay.", low=0)
    max_grad_norm: float | None = setting(
        None, "Clips the gradient norm of each role, such as the actor.", above=0
    )
    hidden_units: tuple[int, ...] = setting(
        (64, 64), "The sizes of the hidden layers.", low=1, shapes=True
    )
    body: BodyName = setting(
        "plain",
        "The kind of hidden layer: dense, dense with LayerNorm, or SimBa's residual blocks.",
        meaning=True,
    )
    unit_norm: bool = setting(
        False, "Rescale each hidden unit's incoming weights to norm 1.", meaning=True
    )
    activation: str = setting(
        "relu", "The name of the hidden layers' Keras activation.", meaning=True
    )
    encoder: keras.Layer | None = setting(
        None, "A feature extractor: a Keras model from observations to features.", shapes=True
    )
    normalize_observations: bool | tuple[str | int, ...] = setting(
        True,
        "Standardise Box observations, except uint8 images. Or just those under these keys.",
        meaning=True,
    )
    lossless_observations: bool = setting(
        True,
        "False: round observations to float32 first, clip them to ±10, and leave float images "
        "unscaled.",
        shapes=True,
        meaning=True,
    )
    smallest_image: int = setting(
        5,
        "An image with a side shorter than this is flattened, and gets no CNN.",
        low=5,
        meaning=True,
    )
    convolutions: tuple[tuple[int, int, int], ...] | None = setting(
        None,
        "The CNN's layers, as (filters, kernel, stride). None: chosen by the image's size.",
        low=1,
        meaning=True,
    )
    max_items: int = setting(
        32, "The maximum number of items in a Sequence, or nodes in a Graph.", low=1, high=2**16
    )
    max_edges: int | None = setting(
        None, "The maximum number of edges in a Graph. None: 4 × `max_items`.", low=1, high=2**20
    )
    ordered_items: bool = setting(
        True, "Use the order of a Sequence. False: treat it as a set.", shapes=True
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running scale of the return.", meaning=True
    )
    action_masks: bool = setting(
        True, "Use action masks from the info, the observation or `action_masks()`."
    )
    recurrent: bool | Recurrent | FrameStack = setting(
        False,
        "A recurrent policy: True or `Recurrent(...)`. Or `FrameStack()` for frame stacking.",
        shapes=True,
    )
    curiosity: Curiosity | None = setting(
        None, "An intrinsic reward for novelty: `RND()` or `ICM()`.", shapes=True
    )

    @property
    def scaling_gamma(self) -> float | None:
        """The discount of the return that rewards are scaled by, if they are."""
        return self.gamma if self.normalize_rewards else None

    @property
    def limits(self) -> Limits:
        return Limits(self.max_items, self.max_edges or 4 * self.max_items)

    def items_of(self, task: Task) -> Items | None:
        if not (name := getattr(self, "items", False)):
            return None
        others = {"an `encoder`": self.encoder, "`noisy` layers": getattr(self, "noisy", False)}
        others["a recurrent cell"] = isinstance(self.recurrent, Recurrent)
        if found := [what for what, is_on in others.items() if is_on]:
            raise ValueError(
                f"`items` uses its own networks, which cannot be combined with {found[0]}."
            )
        return items.named(name, task.observation_space, task.actions)

    def implied(self) -> State:
        """Defaults that follow from the other settings, in place of the declared ones."""
        return {}

    def preprocessor(
        self, space: Space, prefix: str = "observation", items: tree.Path | None = None
    ) -> Preprocessor:
        how = self.normalize_observations, prefix, self.smallest_image, self.lossless_observations
        return Preprocessor(space, *how, items)

    def unused(self) -> Iterator[tuple[str, str]]:
        if not (self.hidden_units or getattr(self, "critic_hidden_units", None) or self.options()):
            yield "there is no hidden layer", "activation body unit_norm"
        elif self.body == "plain":
            yield '`body` is "plain"', "unit_norm"
        rates = self.learning_rate, getattr(self, "critic_learning_rate", None)
        if not any(isinstance(rate, float) for rate in rates):
            yield "the learning rate follows a schedule", "anneal"
        if self.encoder is not None:
            yield "there is an `encoder`", "convolutions ordered_items"

    def options(self) -> dict[str, Option]:
        """Those that are switched on, by the name of their setting."""
        chosen = {name: getattr(self, name, None) for name in _OPTIONS}
        if (limit := getattr(self, "cost_limit", None)) is not None:
            chosen["cost_limit"] = CostLimit(limit)
        return {name: value for name, value in chosen.items() if isinstance(value, Option)}

    def store_plan(self, columns: Mapping[str, Column], rollouts: RolloutHooks) -> StorePlan:
        raise TypeError("An agent's `Config` must extend OffPolicyConfig or OnPolicyConfig.")


class CriticConfig(Config):
    """Hyperparameters of an agent with a critic beside its actor."""

    critic_learning_rate: Rate | None = setting(None, "None: the same as `learning_rate`.", low=0)
    critic_weight_decay: float | None = setting(None, "None: the same as `weight_decay`.", low=0)
    critic_hidden_units: tuple[int, ...] | None = setting(
        None, "None: the same as `hidden_units`.", low=1, shapes=True
    )
    share_encoder: bool = setting(
        True, "Actor and critic use one encoder, not a copy each.", shapes=True
    )
    huber_delta: float | None = huber_setting()
    squash: bool | None = setting(
        None,
        "Squash actions with tanh instead of clipping them. None: the algorithm's default.",
        needs="values",
        meaning=True,
    )
    inheritance: Inheritance | None = setting(
        None, "How `warm_start` protects the policy.", shapes=True
    )


class OffPolicyConfig(Config):
    """Hyperparameters of an off-policy agent, which learns from a replay buffer."""

    batch_size: int = setting(256, "Transitions per update.", low=1)
    buffer_size: int = setting(1_000_000, "The replay buffer's capacity, in transitions.", low=1)
    learning_starts: int = setting(1000, "Steps before the first update.", low=0)
    random_steps: int | None = setting(
        None, "Warm-up steps of uniformly random actions. None: `learning_starts`.", low=0
    )
    log_share: float = setting(
        0.5,
        "The fraction of each batch that comes from the offline data in `fit(logs=...)`.",
        above=0,
        high=1,
    )
    train_freq: int = setting(1, "Steps between rounds of updates, over all parallel envs.", low=1)
    gradient_steps: int = setting(1, "Updates per round.", low=1)
    overlap: bool = setting(False, "A round of updates runs while the next steps are collected.")
    n_step: int = setting(1, "The initial length of n-step returns.", low=1)
    n_step_decay: float | None = setting(
        0.8,
        "The fraction of the run by which `n_step` has fallen to 1. None: it stays constant.",
        above=0,
        high=1,
    )
    prioritized: bool | Prioritized = setting(False, "Prioritized experience replay.")
    tau: float = setting(
        0.005, "The soft (Polyak) update coefficient of the target networks.", above=0, high=1
    )
    exploration: Noise | None = setting(None, "Exploration noise, from `kerasrl.exploration`.")
    hindsight: bool | Hindsight = setting(False, "Hindsight experience replay (HER).")

    def implied(self) -> State:
        """The later steps of a relabelled return were aimed at another goal."""
        return {"n_step": 1} if self.hindsight else {}

    def unused(self) -> Iterator[tuple[str, str]]:
        yield from super().unused()
        if self.n_step == 1:
            yield "`n_step` is 1", "n_step_decay"

    @property
    def settling_steps(self) -> int:
        """A run ends with this many steps on one-step returns, or with half of a shorter run's."""
        return 0

    def store_plan(self, columns: Mapping[str, Column], rollouts: RolloutHooks) -> StorePlan:
        options = {
            "capacity": self.buffer_size,
            "gamma": self.gamma,
            "n_step": self.n_step,
            "n_step_decay": self.n_step_decay,
            "prioritized": self.prioritized,
        }
        is_limited = "cost_limit" in self.options()  # a price that lags makes the policy swing
        feed = functools.partial(
            ReplayFeed,
            batch_size=self.batch_size,
            learning_starts=self.learning_starts,
            random_steps=self.random_steps,
            train_freq=self.train_freq,
            gradient_steps=self.gradient_steps,
            settling_steps=self.settling_steps,
            statistics_every=16 if is_limited else 250 if self.curiosity else 1000,
        )
        return StorePlan(columns, Replay, options, feed, on_policy=False)


class OnPolicyConfig(Config):
    """Hyperparameters of an on-policy agent, which learns from its latest rollout only."""

    rollout_steps: int | None = setting(
        None, "Steps per parallel env in a rollout. None: 1,024 over all envs.", low=1
    )
    batch_size: int | None = setting(None, "The minibatch size. None: the whole rollout.", low=1)
    n_epochs: int = setting(1, "Passes over each rollout.", low=1)

    def check(self) -> None:
        super().check()
        if self.sends_gradients and (self.batch_size is not None or self.n_epochs != 1):
            raise ValueError(
                "A worker sends one gradient for its whole rollout. Leave out `batch_size` and "
                "`n_epochs`, or use A2C or PPO."
            )

    def store_plan(self, columns: Mapping[str, Column], rollouts: RolloutHooks) -> StorePlan:
        options = {"annotate": rollouts.annotate, "gamma": self.gamma, "whole": rollouts.whole}
        feed = functools.partial(
            RolloutFeed,
            rollout_steps=self.rollout_steps,
            batch_size=self.batch_size,
            n_epochs=self.n_epochs,
            passes=rollouts.passes,
        )
        return StorePlan(columns, Rollout, options, feed, on_policy=True).with_floats(time=())


class PolicyGradientConfig(CriticConfig, OnPolicyConfig):
    """Hyperparameters of an on-policy agent with a stochastic actor."""

    # Without entropy, self-play soon repeats one game, and forgets the rest.
    game_defaults: ClassVar[Mapping[str, object]] = {"ent_coef": 0.1}
    activation: str = "tanh"
    max_grad_norm: float | None = 0.5
    normalize_rewards: bool = True
    ent_coef: float | Schedule = setting(0.0, "The weight of the entropy bonus.", low=0)
    vf_coef: float = setting(1.0, "The weight of the critic's loss, ½ error².", low=0)
    log_std_init: float = setting(
        -0.5, "The initial log σ, with the action bounds scaled to ±1.", needs="values"
    )


class AdvantageConfig(PolicyGradientConfig):
    """Hyperparameters of an agent that estimates advantages over a rollout."""

    gae_lambda: float = setting(
        0.95, "GAE's λ. 1 is the n-step return; 0 is one-step TD.", low=0, high=1
    )
    normalize_advantage: bool = setting(True, "Standardise advantages in each minibatch.")


class ClippedConfig(AdvantageConfig):
    """Hyperparameters of an agent with PPO's objective."""

    batch_size: int | None = 64
    n_epochs: int = 10
    clip_range: float | Schedule = setting(
        0.2, "Probability ratios are clipped to 1 ± this.", low=0
    )
    clip_range_vf: float | Schedule | None = setting(
        None, "The clipping range of the value function.", low=0
    )
    target_kl: float | None = setting(
        None, "A round of updates stops once the KL divergence exceeds 1.5 times this.", above=0
    )
