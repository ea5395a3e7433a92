"""Keeps the first updates from destroying a policy that `warm_start` took over."""

import keras
import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.networks.dense import add_weight
from kerasrl.options.base import Option
from kerasrl.updates.extension import Extension, Host

_HELD_ROLES = ("actor", "temperature")
_MOST_UPDATES, _MOST_STEPS, _FEWEST_ROUNDS = 2000, 16_000, 4  # of a hold that is left to us
_LAST_REACH = 0.2  # about the size of a weight


class Inheritance(Option):
    """After `warm_start`, the actor is frozen while the critic learns, then gradually released.

    After each update, its weights are pulled back to within a growing distance of the inherited
    ones. The observation statistics stay as they were, since they are part of the policy.
    """

    hold: int | None = setting(
        None,
        "Updates for which the actor is frozen. None: 2,000, or 16,000 steps' worth.",
        low=0,
    )
    release: int | None = setting(
        None, "Further updates over which it is gradually released. None: ten times `hold`.", low=1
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

    def on_rounds(self, steps: int, updates: int) -> None:
        """The first fit settles the lengths, since a tether that tightened would undo learning."""
        model, hold = self.host.tools.model, _MOST_UPDATES
        if not model.progress.updates:
            hold = min(hold, updates * max(_MOST_STEPS // steps, _FEWEST_ROUNDS))
        self.option = self._settled(hold)
        model.config = model.config.changed({"inheritance": self.option})

    def _settled(self, hold: int) -> Inheritance:
        lengths = {"hold": hold, "release": 10 * hold}
        return self.option.changed(
            {k: v for k, v in lengths.items() if getattr(self.option, k) is None}
        )

    def after_update(self) -> None:
        option = self._settled(_MOST_UPDATES)
        done = tf.cast(self.host.tools.clock.update, tf.float32) - option.hold
        share = tf.clip_by_value(done / option.release, 0.0, 1.0)
        reach = _LAST_REACH * share**2
        for weight, origin in zip(self._held(), self.inherited, strict=True):
            within = tf.clip_by_value(weight, origin - reach, origin + reach)
            weight.assign(tf.where(share < 1, within, weight))

    def _held(self) -> list[keras.Variable]:
        roles = self.host.tools.roles
        layers = [layer for name in _HELD_ROLES if name in roles for layer in roles[name].layers]
        return list({id(w): w for layer in layers for w in layer.trainable_weights}.values())
