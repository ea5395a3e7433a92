"""DDPG (Lillicrap et al., arXiv:1509.02971), and TD3 (Fujimoto et al., arXiv:1802.09477) as the
preset that switches on twin critics, delayed policy updates and target smoothing.

Exploration is Gaussian, as in TD3. Discrete choices reach the critic one-hot: the target takes a
hard Gumbel sample, and the actor is trained straight-through. Targets move when the actor does.
"""

from collections.abc import Mapping
from typing import ClassVar

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents.deterministic import (
    DeterministicConfig,
    saturation,
    smoothed_target_action,
)
from kerasrl.base.types import Logs, Observation
from kerasrl.config import Rate, gumbel_setting, setting
from kerasrl.exploration import Gaussian, Noise
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.schedules import Linear


class DDPG(Agent):
    """Deep deterministic policy gradient: a deterministic actor maximises a learned Q-function.

    Built from a `LabelledRows`, it takes the hyperparameters that you leave out from
    `table_defaults`.
    """

    takes = "bounded"

    class Config(DeterministicConfig):
        learning_rate: Rate = 1e-3
        anneal: float = 1.0  # with one critic, the last policy is otherwise a matter of luck
        hidden_units: tuple[int, ...] = (128, 128)
        batch_size: int = 128
        tau: float = 0.02
        exploration: Noise | None = Gaussian(0.2)
        twin_critics: bool = setting(
            False, "The target takes the lower of two critics.", shapes=True
        )
        gumbel_temperature: float = gumbel_setting()
        bc_alpha: float | None = setting(
            None, "TD3+BC's α: the weight of Q against the behaviour cloning loss.", low=0
        )

    # A rare label is a weak signal: replay each row less often, and keep the networks smooth.
    table_defaults: ClassVar[Mapping[str, object]] = {
        "learning_rate": Linear(3e-3, 1e-4),
        "weight_decay": 0.3,
        "hidden_units": (64, 64),
        "batch_size": 256,
        "train_freq": 16,
        "tau": 0.005,
        "exploration": Gaussian(0.5),
    }

    def build_networks(self, make: Builder) -> None:
        config = self.config
        self.critic = make.critic(takes_action=True, copies=2 if config.twin_critics else 1)
        self.actor = make.actor(squash=True, spread=None)
        self.target_critic = Target(self.critic, config.tau, delay=config.policy_delay)
        self.target_actor = Target(self.actor, config.tau, delay=config.policy_delay)
        self.add_role("critic", self.critic)
        self.add_role("actor", self.actor)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.critic(observation, action), 0)

    def target_action(self, batch: Batch) -> tf.Tensor:
        config = self.config
        policy = self.actor.distribution(self.target_actor(batch.next_observation), batch.next_mask)
        noise = config.target_noise or None, config.target_noise_clip
        return smoothed_target_action(policy, *noise, self.next_seed)

    def td_target(self, batch: Batch) -> tf.Tensor:
        next_q = self.target_critic(batch.next_observation, self.target_action(batch))  # [K, B]
        return batch.td_target(tf.reduce_min(next_q, 0))

    def actor_loss(self, batch: Batch) -> tf.Tensor:
        policy = self.actor.policy(batch.observation, batch.mask, training=True)
        action = policy.sample(self.next_seed(), self.config.gumbel_temperature)
        loss = -ops.judged(lambda a: self.critic(batch.observation, a, copy=0), action)
        if self.config.bc_alpha is not None:
            size = tf.stop_gradient(tf.reduce_mean(tf.abs(loss)))
            loss *= self.config.bc_alpha / tf.maximum(size, 1e-6)
            loss += policy.imitation_loss(batch.action)
        loss += self.config.logit_penalty * saturation(policy)
        return ops.mean(loss, batch.weight)

    def update_actor(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape, ops.Slope() as slope:
            loss = self.actor_loss(batch)
        self.minimize(tape, loss, "actor")
        return {"actor_loss": loss} | slope.logs()

    def train_step(self, batch: Batch) -> Logs:
        target = self.td_target(batch)
        with tf.GradientTape() as tape:
            q = self.critic(batch.observation, batch.action, training=True)  # [K, B]
            loss = ops.mean(ops.ensemble_loss(q, target, self.config.huber_delta), batch.weight)
        self.minimize(tape, loss, "critic")
        logs = self.every(self.config.policy_delay, lambda: self.update_actor(batch))
        return logs | {
            "loss": loss,
            "critic_loss": loss,
            **ops.q_figures(q),
            "td_error": target - q[0],
        }


class TD3(DDPG):
    """DDPG with twin critics, delayed policy updates and target smoothing."""

    class Config(DDPG.Config):
        anneal: float = 0.0
        twin_critics: bool = True
        policy_delay: int = 2
        tau: float = 0.05  # its targets move half as often
        target_noise: float = 0.2
