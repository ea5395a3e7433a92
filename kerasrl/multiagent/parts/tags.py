"""Lets members that share their networks still take different roles."""

from typing import ClassVar

import tensorflow as tf

from kerasrl.base.settings import setting
from kerasrl.multiagent.networks import Reading, Stage
from kerasrl.multiagent.parts.base import Part
from kerasrl.multiagent.site import Site
from kerasrl.networks.dense import add_weight
from kerasrl.spaces.actions import concat


class Tags(Part):
    """For `share_parameters`: actor and critic also read a learned vector for each member."""

    slot: ClassVar[str | None] = "tags"
    size: int = setting(8, "The size of each member's embedding.", low=1, shapes=True)
    spread: float = setting(0.5, "The embeddings' initial standard deviation.", above=0)

    def actor_stage(self, site: Site, features: int) -> Stage:
        return _Tagged(site, self, features)

    def critic_stage(self, site: Site, features: int) -> Stage:
        return _Tagged(site, self, features)


class _Tagged(Stage):
    def __init__(self, site: Site, part: Tags, features: int) -> None:
        super().__init__(site, part, features + part.size)
        start = site.make.rng.normal(0, part.spread, (site.group.size, 1, part.size))
        self.tags = add_weight(self, "tags", start)

    def read(self, features: tf.Tensor, reading: Reading) -> tf.Tensor:
        tags = tf.cast(self.tags, features.dtype)
        return concat([features, tags + tf.zeros_like(features[..., :1])])
