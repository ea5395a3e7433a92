"""HIRO (Nachum et al., arXiv:1805.08296): a manager sets goals, and a worker pursues them.

Both are TD3 learners. A goal g is a change in some of the observation's dimensions z. The state
holds z + g, which stays put while g ← z + g − z′, and the steps until the next goal. Besides its
Gaussian noise, the manager sometimes tries a uniformly random goal, which the paper does not.

If float32 cannot hold the observation, z is measured from an anchor in the state: the observation
for which the goal was set, as float32.
"""

from collections.abc import Iterator
from typing import Literal

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.deterministic import smoothed_target_action
from kerasrl.base.types import Logs, Mask, Mode, Observation, Tensors
from kerasrl.config import CriticConfig, OffPolicyConfig, Rate, setting
from kerasrl.exploration import Gaussian, Noise
from kerasrl.networks import ActionDistribution, Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.replay.plan import StorePlan
from kerasrl.replay.segments import SegmentReplay, Sizes
from kerasrl.replay.storage import LONGEST_SPAN
from kerasrl.schedules import Linear, Schedule
from kerasrl.spaces import precision
from kerasrl.spaces.actions import Actions
from kerasrl.updates.tools import UpdateTools

Situation = tuple[Observation, tf.Tensor | None, Mask]  # the second is the goal, if there is one


