"""An agent's weights and optimizers are made later than the agent, but as it was asked for."""

import contextlib
from collections.abc import Iterable, Iterator

import keras
from keras.saving import serialize_keras_object as serialize

from kerasrl.base import devices, internals
from kerasrl.base.types import State
from kerasrl.saving import identity
from kerasrl.updates.compiling import Compilation
from kerasrl.updates.optimizers import RoleOptimizers
from kerasrl.updates.tools import UpdateTools


class Construction:
    def __init__(self, tools: UpdateTools, given: frozenset[str]) -> None:
        """`given` names the settings that were not left out."""
        self.given, self.compilation, self.is_under_way = given, Compilation(), False
        self.automatic, self.reason = frozenset[str](), ""
        self._tools, self._model = tools, tools.model
        self._made: list[keras.Layer | keras.Variable] = []

    def note_choice(self, names: Iterable[str], reason: str) -> None:
        """These settings came from `auto`, and not from the user."""
        self.automatic, self.reason = frozenset(names), reason
        self.given -= self.automatic

    def left_open(self, former: State, name: str, saved: object) -> bool:
        """Whether nobody asked for this setting, so that a `saved` run may keep its own."""
        if name in self.automatic:
            return True
        earlier = identity.essential({k: serialize(value) for k, value in former.items()})
        return name not in self.given and name in earlier and earlier[name] == saved

    def undo(self) -> None:
        """Makes room for another build."""
        for part in self._made:
            internals.untrack(self._model, part)
        self._tools.forget_networks()
        self._model.built = False

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """For the whole build. If it fails or is interrupted, the agent is unbuilt."""
        if "float64" in (keras.config.floatx(), self._model.compute_dtype):
            raise ValueError(
                "An agent computes in float32, but Keras's `floatx` or dtype policy is float64. "
                'Call `keras.config.set_floatx("float32")` and `set_dtype_policy("float32")`.'
            )
        before = set(map(id, self._parts()))
        try:
            with internals.attributes_kept_on_failure(self._model):
                yield
        except BaseException:
            self._tools.forget_networks()
            raise
        self._made = [part for part in self._parts() if id(part) not in before]

    def _parts(self) -> list[keras.Layer | keras.Variable]:
        return [*self._model.layers, *self._model.variables]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """The strategy and dtype policy that the agent was made under."""
        current = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self._model.dtype_policy)
        self.is_under_way = True
        try:
            with self._model.distribute_strategy.scope(), devices.beside_weights(self._model):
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
            optimizers = RoleOptimizers(model, tools.roles, asked.optimizer, tools.progress)
            keras.Model.compile(model, optimizers, **options)
        self.compilation, tools.insists_on_xla = asked, asked.jit_compile is True
