"""What `compile` was asked for, and whether that means XLA."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import keras
import tensorflow as tf

from kerasrl.base.devices import is_mirrored
from kerasrl.base.settings import Settings
from kerasrl.base.types import State
from kerasrl.saving import migrations
from kerasrl.updates.optimizers import KerasSchedule, Request


@dataclasses.dataclass(frozen=True)
class Compilation:
    optimizer: Request = None
    jit_compile: bool | str = "auto"
    run_eagerly: bool = False
    # For saved optimizers: the roles whose rate follows a schedule, and those that came with one.
    scheduled: tuple[str, ...] | None = None
    own_rates: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.jit_compile not in (True, False, "auto"):
            raise ValueError(
                f'`jit_compile` must be True, False or "auto", not {self.jit_compile!r}.'
            )

    @classmethod
    def saved(cls, config: State, strategy: tf.distribute.Strategy) -> Self:
        """A file opens under any strategy, even one that cannot have the XLA that it asks for."""
        config = migrations.compile_config(config)
        roles = keras.saving.deserialize_keras_object(config["roles"])
        xla = "auto" if config["jit_compile"] and is_mirrored(strategy) else config["jit_compile"]
        return cls(
            roles, xla, config["run_eagerly"], (*config["scheduled"],), (*config["own_rates"],)
        )

    def uses_xla(self, strategy: tf.distribute.Strategy, is_dense: bool) -> bool | str:
        """On a CPU, XLA is faster than the plain graph for dense layers, but not convolutions."""
        if is_mirrored(strategy):
            if self.jit_compile is True:
                raise ValueError("XLA cannot compile an update over replicas. Drop `jit_compile`.")
            return False
        if self.jit_compile == "auto" and not tf.config.get_visible_devices("GPU"):
            return is_dense and not self.run_eagerly
        return self.jit_compile

    def overridden(self, config: Settings) -> Iterator[tuple[str, str]]:
        """(name, why) for settings that were chosen, and that one optimizer for all replaces."""
        names: tuple[str, ...] = ()
        if isinstance(self.optimizer, keras.optimizers.Optimizer):
            names = ("learning_rate", "anneal", "weight_decay")
        elif isinstance(self.optimizer, KerasSchedule):
            names = ("learning_rate", "anneal")
        for name in config.chosen():
            if name.removeprefix("critic_") in names:
                yield name, "what was given to `compile` has its own"
