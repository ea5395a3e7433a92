"""Noise that off-policy agents add to their actions while they train.

Noise acts on actions rescaled to [-1, 1], so a `scale` of 0.1 is a twentieth of any action's
range. `scale` may be a schedule, which the `NoiseDecay` callback follows.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import Mask, Mode, Scalar, Tensors
from kerasrl.ops import holding
from kerasrl.schedules import Schedule
from kerasrl.spaces.actions import Actions

__all__ = [
    "EpsilonGreedy",
    "Gaussian",
    "HeldEpsilonGreedy",
    "HeldGaussian",
    "HeldSampling",
    "Noise",
    "OrnsteinUhlenbeck",
    "PriorPull",
]

Seeds = Callable[[], tf.Tensor]
Choose = Callable[[], tf.Tensor]
Explored = tuple[tf.Tensor, Tensors]  # an action [..., A], and what to carry to the next step


class Step(NamedTuple):
    """Where an agent, or a group of a team, is about to act."""

    actions: Actions
    rows: Sequence[int | tf.Tensor]  # [B], or a group's [n, B]
    mask: Mask
    view: Tensors  # with "noise_scale", "progress" and the noise's `memory`
    seed: Seeds


class Noise(Settings):
    """Base of noise on continuous actions. Subclasses define `offset`."""

    changes_choices: ClassVar[bool] = False
    persists: ClassVar[bool] = False  # whether `offset` reads `previous`
    scale: float | Schedule = setting(0.1, "The standard deviation of the noise.", low=0)

    def memory(self, mode: Mode) -> tuple[str, ...]:
        """The arrays, shaped as the action, that each env copy carries within an episode."""
        return ("noise",) if self.persists and mode == "explore" else ()

    def warm_up(self, step: Step, uniform: tf.Tensor) -> Explored:
        """What is played before learning starts, given a uniformly random action."""
        return uniform, {}

    def explore(self, step: Step, choose: Choose) -> Explored:
        """Lets the policy `choose`, and perturbs its action."""
        actions, action, seed = step.actions, choose(), step.seed()
        if not actions.continuous_size:
            return action, {"noise": step.view["noise"]} if self.persists else {}
        values, choices = actions.split(action)
        previous, unused = actions.split(step.view["noise"]) if self.persists else (None, None)
        normal = tf.random.stateless_normal(tf.shape(values), seed)
        offset = self._offset(step, values, normal, previous)
        noisy = actions.join(tf.clip_by_value(values + offset, -1.0, 1.0), choices)
        return noisy, {"noise": actions.join(offset, unused)} if self.persists else {}

    def offset(
        self,
        actions: Actions,
        values: tf.Tensor,
        normal: tf.Tensor,
        scale: tf.Tensor,
        previous: tf.Tensor,
    ) -> tf.Tensor:
        """What to add to `values`, given standard normal draws and this episode's last offset."""
        raise NotImplementedError

    def _offset(
        self, step: Step, values: tf.Tensor, normal: tf.Tensor, previous: tf.Tensor
    ) -> tf.Tensor:
        return self.offset(step.actions, values, normal, step.view["noise_scale"], previous)


class Gaussian(Noise):
    """Independent normal noise, optionally clipped to ±`clip`."""

    clip: float | None = setting(None, "The noise is clipped to ± this.", above=0)

    def offset(
        self,
        actions: Actions,
        values: tf.Tensor,
        normal: tf.Tensor,
        scale: tf.Tensor,
        previous: tf.Tensor,
    ) -> tf.Tensor:
        noise = scale * normal
        return noise if self.clip is None else tf.clip_by_value(noise, -self.clip, self.clip)


class OrnsteinUhlenbeck(Noise):
    """Correlated noise: x ← (1 − θ)x + σε, per parallel env, from zero in each episode."""

    persists: ClassVar[bool] = True
    theta: float = setting(0.15, "How fast the noise returns to zero.", low=0, high=1)

    def offset(
        self,
        actions: Actions,
        values: tf.Tensor,
        normal: tf.Tensor,
        scale: tf.Tensor,
        previous: tf.Tensor,
    ) -> tf.Tensor:
        return (1 - self.theta) * previous + scale * normal


class PriorPull(Noise):
    """Adds θ(μ − a) + σε, which leans toward a known good action such as "accelerate"."""

    scale: float | Schedule | tuple[float, ...] = setting(  # type: ignore[assignment]
        0.1, "σ, or one for each dimension, which a `NoiseDecay` then multiplies.", low=0
    )
    prior: float | tuple[float, ...] = setting(0.0, "μ for each dimension, in the env's units.")
    theta: float | Schedule | tuple[float, ...] = setting(
        0.15, "The strength of the pull: one, one for each dimension, or a schedule.", low=0, high=1
    )

    def offset(
        self,
        actions: Actions,
        values: tf.Tensor,
        normal: tf.Tensor,
        scale: tf.Tensor,
        previous: tf.Tensor,
    ) -> tf.Tensor:
        return self._pulled(actions, values, normal * scale, 0.0)

    def _offset(
        self, step: Step, values: tf.Tensor, normal: tf.Tensor, previous: tf.Tensor
    ) -> tf.Tensor:
        if not isinstance(self.theta, Schedule):
            return super()._offset(step, values, normal, previous)
        noise = normal * step.view["noise_scale"]
        return self._pulled(step.actions, values, noise, step.view["progress"])

    def _pulled(
        self, actions: Actions, values: tf.Tensor, noise: tf.Tensor, progress: Scalar
    ) -> tf.Tensor:
        for name, given in self.values().items():
            if isinstance(given, tuple) and len(given) not in (1, actions.continuous_size):
                raise ValueError(
                    f"PriorPull's `{name}` needs one value or {actions.continuous_size}, one per "
                    f"continuous action, but got {given}."
                )
        theta = (
            self.theta(progress) if isinstance(self.theta, Schedule) else np.array(self.theta, "f")
        )
        noise = noise * np.array(self.scale, "f") if isinstance(self.scale, tuple) else noise
        return theta * (actions.to_unit_range(np.asarray(self.prior)) - values) + noise


