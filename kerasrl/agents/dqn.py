"""DQN (Mnih et al., arXiv:1312.5602), with double Q-learning (arXiv:1509.06461) and a dueling head
(arXiv:1511.06581), and Rainbow (Hessel et al., arXiv:1710.02298) as a preset.

The defaults are for small tasks, not for Atari: they bootstrap after three steps and move the
target softly. The dueling value and advantages share their hidden layers. With several choices, Q
is the mean of one value for each, so each takes its own maximum, as in DecQN.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import keras
import tensorflow as tf

from kerasrl import heads, ops
from kerasrl.agent import Agent
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import (
    BodyName,
    OffPolicyConfig,
    Rate,
    imitation_setting,
    items_setting,
    setting,
)
from kerasrl.exploration import EpsilonGreedy, Noise
from kerasrl.networks import ActionDistribution, Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.options import Imitation
from kerasrl.replay import Prioritized
from kerasrl.schedules import Linear

_MARGIN = 0.1  # in scaled rewards
EXPLORATION = EpsilonGreedy(Linear(1.0, 0.05, fraction=0.2))
IN_GAMES = EpsilonGreedy(Linear(1.0, 0.25, fraction=0.2))  # both seats go on trying odd moves


class DQN(Agent):
    """Deep Q-learning, for one or several discrete actions."""

    is_greedy = True
    takes = "choices"

    class Config(OffPolicyConfig):
        # A sum over steps would count the odd moves.
        game_defaults: ClassVar[Mapping[str, object]] = {
            "exploration": IN_GAMES,
            "n_step": 1,
            "anneal": 1.0,
        }
        learning_rate: Rate = 1e-3
        anneal: float = 1.0
        hidden_units: tuple[int, ...] = (128, 128)
        body: BodyName = "normalized"
        normalize_rewards: bool = True
        batch_size: int = 128
        train_freq: int = 4
        n_step: int = 3
        tau: float = 0.1
        exploration: Noise | None = EXPLORATION
        target_update_interval: int = setting(
            1,
            "Updates between target network updates, which are hard copies unless `tau` is given.",
            low=1,
        )
        double: bool = setting(True, "Double DQN: the online network picks the next action.")
        dueling: bool = setting(
            True, "Dueling DQN: Q is a state value plus centred advantages.", meaning=True
        )
        head: heads.Head = setting(
            heads.Mean(), "Mean, Categorical or Quantile, from `heads`.", meaning=True
        )
        gap_scale: float = setting(
            10.0,
            "Advantage learning: action gaps are widened by this factor. 1 is plain Q-learning.",
            low=1,
            meaning=True,
        )
        items: str | bool = items_setting()
        imitation: Imitation | None = imitation_setting()
        noisy: bool = setting(
            False, "NoisyNet: explore through learned noise on the dense weights.", shapes=True
        )

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            if not isinstance(self.head, heads.Mean):
                yield "the `head` learns a distribution", "gap_scale"

        @property
        def settling_steps(self) -> int:
            """Wide gaps take many updates to unlearn what the long returns put into them."""
            is_wide = self.gap_scale > 1 and isinstance(self.head, heads.Mean)
            return 4000 if is_wide and "n_step_decay" not in self.chosen() else 0

        def implied(self) -> dict[str, object]:
            """A soft step that seldom comes would leave the target far behind."""
            periodic = {"tau": 1.0} if self.target_update_interval != 1 else {}
            return super().implied() | periodic | ({"body": "plain"} if self.noisy else {})

    def build_networks(self, make: Builder) -> None:
        config = self.config
        shape = [self.actions.size + config.dueling, config.head.size]
        self.q_network = make.critic(shape, noisy=config.noisy)
        self.target_network = Target(
            self.q_network, config.tau, every=config.target_update_interval
        )
        self.add_role("q_network", self.q_network)

    def wide_outputs(
        self, network: keras.Layer, observation: Observation, noise: bool = True, **options: object
    ) -> tf.Tensor:
        """[B, A, Z] from the network or its target. They rank the actions as `outputs` do."""
        if noise and self.config.noisy:
            options["seed"] = self.next_seed()
        outputs = network(observation, **options)
        if not self.config.dueling:
            return outputs
        value, advantage = tf.split(outputs, [1, -1], axis=1)
        return value + advantage - tf.reduce_mean(advantage, 1, keepdims=True)

    def outputs(self, network: keras.Layer, observation: Observation, **options: bool) -> tf.Tensor:
        """[B, A, Z] for the head to read. Narrowing the gaps narrows the network's errors too.

        The gradient stays that of the wide outputs, which makes this advantage learning.
        """
        wide = self.wide_outputs(network, observation, **options)
        scale = self.config.gap_scale / len(self.actions.choice_sizes)  # a mean widens them already
        if scale <= 1 or not isinstance(self.config.head, heads.Mean):
            return wide
        blocks = self.actions.by_choice(tf.squeeze(wide, -1))
        gaps = self.actions.from_choices([tf.reduce_max(b, -1, keepdims=True) - b for b in blocks])
        return wide + tf.stop_gradient((1 - 1 / scale) * gaps[..., None])

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        q = self.config.head.value(self.wide_outputs(self.q_network, observation, noise=explore))
        return self.actions.best_choices(q, mask)

    def of_action(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """[B, Z]: the mean over the choices of the outputs for the option taken."""
        return tf.reduce_sum(outputs * action[:, :, None], 1) / len(self.actions.choice_sizes)

    def q_of(self, observation: Observation, action: tf.Tensor) -> tf.Tensor:
        outputs = self.outputs(self.q_network, observation, noise=False)
        return self.config.head.value(self.of_action(outputs, action))

    def imitation_loss(self, batch: Batch, action: tf.Tensor) -> tf.Tensor:
        """DQfD's (arXiv:1704.03732), made smooth: the action must lead the others by a margin."""
        wide = self.config.head.value(self.wide_outputs(self.q_network, batch.observation))
        policy = ActionDistribution(self.actions, wide / _MARGIN, mask=batch.mask)
        return _MARGIN**2 * policy.imitation_loss(action)

    def next_outputs(self, batch: Batch) -> tf.Tensor:
        """The target's outputs [B, Z] for the best legal next action."""
        following = judge = self.outputs(self.target_network, batch.next_observation)
        if self.config.double:
            judge = self.wide_outputs(self.q_network, batch.next_observation)
        best = self.actions.best_choices(self.config.head.value(judge), batch.next_mask)
        return self.of_action(following, best)

    def train_step(self, batch: Batch) -> Logs:
        head, following = self.config.head, self.next_outputs(batch)
        with tf.GradientTape() as tape:
            outputs = self.outputs(self.q_network, batch.observation, training=True)
            taken = self.of_action(outputs, batch.action)
            losses, errors = head.loss(taken, following, batch)
            loss = ops.mean(losses, batch.weight)
        self.minimize(tape, loss, "q_network")
        return {"loss": loss, **ops.q_figures(head.value(taken)), "td_error": errors}


class Rainbow(DQN):
    """DQN with a categorical head, noisy layers and prioritized replay."""

    class Config(DQN.Config):
        head: heads.Head = heads.Categorical()
        body: BodyName = "plain"
        noisy: bool = True
        anneal: float = 0.5  # a distribution needs more of the run at the full rate
        tau: float = 0.02
        prioritized: bool | Prioritized = Prioritized(alpha=0.5)
        hidden_units: tuple[int, ...] = (128,)
        batch_size: int = 32
