"""The update that on-policy teams share. Each group's learner brings its targets and losses."""

import tensorflow as tf

from kerasrl.base.types import Logs, Tensors
from kerasrl.config import PolicyGradientConfig
from kerasrl.multiagent.networks import Features
from kerasrl.multiagent.parts.memory import Remembering
from kerasrl.multiagent.team import GroupLearner, Team
from kerasrl.ops.batch import Batch


class OnPolicyTeamConfig(Remembering, PolicyGradientConfig):
    def family(self) -> str:
        return "on-policy, as MAPPO and COMA do"


class OnPolicyLearner(GroupLearner):
    def annotate(self, rollout: Batch, now: Features, following: Features) -> Tensors:
        """Columns [n, R] for this group, which `column` reads back."""
        raise NotImplementedError

    def loss(self, batch: Batch, features: Features) -> tuple[tf.Tensor, Logs]:
        raise NotImplementedError

    def column(self, batch: Batch, name: str) -> tf.Tensor:
        return tf.transpose(batch[f"{name}/{self.group.name}"])

    def in_time_order(self, rollout: Batch) -> list[tf.Tensor]:
        """The group's reward, discount and `continues`, each [R, n]."""
        columns = (
            rollout.reward,
            rollout.discount,
            rollout["continues"] * rollout.observation.present,
        )
        return [tf.transpose(self.group.of(column)) for column in columns]


def annotate(team: Team, rollout: Batch) -> Tensors:
    features = team.encoder(rollout.observation), team.encoder(rollout.next_observation)
    return {
        f"{name}/{learner.group.name}": tf.transpose(column)
        for learner in team.learners
        for name, column in learner.annotate(rollout, *features).items()
    }


def train_step(team: Team, batch: Batch) -> Logs:
    logs: Logs = {}
    losses, halt = [], tf.constant(False)
    with tf.GradientTape() as tape:
        features = team.encoder(batch.observation, training=True)
        for learner in team.learners:
            loss, figures = learner.loss(batch, features)
            losses.append(loss)
            halt |= figures.pop("halt", False)
            logs |= learner.named(figures)
        loss = tf.add_n(losses)
    team.minimize(tape, loss, *team.roles)
    return logs | {"loss": loss, "halt": halt}
