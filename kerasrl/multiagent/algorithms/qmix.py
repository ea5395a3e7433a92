"""QMIX (Rashid et al., arXiv:1803.11485), and VDN (Sunehag et al., arXiv:1706.05296) as the preset
whose mixer is a sum.

Each agent has a Q-network on its own observation. A mixer that rises with each of them gives the
team's value, so the agents' own best actions are the team's best. Unlike in the papers, it learns
from transitions, not whole episodes, and the targets move softly. `n_step` stays at 1, since the
steps in between would hold the teammates' random actions.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import Logs, Mask
from kerasrl.config import OF_A_CRITIC, BodyName, OffPolicyConfig, Rate, setting
from kerasrl.envs.adapters.opening import Env, Expected
from kerasrl.exploration import EpsilonGreedy, Noise
from kerasrl.multiagent.config import TeamConfig
from kerasrl.multiagent.envs.copies import TeamCopies
from kerasrl.multiagent.inputs import TeamInputs
from kerasrl.multiagent.networks import Moment
from kerasrl.multiagent.parts.memory import Remembering
from kerasrl.multiagent.site import GroupActor, Site
from kerasrl.multiagent.task import TeamTask
from kerasrl.multiagent.team import GroupLearner, Team
from kerasrl.networks import ActionDistribution, Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.replay.plan import Store
from kerasrl.schedules import Linear
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.task import Task
from kerasrl.updates.rewards import RewardScale

_BY_CHANCE = 1e-6  # how often unrelated rewards may pass for opposed ones


class _Greedy(ActionDistribution):
    def choose(self, explore: bool, seed: tf.Tensor) -> tf.Tensor:
        return self.mode()


class QNetworks(GroupActor):
    """Its policy's `outputs` are the members' Q-values, [n, B, A]."""

    def distribution(self, outputs: tf.Tensor, mask: Mask) -> ActionDistribution:
        return _Greedy(self.actions, outputs, mask=mask)


class QLearner(GroupLearner):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.actor, self.critic = self.make_actor(site), None
        self.target_actor = Target(self.actor, self.config.tau)

    def make_actor(self, site: Site) -> GroupActor:
        return site.actor(squash=False, spread=None, kind=QNetworks)

    def taken(self, batch: Batch) -> tf.Tensor:
        q = self.policy(batch.observation, training=True).outputs
        return tf.reduce_sum(q * self.group.actions_in(batch.action), -1)

    def best(self, moment: Moment) -> tf.Tensor:
        """The target's value of the best legal action by the online network, [n, B]."""
        action = self.policy(moment).mode()
        with self.target_actor.in_place():
            return tf.reduce_sum(self.policy(moment).outputs * action, -1)


