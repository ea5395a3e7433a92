"""Phasic Policy Gradient (Cobbe et al., arXiv:2009.04416).

PPO trains a policy and a separate value network. After every few rollouts, an auxiliary phase
teaches the policy's hidden layers to predict value too, while a KL term holds the policy still.
The default number of passes is higher than the paper's one, to suit small rollouts.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.agents import ppo
from kerasrl.base.types import Logs, Mask, Observation, Tensors
from kerasrl.config import ClippedConfig, setting
from kerasrl.networks import ActionDistribution, Builder, run_together
from kerasrl.ops.batch import Batch
from kerasrl.replay import Rollout
from kerasrl.spaces.columns import Arrays

POLICY, VALUE, AUXILIARY = range(3)


class PPG(Agent):
    """Phasic policy gradient: PPO with separate networks, and auxiliary phases to link them."""

    class Config(ClippedConfig):
        share_encoder: bool = False
        value_epochs: int = setting(10, "The value network's passes over each rollout.", low=1)
        policy_iterations: int = setting(32, "Rollouts between auxiliary phases.", low=1)
        auxiliary_epochs: int = setting(6, "Passes over the states of those rollouts.", low=1)
        clone_coef: float = setting(1.0, "The weight of KL(recorded ‖ current policy).", low=0)

    def build_networks(self, make: Builder) -> None:
        self.critic = make.critic(output_gain=1.0)
        make = make.sharing_hidden_layers()
        self.actor = make.stochastic_actor()
        self.auxiliary_value = make.critic(output_gain=0.1)
        self.add_role("critic", self.critic)
        self.add_role("actor", self.actor, self.auxiliary_value)

    def value_of(self, observation: Observation, mask: Mask) -> tf.Tensor:
        return self.critic(observation)

    def annotate(self, rollout: Batch) -> Tensors:
        notes = ppo.advantages(self.config, self.actor, self.critic, rollout)
        return notes | self.record_policy(rollout) | {"phase": tf.zeros_like(rollout.reward)}

    def record_policy(self, rows: Batch) -> Tensors:
        policy = self.actor.policy(rows.observation, rows.mask)
        if policy.log_std is None:
            return {"outputs": policy.outputs}
        return {"outputs": policy.outputs, "log_std": policy.log_std + tf.zeros_like(policy.means)}

    def passes(self, rollout: Arrays) -> Iterator[tuple[Arrays, int]]:
        def marked(rows: Arrays, phase: int) -> Arrays:
            return rows | {"phase": np.full_like(rows["phase"], phase)}

        def with_current_policy(rows: Arrays) -> Arrays:
            found = self.compute(self.record_policy, rows)  # as rows, where `rows` may be windows
            return rows | {name: each.reshape(rows[name].shape) for name, each in found.items()}

        assert isinstance(self.replay, Rollout)
        config, kept = self.config, self.replay.kept
        yield marked(rollout, POLICY), config.n_epochs
        yield marked(rollout, VALUE), config.value_epochs
        kept.append(rollout)
        if len(kept) >= config.policy_iterations:
            recorded = list(map(with_current_policy, kept))
            kept.clear()
            states = {name: np.concatenate([rows[name] for rows in recorded]) for name in rollout}
            yield marked(states, AUXILIARY), config.auxiliary_epochs

    def policy_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            loss, logs = ppo.actor_loss(
                self.config, self.scheduled, policy, batch.action, batch, batch.weight
            )
        self.minimize(tape, loss, "actor")
        return logs

    def value_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            value = self.critic(batch.observation, training=True)
            # The kept states' values are too old to clip to.
            old = tf.where(batch["phase"] == AUXILIARY, tf.stop_gradient(value), batch["value"])
            notes = batch.columns | {"value": old}
            loss, logs = ppo.critic_loss(self.config, self.scheduled, value, notes, batch.weight)
            loss *= self.config.vf_coef
        self.minimize(tape, loss, "critic")
        return logs

    def auxiliary_step(self, batch: Batch) -> Logs:
        """½(V_aux − R)² + β KL(recorded ‖ current)."""
        log_std = batch.columns.get("log_std")
        recorded = ActionDistribution(self.actions, batch["outputs"], log_std, batch.mask)
        with tf.GradientTape() as tape:
            outputs, value = run_together(
                [self.actor, self.auxiliary_value], batch.observation, True
            )
            error = ops.mean(ops.squared_loss(value, batch["value_target"]), batch.weight)
            kl = ops.mean(
                recorded.kl_divergence(self.actor.distribution(outputs, batch.mask)), batch.weight
            )
            loss = error + self.config.clone_coef * kl
        self.minimize(tape, loss, "actor")
        return {"auxiliary_loss": error, "auxiliary_kl": kl}

    def train_step(self, batch: Batch) -> Logs:
        phase = batch["phase"][0]
        logs = self.when(phase == POLICY, lambda: self.policy_step(batch))
        logs |= self.when(phase != POLICY, lambda: self.value_step(batch))
        logs |= self.when(phase == AUXILIARY, lambda: self.auxiliary_step(batch))
        losses = [
            tf.nest.flatten(logs[name])[0] for name in logs if name.endswith("_loss")
        ]  # zero where not run
        return logs | {"loss": tf.add_n(losses)}
