"""Parallelised Q-learning (Gallici et al., arXiv:2407.04811): no replay and no target network.

LayerNorm steadies it in their place. The targets are Q(λ) returns, worked out once for each
rollout. Unlike the paper, it cuts them at random actions as Watkins did, uses Adam in place of
RAdam, and scales rewards.
"""

from collections.abc import Mapping
from typing import ClassVar

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.dqn import IN_GAMES
from kerasrl.base.types import Logs, Mask, Observation, Tensors
from kerasrl.config import BodyName, OnPolicyConfig, Rate, huber_setting, setting
from kerasrl.exploration import EpsilonGreedy, Noise
from kerasrl.networks import Builder
from kerasrl.ops.batch import Batch
from kerasrl.schedules import Linear
from kerasrl.spaces.actions import masked


class PQN(Agent):
    """Q-learning from the latest rollout, for one discrete action. It suits parallel envs."""

    is_greedy = True
    takes = "one choice"

    class Config(OnPolicyConfig):
        game_defaults: ClassVar[Mapping[str, object]] = {"exploration": IN_GAMES}
        learning_rate: Rate = 1e-3
        anneal: float = 1.0
        max_grad_norm: float | None = 10.0
        hidden_units: tuple[int, ...] = (128, 128)
        body: BodyName = "normalized"
        normalize_rewards: bool = True
        rollout_steps: int | None = 128  # values move on only once for each rollout
        batch_size: int | None = 64
        n_epochs: int = 4
        exploration: Noise | None = setting(
            EpsilonGreedy(Linear(1.0, 0.05, fraction=0.6)), "From `kerasrl.exploration`."
        )
        huber_delta: float | None = huber_setting()
        td_lambda: float = setting(
            0.9, "λ of the λ-return. 0 is one-step Q-learning.", low=0, high=1
        )
        cut_traces: bool = setting(True, "Cut the λ-return before a non-greedy action.")

    def build_networks(self, make: Builder) -> None:
        self.q_network = make.critic([self.actions.size])
        self.add_role("q_network", self.q_network)

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        return self.actions.best_choices(self.q_network(observation), mask)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.q_network(observation) * action, -1)

    def best_q(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return tf.reduce_max(masked(self.q_network(observation), mask), -1)

    def annotate(self, rollout: Batch) -> Tensors:
        """G = r + γ[λG′ + (1 − λ) max Q(s′)], which is max Q(s) plus its λ-weighted TD errors."""
        q = self.q_network(rollout.observation)
        now, continues = tf.reduce_max(masked(q, rollout.mask), -1), rollout["continues"]
        if self.config.cut_traces:  # or the values would be those of the exploring policy
            is_best = tf.cast(tf.reduce_sum(q * rollout.action, -1) >= now, tf.float32)
            continues *= tf.concat([is_best[1:], [0.0]], 0)
        then = self.best_q(rollout.next_observation, rollout.next_mask)
        errors = ops.gae(
            rollout.reward, rollout.discount, now, then, continues, self.config.td_lambda
        )
        return {"q_target": now + errors}

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            q = tf.reduce_sum(self.q_network(batch.observation, training=True) * batch.action, -1)
            loss = ops.mean(
                ops.huber_loss(q, batch["q_target"], self.config.huber_delta), batch.weight
            )
        self.minimize(tape, loss, "q_network")
        return {"loss": loss, **ops.q_figures(q)}