class Mixer(keras.Layer):
    """Q = |w₂(x)| · ELU(|W₁(x)| q + b(x)) + v(x), from the agents' q [B, N] and the state x."""

    def __init__(self, make: Builder, features: int, agents: int, units: int) -> None:
        super().__init__(autocast=False)
        self.first = make.mlp([features, 2 * units, agents * units])
        self.bias = make.mlp([features, units])
        self.second = make.mlp([features, 2 * units, units])
        self.value = make.mlp([features, units, 1])
        self.built = True

    def call(self, q: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        bias = self.bias(state)
        first = tf.reshape(tf.abs(self.first(state)), [-1, q.shape[1], bias.shape[1]])
        hidden = tf.nn.elu(tf.reduce_sum(q[:, :, None] * first, 1) + bias)
        return tf.reduce_sum(hidden * tf.abs(self.second(state)), 1) + self.value(state)[:, 0]


def _opponents(rewards: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of columns of [T, N] where the second loses all that the first gains, every time."""
    for winner, own in enumerate(rewards.T):
        if len(gains := own[own > 0]):
            always = (rewards[own > 0] <= -gains[:, None]).all(0)
            by_chance = (rewards <= -gains.min()).mean(0) ** len(gains)  # as a steady cost would
            for loser in np.flatnonzero(always & (by_chance < _BY_CHANCE)):
                yield winner, int(loser)


class _CheckedInputs(TeamInputs):
    check: Callable[[Store], None]  # sees new rows before any update does

    def take_in(self, store: Store, slots: np.ndarray) -> dict[str, float]:
        self.check(store)
        return super().take_in(store, slots)


class QMIX(Team):
    """Q-learning of the team's summed reward, for one discrete action per agent."""

    class Config(Remembering, OffPolicyConfig):
        critics_remember: ClassVar[bool] = False
        whole_team: ClassVar[tuple[str, ...]] = (
            *TeamConfig.whole_team,
            "gamma",
            "mixer",
            "mixer_units",
            "rewards_of",
        )

        gamma: float = 0.99
        learning_rate: Rate = 5e-4
        max_grad_norm: float | None = 10.0
        body: BodyName = "normalized"
        normalize_rewards: bool = True
        batch_size: int = 128
        train_freq: int = 8
        tau: float = 0.01
        exploration: Noise | None = EpsilonGreedy(Linear(1.0, 0.05, fraction=0.2))
        use_state: bool | None = None
        mixer: Literal["monotonic", "sum"] = setting(
            "monotonic", "QMIX's mixing network, or VDN's sum.", shapes=True
        )
        mixer_units: int = setting(32, "The size of the mixer's hidden layer.", low=1, shapes=True)
        rewards_of: tuple[str, ...] | None = setting(
            None, "The agents or groups whose rewards the team sums. None: all that learn."
        )

        def check(self) -> None:
            super().check()
            if self.rewards_of == ():
                raise ValueError("`rewards_of` is empty. Name an agent, or leave it out.")
            if self.exploration is None or not self.exploration.changes_choices:
                raise ValueError("This team explores only by `exploration=EpsilonGreedy(...)`.")
            if not self.share_encoder:
                raise ValueError("The mixer reads the agents' encoders. Leave out `share_encoder`.")

        def unused(self) -> Iterator[tuple[str, str]]:
            yield from super().unused()
            yield "there is no critic", OF_A_CRITIC.replace("huber_delta", "")
            if self.mixer == "sum":
                yield "the mixer is a sum", "mixer_units"

        @property
        def is_central(self) -> bool:
            return self.mixer != "sum"

        def counted(self, task: TeamTask) -> np.ndarray:
            """[N]: whose rewards are summed."""
            if self.rewards_of is None:
                return np.array([group.learns for group, _ in task.places.values()])
            names = [(agent, group.key) for agent, (group, _) in task.places.items()]
            known = dict.fromkeys(name for pair in names for name in pair)
            refuse_unknown(self.rewards_of, known, "For `rewards_of`, this env", "group or agent")
            return np.array([any(name in self.rewards_of for name in pair) for pair in names])

        def family(self) -> str:
            return "one value for the team, as QMIX and VDN do"

        def refusal(self, actions: Actions) -> str | None:
            return None if actions.single_choice else "it needs a single discrete action"

        def learner(self, site: Site) -> GroupLearner:
            return QLearner(site)

    def adapt(self, envs: list[Env], num_envs: int | None, expected: Expected) -> TeamCopies:
        copies = super().adapt(envs, num_envs, expected)
        copies.counted = self.config.counted(copies.task)
        return copies

    def make_inputs(self, scaled: RewardScale) -> TeamInputs:
        inputs = _CheckedInputs(self.task, self.preprocessors, self.state_preprocessor, scaled)
        inputs.check = self._refuse_opponents
        return inputs

    def _refuse_opponents(self, store: Store) -> None:
        """On a sum of opposed rewards, one side would learn to lose. No work is lost this early."""
        if self.config.rewards_of is not None or self.progress.updates:
            return
        rewards = store.read("reward", store.latest(len(store)))
        for pair in _opponents(rewards * self.config.counted(self.task)):
            winner, loser = (self.task.agents[number] for number in pair)
            raise ValueError(
                f"{loser} loses whatever {winner} gains, but {type(self).__name__} would train "
                "both for the sum of their rewards. For opponents, use MADDPG or MAPPO, or give "
                "one side a fixed policy in `groups`. If they are one team, name its agents or "
                "groups in `rewards_of`."
            )

    def build_layers(self, task: Task) -> None:
        super().build_layers(task)
        if self.config.is_central:
            agents = sum(learner.group.size for learner in self.learners)
            sizes = self.encoder.joint_size, agents, self.config.mixer_units
            self.mixer = Mixer(self.sites()[0].make, *sizes)
            self.target_mixer = Target(self.mixer, self.config.tau)
            self.target_encoder = Target(self.encoder, self.config.tau)
            self.add_role("mixer", self.mixer)

    def mixed(self, each: list[tf.Tensor], moment: Moment, target: bool = False) -> tf.Tensor:
        """The team's value [B], from each group's [n, B]. An absent agent adds nothing."""
        pairs = zip(self.learners, each, strict=True)
        q = tf.transpose(tf.concat([own * e.group.of(moment.present) for e, own in pairs], 0))
        if not self.config.is_central:
            return tf.reduce_sum(q, 1)
        if target:
            return self.target_mixer(q, self.target_encoder(moment).joint)
        return self.mixer(q, self.encoder(moment, training=True).joint)

    def as_one(self, batch: Batch) -> Batch:
        """With the team's reward, discount and weight, each [B]. It goes on while anyone does."""
        return dataclasses.replace(
            batch,
            reward=self._inputs.scaled.summed(batch["reward"] * self.config.counted(self.task)),
            discount=tf.reduce_max(batch.discount * batch.next_observation.present, 1),
            weight=tf.reduce_max(batch.weight, 1),
        )

    def td_target(self, batch: Batch) -> tf.Tensor:
        best = [learner.best(batch.next_observation) for learner in self.learners]
        return batch.td_target(self.mixed(best, batch.next_observation, target=True))

    def train_step(self, batch: Batch) -> Logs:
        batch = self.as_one(batch)
        target = self.td_target(batch)
        with tf.GradientTape() as tape:
            q = self.mixed([learner.taken(batch) for learner in self.learners], batch.observation)
            loss = ops.mean(ops.huber_loss(q, target, self.config.huber_delta), batch.weight)
        self.minimize(tape, loss, *self.roles)
        return {"loss": loss, **ops.q_figures(q), "td_error": target - q}


class VDN(QMIX):
    """QMIX whose team value is the sum of the agents' own."""

    class Config(QMIX.Config):
        mixer: Literal["monotonic", "sum"] = "sum"
        use_state: bool | None = False