class EpsilonGreedy(Noise):
    """With probability `scale`, a uniformly random legal action. Each env draws separately."""

    changes_choices: ClassVar[bool] = True
    scale: float | Schedule = setting(0.1, "ε, the probability of a random action.", low=0, high=1)

    def explore(self, step: Step, choose: Choose) -> Explored:
        action = choose()
        coin_seed, action_seed = tf.unstack(tf.random.split(step.seed()))
        coin = tf.random.stateless_uniform([*step.rows, 1], coin_seed)
        random = step.actions.uniform(step.rows, step.mask, action_seed)
        return tf.where(coin < step.view["noise_scale"], random, action), {}


class _Held(Noise):
    """Keeps a draw for n steps, with P(n) ∝ 1 / n², and so do the random actions of the warm-up.

    Each env copy has a run of its own, which ends with its episode.
    """

    longest: int = setting(
        100, "The most steps for which one random draw is repeated.", low=1, high=10_000
    )

    def memory(self, mode: Mode) -> tuple[str, ...]:
        return () if mode == "best" else ("noise", "noise_steps")

    def warm_up(self, step: Step, uniform: tf.Tensor) -> Explored:
        return self._hold(step, uniform, _repeatable(step))

    def _hold(self, step: Step, new: tf.Tensor, goes_on: tf.Tensor) -> Explored:
        """The held draw where a run `goes_on`, and elsewhere `new`, which starts one."""
        lengths = holding.run_lengths(tf.shape(goes_on), self.longest, step.seed())
        kept = tf.where(goes_on, step.view["noise"], new)
        left = tf.where(goes_on, step.view["noise_steps"], lengths) - 1
        return kept, {"noise": kept, "noise_steps": left}

    def _held_normal(self, step: Step) -> Explored:
        """The continuous part of the held draw, times the scale."""
        normal = tf.random.stateless_normal(tf.shape(step.view["noise"]), step.seed())
        normal, carried = self._hold(step, normal, step.view["noise_steps"][..., :1] > 0)
        values = step.actions.split(normal)[0]
        return None if values is None else step.view["noise_scale"] * values, carried


class HeldEpsilonGreedy(_Held):
    """εz-greedy (Dabney et al., arXiv:2006.01782): a random action is repeated for some steps.

    A repeat also ends once its action is illegal.
    """

    changes_choices: ClassVar[bool] = True
    scale: float | Schedule = setting(
        0.1, "ε, the probability of starting to repeat a random action.", low=0, high=1
    )

    def explore(self, step: Step, choose: Choose) -> Explored:
        action, goes_on = choose(), _repeatable(step)
        uniform = step.actions.uniform(step.rows, step.mask, step.seed())
        random, carried = self._hold(step, uniform, goes_on)
        coin = tf.random.stateless_uniform(tf.shape(goes_on), step.seed())
        is_random = goes_on | (coin < step.view["noise_scale"])
        carried["noise_steps"] *= tf.cast(is_random, tf.float32)
        return tf.where(is_random, random, action), carried


class HeldGaussian(_Held):
    """Gaussian noise that is repeated for some steps."""

    def explore(self, step: Step, choose: Choose) -> Explored:
        values, choices = step.actions.split(choose())
        noise, carried = self._held_normal(step)
        if values is not None:
            values = tf.clip_by_value(values + noise, -1.0, 1.0)
        return step.actions.join(values, choices), carried


class HeldSampling(_Held):
    """For SAC and its variants, as in FlashSAC (arXiv:2604.04539): the ξ of tanh(μ + σξ) repeats.

    Updates still draw a new ξ for each row.
    """

    scale: float | Schedule = setting(1.0, "The standard deviation of ξ.", low=0)
    longest: int = 16

    def explore(self, step: Step, choose: Choose) -> Explored:
        noise, carried = self._held_normal(step)
        if noise is None:
            return choose(), carried
        with holding.offering(noise) as untaken:
            action = choose()
        if untaken:
            raise ValueError(
                "HeldSampling repeats a stochastic policy's own noise, but this policy has none. "
                "Use `exploration=kerasrl.exploration.HeldGaussian(...)`."
            )
        return action, carried


def _repeatable(step: Step) -> tf.Tensor:
    """[..., 1]: whether a run has steps left, and its action is still legal."""
    has_steps = step.view["noise_steps"][..., :1] > 0
    if step.mask is None:
        return has_steps
    codes = step.actions.split(step.view["noise"])[1]
    return has_steps & ~tf.reduce_any((codes > 0) & ~step.mask, -1, keepdims=True)


def explore(noise: Noise | None, mode: Mode, step: Step, choose: Choose) -> Explored:
    """What is played in this `mode`. The warm-up does not ask the policy to `choose`."""
    if mode == "random":
        uniform = step.actions.uniform(step.rows, step.mask, step.seed())
        return noise.warm_up(step, uniform) if noise else (uniform, {})
    return noise.explore(step, choose) if noise and mode == "explore" else (choose(), {})
