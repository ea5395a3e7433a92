"""Who is near whom, and critics whose size does not depend on the team's."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.base.types import Tensors
from kerasrl.multiagent.critic import own_actions
from kerasrl.multiagent.networks import Features, per_member
from kerasrl.multiagent.parts.base import Part, Slots, needing
from kerasrl.multiagent.parts.rules import ask
from kerasrl.multiagent.site import Site
from kerasrl.multiagent.task import POSITION, TeamTask, swap
from kerasrl.networks.builder import for_critic
from kerasrl.networks.dense import MLP
from kerasrl.spaces import precision
from kerasrl.spaces.actions import concat, reshape_last


class Neighbours(Part):
    """Each agent's nearest others: by `distances`, else by position, else along a ring."""

    slot: ClassVar[str | None] = "neighbours"
    count: int = setting(2, "Neighbours of each agent, besides itself.", low=1, meaning=True)
    distances: Callable[..., Any] | None = setting(
        None,
        "From {agent: raw observations [B, ...]} to {agent: distances [B, N]} to the agents in "
        "that dict's order, in TensorFlow. One at an infinite distance is never a neighbour.",
        meaning=True,
    )
    position: tuple[int, ...] | None = setting(
        None,
        "The entries of a flat observation that are the agent's position.",
        low=0,
        meaning=True,
    )
    within_group: bool = setting(
        False, "Only an agent's own group can be its neighbours.", meaning=True
    )

    def check(self) -> None:
        if self.distances and self.position:
            raise ValueError("Give `Neighbours` either `distances` or `position`, not both.")

    def refusal(self, others: Slots) -> str | None:
        if any(need.key == self.key for part in others.values() for need in part.needs):
            return None
        return "no part reads them. Add `NeighbourCritic`, `AttentionCritic` or `GraphAttention`"

    def size(self, task: TeamTask) -> int:
        if len(task.agents) < 2:
            raise ValueError("An agent that is alone has no `Neighbours`. Use MADDPG.")
        return min(self.count, len(task.agents) - 1)

    def note(self, site: Site, view: Tensors) -> tf.Tensor:
        """[B, N, K]: the numbers of each agent's neighbours, nearest first, or −1 for none."""
        task = site.task
        allowed = ~np.eye(len(task.agents), dtype=bool)
        if self.within_group:
            keys = np.array([task.places[agent][0].key for agent in task.agents])
            allowed &= keys == keys[:, None]
        distances = self._distances(site, view)
        usable = view["present"][:, None] & allowed & (distances < np.inf)
        nearness, numbers = tf.math.top_k(tf.where(usable, -distances, -np.inf), self.size(task))
        return tf.where(nearness > -np.inf, tf.cast(numbers, tf.float32), -1.0)

    def _distances(self, site: Site, view: Tensors) -> tf.Tensor:
        task = site.task
        count, position = len(task.agents), self.position or task.position
        if self.distances is not None:
            return ask(self.distances, "distances", task, view, (count,))
        if position is None:  # the next agent, then the previous, then the next but one
            ahead = (np.arange(count) - np.arange(count)[:, None]) % count
            return tf.constant(np.minimum(ahead, count - ahead + 0.5), tf.float32)
        each = [_positions(group, view, position) for group in task.groups]
        places = (tf.concat(halves, 1) for halves in zip(*each, strict=True))
        gaps, rests = (half[:, :, None] - half[:, None] for half in places)
        gaps = gaps + rests if site.config.lossless_observations else gaps
        return tf.reduce_sum(tf.square(gaps), -1)


def _positions(group: Any, view: Tensors, position: Any) -> list[tf.Tensor]:
    """[B, n, D], in halves."""
    path = (POSITION,) if position == POSITION else ()
    leaf = next((leaf for leaf in group.task.leaves if leaf.path == path), None)
    size = math.prod(leaf.column.shape) if leaf else 0
    if leaf is None or not (path or max(position) < size):
        raise ValueError(
            f"`position={position}` is not within {group.agents[0]}'s observation, "
            f"{group.task.observation_space}. Correct it, or give `distances`."
        )
    axes = len(leaf.column.shape)
    halves = [reshape_last(half, axes, [size]) for half in precision.halves(view, leaf.name)]
    return halves if path else [tf.gather(half, list(position), axis=2) for half in halves]


