"""One Keras optimizer for each role (actor, critic, ...), behind a single `model.optimizer`."""

import contextlib
import dataclasses
import math
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base import internals, replicas
from kerasrl.base.progress import Progress
from kerasrl.base.settings import refuse_unknown
from kerasrl.base.types import State
from kerasrl.networks.builder import for_critic
from kerasrl.saving import migrations
from kerasrl.saving.weights import Store
from kerasrl.schedules import Schedule, value_at
from kerasrl.updates.flat_adam import FlatAdam
from kerasrl.updates.rates import RateHistory

KerasSchedule = keras.optimizers.schedules.LearningRateSchedule
Scaling = keras.optimizers.LossScaleOptimizer
Rate: TypeAlias = float | Schedule | keras.optimizers.schedules.LearningRateSchedule
One: TypeAlias = (
    keras.optimizers.Optimizer | keras.optimizers.schedules.LearningRateSchedule | str | None
)
Request: TypeAlias = One | Mapping[str, One]  # what `compile` takes
Gradients = dict[int, tf.Tensor]  # by position among a role's weights


class Rates(Protocol):
    """The settings that a role reads."""

    @property
    def max_grad_norm(self) -> float | None: ...


@dataclasses.dataclass
class Role:
    """Layers that one optimizer trains."""

    layers: tuple[keras.Layer, ...]
    learning_rate: Rate
    weight_decay: float
    max_grad_norm: float | None

    @classmethod
    def named(cls, name: str, layers: tuple[keras.Layer, ...], config: Rates) -> Self:
        """A name that ends in "critic" reads the critic's settings."""
        read = for_critic if name.endswith("critic") else getattr
        decay = 0.0 if name == "temperature" else read(config, "weight_decay")
        return cls(layers, read(config, "learning_rate"), decay, config.max_grad_norm)


