"""Parts that move the others' actions one step along the critic's gradient."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.base.types import Tensors
from kerasrl.multiagent.networks import Moment
from kerasrl.multiagent.parts.base import Part, Slots, Value, needs_others
from kerasrl.multiagent.parts.rules import ask
from kerasrl.multiagent.site import Learner, Site


class _Nudge(Part):
    """a_j ← a_j + direction × η‖a_j‖ ∇Q / ‖∇Q‖, with the gradient and norms of agent j's action."""

    slot: ClassVar[str | None] = "assumption"
    rate: float = setting(0.2, "η: the step size, as a fraction of the action's norm.", above=0)

    def refusal(self, others: Slots) -> str | None:
        return needs_others(others)

    def direction(self, site: Site, moment: Moment) -> Any:
        """[n, B or 1, N]: 1 for the agents that help a member, −1 for those that harm it, or 0."""
        raise NotImplementedError

    def assume(self, learner: Learner, moment: Moment, actions: tf.Tensor, q: Value) -> tf.Tensor:
        task, fixed = learner.site.task, tf.stop_gradient(actions)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(fixed)
            value = q(fixed)
        slope = tf.convert_to_tensor(tape.gradient(value, fixed))
        owners = np.eye(len(task.agents), dtype=np.float32)[task.action_owners]  # [J, N]
        length, steepness = (tf.sqrt(tf.square(x) @ owners) for x in (fixed, slope))
        size = self.direction(learner.site, moment) * tf.math.divide_no_nan(length, steepness)
        return actions + tf.stop_gradient(self.rate * (size @ owners.T) * slope)


class Minimax(_Nudge):
    """Every other agent is assumed to act a little worse for this one than it does."""

    rate: float = 0.1  # at twice this, a cooperative team learns worse than standing still

    def direction(self, site: Site, moment: Moment) -> Any:
        identity = np.eye(len(site.task.agents), dtype=np.float32)
        return identity[site.group.span, None] - 1


class FollowLeaders(_Nudge):
    """The agents that rank ahead of this one are assumed to act a little better for it."""

    rank: Callable[..., Any] | None = setting(
        None,
        "From {agent: raw observations [B, ...]} to {agent: scores [B]}, in TensorFlow. A higher "
        "score is ahead. None: earlier agents are ahead.",
    )

    def note(self, site: Site, view: Tensors) -> tf.Tensor:
        if self.rank is not None:
            return ask(self.rank, "rank", site.task, view, ())
        order = np.arange(len(site.task.agents), dtype=np.float32)
        return tf.zeros_like(view["present"], tf.float32) - order

    def direction(self, site: Site, moment: Moment) -> Any:
        scores = site.note(self, moment)
        return tf.cast(scores[None] > site.group.of(scores)[..., None], tf.float32)