class Level(keras.Layer):
    """A TD3 learner."""

    def __init__(
        self, tools: UpdateTools, name: str, make: Builder, context: int, interval: int
    ) -> None:
        super().__init__(name=name)
        self.tools, self.interval, config = tools, interval, make.config
        self.huber_delta = config.huber_delta
        self.critic = make.critic(takes_action=True, copies=2, extra_inputs=context)
        self.actor = make.actor(squash=True, spread=None, extra_inputs=context)
        self.target_critic = Target(self.critic, config.tau, delay=2 * interval)
        self.target_actor = Target(self.actor, config.tau, delay=2 * interval)
        tools.add_role(f"{name}_critic", self.critic, config=config)
        tools.add_role(f"{name}_actor", self.actor, config=config)
        self.built = True

    def policy(self, situation: Situation, network: keras.Layer = None) -> ActionDistribution:
        observation, goal, mask = situation
        return self.actor.distribution((network or self.actor)(observation, goal), mask)

    def q(
        self, network: keras.Layer, situation: Situation, action: tf.Tensor, **options: int
    ) -> tf.Tensor:
        observation, goal, _ = situation
        return network(
            observation, action if goal is None else tf.concat([goal, action], 1), **options
        )

    def update_critic(
        self,
        now: Situation,
        action: tf.Tensor,
        outcome: tuple[tf.Tensor, tf.Tensor],
        then: Situation,
        weight: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`outcome` is (reward, discount). Returns the loss and the TD errors."""
        tools, policy = self.tools, self.policy(then, self.target_actor)
        next_action = smoothed_target_action(policy, 0.2, 0.5, tools.next_seed)
        next_q = self.q(self.target_critic, then, next_action)
        target = ops.td_target(outcome[0], outcome[1], tf.reduce_min(next_q, 0))
        with tf.GradientTape() as tape:
            q = self.q(self.critic, now, action, training=True)
            loss = ops.mean(ops.ensemble_loss(q, target, self.huber_delta), weight)
        tools.minimize(tape, loss, f"{self.name}_critic")
        return loss, target - q[0]

    def update_actor(self, now: Situation, weight: tf.Tensor) -> Logs:
        def step() -> Logs:
            with tf.GradientTape() as tape:
                policy = self.policy(now)
                q = self.q(self.critic, now, policy.sample(self.tools.next_seed(), 1.0), copy=0)
                loss = ops.mean(1e-3 * tf.reduce_mean(tf.square(policy.outputs), 1) - q, weight)
            self.tools.minimize(tape, loss, f"{self.name}_actor")
            return {f"{self.name}_actor_loss": loss}

        return self.tools.every(2 * self.interval, step)


class HIRO(Agent):
    """Two-level hierarchy with off-policy goal relabelling, for a vector observation."""

    refused_options = ("recurrent", "hindsight", "inheritance")
    takes = "bounded"

    class Config(CriticConfig, OffPolicyConfig):
        learning_rate: Rate = 1e-3
        batch_size: int = 128
        tau: float = 0.02
        exploration: Noise | None = Gaussian(0.2)  # the worker's
        goal_dims: tuple[int, ...] | None = setting(
            None,
            "The indices of the observation that goals refer to, called z. None: all.",
            low=0,
            meaning=True,
        )
        goal_range: float | tuple[float, ...] | None = setting(
            None,
            "The largest goal. None: half of z's span, or 1 without any.",
            above=0,
            meaning=True,
        )
        goal_steps: int = setting(
            10, "Steps between the manager's decisions.", low=1, high=LONGEST_SPAN, meaning=True
        )
        goal_noise: float = setting(
            0.2, "The manager's exploration noise, as a fraction of `goal_range`.", low=0
        )
        random_goals: float | Schedule = setting(
            Linear(1.0, 0.1), "The probability that the manager sets a random goal.", low=0, high=1
        )
        manager_interval: int = setting(4, "Worker updates per manager update.", low=1)
        worker_gamma: float = setting(0.9, "The worker's discount factor.", low=0, high=1)
        worker_reward: Literal["distance", "direction"] = setting(
            "distance", "The worker's intrinsic reward: −‖z + g − z′‖, or cos(z′ − z, g)."
        )
        relabel: bool = setting(
            True, "Off-policy correction: replay the goal that best explains the worker's actions."
        )
        candidate_goals: int = setting(
            10, "The number of goals that `relabel` chooses among.", low=2
        )
        manager_hidden_units: tuple[int, ...] | None = setting(
            None, "None: the same as the worker's.", low=1, shapes=True
        )
        manager_batch_size: int | None = setting(None, "Segments. None: `batch_size`.", low=1)
        manager_buffer_size: int | None = setting(
            None, "How many of the latest steps it samples from.", low=1
        )
        worker_buffer_size: int | None = setting(None, "Likewise. None: `buffer_size`.", low=1)
        manager_reward_scale: float = setting(1.0, "Multiplies the env's rewards.", above=0)
        worker_reward_scale: float = setting(1.0, "Multiplies the `worker_reward`.", above=0)

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            yield "offline data holds no goals for HIRO's worker", "log_share"
            if not self.relabel:
                yield "`relabel` is False", "candidate_goals"

        def check(self) -> None:
            for name in ("manager_buffer_size", "worker_buffer_size"):
                if (getattr(self, name) or 0) > self.buffer_size:
                    raise ValueError(
                        f"`{name}` cannot exceed `buffer_size`. Lower it, or raise `buffer_size`."
                    )
            if self.worker_buffer_size and self.prioritized:
                raise ValueError(
                    "Prioritized replay samples from the whole replay buffer. Leave out "
                    "`worker_buffer_size`."
                )
            if self.n_step != 1:
                raise ValueError("HIRO's manager already spans `goal_steps`. Leave `n_step` at 1.")

    def build_networks(self, make: Builder) -> None:
        config, space = self.config, self.task.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 1:
            raise ValueError(
                f"HIRO's goals are changes in a vector, but the observation is {space}. Flatten it "
                "with `gymnasium.wrappers.FlattenObservation`, or use TD3 or SAC."
            )
        dims = list(config.goal_dims or range(space.shape[0]))
        if max(dims) >= space.shape[0] or np.size(config.goal_range) not in (1, len(dims)):
            raise ValueError(f"`goal_dims` and `goal_range` do not fit the observation {space}.")
        width = (space.high.astype(float) - space.low)[dims]
        extent = config.goal_range or np.where((width > 0) & (width < 1e30), width / 2, 1.0)
        self.goal_range = np.broadcast_to(extent, len(dims)).astype(np.float32)
        self.selection = np.eye(space.shape[0], dtype=np.float32)[:, dims]
        is_wide = config.lossless_observations and precision.is_wide(space.dtype)
        self.anchor_size = space.shape[0] * is_wide
        self.state_size = len(dims) + self.anchor_size + 1
        goals = Actions(spaces.Box(-1, 1, (len(dims),)))
        self.worker = Level(self._tools, "worker", make, len(dims), 1)
        make = make.for_actions(goals, config.manager_hidden_units)
        self.manager = Level(self._tools, "manager", make, 0, config.manager_interval)

    def store_plan(self, plan: StorePlan) -> StorePlan:
        plan = plan.with_floats(carried=(self.state_size,))
        gamma = max(self.config.gamma, 1e-30)  # the worker takes a discount of 0 for a termination
        config = self.config
        sizes = Sizes(
            config.worker_buffer_size, config.manager_buffer_size, config.manager_batch_size
        )
        return plan.stored_in(SegmentReplay, length=config.goal_steps, gamma=gamma, sizes=sizes)

    def aim_and_anchor(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        size = len(self.goal_range)
        return state[:, :size], state[:, size:-1] if self.anchor_size else None

    def z(self, view: Tensors, name: str, anchor: tf.Tensor | None) -> tf.Tensor:
        """The goal dimensions of the raw observations `view[name]`, in units of `goal_range`."""
        values, rest = precision.halves(view, name)
        if anchor is not None:
            values = values - (anchor if len(values.shape) == 2 else anchor[:, None]) + rest
        return tf.matmul(values, self.selection / self.goal_range)

    def choose_with_state(self, view: Tensors, mode: Mode) -> tuple[tf.Tensor, tf.Tensor]:
        config, left = self.config, view["state"][:, -1:]
        aim, anchor = self.aim_and_anchor(view["state"])
        if anchor is not None:
            anchor = tf.where(left < 1, tf.cast(view["observation"], tf.float32), anchor)
        z = self.z(view, "observation", anchor)
        observation, mask = self.observe(view)
        goal = self.manager.policy((observation, None, None)).mode()
        if mode != "best":
            noise = config.goal_noise * tf.random.stateless_normal(tf.shape(z), self.next_seed())
            random = 2 * tf.random.stateless_uniform(tf.shape(z), self.next_seed()) - 1
            coin = tf.random.stateless_uniform(tf.shape(z[:, :1]), self.next_seed())
            chance = 1.0 if mode == "random" else self.scheduled(config.random_goals)
            goal = tf.where(coin < chance, random, tf.clip_by_value(goal + noise, -1.0, 1.0))
        aim = tf.where(left < 1, z + goal, aim)
        left = tf.where(left < 1, float(config.goal_steps), left)
        action = self.worker.policy((observation, aim - z, mask)).choose(
            mode == "explore", self.next_seed()
        )
        return action, tf.concat([aim, *[anchor] * (anchor is not None), left - 1], 1)

    def worker_reward(self, goal: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
        if self.config.worker_reward == "distance":
            return -tf.norm(goal - change, axis=1)
        return tf.reduce_sum(tf.nn.l2_normalize(goal, 1) * tf.nn.l2_normalize(change, 1), 1)

    def relabelled_goal(self, batch: Batch) -> tf.Tensor:
        """Of the stored goal, the change achieved and draws around that: the goal under which
        today's worker would most likely have acted as stored."""
        aim, anchor = self.aim_and_anchor(batch["segment/carried"])
        z = self.z(batch.columns, "segment/observation", anchor)  # [B, c, Z]
        stored = aim - z[:, 0]
        if not self.config.relabel:
            return stored
        achieved = self.z(batch.columns, "segment/end", anchor) - z[:, 0]
        draws = 0.5 * tf.random.stateless_normal(
            [self.config.candidate_goals - 2, *stored.shape], self.next_seed()
        )
        candidates = tf.clip_by_value(tf.concat([[stored, achieved], achieved + draws], 0), -1, 1)
        goals = candidates[:, :, None] + z[:, :1] - z  # [K, B, c, Z]

        def rows(steps: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.stack([steps] * goals.shape[0]), [-1, steps.shape[-1]])

        observation, mask = self.observe(
            {k: rows(batch[f"segment/{k}"]) for k in self.task.view_columns}
        )
        policy = self.worker.policy((observation, tf.reshape(goals, [-1, goals.shape[-1]]), mask))
        action = rows(batch["segment/action"])
        likelihood = policy.log_prob(action) if self.actions.discrete_size else 0.0
        if self.actions.continuous_size:
            gap = self.actions.split(policy.mode() - action)[0]
            likelihood -= 0.5 * tf.reduce_sum(tf.square(gap), 1)
        scores = tf.reduce_sum(tf.reshape(likelihood, goals.shape[:3]) * batch["segment/real"], 2)
        return tf.reduce_sum(
            candidates * tf.one_hot(tf.argmax(scores), scores.shape[0], axis=0)[..., None], 0
        )

    def train_step(self, batch: Batch) -> Logs:
        config = self.config
        aim, anchor = self.aim_and_anchor(batch["carried"])
        z, next_z = (self.z(batch.columns, f"{at}observation", anchor) for at in ("", "next_"))
        now = batch.observation, aim - z, batch.mask
        then = batch.next_observation, aim - next_z, batch.next_mask
        outcome = (
            config.worker_reward_scale * self.worker_reward(aim - z, next_z - z),
            config.worker_gamma * tf.sign(batch.discount),
        )
        loss, errors = self.worker.update_critic(now, batch.action, outcome, then, batch.weight)
        logs = {"loss": loss, "td_error": errors, "worker_reward": outcome[0]}
        logs |= self.worker.update_actor(now, batch.weight)

        start, end = (
            (self.preprocessor.prepare({"observation": raw}), None, None)
            for raw in (batch["segment/observation"][:, 0], batch["segment/end"])
        )
        reward = self.scaled(batch["segment/reward"]) + batch.columns.get("segment/bonus", 0.0)
        reward *= config.manager_reward_scale

        def update_manager() -> Logs:
            goal, outcome = self.relabelled_goal(batch), (reward, batch["segment/discount"])
            loss, _ = self.manager.update_critic(start, goal, outcome, end, batch["segment/weight"])
            return {"manager_critic_loss": loss}

        logs |= self.every(config.manager_interval, update_manager)
        return logs | self.manager.update_actor(start, batch["segment/weight"])
