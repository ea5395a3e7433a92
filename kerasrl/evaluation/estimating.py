"""Fitted Q evaluation (Le et al., arXiv:1903.08738): what a policy would earn, from logs alone."""

import warnings

import keras
import numpy as np
import tensorflow as tf

from kerasrl import ops
from kerasrl.agent import Agent
from kerasrl.base.seeding import seeded_globals
from kerasrl.base.settings import whole_number
from kerasrl.base.types import Logs, Mask, Observation
from kerasrl.config import BodyName, OffPolicyConfig
from kerasrl.data.episodes import Episodes, marked_ends
from kerasrl.networks import Builder, Target
from kerasrl.ops.batch import Batch
from kerasrl.policies.sources import Playable, as_policy, loaded
from kerasrl.replay.plan import StorePlan
from kerasrl.rollouts.collector import joined
from kerasrl.rollouts.playing import on_views
from kerasrl.spaces.columns import Arrays
from kerasrl.spaces.task import Task
from kerasrl.training import filling
from kerasrl.training.trainer import Trainer

_NEIGHBOURS, _ASKED, _SEARCHED = 30, 1000, 20_000
_NEAR = 0.25  # for a continuous action, where the bounds are ±1
_MOST_OUTSIDE = 0.1


class _FittedQ(Agent):
    """Q → r + γ Q′(s′, a′), where a′ is the judged policy's. There is no max, and no entropy."""

    bounds = (-np.inf, np.inf)  # of a return, in the env's units

    class Config(OffPolicyConfig):
        hidden_units: tuple[int, ...] = (128, 128)
        body: BodyName = "normalized"
        normalize_rewards: bool = True
        tau: float = 0.1

    def build_networks(self, make: Builder) -> None:
        self.critic = make.critic(takes_action=True)
        self.target_critic = Target(self.critic, self.config.tau)
        self.add_role("critic", self.critic)

    def choose_action(self, observation: Observation, mask: Mask, explore: bool) -> tf.Tensor:
        raise NotImplementedError

    def store_plan(self, plan: StorePlan) -> StorePlan:
        return plan.with_floats(next_action=(self.actions.size,))

    def train_step(self, batch: Batch) -> Logs:
        target = batch.td_target(self.target_critic(batch.next_observation, batch["next_action"]))
        target = tf.clip_by_value(target, *(self.scaled(float(end)) for end in self.bounds))
        with tf.GradientTape() as tape:
            q = self.critic(batch.observation, batch.action, training=True)
            loss = ops.mean(ops.squared_loss(q, target), batch.weight)
        self.minimize(tape, loss, "critic")
        return {"loss": loss}


def estimate_return(
    policy: Playable, episodes: object, *, gamma: float = 0.99, updates: int = 10_000, seed: int = 0
) -> float:
    """The discounted return that `policy` would earn from the logged episodes' first states.

    A time limit does not end the sum. It warns where the policy acts unlike anything in the data.

    Args:
        policy: Whatever `evaluate` takes for one agent, without a recurrent state or frame stack.
        episodes: `kerasrl.data.Episodes`, or a Minari dataset.
        gamma: The discount factor. Raise `updates` with the horizon 1 / (1 − γ).
        updates: Gradient updates of the fitted Q-function.
        seed: Fixes its weights and batches, and any random play.
    """
    policy, updates = loaded(policy), whole_number(updates, "updates")
    if isinstance(policy, Agent):
        policy.require_built()
        if policy.task.agents:
            raise TypeError(
                "`estimate_return` is for a single agent, and this is a multi-agent team."
            )
    task = policy.task if isinstance(policy, Agent) else filling.task_of(episodes, masks=True)
    rows = joined(filling.checked(episodes, task, capacity=2**62))
    first = _first_rows(episodes, rows)
    judge = _FittedQ(gamma=gamma, seed=seed, buffer_size=len(rows["reward"]))
    with seeded_globals(seed):
        chosen, rows["next_action"] = _choices(policy, task, rows, seed)
    if gamma < 1:
        judge.bounds = tuple(f(rows["reward"], initial=0) / (1 - gamma) for f in (np.min, np.max))
    judge.compile(keras.optimizers.schedules.CosineDecay(1e-3, updates, alpha=0.02))
    judge._assembly.build(task)
    filling.fill(judge._assembly.learner, [rows])
    Trainer(judge._assembly).on_data(None, updates)

    def seen(at: np.ndarray) -> Observation:
        return judge.observe({name: tf.constant(rows[name][at]) for name in task.view_columns})[0]

    at = np.random.default_rng(seed).permutation(len(rows["reward"]))[:_SEARCHED]
    features = judge.critic.encode(seen(at)).numpy()
    if (share := _share_outside(features, rows["action"][at], chosen[at])) > _MOST_OUTSIDE:
        warnings.warn(
            f"In {share:.0%} of the logged states, this policy takes an action unlike any that was "
            "logged near there, so the estimate is a guess. Log some episodes with more varied "
            "actions, or keep the policy closer to the offline data, as IQL does.",
            stacklevel=2,
        )
    return float(tf.reduce_mean(judge.critic(seen(first), chosen[first])) / judge.scaled(1.0))


