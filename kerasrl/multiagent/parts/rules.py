"""Calls a user's rule on raw observations, and checks its answer."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from kerasrl.base.types import Logs, Tensors
from kerasrl.multiagent.task import TeamTask
from kerasrl.spaces import tree


def raw_observations(task: TeamTask, view: Tensors) -> Logs:
    """{agent: a batch of its observations}, nested as its space is. Floats are float32."""
    view = {k: tf.cast(x, tf.float32) if x.dtype.is_floating else x for k, x in view.items()}
    return {
        agent: tree.assemble(
            group.task.observation_space, [view[x.name][:, member] for x in group.task.leaves]
        )
        for agent, (group, member) in task.places.items()
    }


def ask(
    rule: Callable[..., Any], name: str, task: TeamTask, view: Any, shape: tuple[int, ...]
) -> tf.Tensor:
    """Every agent's answer, [B, N, *shape]."""
    answer = rule(raw_observations(task, view))
    wanted = tf.TensorShape([view["present"].shape[0], *shape])
    if isinstance(answer, Mapping) and set(answer) == set(task.agents):
        each = [tf.cast(answer[agent], tf.float32) for agent in task.agents]
        if all(wanted.is_compatible_with(value.shape) for value in each):
            return tf.stack(each, 1)
    raise ValueError(
        f"`{name}` must return {{agent: tensor [{', '.join(['batch', *map(str, shape)])}]}} for "
        f"each of {', '.join(task.agents)}, but returned {answer!r:.200}."
    )
