"""Hindsight experience replay (Andrychowicz et al., arXiv:1707.01495), for off-policy agents."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

import gymnasium as gym
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import Settings, setting
from kerasrl.base.types import Logs, Scalar
from kerasrl.ops.batch import Batch
from kerasrl.options.base import Option
from kerasrl.options.goal_env import GoalEnv
from kerasrl.replay.plan import Store, StorePlan
from kerasrl.replay.relabelling import ACHIEVED, DESIRED, HindsightReplay
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.extension import Extension, Host


class Hindsight(Option):
    """Hindsight experience replay (HER): relabels transitions with goals that were achieved.

    Subclass it to change `reward`, `terminated` or `relabel_observation`. They take batches.
    """

    strategy: Literal["future", "final", "episode", "next"] = setting(
        "future",
        "Which step's achieved goal to relabel with: a later one, the last, any, or this step's "
        "own.",
    )
    goals_per_step: float = setting(4.0, "Relabelled transitions per real one in a batch.", low=0)
    keep_other_reward: bool = setting(False, "Keep what the env adds to `compute_reward`.")
    normalize_goals: bool = setting(
        True, "Achieved and desired goals share their normalisation statistics."
    )
    action_penalty: float = setting(0.0, "Adds this × mean(action²) to the actor's loss.", low=0)
    target_range: tuple[float, float] | None = setting(None, "Clips the critics' targets.")
    teacher_weight: float = setting(
        0.0,
        "The weight of the loss for imitating a teacher actor, such as 0.01.",
        low=0,
        shapes=True,
    )

    def reward(self, env: GoalEnv, achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
        return env("compute_reward", achieved, goal)

    def terminated(self, env: GoalEnv, achieved: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """Unless this is overridden, the stored steps may show that reaching a goal terminates."""
        found = (
            env("compute_terminated", achieved, goal) if env.has("compute_terminated") else False
        )
        return np.broadcast_to(np.asarray(found, bool).ravel(), len(goal))

    def relabel_observation(self, observation: Arrays, goal: np.ndarray) -> Arrays:
        """The entries that change with the goal. Override it if others are relative to the goal."""
        return {"desired_goal": goal}

    def unused(self) -> Iterator[tuple[str, str]]:
        if not self.goals_per_step:
            yield "`goals_per_step` is 0", "strategy keep_other_reward"

    def check(self) -> None:
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise ValueError(f"`target_range` must be (low, high), but is {self.target_range}.")

    def refusal(self, config: Settings) -> str | None:
        if self.target_range and config.values()["normalize_rewards"]:
            return "`target_range` is in the env's units, so `normalize_rewards` must be False"
        return None

    def extension(self, host: Host) -> Extension:
        forms = {
            name: (column.shape, column.dtype.kind == "f" or column.dtype.name)
            for name, column in host.task.view_columns.items()
        }
        if ACHIEVED not in forms or forms[ACHIEVED] != forms.get(DESIRED):
            raise ValueError(
                "`hindsight` needs a goal env: a Dict observation with `achieved_goal` and "
                f"`desired_goal` of one shape. This env has {host.task.observation_space}."
            )
        if (self.action_penalty or self.teacher_weight) and host.task.actions.discrete_size:
            raise ValueError("`action_penalty` and `teacher_weight` need continuous actions only.")
        return _Relabelling(host, self)


class _Relabelling(Extension):
    def __init__(self, host: Host, option: Hindsight) -> None:
        super().__init__(host)
        self.option = option

    def add_networks(self) -> None:
        make, preprocessor = self.host.make, self.host.preprocessor
        if self.option.teacher_weight:
            self.teacher = make.actor(squash=True, spread=None)
            self.host.tools.add_role("teacher", self.teacher, config=make.config)
        if self.option.normalize_goals and ACHIEVED in preprocessor.normalizers:
            preprocessor.pool(ACHIEVED, DESIRED)

    def store_plan(self, plan: StorePlan) -> StorePlan:
        infers_ends = type(self.option).terminated is Hindsight.terminated
        return plan.stored_in(HindsightReplay, hindsight=self.option, infers_ends=infers_ends)

    def on_env(self, envs: Sequence[gym.Env | gym.vector.VectorEnv], store: Store) -> None:
        env = GoalEnv(envs[0])
        if type(self.option).reward is Hindsight.reward and not env.has("compute_reward"):
            raise ValueError(
                "`hindsight` needs the env's `compute_reward(achieved_goal, desired_goal, info)`. "
                "Add it, or subclass Hindsight and override `reward`. A `Relaunching` env needs "
                "the subclass, since rewards are worked out even while its simulator is down."
            )
        assert isinstance(store, HindsightReplay)
        store.env = env

    def after_prepare(self, batch: Batch) -> Batch:
        return dataclasses.replace(batch, target_range=self.option.target_range)

    def _q(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        q = self.host.tools.network("critic")(
            batch.observation, action
        )  # [K, B], or [K, B, quantiles]
        return tf.reduce_mean(q, [0, *range(2, len(q.shape))])

    def actor_loss(self, batch: Batch) -> Scalar:
        option = self.option
        if not (option.action_penalty or option.teacher_weight):
            return 0.0
        action = self.host.tools.network("actor").policy(batch.observation, None).mode()
        loss = option.action_penalty * tf.reduce_mean(tf.square(action), 1)
        if option.teacher_weight:
            advised = tf.stop_gradient(self.teacher.policy(batch.observation, None).mode())
            better = tf.cast(self._q(batch, advised) > self._q(batch, action), tf.float32)
            loss += option.teacher_weight * better * tf.reduce_sum(tf.square(action - advised), 1)
        return ops.mean(loss, batch.weight)

    def train_step(self, batch: Batch) -> Logs:
        if not self.option.teacher_weight:
            return {}
        with tf.GradientTape() as tape:
            advised = self.teacher.policy(batch.observation, None, training=True).mode()
            loss = -ops.mean(self._q(batch, advised), batch.weight * batch["relabelled"])
        self.host.tools.minimize(tape, loss, "teacher")
        action = self.host.tools.network("actor").policy(batch.observation, None).mode()
        return {"teacher_loss": loss, "teacher_gap": tf.reduce_sum(tf.square(action - advised), 1)}