def _first_rows(logs: object, rows: Arrays) -> np.ndarray:
    """Those that follow a logged end. The rows also mark a gap as an end, but none begins there."""
    is_last = rows["terminated"] | rows["truncated"]
    if isinstance(logs, Episodes) and logs.next_observations is not None:
        _, terminated, truncated = marked_ends(logs)
        has_gaps, is_last = is_last[:-1].any(), terminated | truncated
        if has_gaps and logs.truncations is None and not is_last.any():
            raise ValueError(
                "Some logged steps do not follow from the one before, and no end is marked, so it "
                "is not clear where episodes begin. Give `episode_ids` or `truncations`."
            )
    return np.flatnonzero(np.append(True, is_last[:-1]))


def _choices(policy: Playable, task: Task, rows: Arrays, seed: int) -> list[np.ndarray]:
    """The policy's flat actions for each row's observation, and for its next one."""
    player = as_policy(policy, task, rng=np.random.default_rng(seed))
    if player.state_size:
        raise ValueError(
            "This policy has a recurrent state or frame stack, which offline data does not hold."
        )
    act = on_views(player, player.progress, "best")

    def flat(view: Arrays) -> np.ndarray:
        if task.mask_source:  # an episode's last mask may allow nothing
            view["mask"] = view["mask"] | task.actions.is_stuck(view["mask"])[:, None]
        return task.actions.encode(task.nest_action(act(view)))

    starts = range(0, len(rows["reward"]), 4096)
    return [
        np.concatenate(
            [flat({n: rows[side + n][i : i + 4096] for n in task.view_columns}) for i in starts]
        )
        for side in ("", "next_")
    ]


def _share_outside(features: np.ndarray, logged: np.ndarray, chosen: np.ndarray) -> float:
    """Of states where `chosen` is further from the neighbours' actions than the logged ones are."""
    asked = features[:_ASKED]
    distances = (features**2).sum(1) - 2 * asked @ features.T
    np.fill_diagonal(distances, np.inf)
    kept = min(_NEIGHBOURS, len(features) - 1)
    # Where a state recurs often, every row of it counts.
    edge = np.partition(distances, max(kept - 1, 0), 1)[:, max(kept - 1, 0), None] + 1e-5
    nearby = [logged[is_near] for is_near in distances <= edge]

    def gaps(actions: np.ndarray) -> np.ndarray:
        return np.array([abs(near - a).max(1).min() for near, a in zip(nearby, actions)])  # noqa: B905

    usual = np.clip(np.quantile(gaps(logged), 0.9), _NEAR, 0.99)  # another choice is 1 away
    own = abs(chosen - logged).max(1)[:_ASKED]
    return float((np.minimum(gaps(chosen), own) > usual).mean())
