"""Makes an agent's networks from its settings."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from kerasrl.base.memory import require_room
from kerasrl.networks.cloning import clone
from kerasrl.networks.dense import MLP, NoisyMLP, NormalizedMLP, ResidualMLP
from kerasrl.networks.encoder import WIDTH, Encoder, Trunk, flatten, update_bytes
from kerasrl.networks.items import ItemEncoder, ItemHead
from kerasrl.networks.network import Actor, Network
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.networks.typical import Typical
from kerasrl.spaces.actions import Actions
from kerasrl.spaces.items import Items

_BYTES_PER_WEIGHT = 16  # with its gradient and Adam's two moments
_MOST_LAYERS = 1000


def for_critic(config: Any, name: str) -> Any:
    """The setting `critic_<name>`, or `<name>` if that is not set."""
    value = getattr(config, f"critic_{name}", None)
    return getattr(config, name) if value is None else value


class Builder:
    """What `Agent.build_networks` is given. Its networks are built and seeded."""

    def __init__(
        self,
        config: Any,
        preprocessor: Preprocessor,
        actions: Actions,
        rng: np.random.Generator,
        items: Items | None = None,
    ) -> None:
        self.config, self.actions, self.rng = config, actions, rng
        self._preprocessor, self._items = preprocessor, items
        self._hidden_units = config.hidden_units, for_critic(config, "hidden_units")
        self._shares = getattr(config, "share_encoder", True)
        self._first: tuple[keras.Layer, int] | None = None

    def actor(
        self,
        *,
        squash: bool,
        spread: str | None,
        output_gain: float | None = None,
        extra_inputs: int = 0,
        **options: Any,
    ) -> Actor:
        """See `Actor`. With an `output_gain`, weights start orthogonal."""
        encoder, features = self.encoder()
        sizes = [
            features + extra_inputs,
            *self._hidden_units[0],
            Actor.output_size(self.actions, spread, options.get("by_option", False)),
        ]
        head = self._head(sizes, self.actions.continuous_size, 1, output_gain=output_gain)
        if (asked := getattr(self.config, "squash", None)) is not None:
            if asked and not self.actions.bounded:
                raise ValueError("`squash=True` needs actions with finite bounds. Leave it out.")
            # An algorithm that would squash gives its critic only actions within the bounds.
            squash, options = asked, options | {"clip": squash and not asked}
        options["typical"] = Typical.of(self.config, self.actions)
        return Actor(encoder, head, self.actions, squash=squash, spread=spread, **options)

    def stochastic_actor(self, by_option: bool = False) -> Actor:
        """The on-policy actor: unsquashed, with one log σ per action, near uniform at first."""
        is_mixed = bool(self.actions.continuous_size and self.actions.discrete_size)
        options = {"log_std": self.config.log_std_init, "by_option": by_option and is_mixed}
        return self.actor(squash=False, spread="learned", output_gain=0.01, **options)

    def sharing_hidden_layers(self) -> "Builder":
        """A builder whose networks are linear heads on one encoder and its dense layers."""
        encoder, features = self.encoder()
        units = self.config.hidden_units
        if units:
            # A body ends in a linear layer, which only a plain one has in place of a hidden layer.
            sizes = (
                [features, *units] if self.config.body == "plain" else [features, *units, units[-1]]
            )
            encoder = Trunk(encoder, self.body(sizes, output_gain=math.sqrt(2)))
        shared = copy.copy(self)
        shared.share(encoder, units[-1] if units else features)
        shared._hidden_units = (), ()
        return shared

    def share(self, encoder: keras.Layer, features: int) -> None:
        """Makes `encoder` that of every network from here on."""
        self._first, self._shares = (encoder, features), True

    def for_actions(
        self, actions: Actions, hidden_units: tuple[int, ...] | None = None
    ) -> "Builder":
        other = copy.copy(self)
        if hidden_units is not None:
            other._hidden_units = hidden_units, hidden_units
        other.actions = actions
        return other

    def critic(
        self,
        output_shape: Sequence[int] = (),
        *,
        takes_action: bool = False,
        takes_values: bool = False,
        extra_inputs: int = 0,
        **options: Any,
    ) -> Network:
        """A value network, which may also take the action, or just its continuous part.

        `options` are `noisy`, `copies` and `output_gain`.
        """
        encoder, features = self.encoder()
        taken = self.actions.size if takes_action else self.actions.continuous_size * takes_values
        inputs = features + extra_inputs + taken
        sizes = [inputs, *self._hidden_units[1], math.prod(output_shape)]
        typical = Typical.of(self.config, self.actions) if taken else None
        # One with a value for each option has any others, such as a state's value, before them.
        others = output_shape[0] - self.actions.discrete_size if output_shape else -1
        first = None if takes_action or others < 0 else others
        head = self._head(sizes, first, math.prod(output_shape[1:]), **options)
        return Network(encoder, head, output_shape, typical)

    def _head(self, sizes: list[int], first: int | None, each: int, **options: Any) -> keras.Layer:
        """Its outputs are in groups of `each`. Those of the options begin at group `first`."""
        if (items := self._items) is None:
            return self.body(sizes, **options)
        context = sizes[0] - items.count * WIDTH
        body = self.body([context, *sizes[1:]], **options)
        if first is None:
            return ItemHead(items, body)
        copies, gain = options.get("copies"), options.get("output_gain")
        query = MLP([context, 2 * WIDTH, WIDTH], "relu", self.rng, copies=copies)
        scorer = MLP([WIDTH, WIDTH, each], "relu", self.rng, copies=copies, output_gain=gain)
        place = (first + items.first) * each
        return ItemHead(items, body, query, scorer, place, self.config.ordered_items)

    def body(self, sizes: Sequence[int], **options: Any) -> MLP:
        """Of an actor or a critic, a team's too. `sizes` run from its inputs to its outputs."""
        name = self.config.body if len(sizes) > 2 else "plain"
        if name == "plain":
            return self.mlp(sizes, **options)
        if options.pop("noisy", False):
            raise ValueError('Noisy layers need `body="plain"`. Use that, or `noisy=False`.')
        if name == "residual" and len(set(sizes[1:-1])) > 1:
            raise ValueError(
                f"Residual blocks add to their input, so `hidden_units` must all be equal, not "
                f"{tuple(sizes[1:-1])}."
            )
        kind = ResidualMLP if name == "residual" else NormalizedMLP
        sizes = ResidualMLP.dense_sizes(sizes) if name == "residual" else sizes
        _require_room(sizes, options.get("copies"))
        return kind(
            sizes, self.config.activation, self.rng, unit_norm=self.config.unit_norm, **options
        )

    def mlp(self, sizes: Sequence[int], noisy: bool = False, **options: Any) -> MLP:
        _require_room(sizes, options.get("copies"))
        return (NoisyMLP if noisy else MLP)(sizes, self.config.activation, self.rng, **options)

    def encoder(self) -> tuple[keras.Layer, int]:
        """An encoder and its number of features. It is the last one again if that is shared."""
        if self._first is not None and self._shares:
            return self._first
        given = self.config.encoder
        if given is None:
            rows = getattr(self.config, "batch_size", None) or 1
            needed, what = rows * update_bytes(self._preprocessor), f"An update on {rows:,} rows"
            require_room(needed, what, "`max_items`, `max_edges` or `batch_size`")
            options = self.config.convolutions, self.config.ordered_items
            if self._items is None:
                encoder = Encoder(self._preprocessor, self.rng, *options)
            else:
                encoder = ItemEncoder(self._preprocessor, self._items, self.rng, *options)
        else:
            encoder = given if self._first is None else clone(given)
            if isinstance(encoder, keras.Sequential) and given.built and not encoder.built:
                encoder.build(given.input_shape)  # for any batch size, not the example's
        features = self._build(encoder)
        if given is not None and encoder is not given:
            encoder.set_weights(given.get_weights())
        self._first = self._first or (encoder, features)
        return encoder, features

    def _build(self, encoder: keras.Layer) -> int:
        example = self._preprocessor.example()
        try:
            return int(flatten(encoder(example, training=False)).shape[-1])
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            shapes = keras.tree.map_structure(lambda x: ("batch", *x.shape[1:]), example)
            raise ValueError(
                f"`encoder` must map float32 inputs shaped {shapes} to one tensor of features, "
                f"but it failed: {error}"
            ) from error


def _require_room(sizes: Sequence[int], copies: int | None) -> None:
    count = sum(a * b for a, b in itertools.pairwise(sizes)) * (copies or 1)
    about = f"A network of sizes {list(sizes)!s:.100}"
    require_room(_BYTES_PER_WEIGHT * count, about, "`hidden_units`, or what sets its outputs")
    if len(sizes) > _MOST_LAYERS + 2:
        raise ValueError(f"`hidden_units` may list at most {_MOST_LAYERS} layers' sizes.")
