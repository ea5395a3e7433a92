"""An agent's weights and optimizers are made later than the agent, but as it was asked for."""

import contextlib
from collections.abc import Iterator

import keras

from kerasrl.base import internals
from kerasrl.learning.compiling import Compilation
from kerasrl.learning.optimizers import RoleOptimizers
from kerasrl.learning.tools import UpdateTools


class Construction:
    def __init__(self, tools: UpdateTools, given: frozenset[str]) -> None:
        """`given` names the settings that were not left out."""
        self.given, self.compilation, self.is_under_way = given, Compilation(), False
        self._tools, self._model = tools, tools.model

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """For the whole build. If it fails or is interrupted, the agent is unbuilt."""
        if "float64" in (keras.config.floatx(), self._model.compute_dtype):
            raise ValueError(
                "An agent computes in float32, but Keras's `floatx` or dtype policy is float64. "
                'Call `keras.config.set_floatx("float32")` and `set_dtype_policy("float32")`.'
            )
        try:
            with internals.attributes_kept_on_failure(self._model):
                yield
        except BaseException:
            self._tools.roles, self._tools.targets = {}, []
            raise

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """The strategy and dtype policy that the agent was made under."""
        current = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self._model.dtype_policy)
        self.is_under_way = True
        try:
            with self._model.distribute_strategy.scope():
                yield
        finally:
            keras.config.set_dtype_policy(current)
            self.is_under_way = False

    def compile(self, asked: Compilation, is_dense: bool) -> None:
        model, tools = self._model, self._tools
        if not tools.roles:
            raise TypeError("`build_networks` must call `add_role` for the networks to train.")
        xla = asked.uses_xla(model.distribute_strategy, is_dense)
        options = {"jit_compile": xla, "run_eagerly": asked.run_eagerly, "auto_scale_loss": False}
        with self.scope():
            scales_loss = model.compute_dtype == "float16"
            optimizers = RoleOptimizers(tools.roles, asked.optimizer, scales_loss, tools.progress)
            keras.Model.compile(model, optimizers, **options)
        self.compilation = asked
