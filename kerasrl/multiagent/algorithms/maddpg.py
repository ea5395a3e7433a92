"""MADDPG (Lowe et al., arXiv:1706.02275): each agent has an actor on its own observation, and a
critic on everyone's observations and actions.

There is one update, and its variants are parts. Choices are played and bootstrapped as hard Gumbel
samples, and trained straight-through, where the paper uses soft samples.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.types import Logs
from kerasrl.config import OffPolicyConfig, Rate, gumbel_setting, setting
from kerasrl.exploration import Gaussian, Noise
from kerasrl.multiagent import parts as library
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.critic import for_each_member, with_own
from kerasrl.multiagent.networks import Features, Moment
from kerasrl.multiagent.parts.base import ActorPass, Part, Slots, Value, combine
from kerasrl.multiagent.replay import latest_prefix
from kerasrl.multiagent.site import GroupActor, Site
from kerasrl.multiagent.team import GroupLearner, Team
from kerasrl.networks import Target
from kerasrl.ops.batch import Batch, StepsBetween
from kerasrl.replay.windows import refusal as window_refusal
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.task import Task

_PLAIN = (
    library.DeterministicActor(),
    library.CentralCritic(),
    library.ExpectedReturn(),
    library.LogitPenalty(),
)


class Play(NamedTuple):
    """What the target networks make of a moment."""

    policies: dict[str, Any]  # by group name
    features: Features
    joint: tf.Tensor  # [B, J], drawn from the policies


class DeterministicLearner(GroupLearner):
    """One group's share of the update. Tensors are [n, B, ...]."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.parts = site.parts.values  # a method, which Keras's attribute tracking leaves alone
        self.objective = site.parts["objective"]
        self.delay, self.clock = site.delay, site.team.clock
        self.assumes = any(type(part).assume is not Part.assume for part in self.parts())
        self.actor = self.make_actor(site)
        ensemble = max(part.critics for part in self.parts())
        self.critic = site.parts["critic"].make_critic(site, ensemble, self.objective.outputs())
        if self.objective.has_targets:
            self.target_actor = Target(self.actor, self.config.tau, delay=self.delay)
            self.target_critic = Target(self.critic, self.config.tau, delay=self.delay)

    def make_actor(self, site: Site) -> GroupActor:
        return site.parts["actor"].make_actor(site)

    def target_policy(self, moment: Moment) -> Any:
        has_target = self.objective.has_targets
        with self.target_actor.in_place() if has_target else contextlib.nullcontext():
            return self.policy(moment)

    def latest(self, batch: Batch, count: int) -> Batch:
        """The rows that a part's `latest` asked for. They have no next observations."""
        prefix = latest_prefix(count)
        own = {k.removeprefix(prefix): v for k, v in batch.columns.items() if k.startswith(prefix)}
        return self.site.team.prepare(own)

    def assumed(self, moment: Moment, actions: tf.Tensor, q: Value) -> tf.Tensor:
        if self.assumes:  # a joint action for each member takes memory that grows as n²
            actions = for_each_member(self.group, actions)
        for part in self.parts():
            actions = part.assume(self, moment, actions, q)
        return actions

    def lowest(self, critic: Any, features: Features, actions: tf.Tensor) -> tf.Tensor:
        """The estimate of the critic whose Q is lowest, [n, B, outputs]."""
        acting = self.site.task.acting(features.moment.present)  # no part moves the absent
        each, q = tf.unstack(critic(features, actions * acting)), self.objective.q
        return functools.reduce(lambda a, b: tf.where((q(a) < q(b))[..., None], a, b), each)

    def estimate_at(self, critic: Any, features: Features, joint: tf.Tensor) -> tf.Tensor:
        """What a target bootstraps from: the lowest critic's estimate, [n, B, outputs]."""
        moment, q = features.moment, self.objective.q
        lowest, actions = functools.partial(self.lowest, critic, features), joint[None]
        for part in self.parts():
            actions = part.target_actions(self, moment, actions)
        return lowest(self.assumed(moment, actions, lambda actions: q(lowest(actions))))

    def assumed_gain(self, features: Features, joint: tf.Tensor) -> tf.Tensor:
        """What the assumption about the others adds to a step's value, [n, B]."""
        critic = self.target_critic if self.objective.has_targets else self.critic

        def q(actions: tf.Tensor) -> tf.Tensor:
            return self.objective.q(self.lowest(critic, features, actions))

        return q(self.assumed(features.moment, joint[None], q)) - q(joint[None])

    def own_steps(self, between: StepsBetween) -> StepsBetween:
        """The steps in between come with the team's greatest discount."""
        gammas = self.site.team.gammas()
        if (own := gammas[self.group.start]) == gammas.max():
            return between
        ahead = np.arange(1, 1 + between.discount.shape[1], dtype=np.float32)
        return between._replace(discount=between.discount * (own / gammas.max()) ** ahead)

    def td_target(self, batch: Batch, following: Play, between: Play | None) -> tf.Tensor:
        """y_i = r_i + γ(1 − d_i) Q′_i(x′, π′(o′)), as [n, B, outputs]."""
        discount, name = self.group.of(batch.discount), self.group.name
        penalty = sum(part.target_penalty(self, following.policies[name]) for part in self.parts())
        reward = self.group.of(batch.reward) - discount * penalty
        if batch.between is not None and between is not None:
            bonus = self.assumed_gain(between.features, between.joint) if self.assumes else 0.0
            bonus -= sum(p._penalty_between(self, between.policies[name]) for p in self.parts())
            reward += self.own_steps(batch.between).total(bonus)
        ahead = self.objective.ahead(self, following.features, following.joint)
        return self.objective.target(reward, discount, ahead)

    def critic_loss(self, estimates: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """The objective's, with Huber's loss in place of Q's squared error if that is asked for."""
        loss, delta = self.objective.critic_loss(estimates, target), self.config.huber_delta
        if delta is None or not self.objective.squares_errors:
            return loss
        pair = self.objective.q(estimates), self.objective.q(target)
        return loss - ops.ensemble_loss(*pair) + ops.ensemble_loss(*pair, delta)

    def actor_pass(self, batch: Batch, features: Features) -> ActorPass:
        """The loss is −Q_i, with agent i's action fresh and the others' from replay."""
        task, moment, stored = self.site.task, batch.observation, batch.action[None]
        acting, weight = task.acting(moment.present), self.weight(batch)

        def first(actions: tf.Tensor, own: tf.Tensor | None = None) -> tf.Tensor:
            return self.critic(features, actions * acting, first_only=True, own=own)[0]

        def judged(own: tf.Tensor) -> tf.Tensor:
            if not self.assumes:
                return first(stored, own)
            actions = with_own(self.group, task, stored, own)
            return first(self.assumed(moment, actions, lambda a: self.objective.q(first(a))))

        policy, reading = self.actor.decide(moment, training=True)
        options = next(filter(None, (p.own_actions(self, policy) for p in self.parts())), None)
        if options is None:
            seed = self.site.team.next_seed()
            own = policy.sample(seed, self.config.gumbel_temperature)
            estimate = ops.judged(judged, own) if self.objective.outputs() == 1 else judged(own)
        else:
            estimate = tf.add_n([share[..., None] * judged(own) for share, own in options])
        penalty = sum(part.actor_penalty(self, policy) for part in self.parts())
        penalty += sum(price * loss for price, loss in reading.losses.values())
        loss = ops.mean(penalty - self.objective.actor_value(self, estimate, weight), weight)
        return ActorPass(batch, features, policy, reading, estimate, loss)

    def update_actor(self, batch: Batch, features: Features) -> Logs:
        def update() -> Logs:
            with tf.GradientTape() as tape, ops.Slope() as slope:
                step = self.actor_pass(batch, features)
            self.site.team.minimize(tape, step.loss, self.actor_role)
            logs = {k: ops.mean(v, self.weight(batch)) for k, (_, v) in step.reading.losses.items()}
            for part in self.parts():
                logs |= part.update(self, step)
            return self.named({"actor_loss": step.loss} | slope.logs() | logs)

        return self.site.team.every(self.delay, update)


class MADDPG(Team):
    """Deterministic actors with centralised critics, learning from one joint replay buffer."""

    class Config(TeamConfig, OffPolicyConfig):
        plain: tuple[Part, ...] = setting(_PLAIN, "", shapes=True, hidden=True)
        preset: tuple[Part, ...] = setting((), "", shapes=True, hidden=True)
        learning_rate: Rate = 2e-3
        critic_learning_rate: Rate | None = 3e-3
        max_grad_norm: float | None = 0.5
        train_freq: int = 16
        learning_starts: int = 2000
        n_step: int = 2
        n_step_decay: float | None = 0.5
        anneal: float = 0.25
        tau: float = 0.02
        exploration: Noise | None = Gaussian(0.2)
        gumbel_temperature: float = gumbel_setting()
        parts: tuple[Part, ...] = setting(
            (), "Changes to the update, from `multiagent.parts`.", shapes=True
        )

        def slots(self) -> Slots:
            return combine(self.plain, self.preset, self.parts)

        def check(self) -> None:
            super().check()
            windows = {part.window() for part in self.every_part()} - {None}
            if len(windows) > 1:
                raise ValueError(
                    "The groups learn from the same windows, so their `burn_in` and `length` must "
                    f"agree, but they are {sorted(windows)}."
                )
            if windows and (reason := window_refusal(self.n_step)):
                raise ValueError(f"This team learns from windows: {reason}.")

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            if not self.slots()["objective"].squares_errors:
                yield "this objective has a loss of its own", "huber_delta"

        def family(self) -> str:
            return "off-policy, as MADDPG does"

        def refusal(self, actions: Actions) -> str | None:
            return None if actions.bounded else "its tanh output needs finite action bounds"

        def learner(self, site: Site) -> GroupLearner:
            return DeterministicLearner(site)

    def build_layers(self, task: Task) -> None:
        super().build_layers(task)
        self.target_encoder = Target(self.encoder, self.config.tau, delay=self.learners[0].delay)

    def target_play(self, moment: Moment) -> Play:
        policies = {each.group.name: each.target_policy(moment) for each in self.learners}
        chosen = {name: policy.sample(self.next_seed()) for name, policy in policies.items()}
        return Play(policies, self.target_encoder(moment), self.joint_action(moment, chosen))

    def td_targets(self, batch: Batch) -> list[tf.Tensor]:
        following = self.target_play(batch.next_observation)
        between = batch.between and self.target_play(batch.between.observation)
        return [learner.td_target(batch, following, between) for learner in self.learners]

    def train_step(self, batch: Batch) -> Logs:
        logs: Logs = {}
        targets, losses, errors = self.td_targets(batch), [], []
        with tf.GradientTape() as tape:
            features = self.encoder(batch.observation, training=True)
            for learner, target in zip(self.learners, targets, strict=True):
                objective, weight = learner.objective, learner.weight(batch)
                estimates = learner.critic(features, batch.action[None])
                losses.append(ops.mean(learner.critic_loss(estimates, target), weight))
                q, present = objective.q(estimates[0]), learner.group.of(batch.observation.present)
                errors.append(tf.abs(objective.q(target) - q) * present)
                q_mean = tf.math.divide_no_nan(tf.reduce_sum(q * present), tf.reduce_sum(present))
                logs |= learner.named({"critic_loss": losses[-1], "q_mean": q_mean})
                q = tf.where(present > 0, q, q_mean)
                logs |= learner.named({"q_min": tf.reduce_min(q), "q_max": tf.reduce_max(q)})
            loss = tf.add_n(losses)
        self.minimize(tape, loss, *self.critic_roles)

        for learner in self.learners:
            logs |= learner.update_actor(batch, features)
        return logs | {"loss": loss, "td_error": tf.reduce_mean(tf.concat(errors, 0), 0)}
