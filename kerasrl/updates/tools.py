"""What a `train_step` calls: optimizers by role, seeds, schedules and branches."""

import contextlib
from collections.abc import Callable, Hashable, Iterator

import keras
import tensorflow as tf

from kerasrl.base import replicas
from kerasrl.base.progress import Clock, Progress
from kerasrl.base.types import Logs, Scalar, Tensors
from kerasrl.networks import Target
from kerasrl.policies.weight_watch import WeightWatch
from kerasrl.schedules import Schedule, value_at
from kerasrl.spaces.columns import Arrays
from kerasrl.updates.optimizers import Rates, Role


class UpdateTools:
    """It is no layer, so Keras neither tracks nor saves it, and any layer may hold it.

    Of `model` it reads only what Keras's `compile` sets, such as `optimizer` and `run_eagerly`.
    """

    def __init__(self, model: keras.Model, progress: Progress) -> None:
        self.model, self.progress, self.clock = model, progress, Clock()
        self.watch = WeightWatch(self.clock)
        self.insists_on_xla = False  # whether its user asked for XLA by name
        self.roles: dict[str, Role] = {}
        self.targets: list[Target] = []
        self._computations: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        self._actor_losses: dict[int, list[Callable[[], Scalar]]] = {}  # by replica

    def add_role(self, name: str, *layers: keras.Layer, config: Rates) -> None:
        self.roles[name] = Role.named(name, layers, config)

    def forget_networks(self) -> None:
        self.roles, self.targets, self._computations = {}, [], {}

    def network(self, kind: str) -> keras.Layer:
        """The "actor" or "critic": the first layer of the first role whose name ends so."""
        return next(role.layers[0] for name, role in self.roles.items() if name.endswith(kind))

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, *roles: str) -> None:
        acts = "actor" in roles or ("q_network" in roles and "actor" not in self.roles)
        further = list(self._actor_losses.get(replicas.number(), ())) if acts else []
        together = keras.Layer(name="roles")  # so that a layer which they share counts once
        together.parts = [
            x for name in roles if name in self.roles for x in self.roles[name].layers
        ]
        if together.losses:
            further.insert(0, lambda: _penalty(together))
        if further:
            with tape:
                loss += sum(each() for each in further)
        self.model.optimizer.minimize(tape, loss, roles)

    @contextlib.contextmanager
    def adding_to_actor(self, losses: list[Callable[[], Scalar]]) -> Iterator[None]:
        """Within this block, each step of the actor or a lone Q-network also descends these."""
        self._actor_losses[replicas.number()] = losses
        try:
            yield
        finally:
            del self._actor_losses[replicas.number()]

    def next_seed(self) -> tf.Tensor:
        return self.clock.next_seed()

    def scheduled(self, value: float | Schedule) -> Scalar:
        return value_at(value, self.clock.progress)

    def every(self, interval: int, step: Callable[[], Logs]) -> Logs:
        return step() if interval == 1 else self.when(self.clock.update % interval == 0, step)

    def when(self, due: tf.Tensor, step: Callable[[], Logs]) -> Logs:
        logs: Tensors = {}

        def run() -> Tensors:
            logs.update(tf.nest.map_structure(tf.convert_to_tensor, step()))
            return logs

        def skip() -> Tensors:
            return {name: tf.zeros(value.shape, value.dtype) for name, value in logs.items()}

        values = replicas.cond(due, run, skip)
        return {name: (value, tf.cast(due, tf.float32)) for name, value in values.items()}

    def compute(
        self, function: Callable[[Tensors], Tensors], rows: Arrays, key: Hashable = None
    ) -> Arrays:
        """Runs `function` on stored rows. It is traced once for its `key`, by default itself."""

        def run(columns: Tensors, seed: tf.Tensor, progress: tf.Tensor) -> Tensors:
            with self.clock.at(seed, progress=progress):
                return function(columns)

        key, is_eager = key or function, self.model.run_eagerly
        if key not in self._computations and not is_eager:
            specs = {k: tf.TensorSpec((None, *a.shape[1:]), a.dtype) for k, a in rows.items()}
            trace = tf.function(run, autograph=False).get_concrete_function
            self._computations[key] = trace(specs, tf.TensorSpec([2], tf.int32), tf.TensorSpec([]))
        moment = tf.constant(self.seed_of_compute()), tf.constant(self.progress.fraction)
        tensors = {name: tf.constant(array) for name, array in rows.items()}
        found = (run if is_eager else self._computations[key])(tensors, *moment)
        self.watch.touch()
        return {name: column.numpy() for name, column in found.items()}

    def seed_of_compute(self) -> tuple[int, int]:
        return self.progress.seed % 2**31, -1 - self.progress.updates % 2**31


def _penalty(layer: keras.Layer) -> Scalar:
    """Its regularizers, and what `add_loss` was given in the calls that are being traced."""
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    losses = [loss for loss in layer.losses if getattr(loss, "graph", None) is graph]
    return sum(tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses)
