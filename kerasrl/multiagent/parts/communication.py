"""Parts that let an actor read other agents' observations while it acts."""

from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.base.types import Logs, Tensors
from kerasrl.multiagent.networks import Reading, Stage, member_mean, per_member
from kerasrl.multiagent.parts.base import ActorPass, Part
from kerasrl.multiagent.parts.neighbours import Attending, attend, pick
from kerasrl.multiagent.site import Learner, Site
from kerasrl.multiagent.task import Group, side_by_side, swap
from kerasrl.networks.dense import add_weight
from kerasrl.spaces.actions import concat

_MOMENTUM = 0.99  # of the messages' running mean and variance


class _Listener(Stage):
    """Turns each sender's features into a code. The receiving group trains these networks."""

    reads_observations = True

    def __init__(
        self, site: Site, part: Any, features: int, senders: list[Group], hidden: tuple[int, ...]
    ) -> None:
        super().__init__(site, part, part.units)
        self.senders = lambda: senders  # hidden from Keras's attribute tracking
        self.encoders = [
            site.make.mlp(
                [features if g is site.group else site.encoder.plain_size(g), *hidden, part.units],
                copies=site.copies and g.size,
            )
            for g in senders
        ]

    def codes(self, features: tf.Tensor, reading: Reading) -> Tensors:
        """[senders, B, units] by group name. An absent agent's is zero."""
        site, moment, codes = self.site(), reading.moment, {}
        for group, encoder in zip(self.senders(), self.encoders, strict=True):
            inputs = features if group is site.group else site.encoder.plain(group, moment)
            codes[group.name] = per_member(encoder, inputs) * group.of(moment.present)[..., None]
        return codes


class Channel(Part):
    """A Gaussian message to each agent, made from everyone's codes. Its information is penalised.

    The policy reads its own code plus the message, which is sampled unless it acts
    deterministically.
    """

    slot: ClassVar[str | None] = "communication"
    weight: float = setting(
        0.05, "β, the weight of the penalty KL(message ‖ N(0, 1)), per nat.", low=0
    )
    units: int = setting(32, "The size of a code, and of a message.", low=1, shapes=True)
    deviation: float | None = setting(
        None,
        "In execution, messages that vary more are scaled down to this standard deviation.",
        low=0,
        shapes=True,
    )
    within_group: bool = setting(False, "Only the agent's own group sends to it.", meaning=True)

    def actor_stage(self, site: Site, features: int) -> Stage:
        return _Messages(site, self, features)

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        (stage,) = (each for each in learner.actor.stages if isinstance(each, _Messages))
        message, weight = step.reading.notes["message"], learner.weight(step.batch)
        rate = tf.maximum(1 - _MOMENTUM, learner.delay / tf.cast(learner.clock.update, tf.float32))
        rate = tf.minimum(rate, 1.0)
        stage.mean.assign_add(rate * (member_mean(message, weight) - stage.mean))
        spread = member_mean(tf.square(message - stage.mean), weight)
        stage.variance.assign_add(rate * (spread - stage.variance))
        return {}


class _Messages(_Listener):
    def __init__(self, site: Site, part: Channel, features: int) -> None:
        senders = [g for g in site.task.groups if g.key == site.group.key or not part.within_group]
        hidden, members = site.config.hidden_units[:1], site.group.size
        super().__init__(site, part, features, senders, hidden)
        inputs = part.units * sum(group.size for group in senders)
        self.channel = site.make.mlp([inputs, *hidden, 2 * part.units], copies=members)
        zeros, fixed = np.zeros((members, 1, part.units)), {"trainable": False, "autocast": False}
        self.mean = add_weight(self, "mean", zeros, **fixed)
        self.variance = add_weight(self, "variance", zeros + 1, **fixed)

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        site, part, codes = self.site(), self.part, self.codes(features, reading)
        everyone = concat([side_by_side(code) for code in codes.values()])
        mean, log_std = tf.split(self.channel(everyone), 2, -1)
        log_std = tf.clip_by_value(log_std, -8.0, 2.0)
        kl = tf.reduce_sum(0.5 * (tf.square(mean) + tf.exp(2 * log_std) - 1) - log_std, -1)
        reading.losses["message_kl"] = part.weight, kl
        reading.notes["message"] = message = mean
        if reading.sampled:
            noise = tf.random.stateless_normal(tf.shape(mean), site.team.next_seed())
            message = mean + tf.exp(log_std) * noise
        elif part.deviation is not None:
            scale = tf.minimum(part.deviation * tf.math.rsqrt(self.variance + 1e-12), 1.0)
            message = self.mean + scale * (mean - self.mean)
        return codes[site.group.name] + message


class GraphAttention(Attending):
    """Rounds of attention over each agent's `Neighbours`. The head reads every round's code."""

    slot: ClassVar[str | None] = "communication"
    rounds: int = setting(
        2, "The hops that information can travel in one step.", low=1, shapes=True
    )

    def actor_stage(self, site: Site, features: int) -> Stage:
        return _Rounds(site, self, features)


class _Rounds(_Listener):
    def __init__(self, site: Site, part: GraphAttention, features: int) -> None:
        super().__init__(site, part, features, site.task.groups, ())
        self.size = part.units * (1 + part.rounds)
        self.projections = [site.make.mlp([part.units, 3 * part.units]) for _ in range(part.rounds)]

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        site, activation = self.site(), self.encoders[0].activation
        others = swap(site.note(site.parts["neighbours"], reading.moment))  # [N, B, K]
        itself = tf.zeros_like(others[..., :1]) + tf.range(float(others.shape[0]))[:, None, None]
        numbers = concat([itself, others])
        layers = [activation(tf.concat(list(self.codes(features, reading).values()), 0))]
        for projection in self.projections:
            query, offered = tf.split(per_member(projection, layers[-1]), [self.part.units, -1], -1)
            keys, values = tf.split(pick(offered[None], numbers), 2, -1)
            layers.append(activation(attend(query, keys, values, numbers >= 0, self.part.heads)))
        return concat(layers)[site.group.span]
