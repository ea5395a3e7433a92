"""Behaviour cloning: supervised learning of the logged actions.

Continuous actions are fitted by squared error, and choices by cross-entropy.
"""

from collections.abc import Iterator

import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.types import Logs
from kerasrl.config import OffPolicyConfig, Rate, items_setting
from kerasrl.networks import Builder
from kerasrl.ops.batch import Batch


class BC(Agent):
    """Behaviour cloning: imitates the actions in offline data, and ignores its rewards."""

    learns_from_play = False
    refused_options = ("recurrent", "hindsight", "curiosity")

    class Config(OffPolicyConfig):
        learning_rate: Rate = 1e-3
        hidden_units: tuple[int, ...] = (128, 128)
        items: str | bool = items_setting()

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            yield (
                "BC learns no value function",
                "gamma bootstrap_truncated tau n_step normalize_rewards",
            )
            yield (
                "BC takes no env steps",
                "learning_starts random_steps log_share train_freq gradient_steps budget keep_best"
                " budget_minutes subprocesses overlap",
            )

    def build_networks(self, make: Builder) -> None:
        self.actor = make.actor(squash=self.actions.bounded, spread=None)
        self.add_role("actor", self.actor)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            policy = self.actor.policy(batch.observation, batch.mask, training=True)
            errors = policy.imitation_loss(batch.action)
            loss = ops.mean(errors, batch.weight)
        self.minimize(tape, loss, "actor")
        return {"loss": loss, "td_error": errors}
