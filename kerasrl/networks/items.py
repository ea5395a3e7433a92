"""Networks for an action that picks an item: one scorer serves every item."""

import math
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from kerasrl.base.types import Nest, Observation
from kerasrl.networks.dense import MLP
from kerasrl.networks.encoder import WIDTH, Convolutions, Encoder, flatten, pooled, pooler_for
from kerasrl.networks.preprocessor import Preprocessor
from kerasrl.spaces import tree
from kerasrl.spaces.items import Items
from kerasrl.spaces.masks import MASK_KEY

_FEW_VALUES = 64  # in a Box, up to which it is also read as plain numbers
_FEW_OPTIONS = 4  # beyond which their own outputs count less, since each is seldom trained


class ItemEncoder(keras.Layer):
    """The features are those of each item that can be picked, and then the context: a summary of
    all items, and the rest of the observation."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        items: Items,
        rng: np.random.Generator,
        convolutions: Convolutions | None,
        ordered: bool,
    ) -> None:
        super().__init__(autocast=False)
        self._items, example = lambda: items, preprocessor.example()  # hidden from Keras's tracking
        part = tree.pick(example, items.path)
        self.each = pooler_for(self._as_padded(part), rng, ordered)
        is_small = items.is_box and math.prod(part.shape) <= _FEW_VALUES
        # The mask says which items are legal, and so has their order too.
        skipped = [] if ordered and is_small else [items.path, (MASK_KEY,)]
        self.rest = Encoder(preprocessor, rng, convolutions, ordered, skipped)
        self.built = True

    def _as_padded(self, part: tf.Tensor) -> Mapping[str, Nest]:
        """A row of zeros is no item."""
        if not self._items().is_box:
            return part
        return {"items": part, "mask": tf.sign(tf.reduce_max(tf.abs(part), -1))}

    def call(self, observation: Observation) -> tf.Tensor:
        items = self._items()
        rows, mask = self.each.rows(self._as_padded(tree.pick(observation, items.path)))
        own = flatten((rows * tf.cast(mask, tf.float32)[..., None])[:, : items.count])
        return tf.concat([own, pooled(rows, mask), *self.rest.parts(observation)], -1)


class ItemHead(keras.Layer):
    """`body` reads the context alone. With a `scorer`, each item's score is added to its outputs.

    The scorer sees the item's features beside what `query` makes of the context.
    """

    def __init__(
        self,
        items: Items,
        body: MLP,
        query: MLP | None = None,
        scorer: MLP | None = None,
        first: int = 0,
        ordered: bool = True,
    ) -> None:
        """`first` is the place of the first item among the outputs."""
        super().__init__(autocast=False)
        self.query, self.scorer, self.body = query, scorer, body  # a warm start wants the body last
        self._count, self._first = items.count, first
        self._own_share = min(_FEW_OPTIONS / items.count, 1.0) ** 2 * ordered
        self.built = True

    @property
    def output_bias(self) -> keras.Variable:
        return self.body.output_bias

    def call(self, inputs: tf.Tensor, **options: object) -> tf.Tensor:
        rows, context = inputs[:, : self._count * WIDTH], inputs[:, self._count * WIDTH :]
        outputs = self.body(context, **options)
        if self.query is None or self.scorer is None:
            return outputs
        query = tf.expand_dims(self.query(context, **options), -2)  # [..., B, 1, W]
        copies = query.shape[:-3].as_list()
        hidden = tf.nn.relu(tf.reshape(rows, [-1, self._count, WIDTH]) + query)
        scores = self.scorer(tf.reshape(hidden, [*copies, -1, WIDTH]), **options)
        size = self._count * scores.shape[-1]
        before, own, after = tf.split(
            outputs, [self._first, size, outputs.shape[-1] - self._first - size], -1
        )
        own = self._own_share * own + tf.reshape(scores, [*copies, -1, size])
        return tf.concat([x for x in (before, own, after) if x.shape[-1]], -1)