def pick(values: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """From every agent's values [n or 1, N, B, D], those of `numbers` [n, B, K]: [n, B, K, D].

    The number −1 gives zeros.
    """
    views, agents = values.shape[:2]
    rows = tf.shape(numbers)[1]
    first = np.arange(views, dtype=np.int32)[:, None, None] * agents
    index = (first + tf.cast(tf.maximum(numbers, 0), tf.int32)) * rows + tf.range(rows)[:, None]
    found = tf.gather(tf.reshape(values, [-1, values.shape[-1]]), index)
    return found * tf.cast(numbers >= 0, tf.float32)[..., None]


def attend(query: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, real: Any, heads: int) -> Any:
    """Attention of `query` [n, B, D] over the `real` [n, B, K] of `keys` [n, B, K, D]."""
    size = query.shape[-1] // heads
    query, keys, values = (
        reshape_last(x, 1, [heads, size]) for x in (query[:, :, None], keys, values)
    )
    scores = tf.reduce_sum(query * keys, -1, keepdims=True) / math.sqrt(size)
    scores = tf.where(real[..., None, None], scores, -1e9)
    shares = tf.exp(scores - tf.stop_gradient(tf.reduce_max(scores, 2, keepdims=True)))
    mixed = tf.reduce_sum(shares * values, 2) / tf.reduce_sum(shares, 2)
    return reshape_last(mixed, 2, [heads * size])


class Attending(Part):
    """The settings of attention over neighbours."""

    needs: tuple[Part, ...] = needing(Neighbours())  # type: ignore[misc]
    units: int = setting(32, "The size of an agent's code.", low=1, shapes=True)
    heads: int = setting(2, "Attention heads, which share out `units`.", low=1, meaning=True)

    def check(self) -> None:
        if self.units % self.heads:
            raise ValueError(f"`units` ({self.units}) must be a multiple of `heads`, {self.heads}.")


class NeighbourCritic(Part):
    """Q_i sees agent i and then its `Neighbours`, nearest first, with their actions."""

    slot: ClassVar[str | None] = "critic"
    needs: tuple[Part, ...] = needing(Neighbours())  # type: ignore[misc]

    def make_critic(self, site: Site, ensemble: int, outputs: int) -> Any:
        return _NearCritic(site, ensemble, outputs, None)


class AttentionCritic(Attending):
    """Q_i attends over agent i and its `Neighbours`, with their actions."""

    slot: ClassVar[str | None] = "critic"

    def make_critic(self, site: Site, ensemble: int, outputs: int) -> Any:
        return _NearCritic(site, ensemble, outputs, self)


class _NearCritic(keras.Layer):
    """Is called as `GroupCritic` is. Each agent it sees is a token: features, group and action.

    Features and actions are padded to the largest in the team.
    """

    def __init__(self, site: Site, ensemble: int, outputs: int, attention: Any) -> None:
        super().__init__()
        if site.task.state_space is not None:
            raise ValueError(
                "A critic over neighbours reads their observations, not the env's state. Leave "
                "out `use_state`, or use a `CentralCritic`."
            )
        self._site, self.attention = lambda: site, attention  # hidden from Keras's tracking
        groups, hidden = site.task.groups, for_critic(site.config, "hidden_units")
        self.feature_size = max(map(site.encoder.size_of, groups))
        self.action_size = max(group.task.action_size for group in groups)
        token = self.feature_size + len(groups) + self.action_size
        inputs = token * (1 + site.parts["neighbours"].size(site.task))

        def each(*sizes: int, make: Callable[..., MLP] = site.make.mlp) -> list[keras.Layer]:
            return [make(sizes, copies=site.copies) for _ in range(ensemble)]

        if attention:
            units = attention.units
            self.embeddings, self.queries = each(token, units, 2 * units), each(token, units)
            inputs = token + units
        self.heads = each(inputs, *hidden, outputs, make=site.make.body)
        self.built = True

    def __call__(
        self, features: Features, actions: Any, first_only: bool = False, own: Any = None
    ) -> Any:
        site = self._site()
        group = site.group
        numbers = swap(site.note(site.parts["neighbours"], features.moment)[:, group.span])
        seen = self._features(features)
        own = own_actions(group, actions) if own is None else own
        first = concat([seen[group.span], _padded(own, self.action_size)])
        others = concat([pick(seen[None], numbers), pick(self._actions(actions), numbers)])
        tokens = tf.concat([first[:, :, None], others], 2)  # [n, B, 1 + K, token]
        real = tf.pad(numbers, [[0, 0], [0, 0], [1, 0]]) >= 0
        critics = range(1 if first_only else len(self.heads))
        return tf.stack([per_member(self.heads[i], self._input(i, tokens, real)) for i in critics])

    def _input(self, critic: int, tokens: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        if not self.attention:
            return reshape_last(tokens, 2, [tokens.shape[2] * tokens.shape[3]])
        keys, values = tf.split(per_member(self.embeddings[critic], tokens), 2, -1)
        query = per_member(self.queries[critic], tokens[:, :, 0])
        return concat([tokens[:, :, 0], attend(query, keys, values, real, self.attention.heads)])

    def _features(self, features: Features) -> tf.Tensor:
        """[N, B, F + groups]"""
        codes, each = np.eye(len(features.own), dtype=np.float32), []
        for code, own in zip(codes, features.own.values(), strict=True):
            each.append(
                concat([_padded(own, self.feature_size), tf.ones_like(own[..., :1]) * code])
            )
        return tf.concat(each, 0)

    def _actions(self, joint: tf.Tensor) -> tf.Tensor:
        """[n or 1, B, J] as [n or 1, N, B, A]."""
        each = [_padded(block, self.action_size) for block in self._site().task.by_agent(joint)]
        return tf.transpose(tf.concat(each, 2), [0, 2, 1, 3])


def _padded(values: tf.Tensor, size: int) -> tf.Tensor:
    missing = size - values.shape[-1]
    return (
        tf.pad(values, [[0, 0]] * (len(values.shape) - 1) + [[0, missing]]) if missing else values
    )