class RoleOptimizers(keras.optimizers.Optimizer):
    """`optimizer["actor"]` is the actor's own Keras optimizer.

    `learning_rate` is the actor's, or else the first role's. Setting it scales every role's rate
    alike, so that Keras's learning-rate callbacks act on all of them.
    """

    def __init__(
        self, model: keras.Model, roles: Mapping[str, Role], request: Request, progress: Progress
    ) -> None:
        super().__init__(learning_rate=0.0, name="roles")
        self._model, scales_loss = weakref.ref(model), model.compute_dtype == "float16"
        requests = _by_role(request, list(roles))
        trained = _trained_variables(roles)
        self._progress, self.rates, self._anneal = progress, RateHistory(), model.config.anneal
        self._roles = lambda: (roles, trained)  # hidden from Keras's attribute tracking
        self.names = tuple(sorted(roles))  # a saved list is loaded by position
        made = [_make(requests.get(n), roles[n], trained[n]) for n in self.names]
        self.inner = [Scaling(o) if scales_loss and not isinstance(o, Scaling) else o for o in made]
        self._take: Callable[[str, Gradients], None] = self.apply_to_role
        self.scheduled = tuple(
            name
            for name in self.names
            if isinstance(requests.get(name), str | None)
            and isinstance(roles[name].learning_rate, Schedule)
        )
        self.own_rates = tuple(n for n in self.names if not isinstance(requests.get(n), str | None))
        self.is_steered = False  # by a callback that sets the rates
        self._lead = next((name for name in roles if name.endswith("actor")), next(iter(roles)))
        for name in self.names:
            if trained[name]:
                self[name].build(trained[name])
        self.first_rates = tuple(map(self.rate, self.names))
        self.built = True

    def __getitem__(self, role: str) -> keras.optimizers.Optimizer:
        refuse_unknown([role], self.names, "This agent", "role")
        return self.inner[self.names.index(role)]

    @property
    def iterations(self) -> tf.Tensor:
        """The agent's updates. A role that is not trained in each has a lower count of its own."""
        return tf.constant(self._progress.updates, tf.int64)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *self.all_variables()]

    @property
    def inner_optimizer(self) -> types.SimpleNamespace:
        """Where `SwapEMAWeights` finds the roles' averages.

        With `optimizers` of our own, Keras's rate callbacks would give every role the same rate.
        """
        if not any(each.use_ema for each in self._unscaled()):
            raise AttributeError("No role's optimizer has `use_ema=True`.")
        model = self._model()
        as_one = internals.as_one_average(
            self._unscaled(), model.trainable_variables if model else []
        )
        return types.SimpleNamespace(optimizers=self._unscaled(), **as_one)

    def _unscaled(self) -> list[keras.optimizers.Optimizer]:
        return [getattr(each, "inner_optimizer", each) for each in self.inner]

    @property
    def learning_rate(self) -> tf.Tensor:
        return self[self._lead].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if self.scheduled:
            raise TypeError(
                f"The learning rate of {', '.join(self.scheduled)} follows a schedule, so it "
                "cannot also be set. Give a plain `learning_rate`, or drop the callback."
            )
        rates = list(map(self.rate, self.names))
        lead = self.names.index(self._lead)
        ratios = rates if rates[lead] else self.first_rates  # zeros have no ratio
        for optimizer, ratio in zip(self.inner, ratios, strict=True):
            optimizer.learning_rate = float(rate) * (ratio / ratios[lead] if ratios[lead] else 1)

    def rate(self, role: str) -> float:
        return float(tf.convert_to_tensor(self[role].learning_rate))

    def all_variables(self) -> list[keras.Variable]:
        return [variable for optimizer in self.inner for variable in optimizer.variables]

    def follow_schedules(self, progress: tf.Tensor) -> None:
        for name in self.scheduled:
            self[name].learning_rate = value_at(self._roles()[0][name].learning_rate, progress)

    def annealing(self) -> float:
        """What the plain rates are multiplied by, at this point of the fit."""
        share = 0.0 if self.is_steered else self._anneal
        return min((1 - self._progress.fraction_of_fit) / share, 1.0) if share else 1.0

    @contextlib.contextmanager
    def between_fits(self) -> Iterator[None]:
        """For a lone update. No rate is annealed, and if one has run down, schedules start over."""
        progress = self._progress
        rates = (self._roles()[0][name].learning_rate for name in self.scheduled)
        if any(value_at(rate, progress.fraction) < value_at(rate, 0.0) / 10 for rate in rates):
            progress.on_data = 0.0
        self.is_steered = True
        try:
            yield
        finally:
            self.is_steered, progress.on_data = False, None

    @contextlib.contextmanager
    def annealed(self, factor: tf.Tensor) -> Iterator[None]:
        """Around an update. Outside it, a role's rate is the one that users read and set."""
        names = [name for name in self._plain() if self._anneal and name not in self.own_rates]
        rates = {name: tf.identity(self[name].learning_rate) for name in names}
        try:
            for name, rate in rates.items():
                self[name].learning_rate = rate * factor
            yield
        finally:
            for name, rate in rates.items():
                self[name].learning_rate = rate

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, names: tuple[str, ...]) -> None:
        roles, trained = self._roles()
        refuse_unknown(names, self.names, "This agent", "role")
        if len(loss.shape):
            raise ValueError(
                f"A loss must be a scalar, but has shape {loss.shape}. Use `ops.mean`."
            )
        # Roles share one backward pass, which must not overflow for any of them.
        scales = [self[n].scale_loss(1.0) for n in names if isinstance(self[n], Scaling)]
        scale = tf.reduce_min(scales) if scales else None
        sources = [trained[name] for name in names]
        for name, found in zip(names, tape.gradient(loss, sources, scale), strict=True):
            free = [place for place, weight in enumerate(trained[name]) if weight.trainable]
            places = [place for place in free if found[place] is not None]
            if free and not places:
                raise ValueError(
                    f"The loss does not depend on the {name}'s weights. Run that network inside "
                    "the `tf.GradientTape` block."
                )
            if places:
                found = replicas.mean([tf.convert_to_tensor(found[place]) for place in places])
                if scales:
                    found = [gradient / scale for gradient in found]
                if roles[name].max_grad_norm is not None:
                    found, _ = tf.clip_by_global_norm(found, roles[name].max_grad_norm)
                self._take(name, dict(zip(places, found, strict=True)))

    def apply_to_role(self, name: str, gradients: Gradients) -> None:
        """One step, on gradients that are already unscaled, averaged and clipped."""
        optimizer, weights, found = self[name], self._roles()[1][name], list(gradients.values())
        if isinstance(optimizer, Scaling):
            found = [optimizer.scale_loss(gradient) for gradient in found]
        if replicas.number():  # an optimizer clips, then sums the replicas; an overflow must show
            found = [0 * gradient for gradient in found]
        optimizer.apply(found, [weights[place] for place in gradients])

    @contextlib.contextmanager
    def recording(self) -> Iterator[dict[str, Gradients]]:
        """Within this block, `minimize` hands over each role's gradients and applies none."""
        recorded: dict[str, Gradients] = {}
        self._take = recorded.__setitem__
        try:
            yield recorded
        finally:
            self._take = self.apply_to_role

    def covers_trainable_weights(self) -> bool:
        """False once a layer that was frozen at `compile` is no longer."""
        roles, trained = self._roles()
        ours = {id(weight) for weights in trained.values() for weight in weights}
        return all(id(w) in ours for each in _trained_variables(roles).values() for w in each)

    def restart_averages(self, only_unused: bool = False) -> None:
        """For `use_ema=True`, whose averages replace the weights as a fit ends."""
        for optimizer in self._unscaled():
            if (
                optimizer.use_ema
                and optimizer.built
                and not (only_unused and int(optimizer.iterations))
            ):
                internals.restart_average(optimizer)

    def finalize_variable_values(self, var_list: list[keras.Variable]) -> None:
        for name, variables in self._roles()[1].items():
            if variables:
                self[name].finalize_variable_values(variables)

    def plain_rates(self) -> dict[str, float]:
        """Of the roles whose rate follows no schedule."""
        return {name: self.rate(name) for name in self._plain()}

    def _plain(self) -> list[str]:
        return [
            name
            for name, optimizer in zip(self.names, self._unscaled(), strict=True)
            if name not in self.scheduled and isinstance(optimizer.learning_rate, keras.Variable)
        ]

    @contextlib.contextmanager
    def keeping_rates(self) -> Iterator[None]:
        """For a block that loads saved variables. See `RateHistory`."""
        ours = self.plain_rates()
        yield
        for name, rate in self.rates.after_loading(ours, self.plain_rates()).items():
            self[name].learning_rate = rate

    # The roles' variables are saved as those of `inner`.

    def save_own_variables(self, store: Store) -> None:
        for place, variable in enumerate(super().variables):
            store[str(place)] = variable.numpy()
        store["rates_at_start"] = np.array([self.rates.at_start.get(n, np.nan) for n in self.names])

    def load_own_variables(self, store: Store) -> None:
        for place, variable in enumerate(super().variables):
            variable.assign(store[str(place)])
        found = migrations.rates_at_start(store)
        self.rates.saved_at_start = dict(zip(self.names, map(float, found), strict=False))

    def get_config(self) -> State:
        serialize = keras.saving.serialize_keras_object
        return {
            "roles": {name: serialize(self[name]) for name in self.names},
            "scheduled": list(self.scheduled),
            "own_rates": list(self.own_rates),
        }


