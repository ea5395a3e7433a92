"""The own parts of docs/team-variants.md, as released, with that page's imports. Never edit it."""

import tensorflow as tf

from kerasrl.config import setting
from kerasrl.multiagent import MADDPG, parts


class Effort(parts.Part):
    """Penalises large continuous actions."""

    weight: float = setting(0.1, "The weight of mean(action²).", low=0)

    def actor_penalty(self, learner, policy):
        return self.weight * tf.reduce_mean(tf.square(policy.mode()), -1)


class Surprise(parts.Part):
    """Trains a network of its own to predict each member's reward, and logs its error."""

    def make_layer(self, site):
        return site.make.mlp([site.encoder.size_of(site.group), 32, 1], copies=site.group.size)

    def update(self, learner, step):
        site, group = learner.site, learner.group
        with tf.GradientTape() as tape:
            guess = site.layer(self)(step.features.own[group.name])[..., 0]
            error = tf.square(guess - group.of(step.batch.reward))
            loss = tf.reduce_mean(learner.weight(step.batch) * error)
        site.team.minimize(tape, loss, site.role(self))
        return {"surprise": loss}


team = MADDPG(parts=[Effort(0.05), Surprise()])
