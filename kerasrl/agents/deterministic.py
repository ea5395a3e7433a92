"""What the agents with a deterministic actor share: TD3's target action, and terms of the loss."""

from collections.abc import Iterator

import tensorflow as tf

from kerasrl import ops
from kerasrl.config import CriticConfig, OffPolicyConfig, delay_setting, setting
from kerasrl.exploration import Seeds
from kerasrl.networks import ActionDistribution

_TANH_FLAT_BEYOND = 2.5


class DeterministicConfig(CriticConfig, OffPolicyConfig):
    policy_delay: int = delay_setting()
    target_noise: float = setting(
        0.0, "The standard deviation of the target policy smoothing noise.", low=0, needs="values"
    )
    target_noise_clip: float = setting(
        0.5, "That noise is clipped to ± this.", above=0, needs="values"
    )
    logit_penalty: float = setting(1e-3, "Keeps the actor's outputs from saturating.", low=0)

    def unused(self) -> Iterator[tuple[str, str]]:
        yield from super().unused()
        if not self.target_noise:
            yield "`target_noise` is 0", "target_noise_clip"


def smoothed_target_action(
    policy: ActionDistribution, deviation: float | None, clip: float, seed: Seeds
) -> tf.Tensor:
    """A hard sample of the choices, and the values with clipped noise. None draws no noise."""
    values, choices = policy.actions.split(policy.sample(seed()))
    if values is not None and deviation is not None:
        values = ops.smooth(values, deviation, clip, seed())
    return policy.actions.join(values, choices)


def saturation(policy: ActionDistribution) -> tf.Tensor:
    """[B]. Where tanh or softmax is flat, no gradient of Q would lead an action back."""
    values, logits = policy.actions.split(policy.outputs)
    excess = None if values is None else tf.nn.relu(tf.abs(values) - _TANH_FLAT_BEYOND)
    return tf.add_n([tf.reduce_mean(tf.square(x), -1) for x in (excess, logits) if x is not None])
