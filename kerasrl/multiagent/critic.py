"""A whole group's critics at once, and each member's place in the joint action."""

from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from kerasrl.multiagent.networks import Features
from kerasrl.multiagent.site import Site
from kerasrl.multiagent.task import Group, TeamTask
from kerasrl.networks.builder import for_critic
from kerasrl.spaces.actions import concat


class GroupCritic(keras.Layer):
    """Gives [ensemble, n, B, outputs] from `Features` and the joint action.

    A central critic sees the joint features, and a local one its member's. `actions` says whose
    actions it sees. An input that the members have in common is never copied for each: to put a
    member first for a shared critic, the rows of the first kernel are rotated in its place.
    """

    def __init__(
        self,
        site: Site,
        *,
        central: bool,
        actions: Literal["all", "others", "own", "none"],
        outputs: int = 1,
        ensemble: int = 1,
        output_gain: float | None = None,
    ) -> None:
        super().__init__()
        self._site = lambda: site  # hidden from Keras's attribute tracking
        self.central, self.seen_actions, self.ensemble = central, actions, ensemble
        group, encoder, groups = site.group, site.encoder, site.task.groups
        self.sees_own = not central or encoder.state_encoder is not None
        blocks = []  # of the input, in order: (members, size of each, whether they are this group)
        if central and encoder.state_encoder is not None:
            blocks += [(1, encoder.state_size, False)]
        elif central:
            blocks += [(g.size, encoder.size_of(g), g is group) for g in groups]
        self.joint_size = sum(count * size for count, size, _ in blocks)
        self.own_size = encoder.size_of(group) * self.sees_own
        if self.sees_own:
            blocks += [(1, self.own_size, False)]
        if actions in ("all", "others"):
            blocks += [(g.size, g.task.action_size, g is group) for g in groups]
        elif actions == "own":
            blocks += [(1, group.task.action_size, False)]
        self.rotations = _rotations(blocks, group.size)
        sizes = [self.rotations.shape[1], *for_critic(site.config, "hidden_units"), outputs]
        self.head = site.make.body(
            sizes, copies=ensemble * (site.copies or 1), output_gain=output_gain
        )
        self.built = True

    def __call__(
        self, features: Features, actions: Any = None, first_only: bool = False, own: Any = None
    ) -> Any:
        """`actions` is a joint action for each member, [n, B, J], or one for all, [1, B, J].

        `own` [n, B, A] stands in for each member's own action in it.
        """
        site = self._site()
        ensemble = 1 if first_only else self.ensemble

        def per_member(weight: keras.Variable) -> tf.Tensor:
            """[ensemble, n or 1, ...]"""
            return tf.reshape(weight, [self.ensemble, -1, *weight.shape[1:]])[:ensemble]

        first, bias = map(per_member, self.head.first_layer())
        if site.copies is None:
            first = tf.gather(first[:, 0], self.rotations, axis=1)
        terms, hidden = self._terms(features, actions, own, first), bias[:, :, None]
        for count in sorted({inputs.shape[0] for inputs, _ in terms}):
            alike = [term for term in terms if term[0].shape[0] == count]
            inputs = concat([inputs for inputs, _ in alike])
            rows = tf.concat([rows for _, rows in alike], 2)
            if count == 1:
                hidden += tf.einsum("bi,knih->knbh", inputs[0], rows)
            else:
                hidden += tf.einsum("nbi,knih->knbh", inputs, rows)
        return self.head.after_first(hidden, per_member)

    def _terms(self, features: Features, actions: Any, own: Any, kernel: tf.Tensor) -> list[Any]:
        """Each input, [n or 1, B, I], with the rows of the first kernel that it meets."""
        group, task = self._site().group, self._site().task
        sizes = [self.joint_size, self.own_size, kernel.shape[2] - self.joint_size - self.own_size]
        joint_rows, own_rows, action_rows = tf.split(kernel, sizes, 2)
        terms = [(features.joint[None], joint_rows)] if self.central else []
        if self.sees_own:
            terms.append((features.own[group.name], own_rows))
        if self.seen_actions == "own":
            terms.append((own_actions(group, actions) if own is None else own, action_rows))
        elif self.seen_actions == "others":
            terms.append((actions, action_rows * (1 - own_columns(group, task).swapaxes(1, 2))))
        elif self.seen_actions == "all":
            terms.append((actions, action_rows))
            if own is not None:  # the layer is linear, so the change in the input can be added
                chosen = np.eye(task.action_size, dtype=np.float32)[_own_positions(group)]
                rows = tf.einsum("naj,knjh->knah", tf.constant(chosen), action_rows)
                terms.append((own - own_actions(group, actions), rows))
        return terms


def _rotations(blocks: list[tuple[int, int, bool]], members: int) -> np.ndarray:
    """[n, inputs]: the kernel row that each input meets, so that member i's own come first."""
    rows, start = [], 0
    for count, size, is_own_group in blocks:
        block = np.arange(start, start + count * size)
        rows.append([np.roll(block, i * size * is_own_group) for i in range(members)])
        start += count * size
    return np.concatenate(rows, axis=1)


def own_columns(group: Group, task: TeamTask) -> np.ndarray:
    """[n, 1, J]: 1 where a member's own action stands in the joint action."""
    member = (np.arange(task.action_size) - group.action_start) // group.task.action_size
    return (member == np.arange(group.size)[:, None, None]).astype(np.float32)


def _own_positions(group: Group) -> np.ndarray:
    """[n, A]: the columns of each member's action in the joint action."""
    size = group.task.action_size
    return group.action_start + np.arange(group.size * size).reshape(group.size, size)


def own_actions(group: Group, joint: tf.Tensor) -> tf.Tensor:
    """Each member's own action [n, B, A], from joint actions [n or 1, B, J]."""
    if joint.shape[0] == 1:
        return group.actions_in(joint[0])
    return tf.gather(joint, _own_positions(group), axis=2, batch_dims=1)


def for_each_member(group: Group, joint: tf.Tensor) -> tf.Tensor:
    """[n or 1, B, J] as [n, B, J], so that each member can assume something else of the others."""
    return tf.tile(joint, [group.size // joint.shape[0], 1, 1])


def with_own(group: Group, task: TeamTask, joint: tf.Tensor, own: tf.Tensor) -> tf.Tensor:
    """[n, B, J]: `joint`, with each member's own action replaced by `own` [n, B, A]."""
    after = task.action_size - group.action_start - group.size * group.task.action_size
    spread = tf.pad(tf.tile(own, [1, 1, group.size]), [[0, 0], [0, 0], [group.action_start, after]])
    return tf.where(own_columns(group, task) > 0, spread, joint)
