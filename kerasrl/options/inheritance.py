"""Keeps the first updates from destroying a policy that `warm_start` took over."""

import keras
import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.networks.dense import add_weight
from kerasrl.options.base import Option
from kerasrl.updates.extension import Extension, Host

_HELD_ROLES = ("actor", "temperature")
_LAST_REACH = 0.2  # about the size of a weight


class Inheritance(Option):
    """The policy is held while the critic learns its value, and then let go by degrees.

    After each update, its weights go back to within a reach of those inherited. The observation
    statistics stay as they were, since they are part of the policy.
    """

    hold: int = setting(2000, "Updates in which the policy does not move.", low=0)
    release: int = setting(
        20_000, "Updates after those, over which the reach grows until it is free.", low=1
    )

    def extension(self, host: Host) -> Extension:
        return Tether(host, self)


class Tether(Extension):
    freezes_statistics = True

    def __init__(self, host: Host, option: Inheritance) -> None:
        super().__init__(host)
        self.option = option

    def add_networks(self) -> None:
        self.inherited = [
            add_weight(self, f"inherited_{place}", weight.numpy(), trainable=False, autocast=False)
            for place, weight in enumerate(self._held())
        ]

    def tie(self) -> None:
        """To the weights as they are now."""
        for copy, weight in zip(self.inherited, self._held(), strict=True):
            copy.assign(weight)

    def after_update(self) -> None:
        done = tf.cast(self.host.tools.clock.update - self.option.hold, tf.float32)
        share = tf.clip_by_value(done / self.option.release, 0.0, 1.0)
        reach = _LAST_REACH * share**2
        for weight, origin in zip(self._held(), self.inherited, strict=True):
            within = tf.clip_by_value(weight, origin - reach, origin + reach)
            weight.assign(tf.where(share < 1, within, weight))

    def _held(self) -> list[keras.Variable]:
        roles = self.host.tools.roles
        layers = [layer for name in _HELD_ROLES if name in roles for layer in roles[name].layers]
        return list({id(w): w for layer in layers for w in layer.trainable_weights}.values())