def _trained_variables(roles: Mapping[str, Role]) -> dict[str, list[keras.Variable]]:
    """A weight that two roles share, such as an encoder's, belongs to the one added first."""
    owners: dict[int, tuple[str, keras.Variable]] = {}
    for name, role in roles.items():
        for variable in (v for layer in role.layers for v in layer.trainable_weights):
            owners.setdefault(id(variable), (name, variable))
    return {name: [v for owner, v in owners.values() if owner == name] for name in roles}


def _by_role(request: Request, names: list[str]) -> dict[str, One]:
    if isinstance(request, Mapping):
        kinds = {name: name.rpartition("_")[2] for name in names}  # "actor" for "adversary_actor"
        refuse_unknown(request, dict.fromkeys([*names, *kinds.values()]), "This agent", "role")
        requests = {name: request.get(name, request.get(kind)) for name, kind in kinds.items()}
    else:
        requests = dict.fromkeys(names, request)
    used: set[int] = set()
    for name, optimizer in requests.items():
        if isinstance(optimizer, keras.optimizers.Optimizer):
            if id(optimizer) in used or optimizer.built:  # it can serve one set of weights only
                requests[name] = type(optimizer).from_config(optimizer.get_config())
            used.add(id(optimizer))
    return requests


def _make(request: One, role: Role, variables: list[keras.Variable]) -> keras.optimizers.Optimizer:
    if isinstance(request, keras.optimizers.Optimizer):
        return request
    if not isinstance(request, str | KerasSchedule | None):
        raise TypeError(
            "`optimizer` must be a Keras optimizer, its name, a Keras learning-rate schedule, or a "
            f"dict of these by role, but got {request!r}."
        )
    is_small = 0 < sum(math.prod(variable.shape) for variable in variables) <= FlatAdam.most_weights
    kind = FlatAdam if is_small else keras.optimizers.Adam
    if isinstance(request, str):
        kind = type(keras.optimizers.get(request))
    rate = request if isinstance(request, KerasSchedule) else value_at(role.learning_rate, 0.0)
    decay: State = {"weight_decay": role.weight_decay} if role.weight_decay else {}
    return kind(learning_rate=rate, **decay)
