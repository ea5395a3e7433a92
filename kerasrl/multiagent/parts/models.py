"""Parts that learn to predict what the other agents do."""

from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import setting
from kerasrl.base.types import Logs
from kerasrl.multiagent.critic import own_columns
from kerasrl.multiagent.networks import Moment, Reading, Stage, per_member
from kerasrl.multiagent.parts.base import ActorPass, Part, Slots, needs_others
from kerasrl.multiagent.site import Learner, Site
from kerasrl.multiagent.task import Group, side_by_side
from kerasrl.networks import ActionDistribution, Target
from kerasrl.ops.batch import Batch
from kerasrl.spaces.actions import Actions, concat, reshape_last


def _squashed(actions: Actions, outputs: tf.Tensor) -> tf.Tensor:
    """Outputs whose continuous part lies where actions do."""
    values, logits = actions.split(outputs)
    return actions.join(None if values is None else tf.tanh(values), logits)


def _mean(values: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(tf.reduce_sum(values * present), tf.reduce_sum(present))


class InferredPolicies(Part):
    """The target takes the others' next actions from models of them, not from their actors."""

    role: ClassVar[str | None] = "model"
    rows: int = setting(256, "The models fit this many of the latest transitions.", low=1)
    entropy: float = setting(1e-3, "The weight of the models' entropy.", low=0)

    def refusal(self, others: Slots) -> str | None:
        return needs_others(others)

    def latest(self) -> int:
        return self.rows

    def make_layer(self, site: Site) -> keras.Layer:
        return _Models(site)

    def target_actions(self, learner: Learner, moment: Moment, actions: tf.Tensor) -> tf.Tensor:
        site, layer, guesses = learner.site, learner.site.layer(self), []
        for group in site.task.groups:
            guess = group.actions_in(actions[0])
            if group in layer.groups():
                model = layer.policy(group, moment, target=True)
                model = ActionDistribution(
                    model.actions, model.outputs, None, moment.masks[group.name]
                )
                guess = model.sample(site.team.next_seed())  # as an actor: choices alone are drawn
            guesses.append(side_by_side(guess))
        return tf.where(own_columns(site.group, site.task) > 0, actions, concat(guesses))

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        site, layer = learner.site, learner.site.layer(self)
        recent = learner.latest(step.batch, self.rows)
        with tf.GradientTape() as tape:
            losses = []
            for group in layer.groups():
                model = layer.policy(group, recent.observation)
                fit = (
                    model.log_prob(group.actions_in(recent.action)) + self.entropy * model.entropy()
                )
                losses.append(-_mean(fit, group.of(recent.observation.present)))
            loss = tf.add_n(losses)
        site.team.minimize(tape, loss, site.role(self))
        gaps = [self._gap(site, g, step.batch.observation) for g in layer.groups() if g.learns]
        return {"model_loss": loss} | ({"model_kl": tf.add_n(gaps) / len(gaps)} if gaps else {})

    def _gap(self, site: Site, group: Group, moment: Moment) -> tf.Tensor:
        """KL(true policy ‖ model). Continuous actions are given the model's deviation."""
        model, true = (
            site.layer(self).policy(group, moment),
            site.team.learner(group).policy(moment),
        )
        actions = group.task.actions
        logits = tf.math.log(true.probabilities() + 1e-20) if actions.discrete_size else None
        outputs = actions.join(actions.split(true.mode())[0], logits)
        true = ActionDistribution(actions, outputs, model.log_std, moment.masks[group.name])
        return _mean(true.kl_divergence(model), group.of(moment.present))


class _Models(keras.Layer):
    """A network for each other agent. A group's members would fit the same data, so they share."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        groups = [g for g in site.task.groups if g is not site.group or g.size > 1]
        if not groups:
            raise ValueError("An agent that is alone has no policies to infer. Use MADDPG.")
        self.site, self.groups = lambda: site, lambda: groups  # hidden from Keras's tracking
        self.networks = []
        for group in groups:
            outputs = group.task.action_size + group.task.actions.continuous_size
            sizes = [site.encoder.plain_size(group), *site.config.hidden_units, outputs]
            self.networks.append(site.make.mlp(sizes, copies=group.size))
        self.targets = [Target(each, site.config.tau, delay=site.delay) for each in self.networks]
        self.built = True

    def policy(self, group: Group, moment: Moment, target: bool = False) -> ActionDistribution:
        network = (self.targets if target else self.networks)[self.groups().index(group)]
        actions = group.task.actions
        outputs, log_std = network(self.site().encoder.plain(group, moment)), None
        if actions.continuous_size:
            outputs, log_std = tf.split(outputs, [actions.size, -1], -1)
            log_std = 2 * tf.tanh(log_std) - 1
        mask = moment.masks[group.name]
        return ActionDistribution(actions, _squashed(actions, outputs), log_std, mask)


class Intent(Part):
    """Actor and critic read a prediction of the others' actions in this step.

    It comes from the agent's observation and their last actions, and is made anew for every batch.
    """

    role: ClassVar[str | None] = "intent"
    steps: int = setting(5, "How many of the others' last actions it reads.", low=1, shapes=True)
    rows: int | None = setting(
        256,
        "It learns from this many of the latest transitions. None: from the whole replay buffer.",
        low=1,
    )

    def latest(self) -> int | None:
        return self.rows

    def state_size(self, site: Site) -> int:
        return self.steps * site.task.action_size * site.group.learns

    def remember(self, site: Site, reading: Reading, joint: tf.Tensor) -> tf.Tensor:
        return concat([site.state(self, reading.moment), joint])[:, site.task.action_size :]

    def make_layer(self, site: Site) -> keras.Layer:
        if len(site.task.agents) < 2:
            raise ValueError("An agent that is alone has no `Intent` to predict. Use MADDPG.")
        inputs = site.encoder.plain_size(site.group) + self.state_size(site)
        sizes = [inputs, *site.config.hidden_units, site.task.action_size]
        return site.make.mlp(sizes, copies=site.copies)

    def actor_stage(self, site: Site, features: int) -> Stage:
        stage = _Prediction(site, self, features + site.task.action_size)
        stage.network = site.layer(self)  # acting needs it, so it counts among the actor's
        return stage

    def critic_stage(self, site: Site, features: int) -> Stage | None:
        size = features + site.task.action_size
        return _Prediction(site, self, size) if site.group.learns else None

    def predict(self, site: Site, plain: tf.Tensor, moment: Moment) -> list[ActionDistribution]:
        """For each group, what every member here expects of its agents: [n, B, agents, ...]."""
        past = site.state(self, moment) * np.tile(_others(site), self.steps)
        outputs = per_member(site.layer(self), concat([plain, past]))
        return [
            ActionDistribution(g.task.actions, block, squash=True)
            for g, block in zip(site.task.groups, site.task.by_agent(outputs), strict=True)
        ]

    def update(self, learner: Learner, step: ActorPass) -> Logs:
        site = learner.site
        batch: Batch = learner.latest(step.batch, self.rows) if self.rows else step.batch
        moment = batch.observation
        plain = site.encoder.plain(site.group, moment)
        with tf.GradientTape() as tape:
            pairs = self.predict(site, plain, moment), site.task.by_agent(batch.action)
            errors = concat([_error(*pair) for pair in zip(*pairs, strict=True)])  # [n, B, N]
            others = 1 - np.eye(len(site.task.agents), dtype=np.float32)[site.group.span, None]
            errors = tf.reduce_sum(errors * others * moment.present, -1) / others.sum(-1)
            loss = ops.mean(errors, learner.weight(batch))
        site.team.minimize(tape, loss, site.role(self))
        return {"intent_loss": loss}


def _others(site: Site) -> np.ndarray:
    return 1 - own_columns(site.group, site.task)


def _error(guess: ActionDistribution, action: tf.Tensor) -> tf.Tensor:
    """The squared error of continuous values, plus the cross-entropy of choices."""
    error = -guess.log_prob(action) if guess.logits is not None else 0.0
    if guess.means is not None:
        error += tf.reduce_sum(tf.square(tf.tanh(guess.means) - guess.actions.split(action)[0]), -1)
    return error


class _Prediction(Stage):
    reads_actions = True
    network: keras.Layer

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        site, expected = self.site(), []
        for guess in self.part.predict(site, reading.plain, reading.moment):
            values = None if guess.means is None else tf.tanh(guess.means)
            each = guess.actions.join(
                values, guess.probabilities() if guess.logits is not None else None
            )
            expected.append(reshape_last(each, 2, [each.shape[2] * each.shape[3]]))
        return concat([features, tf.stop_gradient(concat(expected) * _others(site))])
